"""Inputs and comparisons for the tests of the Python interface."""

import jax
import numpy as np
from numpy.testing import assert_allclose


def normal(*shape, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape)
    return (x + 1j * rng.standard_normal(shape) if "complex" in dtype else x).astype(dtype)


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def assert_same(ours, theirs, tolerance=1e-11):
    """Equal shapes and dtypes, and values that are close and not NaN."""
    for x, y in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        assert_allclose(x, y, rtol=tolerance, atol=tolerance, equal_nan=False)


def stablehlo(function, *arguments, platform="cpu"):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
