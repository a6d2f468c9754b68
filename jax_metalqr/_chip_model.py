"""Ranks the designs for a matrix that fits on chip, by a model of their time."""

import dataclasses
import functools
import math
from collections import defaultdict

from jax_metalqr._chip_plans import SECTOR_BYTES, Design, designs, repays_exact_kernel
from jax_metalqr._plan import Gpu, Problem
from jax_metalqr._tables import GpuTable
from jax_metalqr._teams import divide_up, power_of_two, round_up

type Counts = dict[str, float]  # of what one SIMD-group does, by the names of `Costs`

_OF_MEMORY = ("byte", "line", "partial", "straddling")
# By so many scalars `Design.registers` overrates a thread of on_chip.metal, to be safe from spills.
_SLACK = 8


def ranked(problem: Problem, gpu: Gpu, table: GpuTable, shared: bool = True) -> list[Design]:
    """The designs, fastest first. With `shared`, calls that leave cores idle share kernels."""
    m, n = problem.rows, problem.columns
    exact = repays_exact_kernel(problem.planned_batch, m, n)
    if shared and not exact and problem.planned_batch < gpu.cores:
        side = power_of_two(max(m, n, 8))
        problem = dataclasses.replace(problem, batch=1, rows=side, columns=side)
    return sorted(designs(problem, table, exact), key=lambda design: cycles(design, gpu, table))


def cycles(design: Design, gpu: Gpu, table: GpuTable) -> float:
    """Issuing instructions, moving memory, and each round of residents' chain of steps."""
    cost = {name: count * getattr(table.costs, name) for name, count in _counts(design).items()}
    waiting = sum(cycles for name, cycles in cost.items() if name.startswith("wait"))
    memory = sum(cost[name] for name in _OF_MEMORY)
    issued = sum(cost.values()) - waiting - memory
    groups = divide_up(design.problem.planned_batch * design.team.threads, design.threads)
    on_core = divide_up(groups, gpu.cores) * design.threads / 32
    chain = issued * max(design.team.threads / 128, table.costs.alone) + waiting
    latency = chain * max(on_core / _residents(design, table), 1)
    return on_core * (issued / 4 + memory) + latency


def _residents(design: Design, table: GpuTable) -> float:
    """SIMD-groups that a core holds at once."""
    slack = 0 if design.small else _SLACK * design.problem.dtype.itemsize // 4
    registers = min(design.bound(table) or 255, round_up(design.registers() - slack, 8))
    groups = min(
        table.core.registers // 128 // registers * 4 // (design.threads // 32),
        table.core.scratch_bytes // (design.scratch_bytes() + 1024),
        32,
    )
    return max(groups, 1) * design.threads / 32


@functools.lru_cache(maxsize=1 << 14)  # `tune` weighs the same designs many times
def _counts(design: Design) -> Counts:
    return _arithmetic(design) | _movement(design)


def _arithmetic(design: Design) -> Counts:
    problem, team, words = design.problem, design.team, design.problem.dtype.itemsize / 4
    k, stage = min(problem.rows, problem.columns), design.stage
    levels, spread = math.log2(team.row_threads), team.threads > 32
    products = words * (2 if problem.dtype.kind == "c" else 1)
    masked = divide_up(stage, team.row_threads) / max(team.threads / 32, 1)
    summing_barriers = 2 * (team.row_threads > 32)
    counts: Counts = defaultdict(float)
    for width, factors in ((problem.columns, True), (problem.q_columns, False)):
        for first in range(0, k if width else 0, stage):
            steps = min(stage, k - first)
            rows = team.row_slots - first // team.row_threads
            columns = divide_up(width, team.column_threads) - first // team.column_threads
            counts["multiply"] += steps * 2 * rows * columns * products
            counts["shuffle"] += steps * levels * (columns + factors) * words
            if spread or design.small:
                counts["posted"] += steps * rows * words
            else:
                counts["handed"] += steps * rows * words * (team.column_threads > 1)
            if design.small:
                counts["small_step"] += steps * factors * words
            else:
                counts["step"] += steps * factors * words
                counts["masked"] += steps * masked
            counts["wait"] += steps * factors
            counts["wait_per_level"] += steps * levels
            counts["wait_per_barrier"] += steps * spread * (factors + summing_barriers)
    counts["broadcast"] = counts["posted"] * team.spreads_columns
    counts["uneven"] = counts["multiply"] * (spread and team.threads % 128 != 0)
    counts["wait_for_code"] = counts["multiply"] / stage
    return counts


def _movement(design: Design) -> Counts:
    problem, team, size = design.problem, design.team, design.problem.dtype.itemsize
    m, n, raw = problem.rows, problem.columns, problem.mode == "raw"
    k, matrices, direct = min(m, n), 32 / team.threads, not design.staged
    outputs = [(n, m)] if raw else [(m, problem.q_columns), (k, n)]
    read, written = m * n * size * matrices, sum(map(math.prod, outputs)) * size * matrices
    runs = design.run_bytes(by_rows=True), design.run_bytes(by_rows=not raw)
    tile = team.row_slots * team.column_slots * size / 4
    moved = tile * (1 + written / read)
    # The writes of small.metal that start within a sector.
    straddling = sum(
        rows * divide_up(columns, team.threads) * (1 - math.gcd(columns * size, runs[1], 32) / 32)
        for rows, columns in outputs
    )
    return {
        "entry": tile * direct,
        "staged": tile * design.staged,
        "unpadded": moved * (design.staged and m * n * size % 16 != 0),
        "exchanged": moved * (team.spreads_columns and size < team.row_threads),
        "reflector": (raw and design.small) * k * divide_up(m, team.threads) * size / 4,
        "byte": read + written,
        "line": direct * (read / runs[0] + written / runs[1]),
        "partial": direct * (runs[1] < SECTOR_BYTES) * written / runs[1],
        "straddling": direct * design.small * straddling * matrices,
    }
