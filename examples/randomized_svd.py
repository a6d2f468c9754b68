"""The leading singular values of a photograph's tiles (Halko, Martinsson and Tropp, 2011)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from comparison import compare
from jax import Array
from photograph import tiles

import jax_metalqr as mq

jax.config.update("jax_default_matmul_precision", "highest")

RANK, OVERSAMPLING, ITERATIONS = 8, 8, 3


def singular_values(qr: Callable, a: Array) -> Array:
    sketch = jax.random.normal(jax.random.key(0), (a.shape[1], RANK + OVERSAMPLING))
    q = qr(a @ sketch).Q
    for _ in range(ITERATIONS):
        q = qr(a @ qr(a.T @ q).Q).Q
    return jnp.linalg.svdvals(qr(a.T @ q, mode="r"))[:RANK]


a = jnp.asarray(tiles(128, step=24))
ours, plain = (jax.vmap(functools.partial(singular_values, qr)) for qr in (mq.qr, jnp.linalg.qr))
compare(f"rank {RANK} of {len(a)} tiles of 128 x 128", ours, plain, a)
