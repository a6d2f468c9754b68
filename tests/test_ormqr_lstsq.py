"""`ormqr` and `lstsq`."""

import jax
import numpy as np
import pytest
from arrays import adjoint, assert_same, normal, stablehlo
from jax.test_util import check_grads

import jax_metalqr as mq
from jax_metalqr import _primitives


@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize("shape", [(2, 6, 3), (4, 7)])
def test_ormqr_multiplies_by_the_complete_q(shape, left, transpose):
    a, m = normal(*shape, dtype="complex128"), shape[-2]
    c = normal(2, *((m, 5) if left else (5, m)), dtype="complex128", seed=1)
    h, tau = np.linalg.qr(a, "raw")
    q = np.linalg.qr(a, "complete").Q
    q = adjoint(q) if transpose else q
    ours = mq.ormqr(h.swapaxes(-1, -2), tau, c, left=left, transpose=transpose)
    assert_same(ours, q @ c if left else c @ q)


@pytest.mark.parametrize("count", [0, 2])
def test_ormqr_takes_only_as_many_reflectors_as_tau_has(count):
    a = normal(6, 4)
    h, tau = np.linalg.qr(a, "raw")
    assert_same(mq.ormqr(h.T, tau[:count], np.eye(6)), np.linalg.qr(a[:, :count], "complete").Q)


@pytest.mark.device
@pytest.mark.parametrize("backend", [None, "xla"])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_q_times_columns_at_the_ends_of_the_range(dtype, backend):
    a = normal(2100, 130, dtype=dtype) / 2100**0.5
    a[0] = 30 * a[0] + 2
    a /= np.linalg.norm(a, axis=0)
    h, tau = np.linalg.qr(a, "raw")
    scales = np.resize(np.float32([3e38, 1e-30]), 130)
    r = np.asarray(_primitives.apply(h, tau, a * scales, adjoint=True, backend=backend))
    assert_same((r.astype("complex128") / scales).astype("complex64"), np.triu(h.T) + 0j, 1e-5)


@pytest.mark.parametrize(("columns", "scaled"), [(3, False), (300, True)])
def test_xla_scales_what_a_gpu_multiplies_by_products(columns, scaled):
    shapes = [(4000, 300), (300,), (4000, columns)]
    text = stablehlo(
        mq.ormqr, *(jax.ShapeDtypeStruct(s, "float32") for s in shapes), platform="cuda"
    )
    assert ("block=" in text) == ("stablehlo.reduce" in text) == scaled


def test_ormqr_is_differentiable_in_c_and_says_where_it_is_not():
    h, tau = np.linalg.qr(normal(5, 3, dtype="complex128"), "raw")
    c = normal(5, 2, dtype="complex128")
    check_grads(lambda c: mq.ormqr(h.T, tau, c), (c,), order=1)
    with pytest.raises(NotImplementedError, match="derivative in c only"):
        jax.jvp(lambda h: mq.ormqr(h, tau, c), (h.T,), (h.T,))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(3, 5), (3,), (5, 2)], "c must have 3 rows.*transposed first"),
        ([(5, 3), (4,), (5, 2)], "k <= 3"),
        ([(5, 3), (3,), (5,)], "c must have at least two dimensions"),
        ([(2, 5, 3), (2, 3), (3, 5, 2)], "batch axes must broadcast"),
    ],
)
def test_ormqr_refuses_shapes_that_do_not_fit(shapes, message):
    with pytest.raises(ValueError, match=message):
        mq.ormqr(*map(np.ones, shapes))


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "dtype"),
    [
        ((3, 9, 4), (3, 9, 2), "complex128"),
        ((3, 4, 9), (1, 4, 2), "complex128"),
        ((5, 5), (2, 5, 7), "float64"),
        ((0, 3), (0, 2), "float64"),
        ((3, 0), (3, 2), "float64"),
        ((0, 4, 3), (0, 4, 2), "float64"),
    ],
)
def test_lstsq_applies_the_pseudo_inverse(a_shape, b_shape, dtype):
    a, b = normal(*a_shape, dtype=dtype), normal(*b_shape, dtype=dtype, seed=1)
    assert_same(mq.lstsq(a, b), np.linalg.pinv(a) @ b)


