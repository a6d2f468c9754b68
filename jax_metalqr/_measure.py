"""What the commands measure: the machine, a result's error, and a call's time."""

import contextlib
import importlib.metadata
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import scipy.linalg

from jax_metalqr import _devices, _qr


def machine() -> dict[str, str]:
    """The facts that a report needs."""
    facts = {"system": platform.platform(), "python": platform.python_version()}
    for package in ("jax_metalqr", "jax", "jaxlib", "numpy", "scipy"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            facts[package] = importlib.metadata.version(package)
    device = jax.devices()[0]
    facts["default device"] = f"{device.device_kind} (platform {device.platform})"
    gpu = _devices.gpu("cuda" if _qr._platform_of(device) == "cuda" else "cpu")
    facts["GPU"] = f"{gpu.name}, with {gpu.family} plans" if gpu else "none"
    return facts


@contextlib.contextmanager
def precision_of(dtype: str) -> Iterator[None]:
    """Lets JAX hold `dtype`, and no more: some plugins take no 64-bit type."""
    before = jax.config.read("jax_enable_x64")
    jax.config.update("jax_enable_x64", np.finfo(dtype).bits == 64)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", before)


def random_matrices(shape: Sequence[int], dtype: str) -> np.ndarray:
    """The same normal numbers each time."""
    real: Any = np.finfo(dtype).dtype
    parts = np.dtype(dtype).itemsize // real.itemsize
    size = (*shape[:-1], parts * shape[-1])
    return np.random.default_rng(0).standard_normal(size, real).view(dtype)


def factors(result: Sequence[np.ndarray], mode: str) -> tuple[np.ndarray | None, np.ndarray]:
    """Q, if the mode has one, and R of one matrix, in double precision."""
    wide = [x.astype(np.result_type(x, np.float64)) for x in result]
    if mode == "raw":
        h, tau = wide
        form_q = scipy.linalg.get_lapack_funcs("orgqr", [h])
        return form_q(h[: len(tau)].T, tau)[0], np.triu(h.T[: len(tau)])
    return None if mode == "r" else wide[0], wide[-1]


def errors(a: np.ndarray, result: Sequence[np.ndarray], mode: str) -> np.ndarray:
    """Of one matrix's factors, in units of eps: the worst column's residual, and the largest entry
    of Q^H Q - I. With no Q, they are the residual of R^H R, and zero."""
    q, r = factors(result, mode)
    if np.tril(r, -1).any() or not all(np.isfinite(x).all() for x in result):
        return np.full(2, np.inf)
    columns = a.astype(r.dtype)
    for order in (np.inf, 2):  # in two steps, since a column's norm may overflow
        size = np.linalg.norm(columns, order, axis=0)
        size[size == 0] = 1
        columns, r = columns / size, r / size
    if q is None:
        worst = [abs(r.conj().T @ r - columns.conj().T @ columns).max() / 2, 0]
    else:
        residual = np.linalg.norm(q @ r - columns, axis=0).max()
        worst = [residual, abs(q.conj().T @ q - np.eye(q.shape[1])).max()]
    return np.nan_to_num(worst, nan=np.inf, posinf=np.inf) / np.finfo(a.dtype).eps


def error(a: np.ndarray, result: Sequence[np.ndarray], mode: str) -> float:
    """The larger of the two `errors`."""
    return float(errors(a, result, mode).max())


def lapack(a: np.ndarray, mode: str) -> list[np.ndarray]:
    """LAPACK's result in `a`'s own precision, which NumPy would raise."""
    if mode == "raw":
        (h, tau), _ = scipy.linalg.qr(a, mode="raw")
        return [h.T, tau]
    q, r = scipy.linalg.qr(a, mode="full" if mode == "complete" else "economic")
    return [r] if mode == "r" else [q, r]


def error_over_limit(a: np.ndarray, result: Sequence[np.ndarray], mode: str) -> float:
    """At most 1 if the result keeps the guarantee of docs/accuracy.md."""
    found, limits = errors(a, result, mode), np.full(2, 16 + 2 * min(max(a.shape), 4096) ** 0.5)
    if (found > limits).any():
        with np.errstate(all="ignore"):  # LAPACK overflows on input that we take
            theirs = errors(a, lapack(a, mode), mode)
        limits = np.maximum(limits, 8 * np.nan_to_num(theirs, posinf=0))
    return float((found / limits).max())


def seconds_per_call(
    call: Callable[[], Any],
    wait: Callable[[Any], Any],
    bursts: int = 5,
    burst_seconds: float = 0.02,
    patience: float = 1,
) -> float:
    """The median over bursts of calls, each awaited only at its end, as a loop would be.

    `call` must have run before. A call that takes over `patience` seconds is timed once.
    """

    def burst(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / calls

    first = burst(1)
    if first > patience:
        return first
    calls = min(int(burst_seconds / first) + 1, 100)
    return statistics.median(burst(calls) for _ in range(bursts))
