"""The likelihood of many tracks under a square-root Kalman filter, and its gradient.

Each track moves in space at a velocity that drifts, and has noise levels of its own. A covariance
is held as an upper triangular U with P = U'U.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from comparison import compare
from jax import Array

import jax_metalqr as mq

jax.config.update("jax_enable_x64", True)

TRACKS, STEPS, SEEN = 1024, 50, 3
# On a CPU, larger batches can deadlock the LAPACK calls of plain jax 0.10.
AT_ONCE = 128 if jax.default_backend() == "cpu" else TRACKS
MOTION = np.kron([[1, 1], [0, 1]], np.eye(SEEN))  # the state is position, then velocity
KICK = np.kron([[0.5, 1]], np.eye(SEEN))  # the effect of a random acceleration


def negative_log_likelihood(qr: Callable, spread: float, levels: Array, track: Array) -> Array:
    drift, noise = jnp.exp(levels)

    def step(state: tuple[Array, Array], seen: Array) -> tuple[tuple[Array, Array], Array]:
        mean, u = state
        mean = MOTION @ mean
        u = qr(jnp.vstack([u @ MOTION.T, drift * KICK]), mode="r")
        # QR whitens the innovation too, if it rides along as a last column.
        innovation = (seen - mean[:SEEN])[:, None] / noise
        top = jnp.hstack([noise * jnp.eye(SEEN, 3 * SEEN), innovation])
        bottom = jnp.hstack([u[:, :SEEN], u, jnp.zeros((2 * SEEN, 1))])
        r = qr(jnp.vstack([top, bottom]), mode="r")
        root, gain, u = r[:SEEN, :SEEN], r[:SEEN, SEEN:-1], r[SEEN:, SEEN:-1]
        surprise = r[:SEEN, -1]
        cost = surprise @ surprise / 2 + jnp.log(abs(jnp.diag(root))).sum()
        return (mean + surprise @ gain, u), cost

    start = jnp.zeros(2 * SEEN), spread * jnp.eye(2 * SEEN)
    # With a checkpoint, the backward pass factors again and no step stores its factors.
    return jax.lax.scan(jax.checkpoint(step), start, track)[1].sum()


def value_and_gradient(qr: Callable, spread: float) -> Callable:
    one = jax.value_and_grad(functools.partial(negative_log_likelihood, qr, spread))
    return lambda *batch: jax.lax.map(lambda x: one(*x), batch, batch_size=AT_ONCE)


rng = np.random.default_rng(0)
kicks, errors = rng.standard_normal((2, TRACKS, STEPS, SEEN))
tracks = jnp.asarray(0.1 * kicks.cumsum(1).cumsum(1) + errors)
levels = jnp.asarray(rng.normal([-2, 0], 0.3, (TRACKS, 2)))

ours, plain = value_and_gradient(mq.qr, 1.0), value_and_gradient(jnp.linalg.qr, 1.0)
compare(f"{TRACKS} tracks of {STEPS} steps", ours, plain, levels, tracks, tolerance=1e-9)

print("From an exactly known start, where the first covariances are singular, the gradient is")
for name, qr in [("jax_metalqr", mq.qr), ("plain JAX", jnp.linalg.qr)]:
    print(f"  {name}: {jax.jit(value_and_gradient(qr, 0.0))(levels[:1], tracks[:1])[1][0]}")
