"""A user's program, whose types `mypy --strict` must work out. It is not run."""

from typing import assert_type

import jax
import numpy as np

import jax_metalqr as mq

a = np.ones((5, 3))
q, r = mq.qr(a)
assert_type(q, jax.Array)
assert_type(mq.qr(a, "complete", positive=True).R, jax.Array)
assert_type(mq.qr(a, mode="r"), jax.Array)
assert_type(mq.qr_pullback((q, r), (q, r)), jax.Array)
assert_type(mq.ormqr(a, np.ones(3), a, transpose=True), jax.Array)
assert_type(mq.lstsq(a, a), jax.Array)
assert_type(mq.tsqr(a, "rows").Q, jax.Array)
assert_type(mq.explain(a.shape, a.dtype).backend, str)
assert_type(mq.export_checks(), list[jax.export.DisabledSafetyCheck])
mq.install()

# In strict mode, each of these fails unless it is an error.
mq.qr([[1.0]])  # type: ignore[call-overload]
mq.qr(a, "r", True)  # type: ignore[call-overload]
mq.lstsq(a)  # type: ignore[call-arg]
