"""Checks of the products that go to cuBLAS. Like device_checks.py, they run apart."""

import ctypes
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from standin import XLA_TYPES, Case, Driver

from jax_metalqr import _native

PLAN = (
    f"version={_native.PLAN_VERSION} library=1 block=64 span=4 groups=240"
    " panel.row_threads=32 panel.column_threads=8 panel.row_slots=20 panel.column_slots=2"
    " down=2 across=2 row_blocks=2 column_blocks=1 depth=16"
)
ADDRESSES = [slot + 1 << 50 for slot in range(8)]  # by Slot
PLACE = np.dtype([("offset", "i8"), ("strides", "i8", 3), ("slot", "i4")], align=True)
PARAMS = np.dtype(
    [("batch", "i8"), ("first_group", "i8")]
    + [(name, PLACE) for name in ("source", "target", "reflectors", "tau", "scales", "stack")]
    + [(name, "i4") for name in ("rows", "columns", "count", "leaves", "leaf_size", "portion")]
    + [(name, "i4") for name in ("scaling", "positive", "adjoint", "subtract")],
    align=True,
)


def factor(dtype="float32", mode="reduced", rows=391):
    return Case("blocked", rows, 321, dtype, mode, plan=PLAN)


def ormqr(dtype="float32", adjoint=True, rows=391, columns=250, reflectors=70):
    return Case("apply", rows, columns, dtype, reflectors=reflectors, adjoint=adjoint, plan=PLAN)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def driver(loaded):
    places = [(12, [str(loaded.path)])]
    _native.configure_cuda(places, [(12, ["absent.so"]), *places], b"", None)
    loaded.new_gpu()
    loaded.fail("")
    loaded.log()
    return loaded


def addresses(case, shift=0):
    slots = (0, 1, 2, 5, 7) if case.backend == "apply" else (0, 5, 6, 7)
    return [ADDRESSES[slot] + shift for slot in slots]


def launches(log):
    return [entry for entry in log if entry["call"] == "launch"]


def run(driver, case, batch=1, shift=0):
    driver.call(case, batch, addresses=addresses(case, shift))
    return driver.log()


def captured(driver, case, batch=1, shift=0):
    driver.capture(case, batch, addresses=addresses(case, shift))
    return driver.log()


def params_of(dispatch):
    return np.frombuffer(dispatch.params(1), PARAMS)[0]


def for_cublas(dispatch):
    p = params_of(dispatch)
    return dispatch.suits_library and min(p["rows"], p["columns"]) > 1


def view(memory, slot, offset, shape, strides):
    """Raises unless it lies within its buffer."""
    size = memory[slot].itemsize
    return np.ndarray(
        shape, memory[slot].dtype, memory[slot], offset * size, [s * size for s in strides]
    )


def run_as_the_shader(memory, p, batch):
    def operand(place, shape, offset=0):
        start = place["offset"] + offset
        return view(memory, place["slot"], start, (batch, *shape), place["strides"])

    m, n, size = p["rows"], p["columns"], p["leaf_size"]
    a, b = operand(p["reflectors"], (m, p["count"])), operand(p["source"], (p["count"], n))
    for leaf in range(p["leaves"]):
        terms = slice(leaf * size, (leaf + 1) * size)
        product = (a.conj() if p["adjoint"] else a)[:, :, terms] @ b[:, terms]
        target = operand(p["target"], (m, n), leaf * m * n)
        target[...] = target - product if p["subtract"] else product


def run_as_cublas(memory, call):
    def operand(name, rows, columns):
        address, operation, pitch, stride = call[name]
        slot = (address >> 50) - 1
        offset, misalignment = divmod(address - ADDRESSES[slot], memory[slot].itemsize)
        assert memory[slot].dtype == call["dtype"] and not misalignment
        shape = (columns, rows) if operation else (rows, columns)
        stored = view(memory, slot, offset, (count, *shape), (stride, 1, pitch))
        return (stored.conj() if operation == 2 else stored).swapaxes(1, 2) if operation else stored

    m, n, k, count = call["gemm"]
    (alpha, alpha_i), (beta, beta_i), c = call["alpha"], call["beta"], operand("c", m, n)
    assert alpha_i == beta_i == 0
    c[...] = alpha * (operand("a", m, k) @ operand("b", k, n)) + beta * c


