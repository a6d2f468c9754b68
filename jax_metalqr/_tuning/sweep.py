"""Takes a few problems at a time: compiles their plans, times them twice, and checks them."""

import dataclasses
import itertools
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jax_metalqr import _batched, _lowering, _measure, _primitives
from jax_metalqr._plan import Plan, Problem
from jax_metalqr._tables import Table
from jax_metalqr._tuning.subject import Subject
from jax_metalqr._tuning.timings import Timing, Timings, key_of

# On CUDA, a call of less than these is repeated within one program, to outlast JAX's dispatch.
_SHORT_BYTES, _SHORT_FLOPS, _REPEATS = 1 << 26, 1e9, 8
_BURSTS, _BURST_SECONDS = 3, 0.002
_HOPELESS = 4  # a plan this many times slower than another is timed by single calls
_DISTINCT = 16  # matrices in a batch

# Runs a given plan, and forms Q even where nothing reads it.
_trial_p = _batched.define("metalqr_trial", _primitives.factor_shapes, _lowering.factor)


class _Input:
    """A problem's arrays. The first matrix of the one that is checked has equal columns."""

    def __init__(self, problem: Problem, subject: Subject) -> None:
        self.problem = problem
        batch, core = problem.planned_batch, (problem.rows, problem.columns)
        a = _measure.random_matrices((min(batch, _DISTINCT), *core), problem.dtype.name)
        a = np.resize(a, (batch, *core))
        hard = a.copy()
        hard[0, :, problem.columns // 2 :] = 1
        self.samples = sorted({0, batch - 1})
        self.sampled = hard[self.samples]
        self.timed, self.checked = jax.device_put((a, hard), subject.device)
        short = a.nbytes < _SHORT_BYTES and batch * problem.flops < _SHORT_FLOPS
        self.repeats = _REPEATS if short and subject.machine.platform == "cuda" else 1
        self.sample = jax.jit(lambda results: [x[np.array(self.samples)] for x in results])


@dataclasses.dataclass
class _Trial:
    input: _Input
    name: str
    plan: Plan
    call: Callable[..., Any] | None = None
    results: Sequence[np.ndarray] = ()
    milliseconds: list[float] = dataclasses.field(default_factory=list)

    def prepare(self) -> None:
        """Compiles, and keeps a sample of the results."""
        given, mode = self.input, self.input.problem.mode
        arguments = {"mode": mode, "positive": False, "backend": self.plan.insisting()}

        @jax.jit
        def call(*arrays: jax.Array) -> Any:
            first, *others = (_trial_p.bind(a, **arguments) for a in arrays)
            return first, [results[-1] for results in others]

        try:
            self.results = jax.device_get(given.sample(call(*[given.checked] * given.repeats)[0]))
            self.call = call
        except jax.errors.JaxRuntimeError as failure:
            tqdm.write(f"{self.name} failed on {given.problem}: {failure}")

    def time(self, fastest: float) -> float:
        """Adds a pass, given the least milliseconds of another plan."""
        call, arrays = self.call, [self.input.timed] * self.input.repeats
        seconds = math.inf
        if call:
            patience = max(_HOPELESS * fastest / 1e3 * len(arrays), _BURST_SECONDS)
            seconds = _measure.seconds_per_call(
                lambda: call(*arrays), jax.block_until_ready, _BURSTS, _BURST_SECONDS, patience
            )
        self.milliseconds.append(float(f"{seconds * 1e3 / len(arrays):.4g}"))
        return self.milliseconds[-1]

    def verdict(self) -> str:
        if not self.call:
            return "failed"
        mode = self.input.problem.mode
        matrices = zip(self.input.sampled, *self.results, strict=True)
        right = all(_measure.error_over_limit(a, result, mode) <= 1 for a, *result in matrices)
        return "right" if right else "wrong"


@dataclasses.dataclass
class Sweep:
    subject: Subject
    timings: Timings
    progress: tqdm  # counts seconds

    def run(
        self, series: Iterator[Problem], tables: list[Table], seconds: float, *, held_out: bool
    ) -> list[Problem]:
        """Times the first table's plans with their neighbours, and the other tables' own plans.

        Returns the problems that it came to, with those that an earlier run had timed.
        """
        cores, spent, done = os.cpu_count() or 1, 0.0, []
        pool = ThreadPoolExecutor(cores)
        try:
            while spent <= seconds:
                start = time.monotonic()
                group = list(itertools.islice(series, max(cores // 2, 4)))
                self._time({x: self._plans(x, tables) for x in group}, pool, held_out)
                done += group
                elapsed = time.monotonic() - start
                self.progress.update(max(min(elapsed, seconds - spent), 0))
                spent += elapsed
        finally:
            pool.shutdown(cancel_futures=True)
        return [x for x in dict.fromkeys(done) if self.timings.best(x).verdict == "right"]

    def _plans(self, problem: Problem, tables: list[Table]) -> list[tuple[str, Plan]]:
        """Each once. All are timed together, or none if all have been."""
        trials = self.subject.trials(problem, tables[0])
        trials |= {f"table={x.name}": self.subject.plan(problem, x) for x in tables[1:]}
        distinct = {key_of(plan): (name, plan) for name, plan in reversed(trials.items())}
        return [] if distinct.keys() <= self.timings.of(problem).keys() else [*distinct.values()]

    def _time(
        self, plans: dict[Problem, list[tuple[str, Plan]]], pool: Executor, held_out: bool
    ) -> None:
        inputs = pool.map(lambda x: _Input(x, self.subject), filter(plans.get, plans))
        trials = [_Trial(given, *named) for given in inputs for named in plans[given.problem]]
        random.shuffle(trials)
        list(pool.map(_Trial.prepare, trials))
        fastest = dict.fromkeys(plans, math.inf)
        for _ in range(2):
            for trial in random.sample(trials, len(trials)):
                problem = trial.input.problem
                fastest[problem] = min(fastest[problem], trial.time(fastest[problem]))
        # Checked last, since the threads of NumPy's BLAS stay busy for a while.
        verdicts = pool.map(_Trial.verdict, trials)
        self.timings.add([self._record(*x, held_out) for x in zip(trials, verdicts, strict=True)])
        jax.clear_caches()

    def _record(self, trial: _Trial, verdict: Any, held_out: bool) -> Timing:
        problem: Any = trial.input.problem
        first, second = trial.milliseconds
        return Timing(
            self.timings.device,
            self.timings.kernels,
            held_out,
            problem.dtype.name,
            problem.mode,
            problem.batch,
            problem.rows,
            problem.columns,
            trial.plan.method,
            trial.name,
            first,
            second,
            verdict,
            key_of(trial.plan),
        )
