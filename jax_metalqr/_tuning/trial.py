"""One plan on one problem: compiled, timed and checked."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jax_metalqr import _batched, _lowering, _measure, _primitives
from jax_metalqr._plan import Plan, Problem
from jax_metalqr._tuning.subject import Subject

# On CUDA a short call is repeated within its program, until that has about so many bytes, flops or
# steps. That outlasts JAX's dispatch, whose time is unsteady.
_ENOUGH_BYTES, _ENOUGH_FLOPS, _ENOUGH_STEPS, _MOST_REPEATS = 2e9, 8e9, 1000, 32
_BURSTS, _BURST_SECONDS = 3, 0.002
_HOPELESS = 2  # a long call that is this many times slower than another is timed once a pass
_DISTINCT = 16  # matrices in a batch
# Of a batch of large matrices only the first is checked, and by so many mixtures of its columns.
_LARGE_ELEMENTS, _PROBES = 1 << 17, 4

type Twins = list[tuple[str, Plan]]  # named plans that run the same program

# Runs a given plan.
_trial_p = _batched.define("metalqr_trial", _primitives.factor_shapes, _lowering.factor)


class Input:
    """A problem's arrays. The first matrix of the one that is checked has equal columns."""

    def __init__(self, problem: Problem, subject: Subject) -> None:
        self.problem = problem
        batch, core = problem.planned_batch, (problem.rows, problem.columns)
        a = _measure.random_matrices((min(batch, _DISTINCT), *core), problem.dtype.name)
        a = np.resize(a, (batch, *core))
        hard = a.copy()
        hard[0, :, problem.columns // 2 :] = 1
        large = max(problem.elements, problem.columns**2) > _LARGE_ELEMENTS
        self.probes, ends = _PROBES * large, np.unique([0] if large else [0, batch - 1])
        self.sampled = hard[ends]
        self.sample = jax.jit(lambda results: [x[ends] for x in results])
        self.timed, self.checked = jax.device_put((a, hard), subject.device)
        shares = (
            batch * problem.elements * problem.dtype.itemsize / _ENOUGH_BYTES,
            batch * problem.flops / _ENOUGH_FLOPS,
            min(core) / _ENOUGH_STEPS,
        )
        self.repeats = min(math.ceil(1 / max(shares)), _MOST_REPEATS) if subject.on_cuda else 1


@dataclasses.dataclass
class Trial:
    input: Input
    twins: Twins
    call: Callable[[], Any] | None = None
    results: Sequence[np.ndarray] = ()
    milliseconds: list[float] = dataclasses.field(default_factory=list)

    @property
    def plan(self) -> Plan:
        return self.twins[0][1]

    @property
    def repeats(self) -> int:
        return 1 if self.plan.backend == "vendor" else self.input.repeats

    def prepare(self) -> None:
        """Compiles, and keeps a sample of the results."""
        given, plan = self.input, self.plan.adding(named=1, repeats=self.repeats)
        mode = given.problem.mode
        call = jax.jit(lambda a: _trial_p.bind(a, mode=mode, positive=False, backend=plan))
        try:
            self.results = jax.device_get(given.sample(call(given.checked)))
            self.call = functools.partial(call, given.timed)
        except jax.errors.JaxRuntimeError as failure:
            tqdm.write(f"{self.twins[0][0]} failed on {given.problem}: {failure}")

    def time(self, fastest: float) -> float:
        """Adds a pass, given the least milliseconds of another plan."""
        least = math.inf
        times = (
            _measure.bursts(self.call, jax.block_until_ready, _BURST_SECONDS) if self.call else ()
        )
        # The first calls with new buffers also build CUDA graphs.
        for seconds in itertools.islice(times, _BURSTS + (not self.milliseconds)):
            least = min(least, seconds * 1e3 / self.repeats)
            if seconds > _BURST_SECONDS and least > _HOPELESS * fastest:
                break
        self.milliseconds.append(float(f"{least:.4g}"))
        return least

    def error(self) -> float:
        """Over its limit, or NaN if the plan did not run."""
        if not self.call:
            return math.nan
        mode, probes = self.input.problem.mode, self.input.probes
        matrices = zip(self.input.sampled, *self.results, strict=True)
        worst = max(_measure.error_over_limit(a, result, mode, probes) for a, *result in matrices)
        return math.ceil(worst * 1000) / 1000 if worst < 1 else worst
