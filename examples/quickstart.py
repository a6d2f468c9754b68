"""Factors the 16 x 16 patches of a photograph, beside `jnp.linalg.qr`."""

import timeit

import jax
import jax.numpy as jnp
import numpy as np
from photograph import tiles

import jax_metalqr as mq

patches = tiles(16, step=4)
a = jnp.asarray(patches)
print(f"{len(a)} patches of 16 x 16, {a.dtype}\n{mq.explain(a.shape, a.dtype)}\n")

for name, qr in [("jax_metalqr.qr", mq.qr), ("jnp.linalg.qr", jnp.linalg.qr)]:
    q, r = (np.asarray(x, np.float64) for x in qr(a))
    residual = abs(q @ r - patches).max()
    orthogonality = abs(q.swapaxes(1, 2) @ q - np.eye(16)).max()
    seconds = min(timeit.repeat(lambda qr=qr: jax.block_until_ready(qr(a)), number=1, repeat=5))
    print(
        f"{name:>14}: {seconds * 1e3:8.2f} ms, "
        f"max |QR - A| = {residual:.1e}, max |Q'Q - I| = {orthogonality:.1e}"
    )
