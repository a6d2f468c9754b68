"""The problems that are timed: an endless random series over all regions, batches and dtypes."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from jax_metalqr._plan import Problem

# The range of rows / columns. A grid of squares cannot tell rows from columns.
REGIONS = {"square": (1, 1), "near-square": (1 / 2, 2), "tall": (2, 4096), "wide": (1 / 128, 1 / 2)}

_MODES = {"reduced": 0.55, "r": 0.25, "raw": 0.1, "complete": 0.1}
_SHORT_SIDE, _LONGEST_SIDE = 64, 4096  # of min(m, n)
_LARGEST_BYTES = 2**27  # of one matrix and its results, which take the host long to check


@dataclasses.dataclass(frozen=True)
class Scope:
    """Which calls are drawn: those of some ten milliseconds or less."""

    dtypes: Mapping[str, float]  # with their shares
    call_bytes: float
    call_flops: float
    least_bytes: float = 0  # of a call with a short side. A smaller one ends before its dispatch


_ALL_DTYPES = {"float32": 0.5, "float64": 0.2, "complex64": 0.2, "complex128": 0.1}
CPU = Scope(_ALL_DTYPES, 2**25, 3e9)
CUDA = Scope(_ALL_DTYPES, 2**29, 5e10, 2**25)
METAL = Scope({"float32": 0.7, "complex64": 0.3}, 2**27, 1e10)


def region_of(problem: Problem) -> str:
    aspect = problem.rows / problem.columns
    return next(name for name, (low, high) in REGIONS.items() if low <= aspect <= high)


def series(scope: Scope, *seed: int) -> Iterator[Problem]:
    rng = np.random.default_rng(seed)
    for region in itertools.cycle(REGIONS):
        while not (problem := _draw(scope, region, rng)):
            pass
        yield problem


def _draw(scope: Scope, region: str, rng: np.random.Generator) -> Problem | None:
    """None if the call is out of scope."""

    def between(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    def one_of(shares: Mapping[str, float]) -> str:
        return str(rng.choice(list(shares), p=list(shares.values())))

    side, aspect = int(between(3, _LONGEST_SIDE)), between(*REGIONS[region])
    rows, columns = int(side * max(aspect, 1)), int(side / min(aspect, 1))
    one = Problem("factor", np.dtype(one_of(scope.dtypes)), 1, rows, columns, one_of(_MODES))
    most = min(scope.call_bytes / (one.elements * one.dtype.itemsize), scope.call_flops / one.flops)
    if most < 1 or one.elements * one.dtype.itemsize > _LARGEST_BYTES:
        return None
    batch = rng.choice([1, between(1, most), between(max(most / 8, 1), most)], p=[0.2, 0.4, 0.4])
    if side < _SHORT_SIDE and batch * one.elements * one.dtype.itemsize < scope.least_bytes:
        return None
    return dataclasses.replace(one, batch=int(batch))
