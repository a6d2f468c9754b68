"""Which backend a call gets, and why a named one is refused."""

import itertools
import random

import jax
import numpy as np
import pytest
import targets
from arrays import normal, stablehlo
from cases import Case

import jax_metalqr as mq
from jax_metalqr import _devices, _gpu_plans, _native, _routing, _tables
from jax_metalqr._plan import Gpu, Problem
from jax_metalqr._tuning import shapes

MAC = Gpu("Apple M5 Pro", "apple", 20, _native.APPLE_LIMITS)
H100 = Gpu("H100", "nvidia", 132, _devices.H100_LIMITS)


def route(case, platform, gpu, backend):
    tables = (gpu and _tables.nearest_to(gpu), _tables.nearest_to_cpu())
    return _routing.route(case, _routing.Machine(platform, gpu, *tables), backend)


def problem(batch, m, n, dtype="float32", operation="factor"):
    return Problem(operation, np.dtype(dtype), batch, m, n, reflectors=min(m, n))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (problem(4096, 64, 64, "float64"), "Metal has no float64"),
        (problem(1, 2048, 2048, "complex128"), "Metal has no complex128"),
        (problem(1, 256, 256), "cpu if width < 512 and batch_width < 1448"),
        (problem(20, 64, 64), "cpu if width < 512 and batch_width < 1448"),
        (problem(10**6, 4, 4), "cpu if flops_per_byte"),
    ],
)
def test_a_mac_keeps_double_small_and_memory_bound_calls_on_the_cpu(case, reason):
    plan = route(case, "cpu", MAC, None)
    assert plan.backend == "cpu"
    assert reason in plan.rule
    assert ("estimate" in plan.table) == ("Metal" not in reason)


@pytest.mark.parametrize("shape", [(4096, 64, 64), (None, 64, 64), (1, 512, 512), (1, 8192, 64)])
def test_a_mac_gives_large_calls_to_the_gpu(shape):
    plan = route(problem(*shape), "cpu", MAC, None)
    assert plan.backend in _gpu_plans.BACKENDS
    assert "named" not in plan.attribute


@pytest.mark.parametrize(
    ("case", "platform", "gpu", "backend"),
    [
        (problem(9, 8, 8), "tpu", None, "vendor"),
        (problem(9, 8, 8), "METAL", None, "xla"),
        (problem(9, 8, 8, operation="solve"), "METAL", None, "xla"),
        (problem(9, 8, 8, operation="apply"), "rocm", None, "xla"),
        (problem(1, 8, 8), "cuda", None, "vendor"),
        (problem(9, 8, 8), "cuda", None, "xla"),
        (problem(9, 8, 8, operation="solve"), "cuda", H100, "solve"),
        (problem(1, 8, 4096, operation="solve"), "cuda", H100, "vendor"),
        (problem(1, 8, 4096, operation="solve"), "cpu", None, "cpu"),
        (problem(9, 8, 8, operation="pullback"), "cuda", H100, "pullback"),
        (problem(9, 99, 99, operation="pullback"), "cuda", H100, "pullback"),
        (problem(1, 999, 999, operation="pullback"), "cuda", H100, "vendor"),
        (problem(999, 9999, 32, operation="pullback"), "cuda", H100, "vendor"),
        (problem(999, 99, 99, operation="pullback"), "cpu", MAC, "pullback"),
        (problem(1, 999, 999, operation="pullback"), "cpu", MAC, "cpu"),
        (problem(9, 8, 8, operation="tangents"), "cuda", H100, "tangents"),
        (problem(9, 99, 99, operation="tangents"), "cuda", H100, "vendor"),
        (problem(9, 999, 999, operation="tangents"), "cpu", MAC, "cpu"),
        (problem(9, 9, 4, operation="pseudo_inverse"), "cuda", H100, "pseudo_inverse"),
        (problem(9, 9999, 1, operation="pseudo_inverse"), "cuda", H100, "vendor"),
        (problem(9, 99, 1, operation="pseudo_inverse"), "cpu", MAC, "cpu"),
        (problem(9, 999, 999, operation="pseudo_inverse"), "cpu", MAC, "xla"),
    ],
)
def test_default_backend(case, platform, gpu, backend):
    assert route(case, platform, gpu, None).backend == backend


@pytest.mark.parametrize("method", ["streamed", "products"])
@pytest.mark.parametrize(("gpu", "scope"), [(H100, shapes.CUDA), (MAC, shapes.METAL)])
def test_the_general_methods_take_every_shape_with_any_table(gpu, scope, method):
    rng, table = random.Random(0), _tables.nearest_to(gpu)
    for case in itertools.islice(shapes.series(scope, 0), 1000):
        rules = {decision: (rng.choice(choices),) for decision, choices in table.CHOICES.items()}
        plan = _gpu_plans.plan(case, gpu, table=table.with_rules(**rules | {"method": (method,)}))
        assert plan and plan.method == method, (case, rules)


@pytest.mark.parametrize(
    ("batch", "case"),
    [
        (271, Case(267, 11, "complex64", "complete")),
        (313, Case(273, 12, "float64")),
        (334, Case(258, 14, "complex64", "raw")),
    ],
    ids=str,
)
def test_a_panel_of_three_columns_to_a_thread_fills_whole_simd_groups(batch, case):
    target = targets.Simulated(targets.NVIDIA, "streaming", batch)
    assert target.takes(case)
    assert not target.faults(case)


def test_a_named_gpu_backend_is_used_however_small_the_call_and_may_not_fall_back():
    plan = route(problem(1, 4, 4), "cpu", MAC, "streaming")
    assert plan.backend == "streaming"
    assert "named=1" in plan.attribute.split()


@pytest.mark.parametrize(
    ("case", "platform", "gpu", "backend", "message"),
    [
        (problem(1, 4, 4), "cpu", None, "register", "needs an NVIDIA or Apple GPU.*backend='cpu'"),
        (problem(1, 4, 4, "float64"), "cpu", MAC, "register", "Metal has no float64"),
        (problem(1, 900, 900), "cuda", H100, "register", "it takes .* not 900 x 900 float32"),
        (problem(1, 4, 4), "cuda", H100, "cpu", "on platform cuda"),
        (problem(1, 4, 4), "METAL", None, "vendor", "no QR of its own.*backend='xla'"),
    ],
)
def test_refusals_say_why_and_what_would_work(case, platform, gpu, backend, message):
    with pytest.raises(ValueError, match=f"backend='{backend}' cannot serve.*{message}"):
        route(case, platform, gpu, backend)


def test_a_wide_matrix_in_mode_raw_still_fits_the_register_backend():
    case = Problem("factor", np.dtype("complex64"), None, 1, 1102, "raw")
    assert route(case, "cuda", H100, "register").backend == "register"


def test_a_refusal_reaches_the_caller_before_anything_runs():
    with pytest.raises(ValueError, match="on platform METAL"):
        stablehlo(lambda a: mq.qr(a, backend="cpu"), normal(3, 3), platform="METAL")


def test_cuda_gets_the_workspace_of_its_plan():
    shape = (3, 3000, 200)
    size = route(problem(*shape), "cuda", mq._devices.gpu("cuda"), None).workspace_bytes_per_matrix
    text = stablehlo(mq.qr, jax.ShapeDtypeStruct(shape, "float32"), platform="cuda")
    assert size > 0
    assert f"tensor<3x{size}xui8>" in text
