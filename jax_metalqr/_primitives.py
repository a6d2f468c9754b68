"""The primitives of the operations in `ffi/problem.h`, and functions that bind them.

Operands have one dtype and equal batch axes. `_derivatives` holds the derivative of `factor`.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, mlir

from jax_metalqr import _batched, _compat, _lowering
from jax_metalqr import _matrices as mat
from jax_metalqr._batched import Shape

# The R of mode complete without its Q. Only dead-code elimination asks for it.
_COMPLETE_R = "complete r"


def factor_shapes(a: Shape, *, mode: str, **_: Any) -> list[Shape]:
    m, n = a
    k = min(m, n)
    shapes: dict[str, list[Shape]] = {
        "reduced": [(m, k), (k, n)],
        "complete": [(m, m), (m, n)],
        "r": [(k, n)],
        "raw": [(n, m), (k,)],
        _COMPLETE_R: [(m, n)],
    }
    return shapes[mode]


def _is_empty(ctx: mlir.LoweringRuleContext) -> bool:
    avals: Sequence[_compat.Aval] = ctx.avals_in
    return any(0 in aval.shape for aval in avals)


def _factor_of_empty(a: Array, mode: str) -> list[Array]:
    shapes = factor_shapes(a.shape[-2:], mode=mode)
    if mode == "raw":
        return [a.mT, mat.pad(a, 1, *shapes[1])[..., 0, :]]
    *q, r = (mat.pad(a, *shape) for shape in shapes)
    return [*map(mat.identity_like, q), r]


def _lower_factor(platform: str, ctx: Any, a: Any, *, mode: str, **params: Any) -> Sequence[Any]:
    if _is_empty(ctx):
        return mlir.lower_fun(lambda a: _factor_of_empty(a, mode))(ctx, a)
    if mode == _COMPLETE_R:
        padded = mlir.lower_fun(lambda a: [mat.pad(factor(a, "r", **params)[0], *a.shape[-2:])])
        return padded(ctx, a)
    return _lowering.factor(platform, ctx, a, mode=mode, **params)


factor_p = _batched.define("metalqr_factor", factor_shapes, _lower_factor)


def factor(a: Array, mode: str, positive: bool = False, backend: str | None = None) -> list[Array]:
    return factor_p.bind(a, mode=mode, positive=positive, backend=backend)


def is_complete(mode: str) -> bool:
    return mode in ("complete", _COMPLETE_R)


def without_unused_q(used: Sequence[bool], eqn: JaxprEqn) -> JaxprEqn:
    narrower = {"reduced": "r", "complete": _COMPLETE_R}.get(eqn.params["mode"])
    if used[0] or narrower is None:
        return eqn
    return eqn.replace(outvars=eqn.outvars[1:], params={**eqn.params, "mode": narrower})


_compat.register_dce_rule(factor_p, without_unused_q)


def transpose_by_adjoint(primitive: Primitive) -> None:
    """Transposes a primitive that is linear in its last operand and has a parameter `adjoint`."""

    def rule(cotangents: Sequence[Any], *operands: Any, adjoint: bool, **params: Any) -> list[Any]:
        fixed, (cotangent,) = operands[:-1], cotangents
        if type(cotangent) is ad.Zero:
            return [None] * len(operands)
        (result,) = primitive.bind(*fixed, jnp.conj(cotangent), adjoint=not adjoint, **params)
        return [*(None for _ in fixed), jnp.conj(result)]

    ad.primitive_transposes[primitive] = rule


def _define_linear(name: str, lowering: Any, free_axis: int) -> Primitive:
    """A primitive that maps its last operand linearly to a result of the same shape."""

    def lower(platform: str, ctx: Any, *operands: Any, **params: Any) -> Sequence[Any]:
        return operands[-1:] if _is_empty(ctx) else lowering(platform, ctx, *operands, **params)

    primitive = _batched.define(name, lambda *shapes, **_: shapes[-1:], lower, free_axis=free_axis)
    transpose_by_adjoint(primitive)
    return primitive


apply_p = _define_linear("metalqr_apply", _lowering.apply, free_axis=-1)
solve_p = _define_linear("metalqr_solve", _lowering.solve, free_axis=-2)


def apply(h: Array, tau: Array, c: Array, adjoint: bool, backend: str | None = None) -> Array:
    """Q C, or Q^H C. Row j of `h` holds reflector j."""
    return apply_p.bind(h, tau, c, adjoint=adjoint, backend=backend)[0]


def solve(r: Array, b: Array, adjoint: bool = False, backend: str | None = None) -> Array:
    """B R^-1, or B R^-H, where R is the upper triangle of `r`."""
    return solve_p.bind(r, b, adjoint=adjoint, backend=backend)[0]


def _apply_jvp(primals: Any, tangents: Any, **params: Any) -> tuple[list[Array], list[Array]]:
    h, tau, c = primals
    if any(type(tangent) is not ad.Zero for tangent in tangents[:2]):
        raise NotImplementedError(
            "ormqr has a derivative in c only, not in the reflectors. Multiply by the Q of mode "
            "'reduced' or 'complete' instead."
        )
    return [apply(h, tau, c, **params)], [
        apply(h, tau, ad.instantiate_zeros(tangents[2]), **params)
    ]


def _solve_jvp(primals: Any, tangents: Any, **params: Any) -> tuple[list[Array], list[Array]]:
    """X R = B gives dX R = dB - X dR."""
    (r, b), (dr, db) = primals, tangents
    x = solve(r, b, **params)
    right = [] if type(db) is ad.Zero else [db]
    if type(dr) is not ad.Zero:
        dr = mat.upper(dr)
        right.append(-mat.product(x, mat.adjoint(dr) if params["adjoint"] else dr))
    return [x], [solve(r, sum(right[1:], right[0]), **params)]


ad.primitive_jvps[apply_p] = _apply_jvp
ad.primitive_jvps[solve_p] = _solve_jvp
