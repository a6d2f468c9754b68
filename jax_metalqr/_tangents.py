"""The one rule for the derivative of QR, in plain JAX operations.

Let M = Q^H dA and W = Q^H dQ, which is skew-Hermitian. Then A = Q R gives

    dR = M - W R,        dQ = Q W + (I - Q Q^H) dA R^-1.

dR is triangular with a real diagonal exactly if W has the strict lower triangle and the imaginary
diagonal of X = M R^-1. But any skew W gives the right derivative of R^H R = A^H A. So where a pivot
is lost in rounding, its column of X is taken as zero, and its column of dR keeps a lower part.
"""

from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jax_metalqr import _batched
from jax_metalqr import _matrices as mat
from jax_metalqr._matrices import adjoint, product
from jax_metalqr._primitives import factor, solve

# The identity on its last operand, whose derivative is scaled by the root of the first. A NaN in
# place of -1 would trip `jax.debug_nans` on regular input.
_with_slope_p = _batched.define(
    "metalqr_with_slope", lambda slope, x: [x], lambda platform, ctx, slope, x: [x]
)


def _with_slope_jvp(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    slope = jnp.sqrt(primals[0].real)
    return _with_slope_p.bind(*primals), [mat.times_real(ad.instantiate_zeros(tangents[1]), slope)]


ad.primitive_jvps[_with_slope_p] = _with_slope_jvp


def _terms(q: Array) -> int:
    """The longest sum in one product. Partial sums then take at most the memory of Q."""
    return max(1024, 2 * q.shape[-1])


def _total(x: Array, axis_name: Hashable) -> Array:
    """Completes a sum over the rows, if they are sharded over a mesh axis."""
    return x if axis_name is None else lax.psum(x, axis_name)


def _without(dead: Array, square: Array) -> Array:
    """R with the identity's rows at dead pivots, so that no column depends on a dead one."""
    return jnp.where(dead.mT, mat.identity_like(square), square)


def _dead_pivots(a: Array, q: Array, r: Array, backend: str | None, axis_name: Hashable) -> Array:
    """Which pivots are no larger than their rounding error, as a row.

    Row i has held a_il and r_il, so rounding may have moved column l along q_j by e_jl, a few eps
    of the sum of |q_ij| (|a_il| + |r_il|). Unlike the column's norm, that spares graded rows.

    A pivot is dead if it is at most e_jj. It also inherits the errors of the columns that cancel
    in it, by the relative amounts e_jl (R^-1)_lj, and is dead if their norm reaches 1. That second
    test is for pivots within 1 / sqrt(eps) of e_jj, so a kernel rarely has to make it.
    """
    m, k = q.shape[-2:]
    square = r[..., :k]
    held = mat.pad(mat.size_of(square[..., :m, :]), m, k)
    if axis_name is not None:
        held = jnp.where(lax.axis_index(axis_name) == 0, held, 0)
        m *= lax.psum(1, axis_name)
    level = mat.rounding_level(m, a.dtype)
    sizes = level * mat.size_of(a[..., :k]) + level * held
    errors = _total(mat.inner(mat.size_of(q), sizes, _terms(q)), axis_name)
    pivots, own = abs(mat.diagonal(square).real), mat.diagonal(errors)
    dead = pivots <= own
    inverse = solve(_without(dead, square), mat.identity_like(square), True, backend)
    inherited = mat.squared(errors * mat.size_of(inverse)).sum(-1)[..., None, :]
    return dead | ((pivots * float(np.finfo(a.dtype).eps) ** 0.5 <= own) & (inherited >= 1))


class _Factors:
    """The reduced factors of `a`, as the derivative uses them.

    At a dead pivot the rule is not the derivative of Q and R, so it must not be differentiated:
    `q` and `r` then have NaN tangents.
    """

    def __init__(
        self, a: Array, q: Array, r: Array, backend: str | None, axis_name: Hashable = None
    ) -> None:
        self._backend = backend
        self.dead = _dead_pivots(a, q, r, backend, axis_name)
        slope = jnp.where(self.dead.any(-1, keepdims=True), np.array(-1, a.dtype), 1)
        self.q, self.r = (_with_slope_p.bind(slope, x)[0] for x in (q, r))
        self._regular = _without(self.dead, self.r[..., : q.shape[-1]])

    def divide(self, b: Array) -> Array:
        """B R^-1 with the dead columns left out, and zeros in their place."""
        x = solve(self._regular, b[..., : self.q.shape[-1]], backend=self._backend)
        return jnp.where(self.dead, 0, x)


def reduced_tangents(
    a: Array, q: Array, r: Array, da: Array, backend: str | None = None, axis_name: Hashable = None
) -> tuple[Array, Array]:
    """dQ and dR of the reduced factors. The rows may be sharded over `axis_name`."""
    if 0 in r.shape:
        return mat.pad(da[..., :0], *q.shape[-2:]), jnp.zeros_like(r)
    f = _Factors(a, q, r, backend, axis_name)
    m = _total(mat.inner(f.q, da, _terms(q)), axis_name)
    x = f.divide(m)
    w = jnp.where(mat.offsets(x) < 0, x, 0)
    if jnp.iscomplexobj(a):
        w += jnp.where(mat.offsets(x) == 0, x / 2, 0)
    w -= adjoint(w)
    long = r.shape[-1] > _terms(q)
    dr = m - (mat.tall_product(f.r.mT, w.mT, _terms(q)).mT if long else product(w, f.r))
    dr = jnp.where(mat.pad(f.dead, 1, r.shape[-1]), dr, _with_real_diagonal(mat.upper(dr)))
    if axis_name is None and q.shape[-2] == q.shape[-1]:
        return product(f.q, w), dr
    return mat.tall_product(f.q, w - x, _terms(q)) + f.divide(da), dr


def _with_real_diagonal(x: Array) -> Array:
    return jnp.where(mat.offsets(x) == 0, x.real.astype(x.dtype), x) if jnp.iscomplexobj(x) else x


def complete_tangent(q: Array, dq1: Array, backend: str | None) -> Array:
    """The tangent of a tall matrix's complete Q = [Q1 Q2], with LAPACK's signs, from that of Q1.

    The reflectors make Q2 - E2 = (Q1 - E1) Z^H, where [E1 E2] = I and Z (Q11 - I) = Q21
    (arXiv 2409.13374). With C = Q2^H dQ1 and W = Q1^H dQ1, its derivative is

        dQ2 = -Q1 C^H + Q2 (C Z^H - Z C^H - Z W Z^H).

    That keeps Q unitary for any Z, so dead pivots of Q11 - I may be left out too. Here C and Z
    have n rows of zeros on top, which spares XLA copies of Q2.
    """
    n = dq1.shape[-1]
    q1 = q[..., :n]
    identity, below = mat.identity_like(q1), mat.offsets(q1)[..., :1] <= -n
    shifted = (q1 - identity)[..., :n, :]
    g, s = factor(shifted, "reduced", backend=backend)
    f = _Factors(shifted, g, s, backend)
    z = product(f.divide(jnp.where(below, q1, 0)), adjoint(f.q))
    w_over_c = product(adjoint(q), dq1)
    c, w = jnp.where(below, w_over_c, 0), w_over_c[..., :n, :]
    turned = product(product(q, c - product(z, w)), adjoint(z))
    tilted = product(product(q, -identity - z), adjoint(c))
    return turned + tilted + jnp.concatenate([dq1, jnp.zeros_like(q[..., n:])], -1)
