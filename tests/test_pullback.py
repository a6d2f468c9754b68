"""The fused backward passes give what the derivative rule gives when JAX transposes it."""

import jax
import numpy as np
import pytest
import simulator
from arrays import normal

from jax_metalqr import _derivatives, _native, _tangents
from jax_metalqr._plan import Plan

GPU_CASES = [
    ((37, 3, 3), "float32", True),
    ((5, 32, 32), "float32", True),
    ((7, 24, 11), "float32", True),
    ((7, 24, 11), "float32", False),
    ((5, 7, 5), "complex64", True),
    ((5, 5, 7), "complex64", True),
    ((5, 6, 15), "float64", True),
    ((5, 8, 16), "complex64", False),
    ((5, 21, 17), "float32", True),
    ((70, 1, 30), "float32", True),
    ((5, 4, 9), "float32", True),
    ((5, 101, 2), "float32", True),
]

# Only an NVIDIA GPU holds these in one kernel.
WIDE_CASES = [((5, 45, 37), "float32", True), ((5, 23, 32), "complex64", True)]

STEP_CASES = [
    ((5, 50, 37), "float32", True),
    ((5, 70, 70), "float32", True),
    ((5, 131, 65), "float32", False),
    ((5, 9, 9), "complex64", True),
    ((5, 37, 90), "complex64", True),
    ((5, 70, 37), "complex128", True),
    ((5, 33, 70), "float64", False),
]


