"""Derivatives of `qr`: against finite differences, against JAX, and at singular input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arrays import adjoint, assert_same, normal, stablehlo
from jax.test_util import check_grads

import jax_metalqr as mq


def sines(x):
    return sum(jnp.sin(leaf.real + 2 * leaf.imag).sum() for leaf in jax.tree.leaves(x))


def singular(m, n, dtype):
    """A batch: zeros, ones, zero columns; and with many seeds, repeated and dependent columns."""
    a, dependent = normal(2, 500, m, n, dtype=dtype)
    dependent[..., :3] = a[..., :2] @ normal(500, 2, 3, dtype=dtype, seed=1)
    special = [0 * a[0], 0 * a[0] + 1, a[0] * (np.arange(n) % 3 != 1)]
    return np.concatenate([special, a[..., np.arange(n) // 2], dependent])


@pytest.mark.parametrize(
    ("shape", "mode", "dtype", "positive"),
    [
        ((2, 3, 3), "reduced", "float64", False),
        ((5, 3), "reduced", "complex128", True),
        ((3, 5), "complete", "complex128", False),
        ((5, 2), "complete", "complex128", False),
        ((5, 3), "complete", "float64", True),
        ((5, 3), "r", "float64", True),
    ],
)
def test_both_modes_to_second_order(shape, mode, dtype, positive):
    def first_order(a, da):
        factors, tangents = jax.jvp(lambda x: mq.qr(x, mode, positive=positive), (a,), (da,))
        return factors, tangents, jax.grad(lambda x: sines(mq.qr(x, mode, positive=positive)))(a)

    @jax.jit
    def second_order(a, da, db):
        results, forward = jax.jvp(lambda x: first_order(x, da), (a,), (db,))
        return results, forward, jax.grad(lambda x: sines(first_order(x, da)))(a)

    a, da, db = (normal(*shape, dtype=dtype, seed=seed) for seed in range(3))
    (factors, tangents, gradient), forward, reverse = second_order(a, da, db)

    def slope(pick, direction, h=1e-6):
        above, below = (pick(second_order(a + s * direction, da, db)[0]) for s in (h, -h))
        return jax.tree.map(lambda x, y: (x - y) / (2 * h), above, below)

    assert_same(factors, mq.qr(a, mode, positive=positive))
    assert_same(tangents, slope(lambda x: x[0], da), 1e-6)
    assert_same((gradient * da).sum().real, slope(lambda x: sines(x[0]), da), 1e-6)
    assert_same(forward, slope(lambda x: x, db), 1e-5)
    assert_same((reverse * db).sum().real, slope(sines, db), 1e-5)


def test_third_order():
    def third(qr):
        return jax.jit(jax.grad(jax.grad(jax.grad(lambda t: sines(qr(a + t * da))))))(0.0)

    a, da = normal(3, 2), normal(3, 2, seed=1)
    assert_same(third(mq.qr), third(jnp.linalg.qr), 1e-9)


def test_hessian_through_scan_and_checkpoint():
    def hessian(qr):
        def loss(a):
            step = jax.checkpoint(lambda x, _: (qr(x @ a)[0] + qr(a)[1], None))
            return sines(jax.lax.scan(step, a, length=2)[0])

        return jax.jit(jax.hessian(loss))(normal(3, 3))

    assert_same(hessian(mq.qr), hessian(jnp.linalg.qr), 1e-8)


@pytest.mark.parametrize("mode", ["reduced", "r"])
def test_transposing_the_vjp_gives_the_jvp(mode):
    a, da = normal(4, 3, dtype="complex128"), normal(4, 3, dtype="complex128", seed=1)

    @jax.jit
    def both(a, da):
        factors, vjp = jax.vjp(lambda x: mq.qr(x, mode), a)
        transposed = jax.linear_transpose(vjp, factors)((da,))
        return transposed, jax.jvp(lambda x: mq.qr(x, mode), (a,), (da,))[1]

    assert_same(*both(a, da))


def test_derivative_of_a_program_whose_q_was_eliminated():
    a = normal(5, 3)
    program = jax.make_jaxpr(lambda x: mq.qr(x, "complete").R)(a).jaxpr
    narrowed, _ = jax.interpreters.partial_eval.dce_jaxpr(program, [True])
    assert "complete r" in str(narrowed)
    gradient = jax.jit(jax.grad(lambda x: sines(jax.core.eval_jaxpr(narrowed, [], x))))(a)
    assert_same(gradient, jax.jit(jax.grad(lambda x: sines(jnp.linalg.qr(x, "r"))))(a))


def test_tangent_of_r_is_triangular_with_a_real_diagonal():
    a, da = normal(5, 4, dtype="complex64"), normal(5, 4, dtype="complex64", seed=1)
    _, dr = jax.jvp(lambda x: mq.qr(x, "r"), (a,), (da,))
    assert not np.tril(dr, -1).any()
    assert not np.diag(dr).imag.any()


@pytest.mark.parametrize("shape", [(70, 40), (12, 12), (3, 3)])
def test_agrees_with_jax_on_ill_conditioned_input(shape):
    m, n = shape
    base, left = normal(m, n), np.linalg.qr(normal(m, n, seed=1)).Q
    a = np.stack(
        [
            left * np.geomspace(1, 1e-10, n) @ np.linalg.qr(base[:n]).Q,
            base * np.logspace(0, -60, m)[:, None],
            base * np.logspace(100, -100, n),
        ]
    )

    def gradient(qr):
        def loss(x):
            q, r = qr(x)
            return sines(q) + jnp.log(abs(jnp.diagonal(r, 0, 1, 2))).sum()

        return jax.jit(jax.grad(loss))(a)

    ours, theirs = gradient(mq.qr), gradient(jnp.linalg.qr)
    assert (abs(ours - theirs).max(1) <= 1e-4 * abs(theirs).max(1)).all()


def test_an_exact_tiny_pivot_counts():
    a = np.array([[0, 0], [1, 1], [0, 1e-20]], "float32")
    gradient = jax.grad(lambda x: jnp.log(abs(mq.qr(x, "r")[1, 1])))(a)
    assert gradient[2, 1] == pytest.approx(1e20, rel=1e-5)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((8, 5), "float32"), ((4, 4), "complex64"), ((3, 6), "float64")]
)
def test_gradient_of_a_gram_loss_is_exact_at_singular_input(shape, dtype):
    a, weights = singular(*shape, dtype), normal(shape[1], shape[1], dtype=dtype, seed=1)

    def loss(x):
        return (jnp.matmul(adjoint(x), x, precision="highest") * weights).real.sum()

    gradient = jax.jit(jax.grad(lambda x: loss(mq.qr(x, "r"))))(a)
    assert_same(gradient, jax.jit(jax.grad(loss))(a), 2e4 * np.finfo(dtype).eps)


def test_gradient_of_the_squared_norm_is_twice_the_input():
    a = singular(6, 6, "float32")
    assert_same(jax.jit(jax.grad(lambda x: (mq.qr(x).R ** 2).sum()))(a), 2 * a, 1e-4)


def test_tangent_of_complete_q_stays_unitary_at_singular_and_triangular_input():
    a = np.concatenate([singular(6, 3, "float64")[:9], [np.eye(6, 3), np.triu(normal(6, 3))]])
    jvp = jax.jit(lambda x, dx: jax.jvp(lambda x: mq.qr(x, "complete").Q, (x,), (dx,)))
    q, dq = jvp(a, normal(*a.shape, seed=1))
    assert_same(q.mT @ dq, -dq.mT @ q)


def test_second_derivative_at_singular_input_is_nan_in_that_matrix_alone():
    a = np.stack([normal(4, 3), normal(4, 3)[:, [0, 0, 1]], np.zeros((4, 3))])
    gradient = jax.grad(lambda x: (mq.qr(x, "r") ** 2).sum())
    direction = normal(*a.shape, seed=1)
    forward = jax.jit(lambda x: jax.jvp(gradient, (x,), (direction,))[1])(a)
    reverse = jax.jit(jax.grad(lambda x: (gradient(x) * direction).sum()))(a)
    for product in (forward, reverse):
        assert_same(product[0], 2 * direction[0])
        assert np.isnan(product[1:]).all()


@pytest.mark.parametrize("shape", [(3, 0), (0, 3), (0, 4, 3)])
def test_gradient_of_empty_input(shape):
    assert jax.jit(jax.grad(lambda x: sines(mq.qr(x, "complete"))))(np.ones(shape)).shape == shape


def test_raw_says_that_it_has_no_derivative():
    with pytest.raises(NotImplementedError, match="no derivative in mode 'raw'"):
        jax.grad(lambda x: sines(mq.qr(x, "raw")))(np.eye(3))


def test_products_ask_for_full_precision():
    text = stablehlo(jax.grad(lambda x: sines(mq.qr(x))), normal(900, 70), platform="cuda")
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("[HIGHEST, HIGHEST]" in line for line in products)


def test_tiny_products_are_sums_where_the_default_device_is_a_gpu(monkeypatch):
    def second_derivative():
        gradient = jax.grad(lambda x: sines(mq.qr(x, "complete")))
        return lambda a: jax.jvp(gradient, (a,), (a[::-1],))[1]

    a = normal(2, 5, 3, dtype="complex128")
    expected = jax.jit(second_derivative())(a)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()
    assert "dot_general" not in str(jax.make_jaxpr(second_derivative())(a))
    assert_same(jax.jit(second_derivative())(a), expected)
    jax.clear_caches()


@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5)])
def test_pullback_is_the_vjp(shape):
    a = normal(*shape, dtype="complex128")
    factors, vjp = jax.vjp(lambda x: tuple(mq.qr(x, positive=True)), a)
    cotangents = tuple(normal(*x.shape, dtype="complex128", seed=1) for x in factors)
    assert_same(mq.qr_pullback(factors, cotangents), vjp(cotangents))


def test_qr_works_in_both_halves_of_a_custom_vjp():
    factor = jax.custom_vjp(lambda a: tuple(mq.qr(a)))
    factor.defvjp(lambda a: (factor(a), a), lambda a, bars: (mq.qr_pullback(mq.qr(a), bars),))
    check_grads(jax.jit(jax.vmap(factor)), (normal(2, 4, 3),), order=2, modes=["rev"])


def test_pullback_refuses_factors_that_do_not_fit():
    q, r = np.linalg.qr(normal(5, 3))
    with pytest.raises(ValueError, match="must be reduced factors"):
        mq.qr_pullback(*[np.linalg.qr(q, "complete")] * 2)
    with pytest.raises(ValueError, match="shapes of q and r"):
        mq.qr_pullback((q, r), (r, q))
    with pytest.raises(TypeError, match="two pairs"):
        mq.qr_pullback(q, r)
