"""Chooses a GPU backend and its kernel parameters."""

import dataclasses
import functools
from collections.abc import Iterator

from jax_metalqr import _chip_plans, _native, _panel_plans
from jax_metalqr._panel_plans import Updates
from jax_metalqr._plan import Gpu, Plan, Problem
from jax_metalqr._step_plans import TALLEST, Steps
from jax_metalqr._tables import TABLES, Table
from jax_metalqr._teams import Parameters

BACKENDS = ("register", "threadgroup", "streaming", "blocked")

_REACH = {
    "register": "matrices that fit the registers of a SIMD-group, such as 32 x 32 float32",
    "threadgroup": f"matrices of up to {TALLEST} rows",
}


def plan(problem: Problem, gpu: Gpu, backend: str | None = None) -> Plan | None:
    """The fastest plan, of `backend` if one is named, or None if no kernel takes the problem."""
    table = TABLES[gpu.family]
    for name, rule, parameters in _candidates(problem, gpu, table):
        if backend not in (None, name):
            continue
        candidate = Plan(name, gpu.name, rule, table.name, parameters)
        program = _native.program(
            name,
            candidate.attribute,
            gpu.limits,
            problem.dtype.name,
            problem.rows,
            problem.columns,
            problem.mode,
            reflectors=problem.reflectors,
        )
        if program is not None:
            size = program.workspace_bytes
            return dataclasses.replace(candidate, workspace_bytes_per_matrix=size)
    return None


def reach(backend: str) -> str:
    """The shapes that a backend takes, in words."""
    return _REACH.get(backend, "matrices whose shorter side is below about a million")


def _candidates(problem: Problem, gpu: Gpu, table: Table) -> Iterator[tuple[str, str, Parameters]]:
    """(backend, rule, parameters), best first."""
    steps = Steps(problem, gpu, table)
    if problem.operation == "apply":
        yield "apply", "it applies reflectors", _panel_plans.apply(steps)
    if problem.operation != "factor":
        return
    for design in _chip_plans.ranked(problem, gpu, table):
        name = "register" if design.team.threads <= 32 else "threadgroup"
        yield name, "the matrix fits on chip", design.parameters(table)

    factor = functools.partial(_panel_plans.factor, steps)
    if not steps.fits(problem.rows, table.tallest_update):
        yield "blocked", "columns are too tall for a SIMD-group", factor(Updates.FASTEST)
    elif steps.fills_gpu(1):
        yield "threadgroup", "every core has a matrix", factor(Updates.LAZY)
    yield "streaming", "the batch is too small to give each core a matrix", factor(Updates.STREAMED)
    if problem.rows <= TALLEST:
        yield "threadgroup", "the last resort", factor(Updates.LAZY)
    yield "blocked", "the last resort", factor(Updates.PRODUCTS)
