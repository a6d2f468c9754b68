"""Chooses a GPU backend and its kernel parameters."""

import dataclasses
from collections.abc import Iterator

from jax_metalqr import _native
from jax_metalqr._plan import Gpu, Plan, Problem

BACKENDS = ("register", "threadgroup", "streaming", "blocked")

_REACH = {
    "register": "matrices that fit the registers of a SIMD-group, about 32 x 32",
    "threadgroup": "matrices of up to 4096 rows",
    "streaming": "matrices of up to 4096 rows",
    "blocked": "any shape",
    "apply": "any shape",
}


def plan(problem: Problem, gpu: Gpu, backend: str | None = None) -> Plan | None:
    """The fastest plan, of `backend` if one is named, or None if no kernel takes the problem."""
    for name, rule, parameters in _candidates(problem, gpu):
        if backend not in (None, name):
            continue
        candidate = Plan(name, gpu.name, rule, gpu.family, parameters)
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
    return _REACH[backend]


def _candidates(problem: Problem, gpu: Gpu) -> Iterator[tuple[str, str, dict[str, int]]]:
    m, n = problem.rows, problem.columns
    slots = (gpu.limits.registers + 1) // 4 * 4 // problem.dtype.itemsize
    if problem.operation == "factor":
        width = max(m, n) if problem.mode == "complete" else n
        for threads in (1, 2, 4, 8, 16, 32, 64, 128, 256):
            for down in (1, 2, 4, 8, 16, 32):
                across = threads // down
                if across and -(-m // down) * (1 + -(-width // across)) <= slots:
                    grid = {"row_threads": down, "column_threads": across, "stage": min(across, 8)}
                    yield "register" if threads <= 32 else "threadgroup", "fits on chip", grid
    down = 8
    while down * slots // 4 < m and down < 256:
        down *= 2
    across = max(128 // down, 1)
    team = {"row_threads": down, "column_threads": across, "row_slots": -(-m // down)}
    team |= {"column_slots": 4 if down * slots // 4 >= m else 2, "loops": 2}
    team["chunk"] = max(across // 2, 1)
    products = {"block": 64, "down": 2, "across": 2, "row_blocks": 2, "column_blocks": 2}
    products |= {"depth": 16, "groups": 64, "units": int(gpu.family == "nvidia")}
    if problem.operation == "apply":
        yield "apply", "columns fit a team", team if m <= 4096 else products
        return
    if m <= 4096:
        yield "streaming", "columns fit a team", team | {"span": 1}
        yield "threadgroup", "columns fit a team", team | {"panel.row_threads": down}
    leaf = {"row_threads": 32, "column_threads": 8, "row_slots": 8, "column_slots": 2}
    leaf = {f"panel.{name}": value for name, value in leaf.items()}
    yield "blocked", "any shape", products | leaf | {"span": 4}
