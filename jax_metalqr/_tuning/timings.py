"""The timings of a device, which `raw.csv` keeps from one run to the next."""

import csv
import math
import pathlib
from collections import defaultdict
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from jax_metalqr._plan import Plan, Problem

Size = Annotated[int, msgspec.Meta(ge=1)]
Time = Annotated[float, msgspec.Meta(gt=0)]

# The milliseconds at which the bands of the noise floor meet.
NOISE_BANDS = (0.03, 0.1, 0.3, 1, 3, 10)


def key_of(plan: Plan) -> str:
    """What a timing of the plan is kept under."""
    return f"{plan.backend} {plan.attribute}"


class Timing(msgspec.Struct, frozen=True):
    """One plan on one problem. One that failed to run has infinite times, and NaN for its error."""

    device: str
    kernels: str
    held_out: bool
    dtype: Literal["float32", "float64", "complex64", "complex128"]
    mode: Literal["reduced", "complete", "r", "raw"]
    batch: Size
    rows: Size
    columns: Size
    method: str
    trial: str
    first_ms: Time
    second_ms: Time
    dispatch_ms: Annotated[float, msgspec.Meta(ge=0)]  # JAX's, where those two leave it out
    error: float  # over its limit
    plan: str

    @property
    def problem(self) -> Problem:
        return Problem(
            "factor", np.dtype(self.dtype), self.batch, self.rows, self.columns, self.mode
        )

    @property
    def is_right(self) -> bool:
        return self.error <= 1

    @property
    def own_ms(self) -> float:
        """Disturbances only add time. A wrong result is never the fastest."""
        return min(self.first_ms, self.second_ms) if self.is_right else math.inf

    @property
    def milliseconds(self) -> float:
        """Of a call in a loop, which a GPU runs while the next is dispatched."""
        return max(self.own_ms, self.dispatch_ms)

    @property
    def spread(self) -> float:
        return max(self.first_ms / self.second_ms, self.second_ms / self.first_ms)


class Timings:
    """Those of one device and version of the kernels. The file may hold others too."""

    def __init__(self, path: pathlib.Path, device: str, kernels: str) -> None:
        self.path, self.device, self.kernels = path, device, kernels
        self._by_problem: dict[Problem, dict[str, Timing]] = defaultdict(dict)
        if path.exists():
            with path.open(encoding="utf-8-sig", newline="") as file:
                rows = csv.DictReader(file)
                try:
                    self._take([msgspec.convert(row, Timing, strict=False) for row in rows])
                except (ValueError, csv.Error) as cause:
                    raise ValueError(
                        f"cannot read line {rows.line_num} of {path}: {cause}. "
                        "Mend or delete it, or give another --output."
                    ) from None

    def make(self, problem: Problem, plan: Plan, **measured: Any) -> Timing:
        given: dict[str, Any] = {
            x: getattr(problem, x) for x in ("mode", "batch", "rows", "columns")
        }
        given |= {"dtype": problem.dtype.name, "method": plan.method, "plan": key_of(plan)}
        return Timing(self.device, self.kernels, **given, **measured)

    def add(self, timings: list[Timing]) -> None:
        with self.path.open("a", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            if file.tell() == 0:
                writer.writerow(Timing.__struct_fields__)
            writer.writerows(map(msgspec.structs.astuple, timings))
        self._take(timings)

    def _take(self, timings: list[Timing]) -> None:
        for timing in timings:
            if (timing.device, timing.kernels) == (self.device, self.kernels):
                self._by_problem[timing.problem][timing.plan] = timing

    def of(self, problem: Problem) -> dict[str, Timing]:
        """By `key_of` the plan."""
        return self._by_problem.get(problem, {})

    def all(self) -> list[Timing]:
        return [timing for plans in self._by_problem.values() for timing in plans.values()]

    def best(self, problem: Problem) -> Timing:
        return min(self.of(problem).values(), key=lambda timing: timing.own_ms)

    def milliseconds(self, problem: Problem, plan: Plan) -> float:
        """Infinite if the plan was not timed, or is of no use."""
        timing = self.of(problem).get(key_of(plan))
        return timing.milliseconds if timing else math.inf

    def spreads(self) -> dict[int, np.ndarray]:
        """The ratios of the two passes, by band of run time."""
        bands = defaultdict(list)
        for timing in self.all():
            if timing.is_right:
                bands[band_of(timing.milliseconds)].append(timing.spread)
        return {band: np.array(bands[band]) for band in sorted(bands)}

    def noise(self, problems: list[Problem], share: float = 0.5) -> np.ndarray:
        """For each, the logarithm of the ratio that this share of pairs of passes stay within."""
        floor = {band: np.log(np.quantile(x, share)) for band, x in self.spreads().items()}
        return np.array([floor[band_of(self.best(problem).milliseconds)] for problem in problems])


def band_of(milliseconds: float) -> int:
    return int(np.searchsorted(NOISE_BANDS, milliseconds))
