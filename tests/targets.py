"""Where a case can run: a backend on JAX's default device, or a GPU backend on the simulator."""

import dataclasses
import itertools
import random

import accuracy
import cases
import jax
import numpy as np
import pytest
import simulator
from cases import Case

import jax_metalqr as mq
from jax_metalqr import _devices, _gpu_plans, _lowering, _native, _routing
from jax_metalqr._plan import Gpu, Problem
from jax_metalqr._tables import GpuTable

APPLE = Gpu("apple", "apple", 16, simulator.APPLE)
NVIDIA = Gpu("nvidia", "nvidia", 132, simulator.NVIDIA)

# Ways for a shape to grow: (the largest size that is quick to simulate, the shape at a size).
LINES = (
    (200, lambda size: (size, size)),
    (20000, lambda size: (size, 7)),
    (300, lambda size: (19, size)),
    (4200, lambda size: (size, 33)),
    (140, lambda size: (size + size // 2, size)),
)


def dtypes_of(gpu):
    return cases.DTYPES[:2] if gpu.family == "apple" else cases.DTYPES


def plan_and_program(gpu, problem, backend=None, positive=False, table=None):
    """What a GPU would run, or (None, None) if no kernel takes the problem."""
    plan = _routing.gpu_plan(problem, gpu, backend, table)
    if plan is None:
        return None, None
    sizes = (problem.dtype.name, problem.rows, problem.columns)
    options = (problem.mode, positive, problem.reflectors)
    return plan, _native.program(plan.backend, plan.attribute, gpu.limits, *sizes, *options)


def problem_of(case, batch):
    return Problem("factor", np.dtype(case.dtype), batch, case.rows, case.columns, case.mode)


class Target:
    """A backend and the place where it runs. `work` bounds the multiplications of a batch."""

    def faults(self, case, seed=0, names=None, **options):
        """Runs a case on a batch of hard families, and says what is wrong."""
        names = names or cases.families_within(self.work, case, seed)
        batch = cases.matrices(case, names, seed)
        return accuracy.faults(batch, self.qr(batch, case, **options), case, names)


@dataclasses.dataclass(frozen=True)
class Simulated(Target):
    gpu: Gpu
    backend: str
    planned_batch: int | None = None  # a plan is right for any batch, whichever it was made for
    table: GpuTable | None = None
    work = 1e7

    def __str__(self):
        return f"simulated-{self.gpu.name}-{self.backend}"

    def planned(self, case):
        problem = problem_of(case, self.planned_batch)
        return plan_and_program(self.gpu, problem, self.backend, case.positive, self.table)

    def takes(self, case):
        return case.dtype in dtypes_of(self.gpu) and self.planned(case)[0] is not None

    def qr(self, a, case, order=0):
        plan, _ = self.planned(case)
        form = (case.mode, case.positive)
        return jax.tree.leaves(
            simulator.factor(a, plan.backend, plan, self.gpu.limits, *form, order)
        )


@dataclasses.dataclass(frozen=True)
class OnDevice(Target):
    backend: str | None
    work = 3e8

    def __str__(self):
        return f"device-{self.backend or 'default'}"

    @property
    def platform(self):
        return jax.default_backend().replace("gpu", "cuda")

    @property
    def gpu(self):
        return _devices.gpu(self.platform)

    def takes(self, case):
        try:
            _lowering.plan_for(problem_of(case, None), self.platform, self.backend)
        except ValueError:
            return False
        return True

    def qr(self, a, case, order=0):
        result = mq.qr(a, case.mode, positive=case.positive, backend=self.backend)
        return [np.asarray(x) for x in jax.tree.leaves(result)]


SIMULATED = [Simulated(gpu, name) for gpu in (APPLE, NVIDIA) for name in _gpu_plans.BACKENDS]
ON_DEVICE = [t for t in map(OnDevice, (None, *_routing.backends())) if t.takes(Case(4, 4))]


def on_each(places, calls):
    """Runs a test of (target, case) for each case that a target takes."""
    pairs = [
        pytest.param(
            target,
            case,
            id=f"{target}-{case}",
            marks=[pytest.mark.device] * isinstance(target, OnDevice),
        )
        for target in places
        for case in calls
        if target.takes(case)
    ]
    return pytest.mark.parametrize(("target", "case"), pairs)


def _structure(target, case):
    """What tells one kind of program from the next: its kernels, their threads, the first steps."""
    _, program = target.planned(case)
    kernels = [step.kernel for step in program.dispatches] if program else []
    return {(k.function.partition("<")[0], k.threads) for k in kernels}, min(len(kernels), 8)


def _changes(structure, low, high):
    """Sizes in [low, high) after which `structure` changes, by bisection."""
    if structure(low) == structure(high):
        return []
    middle = (low + high) // 2
    if middle == low:
        return [low]
    return _changes(structure, low, middle) + _changes(structure, middle, high)


def boundary_cases(target, index, stretch=1):
    """A simulated target, and the cases that it takes on both sides of its `index`th boundary.

    The first boundaries are the last on each line, which include the ends of a backend's reach.
    `stretch` makes the lines longer.
    """
    rng = random.Random(f"{target}{index}")
    target = dataclasses.replace(target, planned_batch=rng.choice([1, 64, None]))
    dtypes = dtypes_of(target.gpu)
    turn = index + _gpu_plans.BACKENDS.index(target.backend)
    mode, positive = cases.FORMS[turn % len(cases.FORMS)]
    longest, shape = LINES[index % len(LINES)]
    longest = stretch * (min(longest, 300) if mode == "complete" else longest)

    def case_at(size):
        return Case(*shape(size), dtypes[turn % len(dtypes)], mode, positive)

    grid = np.unique(np.geomspace(1, longest, 12).round().astype(int)).tolist()
    sizes = [
        size
        for span in itertools.pairwise(grid)
        for size in _changes(lambda size: _structure(target, case_at(size)), *span)
    ] or [longest // 8]
    size = sizes[-1] if index < len(LINES) else rng.choice(sizes)
    return target, [case for case in (case_at(size), case_at(size + 1)) if target.takes(case)]
