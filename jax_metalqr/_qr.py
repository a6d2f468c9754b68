"""`qr`, its pullback and `explain`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jax_metalqr import _arguments, _batched, _derivatives, _lowering, _primitives, _routing
from jax_metalqr import _matrices as mat
from jax_metalqr._compat import QRResult
from jax_metalqr._plan import Plan


@overload
def qr(
    a: ArrayLike, mode: Literal["r"], *, positive: bool = False, backend: str | None = None
) -> Array: ...
@overload
def qr(
    a: ArrayLike,
    mode: Literal["reduced", "complete", "raw"] = "reduced",
    *,
    positive: bool = False,
    backend: str | None = None,
) -> QRResult: ...
@overload
def qr(
    a: ArrayLike, mode: str, *, positive: bool = False, backend: str | None = None
) -> Array | QRResult: ...
def qr(
    a: ArrayLike, mode: str = "reduced", *, positive: bool = False, backend: str | None = None
) -> Array | QRResult:
    """The QR factorization of a matrix or a batch, as `jax.numpy.linalg.qr` gives it.

    Args:
        a: Shape [..., m, n]. Integers and booleans promote as in JAX. float16 and bfloat16 are
            computed in float32 and returned as given.
        mode: With k = min(m, n), "reduced" gives Q [..., m, k] and R [..., k, n]; "complete" gives
            Q [..., m, m] and R [..., m, n]; "r" gives the reduced R alone; and "raw" gives LAPACK's
            reflectors, transposed to [..., n, m], and tau [..., k]. "raw" has no derivative.
        positive: Makes R's diagonal real and non-negative, in place of LAPACK's signs.
        backend: By default the fastest. A named one is used, or refused with a ValueError.
    """
    _arguments.check_choice("mode", mode, _arguments.MODES)
    _arguments.check_choice("backend", backend, (None, *_routing.backends()))
    _arguments.check_flag("positive", positive)
    return _jitted_qr(mode, bool(positive), backend)(_arguments.array("a", a))


@functools.cache
def _jitted_qr(mode: str, positive: bool, backend: str | None) -> Callable[..., Any]:
    if positive and mode == "raw":
        raise ValueError("positive=True needs mode 'reduced', 'complete' or 'r'; got 'raw'.")

    def qr(a: Array) -> Array | QRResult:
        _arguments.check_matrices("a", a.shape)
        (a,), dtype = _arguments.promote(a=a)
        results = [x.astype(dtype) for x in _primitives.factor(a, mode, positive, backend)]
        return results[0] if mode == "r" else QRResult(*results)

    return jax.jit(qr)


def qr_pullback(factors: Sequence[ArrayLike], cotangents: Sequence[ArrayLike]) -> Array:
    """The cotangent of `a`, as `jax.vjp(qr, a)` gives it, for use in a `jax.custom_vjp`.

    Args:
        factors: The reduced (Q, R) of `a`, with either choice of signs.
        cotangents: The cotangents of Q and R, in their shapes.
    """
    if not all(isinstance(x, tuple | list) and len(x) == 2 for x in (factors, cotangents)):
        raise TypeError("qr_pullback takes two pairs: (q, r) and (q_bar, r_bar).")
    names = ("q", "r", "q_bar", "r_bar")
    return _pullback(*map(_arguments.array, names, (*factors, *cotangents)))


@jax.jit
def _pullback(q: Array, r: Array, q_bar: Array, r_bar: Array) -> Array:
    _arguments.check_matrices("q", q.shape)
    _arguments.check_matrices("r", r.shape)
    k = min(q.shape[-2], r.shape[-1])
    if q.shape[-1] != k or r.shape[:-1] != (*q.shape[:-2], k):
        raise ValueError(
            "q and r must be reduced factors, [..., m, k] and [..., k, n] with k = min(m, n); "
            f"got {q.shape} and {r.shape}."
        )
    if (q_bar.shape, r_bar.shape) != (q.shape, r.shape):
        raise ValueError(
            f"q_bar and r_bar must have the shapes of q and r, {q.shape} and {r.shape}; "
            f"got {q_bar.shape} and {r_bar.shape}."
        )
    arrays, dtype = _arguments.promote(q=q, r=r, q_bar=q_bar, r_bar=r_bar)
    q, r, q_bar, r_bar = _batched.align(*arrays)
    (a_bar,) = _derivatives.pullback_p.bind(mat.product(q, r), q, r, q_bar, r_bar, backend=None)
    return a_bar.astype(dtype)


def explain(
    shape: Sequence[int], dtype: DTypeLike, mode: str = "reduced", *, device: Any = None
) -> Plan:
    """The plan that `qr` follows for an array of this shape and dtype. Print it to read it.

    Args:
        device: A `jax.Device` or the name of a platform; by default, JAX's default device.
    """
    _arguments.check_choice("mode", mode, _arguments.MODES)
    shape = tuple(shape)
    _arguments.check_matrices("shape", shape)
    if any(isinstance(size, int | np.integer) and size < 0 for size in shape):
        raise ValueError(f"shape must have no negative size; got {shape}.")
    for core in (shape[-2:], *_primitives.factor_shapes(shape[-2:], mode=mode)):
        _batched.check_size(shape[:-2] + core, len(shape) - 2)
    _, computed = _arguments.dtypes("the array", jax.dtypes.canonicalize_dtype(dtype))
    platform = _platform_of(device)
    if 0 in shape:
        return Plan("xla", platform, "the array is empty")
    problem = _lowering.problem_of("factor", shape, computed, mode=mode)
    return _lowering.plan_for(problem, platform, None)


def _platform_of(device: Any) -> str:
    """The name under which JAX lowers for a device."""
    device = device or jax.config.values["jax_default_device"]
    if device is None or isinstance(device, str):
        device = jax.devices(device)[0]
    if not isinstance(device, jax.Device):
        raise TypeError(f"device must be a jax.Device or the name of a platform; got {device!r}.")
    if device.platform != "gpu":
        return device.platform
    return next((x for x in ("cuda", "rocm") if x in device.client.platform_version), "gpu")
