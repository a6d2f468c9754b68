"""Takes a few problems at a time: compiles their plans, times them twice, and checks them."""

import dataclasses
import functools
import itertools
import math
import os
import random
import time
from collections.abc import Hashable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

import jax
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from jax_metalqr import _measure, _qr
from jax_metalqr._plan import Problem
from jax_metalqr._tables import Table
from jax_metalqr._tuning.subject import Subject
from jax_metalqr._tuning.timings import Timings, key_of
from jax_metalqr._tuning.trial import Input, Trial, Twins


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
                group = list(itertools.islice(series, min(2 * cores, 16)))
                self._time({x: self._plans(x, tables) for x in group}, pool, held_out)
                done += group
                elapsed = time.monotonic() - start
                self.progress.update(min(elapsed, seconds - spent))
                spent += elapsed
        finally:
            pool.shutdown(cancel_futures=True)
        return [x for x in dict.fromkeys(done) if self.timings.best(x).is_right]

    def _plans(self, problem: Problem, tables: list[Table]) -> list[Twins]:
        """All are timed together, or none if all have been."""
        trials = self.subject.trials(problem, tables[0])
        trials |= {f"table={x.name}": self.subject.plan(problem, x) for x in tables[1:]}
        keys, by_program = set(), dict[Hashable, Twins]()
        for name, plan in trials.items():
            if key_of(plan) not in keys:
                keys.add(key_of(plan))
                by_program.setdefault(self.subject.program(problem, plan), []).append((name, plan))
        return [] if keys <= self.timings.of(problem).keys() else list(by_program.values())

    def _time(self, plans: dict[Problem, list[Twins]], pool: Executor, held_out: bool) -> None:
        inputs = pool.map(lambda x: Input(x, self.subject), filter(plans.get, plans))
        trials = [Trial(given, twins) for given in inputs for twins in plans[given.problem]]
        list(pool.map(Trial.prepare, random.sample(trials, len(trials))))
        fastest = dict.fromkeys(plans, math.inf)
        for _ in range(2):
            for trial in random.sample(trials, len(trials)):
                problem = trial.input.problem
                fastest[problem] = min(fastest[problem], trial.time(fastest[problem]))
        common = {"held_out": held_out, "dispatch_ms": self._dispatch_ms}
        # The pool fills the cores. BLAS's own threads would fight it, and spin into later timings.
        with threadpool_limits(1, "blas"):
            errors = list(pool.map(Trial.error, trials))
        records = []
        for trial, error in zip(trials, errors, strict=True):
            first, second = trial.milliseconds
            measured = {**common, "first_ms": first, "second_ms": second, "error": error}
            for name, plan in trial.twins:
                records.append(self.timings.make(trial.input.problem, plan, trial=name, **measured))
        self.timings.add(records)
        jax.clear_caches()

    @functools.cached_property
    def _dispatch_ms(self) -> float:
        """The least that a call takes, where the timings leave that out."""
        if not self.subject.on_cuda:
            return 0
        call, a = jax.jit(_qr.qr), jax.device_put(np.ones((1, 1), "float32"), self.subject.device)
        call(a)
        times = _measure.bursts(lambda: call(a), jax.block_until_ready, 1)
        return round(1e3 * min(itertools.islice(times, 10)), 4)
