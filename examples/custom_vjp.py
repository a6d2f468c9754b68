"""A `jax.custom_vjp` of one's own: orthonormal bases whose gradient is clipped matrix by matrix."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from comparison import compare
from jax import Array

import jax_metalqr as mq

jax.config.update("jax_default_matmul_precision", "highest")


def clip(gradient: Array) -> Array:
    return gradient / jnp.maximum(1, jnp.linalg.matrix_norm(gradient, keepdims=True))


@jax.custom_vjp
def basis(a: Array) -> Array:
    return mq.qr(a).Q


def forward(a: Array) -> tuple[Array, tuple[Array, Array]]:
    q, r = mq.qr(a)
    return q, (q, r)


def backward(factors: tuple[Array, Array], q_bar: Array) -> tuple[Array]:
    return (clip(mq.qr_pullback(factors, (q_bar, jnp.zeros_like(factors[1])))),)


basis.defvjp(forward, backward)


def loss(basis: Callable, a: Array) -> Array:
    return (basis(a) ** 3).sum()


def plain_gradient(a: Array) -> Array:
    return clip(jax.grad(functools.partial(loss, lambda x: jnp.linalg.qr(x).Q))(a))


a = jnp.asarray(np.random.default_rng(0).standard_normal((8192, 16, 8), np.float32))
compare("gradient, 8192 x 16 x 8", jax.grad(functools.partial(loss, basis)), plain_gradient, a)
