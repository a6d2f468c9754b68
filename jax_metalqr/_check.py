"""Runs every backend of this machine against LAPACK, and prints a table for a bug report."""

import argparse
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator

import jax
import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from jax_metalqr import _devices, _lowering, _measure, _qr, _routing
from jax_metalqr._lstsq import lstsq

# (rows, columns, dtype, mode). Each backend runs those that it takes.
_CASES = [
    (12, 7, "float32", "reduced"),
    (9, 9, "complex64", "complete"),
    (5, 11, "float64", "r"),
    (9, 6, "complex128", "raw"),
    (70, 110, "complex64", "r"),
    (100, 60, "float64", "complete"),
    (150, 90, "float32", "reduced"),
    (600, 200, "float32", "raw"),
    (5000, 20, "float32", "reduced"),
]

# Enough work that a Mac's routing takes the GPU.
_ROUTED_SHAPE = (32, 384, 192)


@dataclasses.dataclass
class _Row:
    """The checks of one backend on one device."""

    device: str
    backend: str
    errors: list[float] = dataclasses.field(default_factory=list)  # over their limits
    failures: list[str] = dataclasses.field(default_factory=list)

    def attempt(self, name: str, check: Callable[[], float]) -> None:
        """Records a check's error. An exception fails it, and so does a fall-back to the CPU."""
        with warnings.catch_warnings(record=True) as given:
            warnings.filterwarnings("always", "jax_metalqr")
            try:
                error = check()
                causes = [] if error <= 1 else [f"the error is {error:.3g} times its limit"]
            except Exception as exception:
                error, causes = np.inf, [str(exception)]
        causes += [text for w in given if (text := str(w.message)).startswith("jax_metalqr")]
        self.errors.append(error)
        if causes:
            self.failures.append(f"{self.backend} on {self.device}, {name}: " + "\n".join(causes))

    def cells(self) -> list[str]:
        if not self.errors:
            return [self.device, self.backend, "", "", "not available"]
        passed = f"{len(self.errors) - len(self.failures)} of {len(self.errors)}"
        verdict = "FAIL" if self.failures else "pass"
        return [self.device, self.backend, passed, f"{np.max(self.errors):.2f}", verdict]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = (*_routing.backends(), "default")

    def backend(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(names)}")
        return name

    parser.add_argument(
        "backends",
        nargs="*",
        type=backend,
        default=names,
        metavar="BACKEND",
        help=f"any of {', '.join(names)}; by default, all",
    )


def run(options: argparse.Namespace) -> int:
    failures = [reason] if (reason := _devices.metal_failure()) else []
    devices = dict.fromkeys([jax.devices()[0], jax.devices("cpu")[0]])
    rows, checks = [], []
    for device in devices:
        for backend in options.backends:
            rows.append(row := _Row(_qr._platform_of(device), backend))
            checks += [(row, *check) for check in _checks(device, backend)]
    for row, name, check in tqdm(checks, leave=False, disable=None):
        row.attempt(name, check)

    failures += [failure for row in rows for failure in row.failures]
    if not checks:
        failures.append("none of these backends runs on this machine")
    with warnings.catch_warnings(action="ignore"):  # a missing GPU is among the failures
        print(tabulate(_measure.machine().items(), tablefmt="plain"), end="\n\n")
    headers = ["platform", "backend", "passed", "worst error / limit", "result"]
    print(tabulate([row.cells() for row in rows], headers, "github", disable_numparse=True))
    for failure in failures:
        print(f"\nFAIL: {failure}")
    return 1 if failures else 0


def _checks(device: jax.Device, backend: str) -> Iterator[tuple[str, Callable[[], float]]]:
    """(name, a function that gives an error over its limit) for what the backend takes."""
    if backend == "default":
        yield "least squares", functools.partial(_least_squares, device)
        yield "gradient", functools.partial(_gradient, device)
        return
    platform = _qr._platform_of(device)
    for rows, columns, dtype, mode in _CASES:
        if platform not in _routing.VENDOR_PLATFORMS and dtype != "float32":
            continue  # Apple's plugins lack the other types
        problem = _lowering.problem_of("factor", (rows, columns), np.dtype(dtype), mode=mode)
        try:
            with warnings.catch_warnings(action="ignore"):  # a missing GPU is among the failures
                _lowering.plan_for(problem, platform, backend)
        except ValueError:
            continue
        check = functools.partial(_factor, device, backend, (rows, columns), dtype, mode)
        yield f"{rows} x {columns} {dtype}, mode {mode}", check


def _factor(
    device: jax.Device, backend: str, shape: tuple[int, int], dtype: str, mode: str
) -> float:
    a, limits = _measure.random_matrices((6, *shape), dtype), np.finfo(dtype)
    a[1] = 1
    a[2, :, ::3] = 0
    a[3] *= np.logspace(0, -6, shape[0])[:, None]
    a[4] *= limits.max / (8 * shape[0])
    a[5] *= limits.tiny / limits.eps * 64
    with _measure.precision_of(dtype):
        result = _qr.qr(jax.device_put(a, device), mode, backend=backend)
    results = list(zip(*map(np.asarray, jax.tree.leaves(result)), strict=True))
    ours, theirs = (_measure.factors(x, mode)[1] for x in (results[0], _measure.lapack(a[0], mode)))
    if (ours.diagonal().real * theirs.diagonal().real < 0).any():
        raise ArithmeticError("the signs of R are not LAPACK's")
    return max(_measure.error_over_limit(*pair, mode) for pair in zip(a, results, strict=True))


def _relative_error_over_limit(found: jax.Array, exact: np.ndarray) -> float:
    """For float32 results of the well-conditioned matrices of `_ROUTED_SHAPE`."""
    error = np.linalg.norm(np.asarray(found) - exact) / np.linalg.norm(exact)
    return float(error / (100 * np.finfo("float32").eps))


def _least_squares(device: jax.Device) -> float:
    a = _measure.random_matrices(_ROUTED_SHAPE, "float32")
    x = _measure.random_matrices((len(a), a.shape[2], a.shape[2]), "float64")
    found = lstsq(*jax.device_put((a, (a @ x).astype("float32")), device))
    return _relative_error_over_limit(found, x)


def _gradient(device: jax.Device) -> float:
    """|R|^2 = |A|^2, whose gradient is 2 A."""
    a = _measure.random_matrices(_ROUTED_SHAPE, "float32")
    gradient = jax.jit(jax.grad(lambda x: (_qr.qr(x, "r") ** 2).sum()))
    return _relative_error_over_limit(gradient(jax.device_put(a, device)), 2 * a)
