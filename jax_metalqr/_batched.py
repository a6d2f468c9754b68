"""Defines primitives whose operands share leading batch axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jax_metalqr import _compat, _native
from jax_metalqr._matrices import align_batches
from jax_metalqr._routing import VENDOR_PLATFORMS

# More than any machine holds, and far from overflowing a count of bytes.
MOST_ELEMENTS = 2**40

type Shape = tuple[int, ...]


def check_size(shape: Shape, batch_axes: int) -> None:
    """Refuses an operand or result past the stated limits."""
    if max(shape[batch_axes:]) > _native.LONGEST_SIDE:
        raise ValueError(
            f"A matrix may have at most {_native.LONGEST_SIDE} rows and columns; got shape {shape}."
        )
    if math.prod(size for size in shape if _compat.is_static([size])) > MOST_ELEMENTS:
        raise ValueError(
            f"An array may have at most {MOST_ELEMENTS} elements; this call needs shape {shape}."
        )


def define(
    name: str,
    result_shapes: Callable[..., Sequence[Shape]],
    lowering: Callable[..., Sequence[Any]],
    *,
    free_axis: int | None = None,
) -> Primitive:
    """A primitive with all but its derivative rules. Its first operand is a batch of matrices.

    Args:
        result_shapes: Maps the operands' shapes and the parameters to the results' shapes, all
            without batch axes.
        lowering: A lowering rule that takes the platform first.
        free_axis: An axis along which the last operand and the one result are independent.
    """
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(functools.partial(_compat.apply_primitive, primitive))
    primitive.def_abstract_eval(functools.partial(_result_avals, result_shapes))
    batching.primitive_batchers[primitive] = functools.partial(batch, primitive, free_axis)
    mlir.register_lowering(primitive, functools.partial(_lower_for_plugin, lowering))
    for platform in _compat.known_platforms(VENDOR_PLATFORMS):
        mlir.register_lowering(primitive, functools.partial(lowering, platform), platform)
    return primitive


def _lower_for_plugin(lowering: Callable[..., Any], ctx: Any, *operands: Any, **params: Any) -> Any:
    platform = next(x for x in ctx.module_context.platforms if x not in VENDOR_PLATFORMS)
    return lowering(platform, ctx, *operands, **params)


def _result_avals(
    result_shapes: Callable[..., Sequence[Shape]], *avals: _compat.Aval, **params: Any
) -> list[_compat.Aval]:
    axes = avals[0].ndim - 2
    for aval in avals:
        if any(_compat.explicit_axes(aval)[axes:]):
            raise ValueError(
                f"Only batch axes may be sharded; got {aval}. Reshard the array, or use "
                "jax_metalqr.tsqr inside jax.shard_map for a matrix whose rows are sharded."
            )
    shapes = result_shapes(*(aval.shape[axes:] for aval in avals), **params)
    results = [_compat.with_core_shape(avals[-1], axes, shape) for shape in shapes]
    for aval in (*avals, *results):
        check_size(aval.shape, axes)
    return results


def align(*operands: Array) -> list[Array]:
    """`align_batches` for operands that may be vectors, which have one axis less than the first."""
    vectors = [x.ndim < operands[0].ndim for x in operands]
    aligned = align_batches(
        *(x[..., None] if v else x for x, v in zip(operands, vectors, strict=True))
    )
    return [x[..., 0] if v else x for x, v in zip(aligned, vectors, strict=True)]


def batch(
    primitive: Primitive,
    free_axis: int | None,
    operands: Sequence[Array],
    axes: Sequence[int | None],
    **params: Any,
) -> tuple[Sequence[Array], list[int]]:
    """The rule for `jax.vmap`: the mapped axis becomes one more batch axis."""
    *shared, last = operands = [
        x if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands, axes, strict=True)
    ]
    only_last = all(axis is None for axis in axes[:-1])
    if free_axis and only_last and _can_merge(last):
        # Many right sides for one factorization make one wider right side.
        position = last.ndim + free_axis - 1
        last = jnp.moveaxis(last, 0, position)
        (result,) = primitive.bind(*shared, lax.collapse(last, position, position + 2), **params)
        before, after = result.shape[:position], result.shape[position + 1 :]
        return [result.reshape(*before, *last.shape[position : position + 2], *after)], [position]
    if None in axes:
        operands = align(
            *(x[None] if a is None else x for x, a in zip(operands, axes, strict=True))
        )
    results = primitive.bind(*operands, **params)
    return results, [0] * len(results)


def _can_merge(x: Array) -> bool:
    """Whether the first axis of `x` can become part of a matrix."""
    return _compat.is_static(x.shape) and x.size > 0 and not _compat.explicit_axes(x)[0]
