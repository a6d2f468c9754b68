"""Batches of least-squares problems, with `lstsq` and with `ormqr`."""

import jax
import jax.numpy as jnp
import numpy as np
from comparison import compare
from jax import Array

import jax_metalqr as mq

jax.config.update("jax_default_matmul_precision", "highest")


def plain_lstsq(a: Array, b: Array) -> Array:
    q, r = jnp.linalg.qr(a)
    return jax.scipy.linalg.solve_triangular(r, q.mT @ b)


def rotate(h: Array, tau: Array, b: Array) -> Array:
    """Q'b. The entries past the first n are the fit's residual in an orthonormal basis."""
    return mq.ormqr(h.mT, tau, b, transpose=True)


def plain_rotate(h: Array, tau: Array, b: Array) -> Array:
    return jax.lax.linalg.ormqr(h.mT, tau, b, transpose=True)


rng = np.random.default_rng(0)
for batch, m, n in [(16384, 24, 12), (1024, 200, 30), (64, 2048, 32)]:
    a = jnp.asarray(rng.standard_normal((batch, m, n), np.float32))
    b = jnp.asarray(rng.standard_normal((batch, m, 1), np.float32))
    compare(f"lstsq, {batch} x {m} x {n}", mq.lstsq, plain_lstsq, a, b)
    compare(f"ormqr, {batch} x {m} x {n}", rotate, plain_rotate, *mq.qr(a, "raw"), b)
