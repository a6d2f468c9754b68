"""`tsqr`: QR of a matrix whose rows are spread over devices (Demmel et al., 2012)."""

import functools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_metalqr import _arguments, _tangents
from jax_metalqr import _matrices as mat
from jax_metalqr._compat import QRResult
from jax_metalqr._primitives import factor


def tsqr(a: ArrayLike, axis_name: Hashable) -> QRResult:
    """Inside `jax.shard_map`: the reduced QR of a tall matrix whose rows are sharded.

    Each device sends two blocks of at most n x n. Signs and derivatives are those of `qr`.

    Args:
        a: This device's rows, [..., rows, n]. All devices together have at least n.
        axis_name: The mesh axis, or a tuple of them, over which the rows are sharded.

    Returns:
        This device's rows of Q, and R, which is the same on every device.
    """
    local = jnp.asarray(_arguments.array("a", a))
    _arguments.check_matrices("a", local.shape)
    try:
        rows = lax.psum(1, axis_name) * local.shape[-2]
    except NameError:
        raise ValueError(
            f"tsqr must be called inside a jax.shard_map that maps axis_name={axis_name!r}."
        ) from None
    if rows < local.shape[-1]:
        raise ValueError(f"tsqr needs a tall matrix; all shards make {rows} x {local.shape[-1]}.")
    (local,), dtype = _arguments.promote(a=local)
    return QRResult(*(x.astype(dtype) for x in _tsqr(local, axis_name)))


def _gather(block: Array, axis_name: Hashable) -> Array:
    """[..., devices, rows, n]. It is a sum, so that `shard_map` knows it to be replicated."""
    mine = lax.iota(np.int32, lax.psum(1, axis_name)) == lax.axis_index(axis_name)
    mine = lax.expand_dims(mine, [*range(block.ndim - 2), -2, -1])
    return lax.psum(jnp.where(mine, block[..., None, :, :], 0), axis_name)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _tsqr(a: Array, axis_name: Hashable) -> tuple[Array, Array]:
    # Householder's signs depend on the first n rows, and on the others only through their Gram
    # matrix. So the first n rows go to the second stage as they are.
    batch, n = a.shape[:-2], a.shape[-1]
    top = a[..., :n, :]
    q_rest, r_rest = factor(a[..., n:, :], "reduced")
    stack = jnp.concatenate([_gather(top, axis_name), _gather(r_rest, axis_name)], -2)
    q, r = factor(stack.reshape(*batch, stack.shape[-3] * stack.shape[-2], n), "reduced")
    mine = lax.dynamic_index_in_dim(
        q.reshape(stack.shape), lax.axis_index(axis_name), len(batch), keepdims=False
    )
    return jnp.concatenate([mine[..., :n, :], mat.product(q_rest, mine[..., n:, :])], -2), r


@_tsqr.defjvp
def _tsqr_jvp(axis_name: Hashable, primals: Any, tangents: Any) -> tuple[Any, Any]:
    # Differentiating the two stages would fail wherever one shard alone is rank-deficient.
    q, r = _tsqr(primals[0], axis_name)
    return (q, r), _tangents.reduced_tangents(primals[0], q, r, tangents[0], axis_name=axis_name)
