"""Chooses a GPU backend and its kernel parameters."""

import dataclasses
import functools
from collections.abc import Iterator

from jax_metalqr import _chip_plans, _native
from jax_metalqr._panel_plans import TALLEST, Planner
from jax_metalqr._plan import Gpu, Plan, Problem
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
        candidate = Plan(name, gpu.name, rule, table.name, parameters())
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
    return _REACH.get(backend, "matrices of up to about a million columns")


def _candidates(
    problem: Problem, gpu: Gpu, table: Table
) -> Iterator[tuple[str, str, "functools.partial[Parameters]"]]:
    """(backend, rule, its parameters), best first."""
    planner, partial = Planner(problem, gpu, table), functools.partial
    if problem.operation == "apply":
        yield "apply", "the only kernel for this", partial(planner.apply)
    if problem.operation != "factor":
        return
    for design in _chip_plans.ranked(problem, gpu, table):
        name = "register" if design.team.threads <= 32 else "threadgroup"
        yield name, "the matrix fits on chip", partial(design.parameters, table)

    lazy = "threadgroup", "each core has a matrix", partial(planner.factor, lazy=True, whole=True)
    streaming = "streaming", "whole columns fit a team", partial(planner.factor, whole=True)
    if not planner.fits(problem.rows, table.tallest_update):
        yield "blocked", "columns are too tall for a team to update", partial(planner.factor)
    elif planner.batch >= gpu.cores:
        yield lazy
    yield streaming
    if problem.rows <= TALLEST:
        yield lazy
    yield "blocked", "named", partial(planner.factor, blocks=True)
