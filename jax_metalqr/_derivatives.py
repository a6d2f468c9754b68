"""The derivative rule of `factor`, in every mode.

The tangents of the reduced factors come from a primitive that is linear in dA, and whose transpose
is a primitive too, so that a backend can run either pass as one kernel. Both stand for
`_tangents.reduced_tangents`, which is what higher derivatives differentiate.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad, batching

from jax_metalqr import _batched, _compat, _lowering
from jax_metalqr import _matrices as mat
from jax_metalqr._jacobians import batching_rule
from jax_metalqr._primitives import factor, factor_p, is_complete, without_unused_q
from jax_metalqr._tangents import complete_tangent, reduced_tangents


def _plain_pullback(
    a: Array, q: Array, r: Array, *cotangents: Array, backend: str | None
) -> Sequence[Array]:
    """The cotangent of `a` from those of Q and R, or from that of R alone."""

    def tangents(da: Array) -> tuple[Array, ...]:
        return reduced_tangents(a, q, r, da, backend)[-len(cotangents) :]

    return jax.linear_transpose(tangents, a)(cotangents)


def _plain_tangents(
    a: Array, q: Array, r: Array, da: Array, *, mode: str, backend: str | None
) -> Sequence[Array]:
    dq, dr = reduced_tangents(a, q, r, da, backend)
    return [dr] if mode == "r" else [dq, dr]


def _mode_of_pullback(operands: Sequence[Any]) -> str:
    """In mode r there is no cotangent of Q."""
    return "r" if len(operands) == 4 else "reduced"


def _lower_pullback(platform: str, ctx: Any, *operands: Any, backend: str | None) -> Sequence[Any]:
    mode = _mode_of_pullback(operands)
    return _lowering.derivative(
        "pullback", _plain_pullback, platform, ctx, *operands, backend=backend, mode=mode
    )


tangents_p = _batched.define(
    "metalqr_tangents",
    lambda a, q, r, da, mode, **_: [r] if mode == "r" else [q, r],
    functools.partial(_lowering.derivative, "tangents", reduced_tangents),
)
pullback_p = _batched.define("metalqr_pullback", lambda a, *_, **__: [a], _lower_pullback)
_compat.register_dce_rule(tangents_p, without_unused_q)


def _jvp_of(function: Callable[..., Sequence[Array]]) -> Callable[..., Any]:
    """The derivative rule of a primitive that stands for `function`."""

    def rule(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        moving = {i: t for i, t in enumerate(tangents) if type(t) is not ad.Zero}

        def of_moving(values: dict[int, Array]) -> list[Array]:
            return list(function(*(values.get(i, x) for i, x in enumerate(primals)), **params))

        return jax.jvp(of_moving, ({i: primals[i] for i in moving},), (moving,))

    return rule


def _transpose_tangents(
    cotangents: Sequence[Any], *operands: Any, mode: str, backend: str | None
) -> list[Any]:
    *q_bar, r_bar = cotangents
    given = [*(x for x in q_bar if type(x) is not ad.Zero), ad.instantiate_zeros(r_bar)]
    return [None, None, None, *pullback_p.bind(*operands[:3], *given, backend=backend)]


def _transpose_pullback(cotangents: Sequence[Any], *operands: Any, **params: Any) -> list[Any]:
    da, mode = ad.instantiate_zeros(cotangents[0]), _mode_of_pullback(operands)
    pairs = zip(operands[3:], tangents_p.bind(*operands[:3], da, mode=mode, **params), strict=True)
    return [None, None, None, *(t if ad.is_undefined_primal(x) else None for x, t in pairs)]


batching.primitive_batchers[tangents_p] = batching_rule(tangents_p, _plain_tangents, reverse=False)
batching.primitive_batchers[pullback_p] = batching_rule(pullback_p, _plain_pullback, reverse=True)
ad.primitive_jvps[tangents_p] = _jvp_of(_plain_tangents)
ad.primitive_jvps[pullback_p] = _jvp_of(_plain_pullback)
ad.primitive_transposes[tangents_p] = _transpose_tangents
ad.primitive_transposes[pullback_p] = _transpose_pullback


def _complete_jvp(
    a: Array, da: Array, positive: bool, backend: str | None, helper: str | None
) -> tuple[Sequence[Any], Sequence[Any]]:
    m, n = a.shape[-2:]
    q, r = factor(a, "complete", backend=backend)
    dq1, dr = tangents_p.bind(a, q[..., :n], r[..., :n, :], da, mode="reduced", backend=helper)
    dq = complete_tangent(q, dq1, helper) if n else mat.pad(da, m, m)
    # Not a pad, whose transpose jax-metal cannot convert.
    dr = jnp.concatenate([dr, jnp.zeros_like(r[..., n:, :])], -2)
    if positive and n:
        return mat.make_positive(q, r, like=r), mat.make_positive(dq, dr, like=r)
    return (q, r), (dq, dr)


def _factor_jvp(
    primals: Any, tangents: Any, *, mode: str, positive: bool, backend: str | None
) -> tuple[list[Array], list[Array]]:
    if mode == "raw":
        raise NotImplementedError(
            "QR has no derivative in mode 'raw'. Use mode 'reduced', 'complete' or 'r'."
        )
    a, da = primals[0], ad.instantiate_zeros(tangents[0])
    # `xla` promises plain operations throughout. Any other backend need not suit the helper calls.
    helper = backend if backend == "xla" else None
    if mode == "complete" and a.shape[-2] > a.shape[-1]:
        results, derivatives = _complete_jvp(a, da, positive, backend, helper)
        return list(results), list(derivatives)
    q, r = factor(a, "reduced", positive, backend)
    dq, dr = tangents_p.bind(a, q, r, da, mode="reduced", backend=helper)
    if mode in ("reduced", "complete"):
        return [q, r], [dq, dr]
    if is_complete(mode):
        r, dr = (mat.pad(x, *a.shape[-2:]) for x in (r, dr))
    return [r], [dr]


ad.primitive_jvps[factor_p] = _factor_jvp
