"""The product behind `lstsq`: the CPU's kernel, and the parts that other devices compose it of."""

import jax
import numpy as np
import pytest
from accuracy import widened
from arrays import adjoint as adjoint_of
from arrays import normal

from jax_metalqr import _lstsq, _matrices

# (the tall matrices, the right sides): in lanes, by columns, and by one, two and three strips.
CASES = [
    ((19, 2, 1), 1, "float32"),
    ((19, 9, 5), 7, "complex64"),
    ((9, 11, 11), 3, "float64"),
    ((6, 300, 21), 1, "float32"),
    ((6, 130, 70), 2, "complex128"),
    ((6, 90, 67), 7, "float32"),
    ((6, 75, 35), 77, "float32"),
    ((6, 701, 5), 9, "complex64"),
    ((6, 67, 67), 21, "float64"),
]


def check(pseudo_inverse, shape, columns, dtype, adjoint):
    (count, m, n), info = shape, np.finfo(dtype)
    a = normal(*shape, dtype=dtype) + 2 * m**0.5 * np.eye(m, n, dtype=dtype)
    a[0], a[1, :, 0], a[2, -1, -1] = 0, a[1, :, -1] * (n > 1), np.nan
    exact = np.linalg.pinv(widened(a[3:]))
    scales = np.ones((count, n, 1), info.dtype)
    scales[3, :, 0] = 2.0 ** np.linspace(-0.7 * info.maxexp, 0.7 * info.maxexp, n).round()
    b = normal(count, n if adjoint else m, columns, dtype=dtype, seed=1)
    h, tau = np.linalg.qr(a * adjoint_of(scales), "raw")
    x = np.asarray(pseudo_inverse(h, tau, b * scales if adjoint else b, adjoint))
    assert np.isnan(x[:3]).all()
    exact = (adjoint_of(exact) if adjoint else exact) @ b[3:]
    error = abs((x if adjoint else x * scales)[3:] - exact)
    assert (error.max((1, 2)) <= 50 * info.eps * abs(exact).max((1, 2))).all()


def by_kernel(h, tau, b, adjoint):
    with jax.default_device(jax.devices("cpu")[0]):
        return _lstsq._pseudo_inverse_p.bind(adjoint_of(h), h, tau, b, adjoint=adjoint)[0]


def by_parts(h, tau, b, adjoint):
    return jax.jit(_lstsq._pseudo_inverse, static_argnames="adjoint")(h, tau, b, adjoint=adjoint)[0]


either = pytest.mark.parametrize("pseudo_inverse", [by_kernel, by_parts])


@either
@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize(("shape", "columns", "dtype"), CASES)
def test_it_is_accurate_at_any_scale_or_nan(pseudo_inverse, shape, columns, dtype, adjoint):
    check(pseudo_inverse, shape, columns, dtype, adjoint)


@either
@pytest.mark.parametrize("n", [12, 80])
@pytest.mark.parametrize(("factor", "solvable"), [(0.5, False), (2, True)])
def test_the_rank_is_judged_at_the_rounding_level(pseudo_inverse, n, factor, solvable):
    a = normal(100, 2 * n, n)
    null = normal(100, n, 1, seed=1)
    # No part along the start of the inverse iteration, which one step would need.
    start = np.random.default_rng(0).standard_normal(n)
    null[:50] -= start[:, None] * (start @ null[:50])[:, None] / (start @ start)
    null /= np.linalg.norm(null, axis=1, keepdims=True)
    for _ in range(30):  # until the columns have unit length too
        a /= np.linalg.norm(a, axis=1, keepdims=True)
        a -= a @ null @ adjoint_of(null)
    left = np.linalg.svd(a, full_matrices=False).U[..., -1:]
    a += factor * _matrices.rounding_level(2 * n, "float32") * left @ adjoint_of(null)
    x = pseudo_inverse(
        *np.linalg.qr(a.astype("float32"), "raw"), np.ones((100, 2 * n, 1), "float32"), False
    )
    assert (np.isfinite(x) == solvable).all()
