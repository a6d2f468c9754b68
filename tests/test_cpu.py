"""What only the CPU backend has: its TSQR, XLA's thread pool, and its own memory.

cpu/kernel_checks.py tests each kernel for each instruction set.
"""

import functools
import mmap
import subprocess
import sys
import textwrap

import accuracy
import cases
import jax
import numpy as np
import pytest
import test_pullback
import test_solve
from arrays import normal
from cases import Case
from numpy.testing import assert_allclose

import jax_metalqr as mq
from jax_metalqr import _derivatives, _measure, _primitives

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="sets limits as Linux does")


def qr(a, case):
    a = jax.device_put(a, jax.devices("cpu")[0])
    result = mq.qr(a, case.mode, positive=case.positive, backend="cpu")
    return jax.device_get(jax.tree.leaves(result))


def run_alone(script):
    """In a process of its own, which is stopped if it hangs."""
    subprocess.run([sys.executable, "-P", "-c", textwrap.dedent(script)], check=True, timeout=300)


@pytest.mark.parametrize("mode", ["reduced", "raw"])
def test_a_root_that_is_tall_itself_takes_deficient_rank(mode):
    case = Case(70001, 35, "float32", mode)
    names = ["zero columns", "upper", "ones"]
    a = cases.matrices(case, names)
    assert not accuracy.faults(a, qr(a, case), case, names)


@pytest.mark.parametrize("columns", [2, 13])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_tsqr_gives_lapacks_reflectors(dtype, columns):
    case = Case(9000, columns, dtype, "raw")
    a = cases.matrices(case, ["normal", "upper", "identity", "zero rows"])
    for matrix, *ours in zip(a, *qr(a, case), strict=True):
        for x, expected in zip(ours, _measure.lapack(matrix, "raw"), strict=True):
            assert_allclose(x, expected, atol=1e-11)


def test_leaves_may_differ_in_scale_by_the_whole_range():
    case = Case(9000, 12)
    a = cases.matrices(case, ["normal"])
    a[..., :4] *= np.logspace(-36, 36, case.rows, dtype="float32")[:, None]
    a[..., 4:8] *= np.logspace(36, -36, case.rows, dtype="float32")[:, None]
    a[..., 8:] *= 1e-33
    a[:, 3000:6000, 8:] = 0
    assert not accuracy.faults(a, qr(a, case), case)


@pytest.mark.parametrize(("rows", "columns"), [(10_000_019, 1), (1_000_003, 16)])
def test_a_long_sum_of_equal_terms_stays_accurate(rows, columns):
    ones = np.ones((rows, columns), "float32")
    with jax.default_device(jax.devices("cpu")[0]):
        h, tau = mq.qr(ones[:, :1], "raw")
        error = np.array(mq.ormqr(h.T, tau, ones, transpose=True), "float64") / rows**0.5
    error[0] += 1
    assert np.linalg.norm(error, axis=0).max() < 64 * np.finfo("float32").eps


def on_cpu(function, *operands, **options):
    with jax.default_device(jax.devices("cpu")[0]):
        return function(*operands, backend="cpu", **options)


def pull_back(*operands):
    return on_cpu(_derivatives.pullback_p.bind, *operands)[0]


@pytest.mark.parametrize(
    ("shape", "dtype", "with_q"),
    [
        ((5, 150, 150), "float64", True),
        ((5, 200, 135), "complex64", True),
        ((5, 135, 200), "complex128", False),
        ((5, 13000, 9), "float32", True),
        ((5, 20_001, 8), "float32", True),
        ((5, 2100, 3), "complex64", False),
        ((5, 17_000, 4), "float64", True),
        ((5, 4, 17_000), "complex64", True),
        ((5, 3, 1500), "float32", False),
    ],
)
def test_a_pullback_in_blocks_in_sections_and_of_thin_matrices(shape, dtype, with_q):
    test_pullback.check(pull_back, shape, dtype, with_q)


def assert_pulls_back(kernel, a, tolerance):
    """Returns what the derivative rule gives."""
    q, r = np.linalg.qr(a)
    operands = a, q, r, normal(*q.shape, dtype=a.dtype.name), normal(*r.shape, dtype=a.dtype.name)
    (expected,) = jax.jit(functools.partial(_derivatives._plain_pullback, backend=None))(*operands)
    assert_allclose(
        kernel(*operands), expected, 0, tolerance * abs(expected).max(), equal_nan=False
    )
    return expected


def test_a_pivot_inherits_errors_from_an_earlier_band():
    a = normal(1, 400, 140, dtype="float64")
    a[..., 70] = a[..., 3] + a[..., 70] / 1e4
    a[..., 133] = (a[..., 70] - a[..., 3]) * 1e4 + a[..., 133] * 1e-12
    assert abs(assert_pulls_back(pull_back, a, 1e-9)).max() < 1e6  # far more, were that pivot live


@pytest.mark.parametrize("conjugate", [False, True])
def test_a_solve_that_threads_share(conjugate):
    def solve(r, b):
        return on_cpu(_primitives.solve, r, b, conjugate)

    test_solve.check(solve, (3, 1000, 70), "complex64", conjugate)


@on_linux
def test_more_than_2_to_the_31_elements():
    case = Case(1 << 16, 1, mode="r")
    count = (1 << 31) // case.rows + 3
    # Private pages that are only read all share one page of zeros.
    memory = mmap.mmap(-1, 4 * count * case.rows, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    a = np.frombuffer(memory, "float32").reshape(count, case.rows, 1)
    a[-1] = 1
    r = mq.qr(jax.dlpack.from_dlpack(a, copy=False), "r", backend="cpu")
    assert_allclose(np.ravel(r), [0] * (count - 1) + [-256], rtol=1e-6)


@on_linux
@pytest.mark.parametrize("cores", [1, 64])
def test_concurrent_calls_on_several_devices_finish_with_the_same_bits(cores):
    run_alone(f"""
        import os
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])
        from concurrent.futures import ThreadPoolExecutor
        import jax, numpy as np, jax_metalqr as mq
        jax.config.update("jax_num_cpu_devices", min({cores}, 4))

        rng, devices = np.random.default_rng(0), jax.devices("cpu")
        shapes = [(300, 300), (5000, 8, 8), (9000, 20)]
        inputs = [rng.standard_normal(shape, "float32") for shape in shapes]
        factor = jax.jit(lambda xs: [mq.qr(x, backend="cpu").Q for x in xs])

        def bits(turn):
            results = factor(jax.device_put(inputs, devices[turn % len(devices)]))
            return b"".join(np.asarray(x).tobytes() for x in results)

        with ThreadPoolExecutor(8) as pool:
            assert len(set(pool.map(bits, range(32)))) == 1
    """)


@on_linux
def test_running_out_of_memory_is_an_error_that_the_process_survives():
    run_alone("""
        import pathlib, resource
        import jax, numpy as np, pytest, jax_metalqr as mq
        jax.config.update("jax_platforms", "cpu")

        a = jax.numpy.eye(30000, 1000)  # R is small, and the workspace nearly as large as this
        factor = jax.jit(lambda a: mq.qr(a, "r", backend="cpu"))
        expected = np.asarray(factor(a))
        limits = resource.getrlimit(resource.RLIMIT_AS)
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + a.nbytes // 2, limits[1]))
        errors = (jax.errors.JaxRuntimeError, ValueError)
        with pytest.raises(errors, match="jax_metalqr: out of memory"):
            factor(a).block_until_ready()
        resource.setrlimit(resource.RLIMIT_AS, limits)
        assert (np.asarray(factor(a)) == expected).all()
    """)
