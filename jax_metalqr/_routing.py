"""Chooses the backend of a call: a pure function of the problem, the machine and its tables."""

import dataclasses

import numpy as np

from jax_metalqr import _derivative_plans, _gpu_plans, _native
from jax_metalqr._plan import Gpu, Plan, Problem
from jax_metalqr._tables import CpuTable, GpuTable

# Where JAX has a QR of its own.
VENDOR_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")

# A thread's work in the solve kernel grows as the square of the width. At this, cuBLAS is as fast.
_WIDEST_SOLVE = 256


@dataclasses.dataclass(frozen=True)
class Machine:
    """What a platform of JAX reaches, with a table for each device."""

    platform: str
    gpu: Gpu | None = None
    gpu_table: GpuTable | None = None
    cpu_table: CpuTable | None = None
    cpu_cores: int = 1
    native: bool = True  # whether XLA has accepted the handlers


def backends() -> tuple[str, ...]:
    """The names that a caller may give."""
    return (*_gpu_plans.BACKENDS, "cpu", "vendor", "xla")


def route(problem: Problem, machine: Machine, backend: str | None = None) -> Plan:
    """The plan for a problem. A named backend is used, or refused with a ValueError."""
    platform, gpu, table = machine.platform, machine.gpu, machine.gpu_table
    if backend is not None:
        return _named(problem, machine, backend)
    if not machine.native or platform not in ("cpu", "cuda"):
        return _without_kernels(problem, platform, "no native handler runs here")
    if platform == "cuda":
        plan = gpu_plan(problem, gpu, table=table) if gpu and table else None
        if plan is None and problem.operation == "factor" and table and "vendor" in table.barred:
            return Plan("xla", platform, "no kernel takes this problem, and vendor is barred")
        return plan or _without_kernels(problem, platform, "no kernel takes this problem")
    if not (gpu and table):
        return _on_cpu(problem, machine)
    if _is_double(problem):
        return _on_cpu(problem, machine, f"Metal has no {problem.dtype}")
    rule = next(table.holding("device", problem, table.cores_of(gpu)))
    if rule.choice == "cpu":
        plan = _on_cpu(problem, machine, str(rule))
        return dataclasses.replace(plan, table="; ".join(filter(None, (table.name, plan.table))))
    plan = gpu_plan(problem, gpu, table=table)
    if plan is None and problem.operation == "pseudo_inverse":
        return Plan("xla", platform, "Metal has kernels for its parts")
    if plan is None or plan.backend == "vendor":
        return _on_cpu(problem, machine, "no Metal kernel is chosen for this problem")
    return plan


def _on_cpu(problem: Problem, machine: Machine, *reasons: str) -> Plan:
    if problem.operation != "factor" or machine.cpu_table is None:
        return Plan("cpu", "cpu", "; ".join(reasons) or "there is no Metal GPU")
    plan = _cpu_plan(problem, machine) or Plan("xla", "cpu", "the other methods are barred")
    return dataclasses.replace(plan, rule="; ".join((*reasons, plan.rule)))


def _cpu_plan(problem: Problem, machine: Machine, backend: str | None = None) -> Plan | None:
    """The table's, which only a factorization has."""
    table = machine.cpu_table
    if table is None or problem.operation != "factor":
        return None
    shape = (problem.dtype.name, problem.rows, problem.columns, problem.mode)
    for method, rule in table.methods(problem, machine.cpu_cores):
        if method == "vendor":
            if backend is None:
                return Plan("vendor", "cpu", rule, table.name, method=method)
        elif _native.cpu_takes(method, *shape):
            kernel = 1 + _native.CPU_KERNELS.index(method)
            return Plan("cpu", "cpu", rule, table.name, {"kernel": kernel}, method=method)
    return None


def gpu_plan(
    problem: Problem, gpu: Gpu, backend: str | None = None, table: GpuTable | None = None
) -> Plan | None:
    """The plan on a GPU, or None if no kernel takes the problem."""
    if problem.operation in ("factor", "apply"):
        return _gpu_plans.plan(problem, gpu, backend, table)
    if problem.operation in ("pullback", "tangents"):
        return _derivative_plans.plan(problem, gpu)
    if backend is None and problem.columns > _WIDEST_SOLVE:
        return None
    # The other operations have no parameters.
    plan = Plan(problem.operation, gpu.name, "its kernel takes this problem")
    return _gpu_plans.fitting(plan, problem, gpu)


def _is_double(problem: Problem) -> bool:
    return np.finfo(problem.dtype).bits == 64


def _without_kernels(problem: Problem, platform: str, reason: str) -> Plan:
    # On CUDA, JAX's batched QR loses orthogonality, so `vendor` takes one matrix at a time.
    serial = platform == "cuda" and problem.operation == "factor" and problem.batch != 1
    vendor = platform in VENDOR_PLATFORMS and problem.operation != "apply" and not serial
    return Plan("vendor" if vendor else "xla", platform, reason)


def _named(problem: Problem, machine: Machine, backend: str) -> Plan:
    def refusal(reason: str) -> ValueError:
        return ValueError(
            f"backend={backend!r} cannot serve this call: {reason}. "
            f"Leave backend out, or use backend={route(problem, machine).backend!r}."
        )

    platform, gpu, table = machine.platform, machine.gpu, machine.gpu_table
    if backend == "vendor" and platform not in VENDOR_PLATFORMS:
        raise refusal("JAX has no QR of its own on this platform")
    if backend not in ("vendor", "xla") and not machine.native:
        raise refusal("this version of JAX has refused the native handlers")
    if backend == "cpu" and platform != "cpu":
        raise refusal(f"the array is on platform {platform}, not on a CPU device")
    if backend in ("cpu", "vendor", "xla"):
        plan = _cpu_plan(problem, machine, backend) if backend == "cpu" else None
        return dataclasses.replace(plan or Plan(backend, platform, ""), rule="named by the caller")
    if not (gpu and table):
        raise refusal(f"it needs an NVIDIA or Apple GPU, and platform {platform} reaches none")
    if platform == "cpu" and _is_double(problem):
        raise refusal(f"Metal has no {problem.dtype}")
    plan = gpu_plan(problem, gpu, backend, table)
    if plan is None:
        shape = f"{problem.rows} x {problem.columns} {problem.dtype}"
        kernels = ", ".join(table.barred_kernels)
        barred = f"; and table {table.name} bars {kernels}" * bool(kernels)
        raise refusal(f"it takes {_gpu_plans.reach(backend)}, not {shape}{barred}")
    return dataclasses.replace(plan, rule="named by the caller").adding(named=1)
