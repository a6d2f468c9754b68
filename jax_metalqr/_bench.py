"""Times this package beside jnp.linalg.qr and the installed peers, and checks each result."""

import argparse
import dataclasses
import importlib.util
import json
import math
import os
import pathlib
import re
import sys

import jax
import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from jax_metalqr import _arguments, _measure, _peers, _qr, _routing

type Shape = tuple[int, int, int]

# Small, mid-size, tall, wide, few and lone matrices.
_SHAPES = [
    (100000, 6, 6),
    (10000, 20, 20),
    (2000, 60, 60),
    (200, 200, 200),
    (200, 1000, 40),
    (1, 200000, 30),
    (100, 50, 800),
    (8, 800, 800),
    (1, 100, 100),
    (1, 2000, 2000),
]

_OURS = "jax_metalqr"


@dataclasses.dataclass(frozen=True)
class _Timing:
    milliseconds: float
    error_eps: float  # the worse of the first matrix's and the last's
    accurate: bool


@dataclasses.dataclass(frozen=True)
class _Row:
    shape: Shape
    backend: str
    timings: dict[str, _Timing]
    failures: dict[str, str]

    @property
    def label(self) -> str:
        return "x".join(map(str, self.shape))

    @property
    def speedup(self) -> float | None:
        """Over the fastest peer."""
        peers = [timing.milliseconds for name, timing in self.timings.items() if name != _OURS]
        ours = self.timings.get(_OURS)
        return min(peers) / ours.milliseconds if ours and peers else None


def _shape(text: str) -> Shape:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){1,2}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no shape such as 1024x64x32 or 500x500")
    batch, rows, columns = [1, *map(int, text.split("x"))][-3:]
    return batch, rows, columns


def _file(text: str) -> pathlib.Path:
    path = pathlib.Path(text)
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write a file at {text}")
    return path


def _picture(text: str) -> pathlib.Path:
    if not importlib.util.find_spec("matplotlib"):
        raise argparse.ArgumentTypeError("needs matplotlib: pip install 'jax_metalqr[plot]'")
    if not text.endswith((".png", ".svg", ".pdf")):
        raise argparse.ArgumentTypeError(f"{text} must end in .png, .svg or .pdf")
    return _file(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("shapes", nargs="*", type=_shape, default=_SHAPES, metavar="SHAPE", help="[BATCHx]MxN")
    add("--dtype", default="float32", choices=["float32", "float64", "complex64", "complex128"])
    add("--mode", default="reduced", choices=_arguments.MODES)
    add("--backend", choices=_routing.backends(), help="in place of the one that routing chooses")
    add("--json", type=_file, metavar="FILE", help="also write the results as JSON")
    add("--plot", type=_picture, metavar="FILE", help="also draw them")


def run(options: argparse.Namespace) -> int:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # peers need GPU memory too
    # An Apple plugin may be the default, but the Metal kernels are reached from the CPU device.
    device = jax.devices(None if jax.default_backend() in ("gpu", "tpu") else "cpu")[0]
    libraries = _peers.installed(device, options.backend)
    with _measure.precision_of(options.dtype):
        shapes = tqdm(options.shapes, leave=False, disable=None)
        rows = [_measure_row(shape, device, libraries, options) for shape in shapes]

    setting = _measure.machine() | {"dtype": options.dtype, "mode": options.mode}
    print(tabulate(setting.items(), tablefmt="plain"), end="\n\n")
    _print_table(rows, list(libraries))
    if options.json:
        results = [dataclasses.asdict(row) | {"speedup": row.speedup} for row in rows]
        options.json.write_text(json.dumps({"setting": setting, "results": results}, indent=1))
    if options.plot:
        title = f"QR of {options.dtype}, mode {options.mode}, on {setting['default device']}"
        _plot(rows, list(libraries), title, options.plot)
    return 0 if all(_OURS in row.timings and row.timings[_OURS].accurate for row in rows) else 1


def _measure_row(
    shape: Shape,
    device: jax.Device,
    libraries: dict[str, _peers.Library],
    options: argparse.Namespace,
) -> _Row:
    try:
        backend = _qr.explain(shape, options.dtype, options.mode, device=device).backend
        a = _measure.random_matrices(shape, options.dtype)
    except (ValueError, MemoryError) as refusal:
        return _Row(shape, "", {}, {_OURS: str(refusal)})
    row = _Row(shape, options.backend or backend, {}, {})
    for name, library in libraries.items():
        try:
            if call := library(a, options.mode):
                row.timings[name] = _time(call, a, options.mode)
        except Exception as failure:  # each library has its own errors
            row.failures[name] = str(failure)
    return row


def _time(call: _peers.Call, a: np.ndarray, mode: str) -> _Timing:
    result = call.start()
    call.wait(result)
    parts = result if isinstance(result, tuple) else [result]
    samples = [(a[i], [call.to_numpy(part[i]) for part in parts]) for i in {0, len(a) - 1}]
    del result, parts
    # Timed before it is checked, since the threads of NumPy's BLAS stay busy for a while.
    seconds = _measure.seconds_per_call(call.start, call.wait)
    error = max(_measure.error(*sample, mode) for sample in samples)
    accurate = all(_measure.error_over_limit(*sample, mode) <= 1 for sample in samples)
    return _Timing(seconds * 1e3, min(error, sys.float_info.max), accurate)  # JSON has no infinity


def _print_table(rows: list[_Row], names: list[str]) -> None:
    def cell(row: _Row, name: str) -> str:
        if timing := row.timings.get(name):
            mark = "" if timing.accurate else " WRONG"
            return f"{timing.milliseconds:.3f} ({timing.error_eps:.2g}){mark}"
        return "failed" if name in row.failures else ""

    def cells(row: _Row) -> list[str]:
        speedup = f"{row.speedup:.1f}x" if row.speedup else ""
        return [row.label, row.backend, *(cell(row, name) for name in names), speedup]

    table = map(cells, rows)
    print("Milliseconds a call (error in units of eps), and the speed-up over the fastest peer:\n")
    print(tabulate(table, ["shape", "backend", *names, "speed-up"], "github", stralign="right"))
    if speedups := [row.speedup for row in rows if row.speedup]:
        print(f"\nGeometric mean of the speed-ups: {math.exp(np.log(speedups).mean()):.1f}x")
    for row in rows:
        for name, failure in row.failures.items():
            print(f"\n{name} failed on {row.label}: {failure}")


def _plot(rows: list[_Row], names: list[str], title: str, path: pathlib.Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.8 + 0.35 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for name, marker in zip(names, "osD^vP", strict=False):
        times = [row.timings[name].milliseconds if name in row.timings else np.nan for row in rows]
        axes.plot(times, range(len(rows)), marker, label=name)
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.5), title=title)
    axes.set(xlabel="milliseconds a call (less is better)", ylabel="batch x rows x columns")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=len(names))
    figure.savefig(path)
