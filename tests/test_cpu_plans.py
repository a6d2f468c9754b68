"""The CPU's handler under plans that name a kernel, and under plans that it cannot follow."""

import accuracy
import cases
import jax
import numpy as np
import pytest
from cases import Case

from jax_metalqr import _native

# For each kernel, the corners of what it takes.
SHAPES = {
    "lanes": [(1, 1), (128, 128), (16384, 1), (4096, 4), (2, 8192), (9, 1820)],
    "columns": [(1, 1), (2, 64), (64, 64), (1500, 64), (300_001, 2)],
    "column_tree": [(8, 1), (25, 3), (512, 64), (5300, 64), (70_001, 5)],
    "strips": [(1, 1), (1, 40_001), (3, 2500), (131, 131), (300_001, 2)],
    "strip_tree": [(8, 1), (25, 3), (801, 100), (300_001, 1), (9000, 17)],
}


def plan_of(kernel, version=_native.PLAN_VERSION):
    return f"version={version} kernel={_native.CPU_KERNELS.index(kernel) + 1}"


def factor(a, case, plan):
    m, n = case.rows, case.columns
    k = m if case.mode == "complete" else min(m, n)
    cores = {"raw": [(n, m), (k,)], "r": [(0,), (k, n)]}.get(case.mode, [(m, k), (k, n)])
    results = [jax.ShapeDtypeStruct((len(a), *core), a.dtype) for core in cores]
    call = jax.ffi.ffi_call("metalqr_cpu", [*results, jax.ShapeDtypeStruct((len(a), 0), "uint8")])
    a = jax.device_put(a, jax.devices("cpu")[0])
    outputs = call(a, plan=plan, mode=case.mode, positive=case.positive)
    return jax.device_get(outputs[case.mode == "r" : 2])


def bits(case, plan):
    a = cases.matrices(case, ["normal"] * 2)
    return b"".join(x.tobytes() for x in factor(a, case, plan))


@pytest.mark.parametrize("dtype", cases.DTYPES)
@pytest.mark.parametrize("kernel", _native.CPU_KERNELS)
def test_a_kernel_is_right_in_the_corners_of_what_it_takes(kernel, dtype):
    for index, (m, n) in enumerate(SHAPES[kernel]):
        assert _native.cpu_takes(kernel, dtype, m, n, "reduced")
        seed = index + 2 * cases.DTYPES.index(dtype)
        for mode, positive in (cases.FORMS * 3)[seed : seed + 2]:
            squared = {"complete": m, "r": n}.get(mode, 0)  # the side of a matrix that checks it
            fits = squared <= 200 and _native.cpu_takes(kernel, dtype, m, n, mode)
            case = Case(m, n, dtype, mode if fits else "reduced", positive)
            names = cases.families_within(2e5, case, seed)
            a = cases.matrices(case, names, seed)
            assert not accuracy.faults(a, factor(a, case, plan_of(kernel)), case, names)


def test_each_number_runs_another_kernel():
    results = {bits(Case(300, 9), plan_of(kernel)) for kernel in _native.CPU_KERNELS}
    assert len(results) == len(_native.CPU_KERNELS)


def test_other_parameters_may_stand_beside_the_kernel():
    case, plan = Case(300, 9), plan_of("columns")
    assert bits(case, plan.replace(" ", " a=1 ") + " b=2") == bits(case, plan) != bits(case, "")


@pytest.mark.parametrize(
    "plan",
    [
        plan_of("columns", version=_native.PLAN_VERSION + 1),
        plan_of("columns", version=f"{_native.PLAN_VERSION}0"),
        plan_of("columns") + "0",
        *(f"version={_native.PLAN_VERSION} kernel={value}" for value in ("", 0, 9, -2, "x")),
    ],
)
def test_an_unknown_plan_counts_as_none(plan):
    assert bits(Case(300, 9), plan) == bits(Case(300, 9), "")


@pytest.mark.parametrize(
    ("kernel", "case"),
    [
        ("lanes", Case(129, 128)),
        ("lanes", Case(129, 2, mode="complete")),
        ("columns", Case(70, 65)),
        ("column_tree", Case(23, 3)),
        ("strip_tree", Case(3, 50)),
        ("strip_tree", Case(100, 2, mode="complete")),
    ],
    ids=str,
)
def test_a_kernel_that_cannot_serve_counts_as_none(kernel, case):
    assert not _native.cpu_takes(kernel, case.dtype, case.rows, case.columns, case.mode)
    assert bits(case, plan_of(kernel)) == bits(case, "")


def test_unknown_names_are_refused():
    for arguments in [("tiles", "float32", "r"), ("lanes", "int8", "r"), ("lanes", "float32", "q")]:
        with pytest.raises(ValueError, match="unknown"):
            _native.cpu_takes(*arguments[:2], 4, 4, arguments[2])


def test_the_variant_is_the_best_that_the_processor_has():
    has = np._core._multiarray_umath.__cpu_features__
    expected = "avx512" if has["AVX512_SKX"] else "avx2" if has["AVX2"] else "baseline"
    assert _native.cpu_variant() == expected
