"""Odd but fair input, and the settings with which JAX makes a program strict."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arrays import assert_same, normal

import jax_metalqr as mq

A = normal(5, 3, dtype="float32")


def reflect(a):
    h, tau = mq.qr(a, "raw")
    return mq.ormqr(h.mT, tau, a)


def gradient(function):
    return jax.grad(lambda a: abs(jax.tree.leaves(function(a))[0]).sum())


CALLS = {
    "qr": lambda a: mq.qr(a, "complete", positive=True),
    "gradient": gradient(mq.qr),
    "lstsq": gradient(lambda a: mq.lstsq(a, jnp.sin(a))),
    "ormqr": reflect,
    "qr_pullback": lambda a: mq.qr_pullback(mq.qr(a), mq.qr(a)),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_strict_settings_change_nothing(call):
    a = jnp.asarray(normal(2, 5, 3, dtype="complex64"))
    expected = call(a)
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.transfer_guard("disallow"),
        jax.debug_nans(True),
        jax.debug_infs(True),
        jax.check_tracer_leaks(True),
        jax.enable_checks(True),
    ):
        results = jax.jit(call)(a)
    assert_same(results, expected, 1e-4)


def unaligned(a):
    copy = np.ndarray(a.shape, a.dtype, np.zeros(a.nbytes + 1, np.uint8), offset=1)
    copy[...] = a
    return copy


LAYOUTS = {
    "column-major": np.asfortranarray,
    "backwards": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "swapped bytes": lambda a: a.astype(a.dtype.newbyteorder()),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "complex128", "int16"])
def test_numpy_arrays_may_have_any_layout(layout, dtype):
    a = (10 * A).astype(dtype)
    assert_same(mq.qr(layout(a)), mq.qr(a), 0)


@pytest.mark.parametrize("dtype", [object, "U3", "datetime64[s]", jnp.float8_e5m2])
def test_the_argument_with_an_odd_dtype_is_named(dtype):
    with pytest.raises(TypeError, match="The dtype of b must be"):
        mq.lstsq(A, np.zeros(5, dtype))


def test_random_keys_are_refused():
    with pytest.raises(TypeError, match=r"The dtype of b must be .* got key"):
        mq.lstsq(A, jax.random.split(jax.random.key(0), 5))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32, jnp.complex64])
def test_a_weakly_typed_argument_yields_to_the_others(dtype):
    a, weak = jnp.asarray(A, dtype), jnp.full(5, 1.0)
    with jax.numpy_dtype_promotion("strict"):
        assert_same(mq.lstsq(a, weak), mq.lstsq(a, weak.astype(dtype)), 0)
