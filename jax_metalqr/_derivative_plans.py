"""Chooses the GPU kernels of a derivative. `ffi/backends/pullback.cc` defines the parameters."""

import dataclasses

from jax_metalqr import _gpu_plans, _native
from jax_metalqr._plan import Gpu, Plan, Problem
from jax_metalqr._teams import divide_up

# The four steps of a backward pass beat plain operations within these bounds.
_NARROWEST = 8  # below it their tiles are nearly empty
_WIDEST_PLAIN = 256  # without matrix units
_LONGEST_SUM = 2048
_LONGEST_ALONE = 512  # where strips of the result leave cores idle
_STRIP = 64


def plan(problem: Problem, gpu: Gpu) -> Plan | None:
    """None leaves the problem to plain operations."""
    whole = Plan(problem.operation, gpu.name, "one kernel holds each matrix")
    # Tangents have no steps to fall back on, so an exported call must fit every GPU.
    anywhere = dataclasses.replace(gpu, limits=_native.APPLE_LIMITS)
    if _takes_one_kernel(whole, problem, anywhere):
        return _gpu_plans.fitting(whole, problem, gpu)
    if problem.operation == "tangents":
        return None
    # A larger kernel is slow to compile, and slow on one matrix.
    if problem.planned_batch >= 2 * gpu.cores and _takes_one_kernel(whole, problem, gpu):
        return whole
    units = gpu.matrix_units and problem.dtype.itemsize == 4
    shorter, longer = sorted((problem.rows, problem.columns))
    fills_gpu = problem.planned_batch * divide_up(problem.rows, _STRIP) >= gpu.cores
    longest = _LONGEST_SUM if fills_gpu else _LONGEST_ALONE
    if longer > longest or not _NARROWEST <= shorter <= (longest if units else _WIDEST_PLAIN):
        return None
    steps = dataclasses.replace(whole, rule="its steps beat plain operations")
    return _gpu_plans.fitting(steps.adding(steps=1, units=int(units)), problem, gpu)


def _takes_one_kernel(whole: Plan, problem: Problem, gpu: Gpu) -> bool:
    program = _gpu_plans.program(whole, problem, gpu)
    return program is not None and len(program.dispatches) == 1
