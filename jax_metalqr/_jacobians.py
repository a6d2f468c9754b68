"""`jax.vmap` of a derivative. A Jacobian maps many tangents or cotangents of one factorization.

A kernel needs a copy of the factors for each, which can cost more than its arithmetic. The choices
here depend on a guess of the device, and a wrong one costs only time.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive

from jax_metalqr import _batched, _compat

type Axes = Sequence[int | None]

_SMALL_SIDE = 32  # of the matrices that a GPU has a kernel for
_FEWEST_PIECES, _MOST_PIECES = 4, 8  # fewer do not repay joining them, nor more their compilation
_PIECE_BYTES, _PIECE_MATRICES = 1 << 17, 32  # the least, so that a piece fills lanes and cores


def batching_rule(
    primitive: Primitive, plain: Callable[..., Sequence[Array]], *, reverse: bool
) -> Callable[..., Any]:
    """For a primitive of A, Q, R and what it is linear in, which stands for `plain`."""

    def rule(operands: Sequence[Array], axes: Axes, **params: Any) -> Any:
        count = next(x.shape[i] for x, i in zip(operands, axes, strict=True) if i is not None)
        if all(i is None for i in axes[:3]) and _shares_factors(operands[0], count, reverse):
            results = jax.vmap(functools.partial(plain, **params), tuple(axes))(*operands)
            return results, [0] * len(results)
        if (pieces := _pieces(operands, axes, count)) < _FEWEST_PIECES:
            return _batched.batch(primitive, None, operands, axes, **params)
        spans = itertools.pairwise(count * i // pieces for i in range(pieces + 1))
        parts = [
            _batched.batch(primitive, None, _cut(operands, axes, *span), axes, **params)[0]
            for span in spans
        ]
        return [jnp.concatenate(x) for x in zip(*parts, strict=True)], [0] * len(parts[0])

    return rule


def _shares_factors(a: Array, count: int, reverse: bool) -> bool:
    """Whether plain operations on one set of factors beat a kernel on `count` copies of them."""
    (shorter, longer), device = sorted(a.shape[-2:]), jax.default_backend()
    if device != "cpu":
        return not reverse and (device != "gpu" or longer > _SMALL_SIDE)
    return shorter <= 2 and _compat.is_static([count]) and count >= longer


def _pieces(operands: Sequence[Array], axes: Axes, count: int) -> int:
    """How many calls the CPU should make, whose copies can then take turns in the same memory."""
    a, last = operands[0], operands[-1]
    # The map over a batch of Jacobians copies their shared basis.
    copies = axes[0] is None or (axes[-1] is None and last.ndim > 2)
    if not copies or jax.default_backend() != "cpu" or _may_be_sharded(operands):
        return 1
    if not _compat.is_static([count, *a.shape]) or not a.size:
        return 1
    entries = a.size * (count if axes[0] is None else 1)
    matrix = math.prod((a if axes[0] is None else last).shape[-2:])
    least = max(_PIECE_BYTES // a.dtype.itemsize, _PIECE_MATRICES * matrix)
    return min(entries // least, count, _MOST_PIECES)


def _may_be_sharded(operands: Sequence[Array]) -> bool:
    return jax.device_count() > 1 or any(any(_compat.explicit_axes(x)) for x in operands)


def _cut(operands: Sequence[Array], axes: Axes, start: int, stop: int) -> list[Array]:
    pairs = zip(operands, axes, strict=True)
    return [x if i is None else lax.slice_in_dim(x, start, stop, axis=i) for x, i in pairs]
