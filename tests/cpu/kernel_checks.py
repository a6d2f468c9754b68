"""Every variant of the CPU kernels, in the builds that .ci/cpu makes."""

import functools
import itertools
import pathlib
import subprocess

import accuracy
import cases
import numpy as np
import pytest
import test_cpu
import test_pseudo_inverse
import test_pullback
import test_solve
import test_tangents
from cases import Case
from driver import Driver
from numpy.testing import assert_array_equal

from jax_metalqr import _measure, _native

BUILDS = pathlib.Path(__file__).parents[2] / "build"
COMMANDS = {
    "optimized": [BUILDS / "cpu-optimized/driver"],
    "sanitized": [BUILDS / "cpu-sanitized/driver"],
    "arm64": ["qemu-aarch64", BUILDS / "cpu-arm64/driver"],
}


def variants(command):
    return subprocess.check_output(command, text=True).split()


@pytest.fixture(
    params=[(build, name) for build, command in COMMANDS.items() for name in variants(command)],
    ids="-".join,
)
def kernels(request):
    build, name = request.param
    driver = Driver([*COMMANDS[build], name])
    driver.work = 3e6 if build == "optimized" else 1e5  # the multiplications that are quick
    yield driver
    driver.close()


# (the fewest matrices, rows, columns), which have ragged edges in any variant.
SHAPES = {
    "lanes": [(19, 1, 1), (19, 3, 3), (17, 11, 9), (17, 5, 21), (17, 70, 2), (1, 4, 3)],
    "columns": [
        (1, 1100, 1),
        (2, 130, 3),
        (1, 97, 7),
        (1, 3, 19),
        *((1, 37, n) for n in (4, 5, 6, 8)),
    ],
    "column_tree": [(1, 16500, 2), (1, 41, 5)],
    "strips": [
        (1, 1, 1),
        (1, 1, 45),
        (1, 2, 40),
        (1, 17, 17),
        (1, 16, 16),
        (1, 70, 53),
        (1, 20, 110),
    ],
    "strip_tree": [(1, 4150, 9), (1, 8, 1)],
}


@pytest.mark.parametrize("dtype", cases.DTYPES)
@pytest.mark.parametrize("kernel", _native.CPU_KERNELS)
def test_factor(kernels, kernel, dtype):
    for count, m, n in SHAPES[kernel]:
        for seed, (mode, positive) in enumerate(cases.FORMS):
            case = Case(m, n, dtype, mode, positive)
            if not _native.cpu_takes(kernel, dtype, m, n, mode):
                continue
            names = cases.families_within(kernels.work, case, seed)
            names = (names * count)[: max(count, len(names))] if count > 1 else names[seed % 3 :: 3]
            a = cases.matrices(case, names, seed)
            results = kernels.factor(a, mode, positive, kernel=kernel)
            assert not accuracy.faults(a, results, case, names)


@pytest.mark.parametrize("dtype", cases.DTYPES)
@pytest.mark.parametrize(
    ("count", "m", "k", "columns"),
    [(17, 9, 6, 7), (1, 1100, 5, 1), (1, 2100, 3, 9), (1, 37, 37, 2), (2, 75, 35, 53)],
)
def test_apply(kernels, count, m, k, columns, dtype):
    a = cases.matrices(Case(m, k, dtype), ["normal"] * count)
    h, tau = map(np.stack, zip(*(_measure.lapack(x, "raw") for x in a), strict=True))
    picks = np.arange(columns)[::-1] % k
    scales = np.logspace(-0.7, 0.7, columns, base=np.finfo(dtype).max)

    def assert_close(scaled, exact):
        error = np.linalg.norm(scaled / scales - exact, axis=1) / np.linalg.norm(exact, axis=1)
        assert error.max() <= (16 + 2 * m**0.5) * np.finfo(dtype).eps

    r = kernels.apply(h, tau, (a[..., picks] * scales).astype(dtype), adjoint=True)
    assert_close(r, np.triu(h.swapaxes(1, 2))[..., picks])
    c = cases.matrices(Case(m, columns, dtype), ["normal"] * count, seed=1)
    rotated = kernels.apply(h, tau, (c * scales).astype(dtype), adjoint=True)
    assert_close(kernels.apply(h, tau, rotated, adjoint=False), c)


@pytest.mark.parametrize("conjugate", [False, True])
def test_triangular_solve(kernels, conjugate):
    for shape, dtype in test_solve.CASES:
        solve = functools.partial(kernels.solve, adjoint=conjugate)
        test_solve.check(solve, shape, dtype, conjugate)


@pytest.mark.parametrize(
    ("shape", "dtype", "with_q"),
    [
        ((19, 7, 5), "complex64", True),
        ((5, 75, 65), "float64", False),
        ((5, 53, 81), "float32", True),
        ((5, 1500, 3), "float32", True),
        ((5, 3, 1500), "complex64", True),
        ((3, 2, 2100), "float32", False),
    ],
)
def test_pull_back(kernels, shape, dtype, with_q):
    test_pullback.check(kernels.pull_back, shape, dtype, with_q)


