"""`lstsq`: products with the pseudo-inverse P of a matrix of full rank, without forming Q."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad
from jax.typing import ArrayLike

from jax_metalqr import _arguments, _batched, _lowering, _primitives
from jax_metalqr import _matrices as mat
from jax_metalqr._batched import Shape
from jax_metalqr._matrices import product


def lstsq(a: ArrayLike, b: ArrayLike) -> Array:
    """The x that minimizes |a x - b|; for wide `a`, the solution of least norm.

    `a` must have full rank. Where it is rank-deficient to working precision, that matrix's whole
    solution is NaN; `jax.numpy.linalg.lstsq` takes such matrices. Batch axes broadcast.

    Args:
        a: [..., m, n].
        b: Matrices [..., m, p]; or vectors [..., m], if it has fewer dimensions than `a`.

    Returns:
        [..., n, p], or [..., n].
    """
    return _lstsq(_arguments.array("a", a), _arguments.array("b", b))


@jax.jit
def _lstsq(a: Array, b: Array) -> Array:
    _arguments.check_matrices("a", a.shape)
    m, n = a.shape[-2:]
    vectors = b.ndim < a.ndim
    if b.ndim == 0 or b.shape[-1 if vectors else -2] != m:
        raise ValueError(
            f"For a of shape {a.shape}, b must be [..., {m}] with fewer dimensions than a, or else "
            f"[..., {m}, p]; got {b.shape}."
        )
    if b.ndim > a.ndim:  # unlike a broadcast, this does not copy the factors
        return jax.vmap(_lstsq, (None, 0))(a, b)
    (a, b), dtype = _arguments.promote(a=a, b=b[..., None] if vectors else b)
    _arguments.check_matrices("b", b.shape)
    a, b = _arguments.equal_ranks(a=a, b=b)
    if 0 in (m, n):
        x = product(a.mT, b)
    else:
        tall = a if m >= n else mat.adjoint(a)
        # The factors count as constants: the product's rule differentiates `tall` itself.
        operands = _batched.align(tall, *_primitives.factor(lax.stop_gradient(tall), "raw"), b)
        (x,) = _pseudo_inverse_p.bind(*operands, adjoint=m < n)
    return (x[..., 0] if vectors else x).astype(dtype)


def _norms(x: Array, axis: int) -> Array:
    return jnp.sqrt(mat.squared(x).sum(axis, keepdims=True))


def _has_full_rank(r: Array, rows: int) -> Array:
    """Whether R with unit columns is further from singular than rounding can have moved it.

    Unpivoted QR need not leave a small pivot, so inverse iteration estimates the smallest singular
    value, from above. The start may have no part along that value's vector. Rounding in the first
    solve then gives it one, the second makes that part dominate, and the third measures it.
    """
    norms, level = _norms(r, -2), mat.rounding_level(rows, r.dtype)
    # So small that no square overflows at full rank.
    start = (level * np.random.default_rng(0).standard_normal(r.shape[-1])).astype(norms.dtype)
    x = _primitives.solve(r, (norms * lax.expand_dims(start, range(r.ndim - 1))).astype(r.dtype))
    y = mat.times_real(_primitives.solve(r, x, adjoint=True), norms)
    z = _primitives.solve(r, mat.times_real(y, norms))
    return _norms(z, -1) * level < _norms(y, -1)


def _pseudo_inverse(h: Array, tau: Array, b: Array, *, adjoint: bool) -> list[Array]:
    """P B = R^-1 Q^H B, or P^H B, from mode raw's results for a tall matrix."""
    n, m = h.shape[-2:]
    r = mat.upper(h[..., :n].mT)
    _, d = mat.scales(r, -2)
    r = mat.times_real(r, d)
    d = jnp.where(_has_full_rank(r, m), d, np.nan)
    if adjoint:
        y = mat.adjoint(_primitives.solve(r, mat.times_real(mat.adjoint(b), d)))
        return [_primitives.apply(h, tau, mat.pad(y, m, b.shape[-1]), adjoint=False)]
    y = _primitives.apply(h, tau, b, adjoint=True)[..., :n, :]
    return [mat.adjoint(mat.times_real(_primitives.solve(r, mat.adjoint(y), adjoint=True), d))]


def _lower(platform: str, ctx: Any, a: Any, *operands: Any, adjoint: bool) -> Sequence[Any]:
    """Only the derivative needs `a`."""
    ctx = ctx.replace(avals_in=ctx.avals_in[1:])
    return _lowering.pseudo_inverse(_pseudo_inverse, platform, ctx, *operands, adjoint=adjoint)


def _product_shapes(a: Shape, *rest: Shape, adjoint: bool) -> list[Shape]:
    return [(a[0] if adjoint else a[1], rest[-1][1])]


def _pseudo_inverse_jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, adjoint: bool
) -> tuple[list[Array], list[Array]]:
    """dP = -P dA P + P P^H dA^H (I - A P)."""
    a, b, da, db = primals[0], primals[-1], tangents[0], tangents[-1]

    def times(x: Array, adjoint: bool) -> Array:
        return _pseudo_inverse_p.bind(*primals[:-1], x, adjoint=adjoint)[0]

    x = times(b, adjoint)
    if type(da) is ad.Zero:
        return [x], [times(ad.instantiate_zeros(db), adjoint)]
    right = -product(mat.adjoint(da) if adjoint else da, x)
    if type(db) is not ad.Zero:
        right += db
    if adjoint:
        t = product(da, times(x, False))
        return [x], [times(right - product(mat.adjoint(a), t), True) + t]
    if a.shape[-2] > a.shape[-1]:
        right += times(product(mat.adjoint(da), b - product(a, x)), True)
    return [x], [times(right, False)]


_pseudo_inverse_p = _batched.define("metalqr_pseudo_inverse", _product_shapes, _lower, free_axis=-1)
ad.primitive_jvps[_pseudo_inverse_p] = _pseudo_inverse_jvp
_primitives.transpose_by_adjoint(_pseudo_inverse_p)
