"""Chooses the backend of a call: a pure function of the problem and the machine."""

import dataclasses
import math

import numpy as np

from jax_metalqr import _gpu_plans, _native
from jax_metalqr._plan import Gpu, Plan, Problem

# Where JAX has a QR of its own.
VENDOR_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")

# A thread's work in the solve kernel grows as the square of the width. This limit is an estimate.
_WIDEST_SOLVE = 256
# The side of a lone matrix up to which one thread does its solve or pullback. On two cores it wins
# up to 1024, but the libraries gain with more.
_THREAD_SIDE = 256


@dataclasses.dataclass(frozen=True)
class Crossover:
    """Where a GPU that shares the CPU's memory overtakes it. Width is sqrt(m min(m, n))."""

    name: str
    lone_width: int  # from here on, one matrix fills the GPU
    batch_width: int  # batch x width from which a batch does
    speedup: float  # of a full GPU over the CPU
    cpu_flops: float  # a second
    wrap_seconds_per_byte: float  # for the GPU's first use of a buffer that XLA allocated


# The widths and the least speed-up are metal-linalg's, from an M5 Pro. The other two are assumed.
APPLE = Crossover("Apple GPU or CPU (an estimate)", 512, 1448, 2.4, 200e9, 15e-12)


def backends() -> tuple[str, ...]:
    """The names that a caller may give."""
    return (*_gpu_plans.BACKENDS, "cpu", "vendor", "xla")


def route(
    problem: Problem, platform: str, gpu: Gpu | None, backend: str | None, *, native: bool = True
) -> Plan:
    """The plan for a problem. A named backend is used, or refused with a ValueError.

    `gpu` is the GPU that the shaders reach from `platform`, and `native` whether XLA has accepted
    the handlers.
    """
    if backend is not None:
        return _named(problem, platform, gpu, backend, native)
    if not native or platform not in ("cpu", "cuda"):
        return _without_kernels(problem, platform, "no native handler runs here")
    if platform == "cuda":
        plan = gpu_plan(problem, gpu) if gpu else None
        return plan or _without_kernels(problem, platform, "no kernel takes this problem")
    if gpu is None:
        return _on_cpu(problem, "there is no Metal GPU")
    if reason := _against_metal(problem, APPLE):
        return _on_cpu(problem, reason, APPLE.name)
    return gpu_plan(problem, gpu) or _on_cpu(problem, "no kernel takes this problem")


def _suits_one_thread(problem: Problem) -> bool:
    """Whether a thread for each matrix beats the libraries, whose threads share one."""
    if problem.operation == "solve":
        # A batch never goes to JAX's solve: in jax 0.10, two such calls at once can deadlock.
        return problem.batch != 1 or problem.columns <= _THREAD_SIDE
    side = min(problem.rows, problem.columns)
    return side <= _THREAD_SIDE * min(problem.planned_batch, 4)


def _on_cpu(problem: Problem, rule: str, table: str = "") -> Plan:
    if problem.operation in ("solve", "pullback") and not _suits_one_thread(problem):
        return _without_kernels(problem, "cpu", "the matrices are too few for their size")
    return Plan("cpu", "cpu", rule, table)


def gpu_plan(problem: Problem, gpu: Gpu, backend: str | None = None) -> Plan | None:
    """The plan of a GPU kernel, or None if none takes the problem."""
    if problem.operation in ("factor", "apply"):
        return _gpu_plans.plan(problem, gpu, backend)
    # The other operations have one kernel each, with no parameters.
    name, shape = problem.operation, (problem.rows, problem.columns)
    if backend is None and problem.columns > _WIDEST_SOLVE:
        return None
    if _native.program(name, "", gpu.limits, problem.dtype.name, *shape) is None:
        return None
    return Plan(name, gpu.name, "a thread takes a row")


def _is_double(problem: Problem) -> bool:
    return np.finfo(problem.dtype).bits == 64


def _flops_and_elements(problem: Problem) -> tuple[float, int]:
    """Of one matrix, roughly: the arithmetic, and the elements of operands and results."""
    m, n, k = problem.rows, problem.columns, min(problem.rows, problem.columns)
    if problem.operation == "apply":
        return 4 * m * n * problem.reflectors, m * (2 * n + problem.reflectors)
    if problem.operation == "solve":
        return m * n * n, n * (2 * m + n)
    if problem.operation == "pullback":
        return 6 * m * n * k, 6 * m * n
    width = problem.q_columns
    return 2 * k * (m * n - k * k / 3 + m * width), m * n + k * n + m * width


def _against_metal(problem: Problem, table: Crossover) -> str | None:
    """Why a Mac's CPU should take the problem, if it should."""
    if _is_double(problem):
        return f"Metal has no {problem.dtype}"
    width = math.sqrt(problem.rows * min(problem.rows, problem.columns))
    if width < table.lone_width and problem.planned_batch * width < table.batch_width:
        return "the call is too small to fill the GPU"
    flops, elements = _flops_and_elements(problem)
    cpu_seconds = flops * (4 if problem.dtype.kind == "c" else 1) / table.cpu_flops
    wrap_seconds = elements * problem.dtype.itemsize * table.wrap_seconds_per_byte
    if cpu_seconds / table.speedup + wrap_seconds > cpu_seconds:
        return "handing the buffers to the GPU would cost more than it saves"
    return None


def _without_kernels(problem: Problem, platform: str, reason: str) -> Plan:
    # On CUDA, JAX's batched QR loses orthogonality, so `vendor` takes one matrix at a time.
    serial = platform == "cuda" and problem.operation == "factor" and problem.batch != 1
    vendor = platform in VENDOR_PLATFORMS and problem.operation != "apply" and not serial
    return Plan("vendor" if vendor else "xla", platform, reason)


def _named(problem: Problem, platform: str, gpu: Gpu | None, backend: str, native: bool) -> Plan:
    def refusal(reason: str) -> ValueError:
        working = route(problem, platform, gpu, None, native=native).backend
        return ValueError(
            f"backend={backend!r} cannot serve this call: {reason}. "
            f"Leave backend out, or use backend={working!r}."
        )

    if backend == "vendor" and platform not in VENDOR_PLATFORMS:
        raise refusal("JAX has no QR of its own on this platform")
    if backend not in ("vendor", "xla") and not native:
        raise refusal("this version of JAX has refused the native handlers")
    if backend == "cpu" and platform != "cpu":
        raise refusal(f"the array is on platform {platform}, not on a CPU device")
    if backend in ("cpu", "vendor", "xla"):
        return Plan(backend, platform, "named by the caller")
    if gpu is None:
        raise refusal(f"it needs an NVIDIA or Apple GPU, and platform {platform} reaches none")
    if platform == "cpu" and _is_double(problem):
        raise refusal(f"Metal has no {problem.dtype}")
    plan = gpu_plan(problem, gpu, backend)
    if plan is None:
        shape = f"{problem.rows} x {problem.columns} {problem.dtype}"
        raise refusal(f"it takes {_gpu_plans.reach(backend)}, not {shape}")
    # `named` makes a Metal handler raise where it would otherwise fall back to the CPU.
    parameters = {**plan.parameters, "named": 1}
    return dataclasses.replace(plan, rule="named by the caller", parameters=parameters)
