"""Chooses a GPU backend and its kernel parameters."""

import dataclasses
from collections.abc import Iterator

from jax_metalqr import _chip_model, _chip_plans, _native, _panel_plans
from jax_metalqr._chip_plans import Design
from jax_metalqr._plan import Gpu, Plan, Problem
from jax_metalqr._step_plans import TALLEST, Steps
from jax_metalqr._tables import GpuTable, nearest_to
from jax_metalqr._teams import Parameters

BACKENDS = ("register", "threadgroup", "streaming", "blocked")

# The backend of each method that factors by panels.
_OFF_CHIP = {
    "lazy": "threadgroup",
    "streamed": "streaming",
    "mixed": "blocked",
    "products": "blocked",
}

_REACH = {
    "register": "matrices that fit the registers of a SIMD-group, such as 32 x 32 float32",
    "threadgroup": f"matrices of up to {TALLEST} rows",
}


def plan(
    problem: Problem, gpu: Gpu, backend: str | None = None, table: GpuTable | None = None
) -> Plan | None:
    """The fastest plan, of `backend` if one is named, or None if nothing takes the problem."""
    table = table or nearest_to(gpu)
    for method, rule, name, parameters in _candidates(Steps(problem, gpu, table)):
        candidate = Plan(name, gpu.name, rule, table.name, parameters, method=method)
        if backend in (None, name) and (fitted := fitting(candidate, problem, gpu)):
            return fitted
    return None


def fitting(candidate: Plan, problem: Problem, gpu: Gpu) -> Plan | None:
    """The candidate with its workspace, if it keeps to the GPU's limits."""
    if candidate.backend == "vendor":
        return candidate
    if (found := program(candidate, problem, gpu)) is None:
        return None
    return dataclasses.replace(candidate, workspace_bytes_per_matrix=found.workspace_bytes)


def program(plan: Plan, problem: Problem, gpu: Gpu, **options: bool) -> _native.Program:
    """The dispatches of a plan, or None. The options are `positive` and `adjoint`."""
    shape = (problem.dtype.name, problem.rows, problem.columns, problem.mode)
    return _native.program(
        plan.backend, plan.attribute, gpu.limits, *shape, reflectors=problem.reflectors, **options
    )


def reach(backend: str) -> str:
    """The shapes that a backend takes, in words."""
    return _REACH.get(backend, "matrices whose shorter side is below about a million")


def on_chip(design: Design, table: GpuTable) -> tuple[str, Parameters]:
    """A design's backend and parameters."""
    return "register" if design.team.threads <= 32 else "threadgroup", design.parameters(table)


def _candidates(steps: Steps) -> Iterator[tuple[str, str, str, Parameters]]:
    """(method, rule, backend, parameters), best first."""
    problem, gpu, table = steps.problem, steps.gpu, steps.table
    if problem.operation == "apply":
        if set(table.barred_kernels) <= {"on_chip"}:  # the other methods run the same kernels
            sizes = (problem.planned_batch, problem.rows, problem.reflectors)
            if problem.columns == 1 and _chip_plans.repays_exact_kernel(*sizes):
                yield "apply", "it reflects many short vectors", "apply", {"exact": 1}
            yield "apply", "it applies reflectors", "apply", _panel_plans.apply(steps)
        return
    for method, rule in table.methods(problem, table.cores_of(gpu)):
        if method == "on_chip":
            for design in _chip_model.ranked(problem, gpu, table):
                yield method, rule, *on_chip(design, table)
        elif method == "vendor":
            if problem.batch == 1:  # it takes a batch one matrix at a time
                yield method, rule, "vendor", {}
        elif _serves(method, steps):
            yield method, rule, _OFF_CHIP[method], _panel_plans.factor(steps, method)
    if "on_chip" not in table.barred:
        for design in _chip_model.ranked(problem, gpu, table, shared=False):
            yield "on_chip", "on_chip, for a named backend", *on_chip(design, table)


def _serves(method: str, steps: Steps) -> bool:
    if method == "mixed":  # it would be `streamed` throughout
        return not steps.fits(steps.problem.rows, steps.choice("tallest_update"))
    return method != "lazy" or steps.problem.rows <= TALLEST
