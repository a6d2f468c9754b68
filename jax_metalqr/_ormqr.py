"""`ormqr`: products with a Q that is held as reflectors."""

import functools

import jax
from jax import Array
from jax.typing import ArrayLike

from jax_metalqr import _arguments, _batched, _primitives
from jax_metalqr._matrices import adjoint


def ormqr(
    h: ArrayLike, tau: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """Multiplies by the complete Q without forming it, as `jax.lax.linalg.ormqr` does.

    Batch axes broadcast. The result is differentiable in `c` only.

    Args:
        h: The reflectors, [..., m, n]. This is the transpose, `.mT`, of what mode "raw" returns.
        tau: Their factors, [..., k] with k <= min(m, n).
        c: [..., m, p] if `left`, else [..., p, m].
        left: Whether Q stands on the left of `c`.
        transpose: Whether Q^H stands in place of Q.
    """
    _arguments.check_flag("left", left)
    _arguments.check_flag("transpose", transpose)
    arrays = map(_arguments.array, ("h", "tau", "c"), (h, tau, c))
    return _ormqr(*arrays, bool(left), bool(transpose))


@functools.partial(jax.jit, static_argnums=(3, 4))
def _ormqr(h: Array, tau: Array, c: Array, left: bool, transpose: bool) -> Array:
    _arguments.check_matrices("h", h.shape)
    _arguments.check_matrices("c", c.shape)
    m, n = h.shape[-2:]
    if tau.ndim == 0 or tau.shape[-1] > min(m, n):
        raise ValueError(f"tau must be [..., k] with k <= {min(m, n)} for this h; got {tau.shape}.")
    if c.shape[-2 if left else -1] != m:
        raise ValueError(
            f"c must have {m} {'rows' if left else 'columns'}, as h has {m} rows; got {c.shape}. "
            "The h of mode 'raw' must be transposed first."
        )
    if c.ndim > max(h.ndim, tau.ndim + 1):  # unlike a broadcast, this does not copy the reflectors
        return jax.vmap(lambda c: _ormqr(h, tau, c, left, transpose))(c)
    (h, tau, c), dtype = _arguments.promote(h=h, tau=tau, c=c)
    h, tau, c = _batched.align(*_arguments.equal_ranks(h=h, tau=tau[..., None], c=c))
    return multiply(h, tau[..., 0], c, left=left, transpose=transpose).astype(dtype)


def multiply(h: Array, tau: Array, c: Array, *, left: bool, transpose: bool) -> Array:
    """`ormqr` for operands of one dtype and batch."""
    reflectors = h.mT[..., : tau.shape[-1], :]
    if left:
        return _primitives.apply(reflectors, tau, c, transpose)
    return adjoint(_primitives.apply(reflectors, tau, adjoint(c), not transpose))
