"""Lowers the operations of `ffi/problem.h`: routes each, and emits its backend's code."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array
from jax.interpreters import mlir

from jax_metalqr import (
    _compat,
    _custom_call,
    _devices,
    _gpu_plans,
    _native,
    _routing,
    _vendor,
    _xla,
)
from jax_metalqr import _matrices as mat
from jax_metalqr._plan import Plan, Problem

type Context = mlir.LoweringRuleContext

_COMPILERS = ThreadPoolExecutor(os.cpu_count(), "jax_metalqr")


def plan_for(problem: Problem, platform: str, backend: str | Plan | None) -> Plan:
    """The plan on this machine. `tune` gives one in place of a backend."""
    if isinstance(backend, Plan):
        return backend
    return _routing.route(problem, machine(platform), backend)


def machine(platform: str) -> _routing.Machine:
    gpu = _devices.gpu(platform) if platform in ("cpu", "cuda") else None
    gpu_table = _devices.gpu_table(gpu) if gpu else None
    cpu_table = _devices.cpu_table() if platform == "cpu" else None
    cores, native = os.cpu_count() or 1, bool(_custom_call.TARGETS)
    return _routing.Machine(platform, gpu, gpu_table, cpu_table, cores, native)


def problem_of(operation: Any, shape: Sequence[int], dtype: Any, **details: Any) -> Problem:
    batch = math.prod(shape[:-2]) if _compat.is_static(shape[:-2]) else None
    return Problem(operation, dtype, batch, shape[-2], shape[-1], **details)


def _lower(
    ctx: Context,
    operands: Sequence[Any],
    problem: Problem,
    platform: str,
    backend: str | Plan | None,
    plain: Callable[..., Sequence[Array]],
    **attributes: Any,
) -> Sequence[Any]:
    """Emits a handler's call, or the operations of `plain(backend, *operands, **attributes)`."""
    plan = plan_for(problem, platform, backend)
    if plan.backend in ("vendor", "xla"):
        return mlir.lower_fun(functools.partial(plain, plan.backend, **attributes))(ctx, *operands)
    target = f"metalqr_{plan.backend}"
    if plan.backend == "cpu" and problem.operation != "factor":
        target += f"_{problem.operation}"
    if platform == "cuda":
        options = {name: attributes.get(name, False) for name in ("positive", "adjoint")}
        _compile_ahead(plan, problem, **options)
    workspace = plan.workspace_bytes_per_matrix if platform == "cuda" else 0  # Metal pools its own
    return _custom_call.emit(
        ctx,
        target,
        operands,
        workspace,
        empty_first_result=problem.mode == "r" and problem.operation != "pullback",
        plan=plan.attribute,
        **attributes,
    )


def _compile_ahead(plan: Plan, problem: Problem, **options: bool) -> None:
    """Lets NVRTC work beside XLA. What fails here fails again in the handler, which reports it."""
    if (gpu := _devices.gpu("cuda")) and problem.batch:
        program = _gpu_plans.program(plan, problem, gpu, **options)
        with contextlib.suppress(RuntimeError):  # once the main thread has ended
            _COMPILERS.submit(_native.cuda_compile_ahead, program)


def _plain_factor(platform: str, backend: str, a: Array, mode: str, positive: bool) -> list[Array]:
    m, k = a.shape[-2], min(a.shape[-2:])
    unit, inverse = mat.scales(a, -2)
    a = mat.times_real(a, inverse)
    if backend == "vendor":
        h, tau = _vendor.reflectors(a, one_at_a_time=platform == "cuda")
    else:
        h, tau = _xla.reflectors(a)
    packed = jnp.where(mat.offsets(a) >= 0, mat.times_real(h.mT, unit), h.mT)
    if mode == "raw":
        return [packed.mT, tau]
    width = m if mode == "complete" else k
    form_q = _vendor.form_q if backend == "vendor" else _xla.form_q
    q = None if mode == "r" else form_q(h[..., :k, :], tau, width)
    r = packed[..., :width, :]
    if positive:
        q, r = mat.make_positive(q, r, like=r)
    return [mat.upper(r)] if q is None else [q, mat.upper(r)]