@pytest.mark.parametrize("b_shape", [(3, 9), (9,)])
def test_lstsq_takes_vectors(b_shape):
    a, b = normal(3, 9, 4), normal(*b_shape, seed=1)
    assert_same(mq.lstsq(a, b), (np.linalg.pinv(a) @ b[..., None])[..., 0])


@pytest.mark.parametrize("shape", [(9, 4), (4, 9)])
def test_many_right_sides_share_one_copy_of_the_factors(shape):
    a, b = normal(*shape), normal(shape[0], 11, 2, seed=1)
    solve = jax.vmap(mq.lstsq, (None, 1))
    assert_same(solve(a, b), np.linalg.pinv(a) @ b.swapaxes(0, 1))
    assert "11x4x9" not in stablehlo(solve, a, b) + stablehlo(mq.lstsq, a, b.swapaxes(0, 1))


def test_vmap_over_matrices_with_one_right_side():
    a, b = normal(9, 3, 4), normal(9, seed=1)
    assert_same(jax.vmap(mq.lstsq, (1, None))(a, b), np.linalg.pinv(a.swapaxes(0, 1)) @ b)


@pytest.mark.parametrize(("shape", "dtype"), [((5, 3), "complex128"), ((3, 5), "float64")])
def test_lstsq_derivatives_to_second_order(shape, dtype):
    def derivatives(solve):
        def loss(a, b):
            return (abs(solve(a, b)) ** 3).sum()

        gradient = jax.grad(loss, (0, 1))
        return jax.jit(lambda *x: jax.jvp(gradient, x, (da, db)))(a, b)

    def by_normal_equations(a, b):
        if shape[0] > shape[1]:
            return jax.numpy.linalg.solve(adjoint(a) @ a, adjoint(a) @ b)
        return adjoint(a) @ jax.numpy.linalg.solve(a @ adjoint(a), b)

    a, da = (normal(*shape, dtype=dtype, seed=seed) for seed in (0, 1))
    b, db = (normal(shape[0], 2, dtype=dtype, seed=seed) for seed in (2, 3))
    assert_same(derivatives(mq.lstsq), derivatives(by_normal_equations), 1e-9)


@pytest.mark.parametrize(("m", "n"), [(3, 3), (40, 12), (6, 20)])
def test_lstsq_gives_nan_for_exactly_the_deficient_matrices(m, n):
    k = min(m, n)
    deficient = normal(300, m, k - 1) @ normal(300, k - 1, n, seed=1)
    deficient[0], deficient[1] = 0, 1
    u, v = np.linalg.qr(normal(m, k)).Q, np.linalg.qr(normal(n, k)).Q
    grading = np.logspace(30, -30, k)
    graded = normal(m, n) * (grading if m >= n else grading[:, None])
    a = np.concatenate([deficient, [u * np.geomspace(1, 1e-4, k) @ v.T, graded]])
    x = mq.lstsq(a.astype("float32"), normal(m, dtype="float32"))
    assert np.isnan(x[:-2]).all()
    assert np.isfinite(x[-2:]).all()


def test_lstsq_sees_a_deficient_rank_that_no_pivot_shows():
    a = (np.eye(40) - np.triu(np.ones((40, 40)), 1)).astype("float32")
    assert np.isnan(mq.lstsq(a, np.ones(40, "float32"))).all()


@pytest.mark.parametrize("b_shape", [(), (4,), (2, 4, 1)])
def test_lstsq_refuses_a_right_side_that_does_not_fit(b_shape):
    with pytest.raises(ValueError, match=r"b must be \[..., 5\]"):
        mq.lstsq(np.ones((5, 3)), np.ones(b_shape))
