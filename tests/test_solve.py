"""The triangular solve of each backend, with the GPU's on the simulator."""

import numpy as np
import pytest
import simulator
from arrays import adjoint, normal

from jax_metalqr import _primitives

# batch, rows, columns: partly filled threadgroups, one row, several strips, and several blocks
CASES = [
    ((37, 3, 3), "float32"),
    ((5, 24, 12), "float64"),
    ((9, 1, 33), "float32"),
    ((2, 131, 70), "float32"),
    ((3, 9, 19), "complex64"),
    ((2, 5, 10), "complex128"),
    ((37, 5, 3), "float32"),
    ((11, 1, 13), "complex64"),
    ((3, 2, 32), "float64"),
]


def check(solve, shape, dtype, conjugate):
    batch, _, n = shape
    # The squares of some pivots overflow, and of others underflow.
    scales = np.logspace(-0.7, 0.7, n, base=np.finfo(dtype).max)
    pivots = normal(batch, 1, n) + 4 * n**0.5
    triangle = np.triu(normal(batch, n, n, dtype=dtype), 1) + pivots * np.eye(n)
    triangle = (triangle * scales).astype(dtype)
    b = (normal(*shape, dtype=dtype, seed=1) * (1 if conjugate else scales)).astype(dtype)
    x = np.asarray(solve(np.where(np.tri(n, k=-1), np.nan, triangle).astype(dtype), b))
    factor = (adjoint(triangle) if conjugate else triangle).astype("complex128")
    assert (abs(x @ factor - b) <= 8 * np.finfo(dtype).eps * (abs(x) @ abs(factor))).all()


@pytest.mark.parametrize("conjugate", [False, True])
@pytest.mark.parametrize(("shape", "dtype"), CASES)
def test_kernel(shape, dtype, conjugate):
    def solve(r, b):
        return simulator.solve(r, b, "solve", {}, simulator.APPLE, adjoint=conjugate)

    check(solve, shape, dtype, conjugate)


@pytest.mark.parametrize("conjugate", [False, True])
@pytest.mark.parametrize(("shape", "dtype"), CASES)
def test_default_backend(shape, dtype, conjugate):
    check(lambda r, b: _primitives.solve(r, b, conjugate), shape, dtype, conjugate)


@pytest.mark.parametrize("conjugate", [False, True])
@pytest.mark.parametrize(("shape", "dtype"), CASES[3:5])
@pytest.mark.parametrize("backend", ["vendor", "xla"])
def test_plain_backends(backend, shape, dtype, conjugate):
    check(lambda r, b: _primitives.solve(r, b, conjugate, backend), shape, dtype, conjugate)
