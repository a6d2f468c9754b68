"""Times one step of a `scan` that updates a float64 R with new rows, beside JAX's QR."""

import functools

import jax
import jax.numpy as jnp

import jax_metalqr as mq
from jax_metalqr import _measure

STEPS = 2000


def microseconds_per_step(qr, m, n):
    def step(r, rows):
        return qr(jnp.concatenate([r, rows]), mode="r"), None

    rows = jnp.asarray(_measure.random_matrices((STEPS, m - n, n), "float64"))
    call = functools.partial(jax.jit(lambda rows: jax.lax.scan(step, jnp.eye(n), rows)), rows)
    jax.block_until_ready(call())
    return _measure.seconds_per_call(call, jax.block_until_ready) / STEPS * 1e6


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    for m, n in [(8, 4), (24, 12)]:
        ours, theirs = (microseconds_per_step(qr, m, n) for qr in (mq.qr, jnp.linalg.qr))
        print(f"{m} x {n}: {ours:.3f} us a step, JAX {theirs:.3f} us, {theirs / ours:.1f}x")
