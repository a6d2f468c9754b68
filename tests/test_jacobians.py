"""Jacobians of `qr`, on each way that maps a derivative over many tangents or cotangents."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arrays import assert_same, normal

import jax_metalqr as mq

both_modes = pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])


def reference(a):
    """The oldest JAX has no derivative of a wide QR."""
    q = jnp.linalg.qr(a[..., : a.shape[-2]]).Q
    return q, q.mT @ a


def guess(monkeypatch, backend, devices):
    jax.clear_caches()
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "device_count", lambda: devices)


def derivative_calls(function, a):
    text = str(jax.make_jaxpr(function)(a))
    return text.count("metalqr_pullback") + text.count("metalqr_tangents")


@both_modes
@pytest.mark.parametrize(
    ("backend", "shape"), [("cpu", (2, 4, 3)), ("cpu", (2, 7)), ("cpu", (9, 2)), ("gpu", (2, 4, 3))]
)
def test_they_agree_with_jax(backend, shape, jacobian, monkeypatch):
    guess(monkeypatch, backend, 1)
    assert_same(*(jax.jit(jacobian(qr))(normal(*shape)) for qr in (mq.qr, reference)))


@both_modes
@pytest.mark.parametrize("shape", [(1, 19, 17), (701, 4, 3), (5, 13, 23)])
def test_the_cpu_takes_large_ones_in_pieces(shape, jacobian, monkeypatch):
    guess(monkeypatch, "cpu", 1)
    a = normal(*shape)
    ours, theirs = (jax.jit(jax.vmap(jacobian(qr))) for qr in (mq.qr, reference))
    assert derivative_calls(ours, a) > 1
    assert_same(ours(a), theirs(a), 1e-9)


def test_a_batch_that_may_be_sharded_stays_whole(monkeypatch):
    guess(monkeypatch, "cpu", 4)
    assert derivative_calls(jax.vmap(jax.jacrev(mq.qr)), normal(700, 4, 3)) == 1


@both_modes
@pytest.mark.parametrize("shape", [(9, 2), (1, 5), (3, 12)])
def test_thin_singular_matrices(jacobian, shape):
    def gram(a):
        r = mq.qr(a, "r")
        return r.T @ r

    a = np.stack([np.zeros(shape), np.ones(shape), normal(*shape)])
    assert_same(*(jax.jit(jax.vmap(jacobian(f)))(a) for f in (gram, lambda a: a.T @ a)))
