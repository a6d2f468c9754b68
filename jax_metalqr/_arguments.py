"""Checks and promotes the arguments of the public functions."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_metalqr import _compat

MODES = ("reduced", "complete", "r", "raw")

DTYPES = ("float32", "float64", "complex64", "complex128")

_COMPUTED_IN = {
    **{np.dtype(half): np.dtype("float32") for half in (jnp.float16, jnp.bfloat16)},
    **{np.dtype(name): np.dtype(name) for name in DTYPES},
}


def check_choice(name: str, value: Any, choices: Sequence[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, known at trace time; got {value!r}.")


def array(name: str, x: Any) -> Any:
    """`x` as `jax.jit` takes it."""
    if isinstance(x, jax.Array | int | float | complex):
        return x
    if isinstance(x, np.ndarray | np.generic):
        x = x if x.dtype.isnative else x.astype(x.dtype.newbyteorder())
        _check_dtype(name, x.dtype)  # `jax.jit` would answer with advice on static arguments
        return x
    if hasattr(x, "__jax_array__"):
        return x.__jax_array__()
    raise TypeError(f"{name} must be a JAX or NumPy array; got {type(x).__name__}.")


def _is_integral(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, np.integer) or jnp.issubdtype(dtype, np.bool_)


def _check_dtype(name: str, dtype: Any) -> None:
    if dtype not in _COMPUTED_IN and not _is_integral(dtype):
        raise TypeError(
            f"The dtype of {name} must be bool, an integer type or one of "
            f"{', '.join(map(str, _COMPUTED_IN))}; got {dtype}."
        )


def check_matrices(name: str, shape: Sequence[int]) -> None:
    if len(shape) < 2:
        raise ValueError(f"{name} must have at least two dimensions, [..., m, n]; got {shape}.")
    if not _compat.is_static(shape[-2:]):
        raise ValueError(
            f"Only the batch axes of {name} may be symbolic; m and n must be integers in {shape}."
        )


def dtypes(name: str, dtype: Any) -> tuple[np.dtype, np.dtype]:
    """The dtypes in which input of `dtype` is returned and computed."""
    _check_dtype(name, dtype)
    if _is_integral(dtype):
        dtype = jax.eval_shape(jnp.sqrt, jax.ShapeDtypeStruct((), dtype)).dtype  # JAX's promotion
    return dtype, _COMPUTED_IN[dtype]


def promote(**arrays: Array) -> tuple[list[Array], np.dtype]:
    """The arrays in the dtype that they are computed in, and the dtype of the results."""
    for name, x in arrays.items():
        _check_dtype(name, x.dtype)
    # A weakly typed array yields to the others. If all are weak, `result_type` would widen them.
    all_weak = all(getattr(x, "weak_type", False) for x in arrays.values())
    common = jnp.result_type(*(x.dtype if all_weak else x for x in arrays.values()))
    returned, computed = dtypes(" and ".join(arrays), common)
    return [x.astype(computed) for x in arrays.values()], returned


def equal_ranks(**matrices: Array) -> list[Array]:
    """Batches of matrices with leading axes added, so that they broadcast axis by axis."""
    batches = {name: x.shape[:-2] for name, x in matrices.items()}
    try:
        rank = 2 + len(jnp.broadcast_shapes(*batches.values()))
    except ValueError:
        raise ValueError(f"The batch axes must broadcast; got {batches}.") from None
    return [x[(None,) * (rank - x.ndim)] for x in matrices.values()]