def factor(
    platform: str, ctx: Context, a: Any, *, mode: str, positive: bool, backend: str | Plan | None
) -> Sequence[Any]:
    aval: _compat.Aval = ctx.avals_in[0]
    problem = problem_of("factor", aval.shape, aval.dtype, mode=mode)
    plain = functools.partial(_plain_factor, platform)
    return _lower(ctx, [a], problem, platform, backend, plain, mode=mode, positive=positive)


def apply(
    platform: str, ctx: Context, *operands: Any, adjoint: bool, backend: str | None
) -> Sequence[Any]:
    def plain(backend: str, h: Array, tau: Array, c: Array, adjoint: bool) -> list[Array]:
        return [_xla.apply(h, tau, c, adjoint=adjoint)]

    avals: Sequence[_compat.Aval] = ctx.avals_in
    problem = problem_of("apply", avals[2].shape, avals[2].dtype, reflectors=avals[1].shape[-1])
    plan = plan_for(problem, platform, backend)

    def multiply(c: Any) -> Sequence[Any]:
        return _lower(ctx, [*operands[:2], c], problem, platform, plan, plain, adjoint=adjoint)

    # Matrix products do not scale C, as the other kernels do.
    by_products = plan.backend == "xla" or "block" in plan.parameters
    return _on_scaled_columns(multiply, ctx, operands[2]) if by_products else multiply(operands[2])


def _on_scaled_columns(
    linear: Callable[[Any], Sequence[Any]], ctx: Context, c: Any
) -> Sequence[Any]:
    """Emits a linear map of the columns of `c`, which keeps their shape, far from overflow."""

    def scale(c: Array) -> list[Array]:
        unit, inverse = mat.scales(c, -2)
        return [mat.times_real(c, inverse), unit]

    aval: _compat.Aval = ctx.avals_out[0]
    units = _compat.with_core_shape(
        aval, aval.ndim - 2, (1, aval.shape[-1]), jnp.finfo(aval.dtype).dtype
    )
    c, unit = mlir.lower_fun(scale)(ctx.replace(avals_in=[aval], avals_out=[aval, units]), c)
    undo = mlir.lower_fun(mat.times_real, multiple_results=False)
    return undo(ctx.replace(avals_in=[aval, units]), *linear(c), unit)


def solve(
    platform: str, ctx: Context, *operands: Any, adjoint: bool, backend: str | None
) -> Sequence[Any]:
    def plain(backend: str, r: Array, b: Array, adjoint: bool) -> list[Array]:
        return [(_vendor.solve if backend == "vendor" else _xla.solve)(r, b, adjoint=adjoint)]

    b: _compat.Aval = ctx.avals_in[1]
    problem = problem_of("solve", b.shape, b.dtype)
    return _lower(ctx, operands, problem, platform, backend, plain, adjoint=adjoint)


def derivative(
    operation: Literal["tangents", "pullback"],
    rule: Callable[..., Sequence[Array]],
    platform: str,
    ctx: Context,
    *operands: Any,
    backend: str | None,
    mode: str,
) -> Sequence[Any]:
    """`rule` computes the same in plain operations, with solves that take `backend`."""

    def plain(_: str, *arrays: Array) -> Sequence[Array]:
        return rule(*arrays, backend=backend)[-len(ctx.avals_out) :]

    a: _compat.Aval = ctx.avals_in[0]
    problem = problem_of(operation, a.shape, a.dtype, mode=mode)
    return _lower(ctx, operands, problem, platform, "xla" if 0 in a.shape else backend, plain)


def pseudo_inverse(
    rule: Callable[..., Sequence[Array]], platform: str, ctx: Context, *operands: Any, adjoint: bool
) -> Sequence[Any]:
    """`rule` computes the same from other operations."""

    def plain(_: str, *arrays: Array, adjoint: bool) -> Sequence[Array]:
        return rule(*arrays, adjoint=adjoint)

    avals: Sequence[_compat.Aval] = ctx.avals_in
    (*batch, n, m), columns = avals[0].shape, avals[2].shape[-1]
    problem = problem_of("pseudo_inverse", (*batch, m, columns), avals[0].dtype, reflectors=n)
    backend = "xla" if 0 in avals[2].shape else None
    return _lower(ctx, operands, problem, platform, backend, plain, adjoint=adjoint)