def assert_computes(log, case, batch):
    """Each run of products leaves all memory as the shader would. Integers keep that exact."""
    dtype, rng = np.dtype(case.dtype), np.random.default_rng(0)
    sizes = {5: case.rows * case.columns, 7: case.program.workspace_bytes // dtype.itemsize}
    start = {}
    for slot, size in sizes.items():
        parts = rng.integers(-2, 3, batch * size * (1 + (dtype.kind == "c")))
        start[slot] = parts.astype(np.finfo(dtype).dtype).view(dtype)

    steps = itertools.groupby(case.program.dispatches, for_cublas)
    calls = itertools.groupby(launches(log), lambda call: "gemm" in call)
    for (by_cublas, dispatches), (are_gemms, group) in zip(steps, calls, strict=True):
        assert by_cublas == are_gemms
        if not by_cublas:
            assert [call["groups"] for call in group] == [d.groups(batch) for d in dispatches]
            continue
        expected, actual = ({slot: x.copy() for slot, x in start.items()} for _ in range(2))
        for dispatch in dispatches:
            run_as_the_shader(expected, params_of(dispatch), batch)
        for call in group:
            run_as_cublas(actual, call)
        assert all(np.array_equal(expected[slot], actual[slot]) for slot in start)


@pytest.mark.parametrize(
    ("dtype", "batch"), [*zip(XLA_TYPES, (1, 2, 3, 1), strict=True), ("float32", 4)]
)
@pytest.mark.parametrize(
    "make",
    [factor, lambda dtype: factor(dtype, "raw"), ormqr, lambda dtype: ormqr(dtype, False)],
    ids=["reduced", "raw", "ormqr-adjoint", "ormqr"],
)
def test_calls_compute_the_products(driver, make, dtype, batch):
    case = make(dtype)
    products = [params_of(d) for d in case.program.dispatches if for_cublas(d)]
    assert any(p["leaves"] > 2 and p["count"] % p["leaf_size"] for p in products)
    assert any(p["subtract"] for p in products) and any(p["rows"] == p["count"] for p in products)
    assert_computes(run(driver, case, batch), case, batch)


@pytest.mark.parametrize(
    "case",
    [
        ormqr("complex64", rows=1001, columns=1000, reflectors=1),
        ormqr("complex64", rows=16000, columns=1),
        ormqr(rows=384, reflectors=64),
    ],
    ids=["one-reflector", "one-column", "whole-leaves"],
)
def test_degenerate_shapes(driver, case):
    assert any(map(for_cublas, case.program.dispatches))
    assert_computes(run(driver, case), case, 1)


@pytest.mark.parametrize("rows", [1100, 2100, 2600])
def test_no_call_adds_more_than_256_terms(driver, rows):
    """Chains of 862 left the Q of a 170678 x 46 float64 with equal columns 200 eps from unitary."""
    plan = PLAN.replace("groups=240", "groups=1")
    case = Case("apply", rows, 250, "complex64", reflectors=70, adjoint=True, plan=plan)
    log = run(driver, case, 2)
    assert max(call["gemm"][2] for call in launches(log) if "gemm" in call) == 256
    assert_computes(log, case, 2)


def test_large_batch_is_split(driver):
    case, batch = ormqr(reflectors=64), 70000
    *_, first, second = launches(run(driver, case, batch))
    done = first["gemm"][3]
    assert done + second["gemm"][3] == batch
    assert second["c"][0] == first["c"][0] + done * case.rows * case.columns * 4


def test_initialize_makes_one_handle_and_compiles_no_product_of_cublas(driver):
    case = factor()
    driver.call(case, stage="initialize")
    kernels = {d.kernel.source("cuda") for d in case.program.dispatches if not for_cublas(d)}
    calls = [entry["call"] for entry in driver.log()]
    assert calls == ["cublasCreate"] + ["cuModuleLoadData"] * len(kernels)
    log = captured(driver, case)
    assert log == launches(log)
    assert_computes(log, case, 1)

    small = ormqr(rows=391, reflectors=64)
    driver.call(small, stage="initialize", addresses=addresses(small))
    assert {"call": "cublasCreate"} not in driver.log()


def test_small_products_need_no_cublas(driver):
    log = run(driver, ormqr(rows=100, columns=10))
    assert {"call": "cublasCreate"} not in log and not any("gemm" in call for call in log)


def test_kernels_run_where_cublas_is_missing(driver):
    _native.configure_cuda([(12, [str(driver.path)])], [(12, ["absent.so"])], b"", None)
    case = factor()
    with pytest.warns(RuntimeWarning, match="found no cuBLAS"):
        log = run(driver, case)
    assert [call["groups"] for call in launches(log)] == [
        d.groups(1) for d in case.program.dispatches
    ]


@pytest.mark.parametrize(("failing", "graphs"), [("", 5), ("cuGraphExecUpdate_v2", 9)])
def test_graphs_follow_the_buffers(driver, failing, graphs):
    case, built = factor(), 0
    driver.fail(failing)
    for batch, turn in [*((1, turn) for turn in (0, 1, 0, 2, 3, 4, 5, 0, 5, 1)), (5, 1)]:
        log = run(driver, case, batch, 256 * turn)
        assert log.count({"call": "cuGraphLaunch"}) == 1
        assert launches(log) == captured(driver, case, batch, 256 * turn)
        built += log.count({"call": "cuGraphInstantiate"})
    assert built == graphs


@pytest.mark.parametrize(
    "function",
    [
        "cublasCreate",
        "cublasGemmStridedBatchedEx",
        "cuStreamCreate",
        "cuStreamBeginCapture_v2",
        "cuLaunchKernel",
        "cuStreamEndCapture",
        "cuGraphInstantiateWithFlags",
    ],
)
def test_failure_is_an_error_and_the_next_call_works(driver, function):
    case = ormqr()
    driver.fail(function)
    with pytest.raises(RuntimeError, match=f"jax_metalqr: {function} failed .*: refused"):
        run(driver, case)
    driver.fail("")
    assert_computes(run(driver, case), case, 1)


def test_threads_share_a_gpu(driver):
    """The stand-in refuses a launch on another thread's stream, and a capture within a capture."""
    gpu = ctypes.c_void_p(driver.library.standin_gpu())
    cases = [factor(rows=391 + i) for i in range(4)]

    def work(case):
        driver.library.cuCtxSetCurrent(gpu)
        for turn in range(10):
            driver.call(case, 1, addresses=addresses(case, 256 * turn))
            driver.capture(case, 1, addresses=addresses(case))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, cases))
    together = len(launches(driver.log()))
    assert together == 20 * sum(len(captured(driver, case)) for case in cases)
