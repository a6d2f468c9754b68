"""The `xla` backend, which serves platforms that take no handlers."""

import re

import jax
import jax.numpy as jnp
import pytest
from arrays import assert_same, normal, stablehlo

import jax_metalqr as mq

# The binary of jax-metal 0.1.1 names a converter for each of these.
CONVERTED = """bitcast_convert broadcast_in_dim compare concatenate constant convert dot_general
    dynamic_slice dynamic_update_slice iota pad reduce reshape while"""
# It converts elementwise operations and views by patterns without names. Any network needs these.
BASIC = """abs add and divide maximum minimum multiply negate or return select slice sqrt subtract
    transpose"""


def results_and_gradient(qr, mode):
    def loss(a):
        results = jax.vmap(lambda x: qr(x, mode))(a)
        return sum((x**3).real.sum() for x in jax.tree.leaves(results)), results

    return jax.grad(loss, has_aux=True)


def by_xla(a, mode):
    return mq.qr(a, mode, backend="xla")


@pytest.mark.parametrize(
    ("shape", "mode", "dtype"),
    [
        ((2, 70, 37), "reduced", "float64"),
        ((2, 9, 4), "complete", "complex128"),
        ((2, 35, 40), "r", "float64"),
    ],
)
def test_results_and_gradient(shape, mode, dtype):
    a = normal(*shape, dtype=dtype)
    ours, expected = (jax.jit(results_and_gradient(qr, mode))(a) for qr in (by_xla, mq.qr))
    assert_same(ours, expected, 1e-9)


def test_raw():
    a = normal(2, 35, 40, dtype="complex128")
    assert_same(by_xla(a, "raw"), jnp.linalg.qr(a, "raw"))


@pytest.mark.parametrize("shape", [(2, 70, 37), (2, 35, 40)])
def test_a_plugin_gets_only_operations_that_jax_metal_converts(shape):
    def everything(a):
        modes = ("reduced", "complete", "r")
        return (
            [results_and_gradient(mq.qr, mode)(a) for mode in modes],
            mq.qr(a, "raw"),
            mq.qr(a, positive=True),
            jax.grad(lambda x: mq.lstsq(x, x[..., 0]).sum())(a),
        )

    jax.config.update("jax_enable_x64", False)
    try:
        text = stablehlo(everything, normal(*shape, dtype="float32"), platform="METAL")
    finally:
        jax.config.update("jax_enable_x64", True)
    operations = set(re.findall(r"\b(?:stablehlo|chlo)\.(\w+)", text))
    assert {"while", "dot_general"} <= operations <= {*CONVERTED.split(), *BASIC.split()}
    assert not re.search(r"[x<]([fi]64|0x)", text.replace("dense<0x", "")), "64-bit or empty tensor"
    assert not re.search(r"(low|high) = \[[^]]*-|interior = \[[^]]*[1-9]", text), "unusual padding"