def hard_factors(shape, dtype):
    """A, Q and R. Matrix 3 is NaN."""
    _, m, n = shape
    a = normal(*shape, dtype=dtype) + 2 * max(m, n) ** 0.5 * np.eye(m, n, dtype=dtype)
    a[0] = a[0][:, np.arange(n) // 2]  # dead pivots between live ones
    a[1:2] = 0
    if n > 2:  # a dead pivot that only the errors of two nearly equal columns account for
        a[4:5, :, 1] = a[4:5, :, 0] + a[4:5, :, 1] / 200
        noise = a[4:5, :, 2] * 100 * np.finfo(dtype).eps
        a[4:5, :, 2] = (a[4:5, :, 1] - a[4:5, :, 0]) * 200 + noise
    a[2:3] *= np.logspace(8, -8, n)
    q, r = (x.astype(dtype) for x in np.linalg.qr(a))
    a[3:4] = q[3:4] = np.nan
    return a, q, r


def assert_columns_agree(actual, expected, keeps_zeros=False):
    """For derivatives at `hard_factors`. Matrix 3 is NaN; or 0 like the rule, if `keeps_zeros`."""
    actual, expected, index = np.asarray(actual), np.asarray(expected), np.arange(len(actual))
    error, size = (abs(x[index != 3]).max(1) for x in (actual - expected, expected))
    condition = np.where(index == 4, 200, 1)[index != 3, None]
    assert (error <= 300 * condition * np.finfo(actual.dtype).eps * size).all()
    kept = keeps_zeros & (expected == 0) & (actual == 0)
    assert (np.isnan(actual) | kept)[index == 3].all()


def check(pull_back, shape, dtype, with_q):
    a, q, r = hard_factors(shape, dtype)
    cotangents = [normal(*x.shape, dtype=dtype, seed=1) for x in ([q, r] if with_q else [r])]
    (expected,) = jax.jit(_derivatives._plain_pullback, static_argnames="backend")(
        a, q, r, *cotangents, backend=None
    )
    assert_columns_agree(pull_back(a, q, r, *cotangents), expected)


def simulated(limits, dispatches, **parameters):
    plan = Plan("pullback", "", "", parameters=parameters).attribute

    def pull_back(a, q, r, *cotangents):
        with_q = len(cotangents) == 2
        problem = (a.dtype.name, *a.shape[1:], "reduced" if with_q else "r")
        program = _native.program("pullback", plan, limits, *problem)
        assert len(program.dispatches) == dispatches
        inputs = [a, q, r, cotangents[0] if with_q else q[:, :0], cotangents[-1]]
        return simulator.run(program, inputs, [a.shape])[0]

    return pull_back


@pytest.mark.parametrize(("shape", "dtype", "with_q"), GPU_CASES)
def test_gpu_kernel(shape, dtype, with_q):
    check(simulated(simulator.APPLE, 1), shape, dtype, with_q)


@pytest.mark.parametrize(("limits", "dispatches"), [(simulator.NVIDIA, 1), (simulator.APPLE, 4)])
@pytest.mark.parametrize(("shape", "dtype", "with_q"), WIDE_CASES)
def test_a_smaller_gpu_takes_steps_in_place_of_one_kernel(limits, dispatches, shape, dtype, with_q):
    check(simulated(limits, dispatches), shape, dtype, with_q)


@pytest.mark.parametrize(("shape", "dtype", "with_q"), STEP_CASES)
def test_gpu_steps(shape, dtype, with_q):
    limits = simulator.APPLE if np.finfo(dtype).bits == 32 else simulator.NVIDIA
    check(simulated(limits, 4, steps=1, units=1), shape, dtype, with_q)


def test_steps_find_a_pivot_that_inherits_errors_from_another_strip():
    a = normal(1, 90, 70, dtype="float32") + 20 * np.eye(90, 70, dtype=np.float32)
    a[..., 40] = a[..., 3] + a[..., 40] / 200
    a[..., 66] = (a[..., 40] - a[..., 3]) * 200 + a[..., 66] * 1e-5
    q, r = (x.astype(a.dtype) for x in np.linalg.qr(a))
    assert abs(r[0, 66, 66]) > 1e-4  # which its own error does not reach
    assert np.flatnonzero(_tangents._dead_pivots(a, q, r, None, None)).tolist() == [66]
    operands = (a, q, r, *(normal(*x.shape, dtype="float32", seed=1) for x in (q, r)))
    (expected,) = _derivatives._plain_pullback(*operands, backend=None)
    actual = simulated(simulator.APPLE, 4, steps=1, units=1)(*operands)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("steps", [0, 1])
@pytest.mark.parametrize("scale", [2.0**-120, 1, 2.0**126])
def test_gpu_divides_by_pivots_at_the_ends_of_the_range(steps, scale):
    """The inverse of the largest is subnormal."""
    r = (np.diag(np.linspace(1, 3.5, 9)) * scale).astype(np.float32)[None]
    q, y = np.eye(12, 9, dtype=np.float32)[None], np.zeros((1, 12, 9), np.float32)
    y[0, 10] = scale
    actual = simulated(simulator.APPLE, 1 + 3 * steps, steps=steps)(q @ r, q, r, y, 0 * r)
    np.testing.assert_allclose(actual, y / np.diag(r[0]), rtol=1e-6)


@pytest.mark.device
@pytest.mark.parametrize(
    ("shape", "dtype", "with_q"),
    [*GPU_CASES, *STEP_CASES, *(((300, *shape[1:]), *rest) for shape, *rest in WIDE_CASES)],
)
def test_on_device(shape, dtype, with_q):
    check(lambda *x: _derivatives.pullback_p.bind(*x, backend=None)[0], shape, dtype, with_q)


# The first four have a matrix in each lane, and the others a column in each vector.
@pytest.mark.parametrize(
    ("shape", "dtype", "with_q"),
    [
        ((37, 3, 3), "float32", True),
        ((19, 24, 11), "float64", False),
        ((9, 7, 5), "complex64", True),
        ((9, 5, 7), "complex128", True),
        ((1, 6, 4), "float64", True),
        ((5, 150, 70), "float32", True),
        ((5, 70, 37), "complex128", True),
        ((5, 67, 67), "float64", False),
        ((5, 21, 90), "complex64", True),
    ],
)
def test_cpu_kernel(shape, dtype, with_q):
    def pull_back(*operands):
        with jax.default_device(jax.devices("cpu")[0]):
            return _derivatives.pullback_p.bind(*operands, backend="cpu")[0]

    check(pull_back, shape, dtype, with_q)
