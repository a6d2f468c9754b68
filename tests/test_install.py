"""`install` reaches code that calls JAX, and `uninstall` leaves no trace."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
from arrays import assert_same, normal, stablehlo

import jax_metalqr as mq

A, B = normal(9, 4), normal(9, seed=1)


def lineax_solve(a):
    lx = pytest.importorskip("lineax")
    return lx.linear_solve(lx.MatrixLinearOperator(a), jnp.asarray(B), lx.QR()).value


def optimistix_fit(a):
    optx, lx = pytest.importorskip("optimistix"), pytest.importorskip("lineax")
    solver = optx.LevenbergMarquardt(1e-12, 1e-12, linear_solver=lx.QR())
    return optx.least_squares(lambda x, _: jnp.tanh(a @ (x - 0.1)), solver, jnp.zeros(4)).value


def qr_multiply(a):
    if not hasattr(jax.scipy.linalg, "qr_multiply"):
        pytest.skip("this JAX has no qr_multiply")
    return jax.scipy.linalg.qr_multiply(a, B)


CALLERS = {
    "reduced": jnp.linalg.qr,
    "r": lambda a: jnp.linalg.qr(a, "r"),
    "raw": lambda a: jnp.linalg.qr(a, "raw"),
    "scipy": jax.scipy.linalg.qr,
    "orthogonal": lambda a: jax.random.orthogonal(jax.random.key(0), 3),
    "gradient": jax.grad(lambda a: jnp.sin(jnp.linalg.qr(a).Q).sum()),
    "qr_multiply": qr_multiply,
    "lineax": lineax_solve,
    "optimistix": optimistix_fit,
}


@pytest.fixture
def installed():
    mq.install()
    yield
    mq.uninstall()


@pytest.mark.parametrize("caller", CALLERS.values(), ids=CALLERS)
def test_callers_get_our_kernels_and_the_same_result(caller, request):
    expected = jax.jit(caller)(A)
    request.getfixturevalue("installed")
    lowered = jax.jit(caller).lower(A)
    assert "@metalqr" in lowered.as_text()
    assert not any(name in lowered.as_text() for name in ("geqrf_ffi", "orgqr_ffi", "ormqr_ffi"))
    assert_same(lowered.compile()(A), expected, 1e-9)


def test_callers_get_our_derivative_and_form_no_unused_q(installed):
    ones = np.ones((4, 3))
    assert_same(jax.grad(lambda a: (jnp.linalg.qr(a, "r") ** 2).sum())(ones), 2 * ones)
    assert 'mode = "r"' in stablehlo(lambda a: jax.scipy.linalg.qr(a, mode="r"), A)


@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
def test_a_weak_type_stays_weak(mode, installed):
    def halved(a):
        return jax.tree.map(lambda x: x * np.float32(0.5), jnp.linalg.qr(a, mode))

    weak = jnp.full((2, 1), 3.0)
    with jax.enable_checks(True):
        results, tangents = jax.jit(lambda a: jax.jvp(halved, (a,), (a,)))(weak)
        assert_same(results, jax.jit(halved)(weak))
    assert all(x.dtype == np.float32 for x in jax.tree.leaves((results, tangents)))


def test_pivoting_stays_with_jax(installed):
    def pivoted(a):
        return jax.scipy.linalg.qr(a, mode="economic", pivoting=True)[1].sum()

    assert "@metalqr" not in stablehlo(jax.value_and_grad(pivoted), A)


def test_symbolic_matrices_stay_with_jax(installed):
    export = pytest.importorskip("jax.export")
    symbolic = jax.ShapeDtypeStruct(export.symbolic_shape("n + 3, 3"), "float32")
    exported = export.export(jax.jit(jnp.linalg.qr), platforms=["cpu"])(symbolic)
    assert "@metalqr" not in exported.mlir_module()


def test_empty_input_and_the_vendor_backend_still_work(installed):
    assert_same(jnp.linalg.qr(np.ones((3, 0)), "complete"), (np.eye(3), np.ones((3, 0))))
    assert "@metalqr_cpu" not in stablehlo(lambda a: mq.qr(a, backend="vendor"), A)
    assert_same(mq.qr(A, backend="vendor"), np.linalg.qr(A))


def test_uninstall_restores_jax_after_any_number_of_calls():
    def programs():
        return [stablehlo(CALLERS[name], A) for name in ("r", "raw", "gradient")]

    before = programs()
    for step in (mq.uninstall, mq.install, mq.install, programs, mq.uninstall):
        step()
    assert programs() == before