def test_forward_mode(kernels):
    for shape, dtype, mode in test_tangents.CASES:
        if np.prod(shape) * min(shape[1:]) < 30 * kernels.work:
            test_tangents.check(kernels.tangents, shape, dtype, mode)


@pytest.mark.parametrize("adjoint", [False, True])
def test_pseudo_inverses(kernels, adjoint):
    for shape, columns, dtype in test_pseudo_inverse.CASES:
        test_pseudo_inverse.check(kernels.pseudo_inverse, shape, columns, dtype, adjoint)


@pytest.mark.parametrize("dtype", cases.DTYPES)
@pytest.mark.parametrize("shape", [(2101, 1), (2101, 2), (1, 2101)])
def test_pull_back_of_the_thinnest(kernels, shape, dtype):
    a = cases.matrices(Case(*shape, dtype), ["normal", "zero", "ones"])
    test_cpu.assert_pulls_back(kernels.pull_back, a, 300 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("count", "m", "n"), [(3000, 7, 7), (17, 1500, 3), (1, 170, 170), (5, 80, 70), (1, 8300, 9)]
)
def test_threads_change_no_bit(kernels, count, m, n):
    names = (["rank one", "normal", "tiny"] * count)[:count]
    a = cases.matrices(Case(m, n), names)
    alone = kernels.factor(a, threads=1)
    for threads in (4, -4):
        for ours, expected in zip(kernels.factor(a, threads=threads), alone, strict=True):
            assert_array_equal(ours.view(np.uint32), expected.view(np.uint32))


@pytest.mark.parametrize(("m", "n"), [(140, 140), (4200, 19), (70, 300), (70_000, 2)])
def test_threads_that_share_a_derivative_or_a_solve_change_no_bit(kernels, m, n):
    a = cases.matrices(Case(m, n), ["nearly collinear"])
    q, r = np.linalg.qr(a)
    triangle = cases.matrices(Case(n, n), ["LAPACK upper"])

    def bits(threads):
        pulled = kernels.pull_back(a, q, r, q[:, ::-1], r[:, ::-1], threads=threads)
        tangents = kernels.tangents(a, q, r, a[:, ::-1], "reduced", threads)
        solved = kernels.solve(triangle, a, False, threads)
        results = np.concatenate([pulled, *tangents, solved], axis=None)
        assert np.isfinite(results).all()
        return results.tobytes()

    assert bits(1) == bits(4) == bits(-4)


@pytest.mark.parametrize("shape", [(5, 5), (200, 3), (50, 37), (4150, 9)])
def test_a_matrix_changes_no_bit_of_its_neighbours(kernels, shape):
    case = Case(*shape)
    clean = cases.matrices(case, ["normal"] * 6)
    a = clean.copy()
    a[0, -1, 0], a[2, 0, -1] = np.nan, np.inf
    a[4] = cases.matrices(case, ["nearly upper"])  # its tails are rescaled
    results = kernels.factor(a)
    assert not np.isfinite(results[1][[0, 2]]).all(axis=(1, 2)).any()
    for ours, expected in zip(results, kernels.factor(clean), strict=True):
        assert_array_equal(ours[1::2].view(np.uint32), expected[1::2].view(np.uint32))


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (3, 3), (2, 5), (130, 2), (4150, 9)])
def test_what_is_not_finite_shows_in_r_even_if_no_reflector_is_needed(kernels, shape):
    m, n = shape
    places = itertools.product({0, min(m, n) - 1, m - 1}, {0, 1, 2 * n - 2, 2 * n - 1})
    poisons = list(itertools.product(places, [np.nan, np.inf]))
    a = cases.matrices(Case(m, n, "complex64"), ["identity"] * len(poisons))
    for matrix, (place, poison) in zip(a.view("float32"), poisons, strict=True):
        matrix[place] = poison
    for batch in (a, *a[:, None]):
        assert not np.isfinite(kernels.factor(batch, "r")[0]).all(axis=(1, 2)).any()


@pytest.mark.parametrize(
    ("processor", "expected"), [("qemu64", ["baseline"]), ("Haswell", ["avx2", "baseline"])]
)
def test_an_older_processor_gets_a_variant_that_it_can_run(processor, expected):
    command = ["qemu-x86_64", "-cpu", processor, *COMMANDS["optimized"]]
    assert variants(command) == expected
    driver = Driver([*command, "baseline"])
    case = Case(40, 40)
    a = cases.matrices(case, ["normal"])
    assert not accuracy.faults(a, driver.factor(a), case)
    driver.close()


@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_the_linker_can_share_no_code_between_variants(name):
    (compiled,) = (BUILDS / f"cpu-optimized/CMakeFiles/cpu_{name}.dir").rglob("*.o")
    symbols = subprocess.check_output(["nm", "--defined-only", compiled], text=True).splitlines()
    functions = [symbol for _, kind, symbol in map(str.split, symbols) if kind in "TW"]
    assert functions
    assert not [symbol for symbol in functions if name not in symbol]
