"""What the commands measure: the machine, a result's error, and a call's time."""

import contextlib
import importlib.metadata
import itertools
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


def _exact_inner(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """U^H V, rounded once, for columns of norm up to about 2. In a plain product, a long sum of
    equal terms errs by more than a factorization may. On this grid, sums below 8 are exact."""
    coarse_u, coarse_v = (np.round(x * 2**25) / 2**25 for x in (u, v))
    rest = coarse_u.conj().T @ (v - coarse_v) + (u - coarse_u).conj().T @ v
    return coarse_u.conj().T @ coarse_v + rest


def errors(a: np.ndarray, result: Sequence[np.ndarray], mode: str, probes: int = 0) -> np.ndarray:
    """Of one matrix's factors, in units of eps: the worst column's residual, and the largest entry
    of Q^H Q - I. With no Q, they are the residual of R^H R, and zero.

    With `probes`, so many random mixtures stand for the columns: quicker, and less sharp.
    """

    def mixtures(size: int) -> np.ndarray:
        return random_matrices((size, probes), "float64") / size**0.5 if probes else np.eye(size)

    def probed(x: np.ndarray) -> np.ndarray:
        return x @ mixtures(x.shape[1]) if probes else x

    def gram(x: np.ndarray) -> np.ndarray:
        double = np.finfo(a.dtype).bits == 64
        return _exact_inner(x, probed(x)) if double else x.conj().T @ probed(x)

    q, r = factors(result, mode)
    if np.tril(r, -1).any() or not all(np.isfinite(x).all() for x in result):
        return np.full(2, np.inf)
    columns = a.astype(r.dtype)
    for order in (np.inf, 2):  # in two steps, since a column's norm may overflow
        size = np.linalg.norm(columns, order, axis=0)
        size[size == 0] = 1
        columns, r = columns / size, r / size
    if q is None:
        worst = [abs(gram(r) - gram(columns)).max() / 2, 0]
    else:
        residual = np.linalg.norm(q @ probed(r) - probed(columns), axis=0).max()
        worst = [residual, abs(gram(q) - mixtures(q.shape[1])).max()]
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


def error_over_limit(
    a: np.ndarray, result: Sequence[np.ndarray], mode: str, probes: int = 0
) -> float:
    """At most 1 if the result keeps the guarantee of docs/accuracy.md."""
    found = errors(a, result, mode, probes)
    limits = np.full(2, 16 + 2 * min(max(a.shape), 4096) ** 0.5)
    if (found > limits).any():
        with np.errstate(all="ignore"):  # LAPACK overflows on input that we take
            theirs = errors(a, lapack(a, mode), mode, probes)
        limits = np.maximum(limits, 8 * np.nan_to_num(theirs, posinf=0))
    return float((found / limits).max())


def bursts(call: Callable[[], Any], wait: Callable[[Any], Any], seconds: float) -> Iterator[float]:
    """Seconds a call: of one call, and then of bursts that are awaited only at their end, as a loop
    would be. `call` must have run before."""

    def burst(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / calls

    yield (first := burst(1))
    while True:
        yield burst(min(int(seconds / first) + 1, 100))


def seconds_per_call(call: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """The median over five bursts of some 20 ms. A call that takes over a second is timed once."""
    times = bursts(call, wait, 0.02)
    first = next(times)
    return first if first > 1 else statistics.median(itertools.islice(times, 5))
