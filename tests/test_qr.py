"""`qr` and `explain` as a caller sees them: results, types, batching and bad input."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arrays import assert_same, normal, stablehlo

import jax_metalqr as mq

MODES = ["reduced", "complete", "r", "raw"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5), (0, 3), (2, 3, 0), (1, 0, 2, 4, 5)])
def test_gives_what_jnp_gives(shape, mode):
    a = normal(*shape)
    ours, theirs = mq.qr(a, mode), jnp.linalg.qr(a, mode)
    assert type(ours) is type(theirs)
    assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64"])
def test_promotes_as_jnp_does(dtype):
    a = np.array([[1, 0], [1, 1], [0, 1]], dtype)
    with jax.numpy_dtype_promotion("strict"):
        assert_same(mq.qr(a), jnp.linalg.qr(a), 1e-6)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_computed_in_float32(dtype):
    a = jnp.asarray(normal(6, 4), dtype)
    for ours, wide in zip(mq.qr(a), mq.qr(a.astype("float32")), strict=True):
        assert ours.dtype == dtype
        assert (ours == wide.astype(dtype)).all()


@pytest.mark.parametrize("backend", [None, "vendor", "xla"])
def test_positive_moves_the_signs_into_q(backend):
    a = normal(3, 5, 3, dtype="complex128")
    q, r = np.linalg.qr(a, "complete")
    signs = np.pad(np.sign(np.diagonal(r, 0, 1, 2)), [(0, 0), (0, 2)], constant_values=1)
    expected = q * signs[:, None, :], r * signs[:, :, None]
    assert_same(mq.qr(a, "complete", positive=True, backend=backend), expected)


@pytest.mark.parametrize("mode", MODES)
def test_nested_vmap_on_any_axis_is_one_call(mode):
    a = normal(5, 2, 3, 4)
    nested = jax.vmap(jax.vmap(lambda x: mq.qr(x, mode), in_axes=2), in_axes=1)
    assert_same(nested(a), jnp.linalg.qr(a.transpose(1, 3, 0, 2), mode))
    text = stablehlo(nested, a)
    assert text.count("custom_call @metalqr") == 1
    assert "while" not in text


@pytest.mark.parametrize("mode", MODES)
def test_nothing_surrounds_the_call(mode):
    text = stablehlo(lambda x: mq.qr(x, mode), normal(2, 5, 3))
    assert text.count("stablehlo.") == text.count("stablehlo.custom_call") == 1


@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_an_unused_q_is_not_formed(mode):
    def only_r(x):
        return mq.qr(x, mode).R

    a = normal(5, 3)
    assert 'mode = "r"' in stablehlo(only_r, a)
    assert_same(jax.jit(only_r)(a), np.linalg.qr(a, mode).R)


def test_runs_with_jit_disabled():
    a = normal(4, 3)
    with jax.disable_jit():
        assert_same(mq.qr(a), np.linalg.qr(a))


def test_a_donated_input_is_reused():
    a = normal(3, 4, 4)
    donated = jnp.array(a)
    assert_same(jax.jit(mq.qr, donate_argnums=0)(donated), np.linalg.qr(a))
    assert donated.is_deleted()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"a": np.ones(3)}, ValueError, "at least two dimensions"),
        ({"a": 1.0}, ValueError, "at least two dimensions"),
        ({"a": [[1.0]]}, TypeError, "a must be a JAX or NumPy array; got list"),
        ({"a": np.ones((2, 2), jnp.float8_e5m2)}, TypeError, "dtype of a .*float32.*float8_e5m2"),
        ({"mode": "economic"}, ValueError, "mode must be one of 'reduced'.*'economic'"),
        ({"mode": ["r"]}, ValueError, "mode must be one of"),
        ({"backend": "fast"}, ValueError, "backend must be one of None.*'xla'.*'fast'"),
        ({"mode": "raw", "positive": True}, ValueError, "positive=True needs mode"),
        ({"positive": "no"}, TypeError, "positive must be True or False"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        mq.qr(**{"a": np.eye(3), **arguments})


@pytest.mark.parametrize(
    ("shape", "mode", "message"),
    [
        ((2**30 + 1, 1), "r", "at most 1073741824 rows and columns"),
        ((2**21, 2), "complete", "at most 1099511627776 elements"),
        ((2**39, 2, 2), "reduced", "at most 1099511627776 elements"),
    ],
)
def test_sizes_past_the_limits_are_refused_at_trace_time(shape, mode, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda x: mq.qr(x, mode), jax.ShapeDtypeStruct(shape, "float32"))
    with pytest.raises(ValueError, match=message):
        mq.explain(shape, "float32", mode)


def test_the_limit_holds_for_a_batch_that_vmap_adds():
    with pytest.raises(ValueError, match="elements"):
        jax.eval_shape(jax.vmap(mq.qr), jax.ShapeDtypeStruct((2**39, 2, 2), "float32"))


@pytest.mark.parametrize("device", [None, "cpu", jax.devices("cpu")[0]])
def test_explain_names_the_target_that_is_called(device):
    plan = mq.explain((7, 5, 3), "int32", "r", device=device)
    platform = "cpu" if device or jax.default_backend() == "cpu" else "cuda"
    text = stablehlo(lambda x: mq.qr(x, "r"), np.ones((7, 5, 3), "int32"), platform=platform)
    assert f"@metalqr_{plan.backend}(" in text
    assert plan.rule in str(plan)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": (3,)}, "two dimensions"),
        ({"shape": (3, -1)}, "negative"),
        ({"dtype": jnp.float8_e5m2}, "float8_e5m2"),
        ({"mode": "full"}, "mode must be"),
        ({"device": 1}, "device must be"),
    ],
)
def test_explain_refuses_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mq.explain(**{"shape": (3, 3), "dtype": "float32", **arguments})


def test_import_starts_no_backend():
    program = "import jax._src.xla_bridge as b, jax_metalqr; assert not b._backends"
    subprocess.run([sys.executable, "-P", "-c", program], check=True)


def test_refused_handlers_leave_jax_and_qr_working():
    program = """
import jax, numpy as np, pytest
from jaxlib import xla_client

def refuse(name, *args, **kwargs):
    if name.startswith("metalqr"):
        raise jax.errors.JaxRuntimeError("unsupported API version")
    return accept(name, *args, **kwargs)

accept = xla_client._xla.register_custom_call_target
xla_client._xla.register_custom_call_target = refuse
with pytest.warns(RuntimeWarning, match="unsupported API version"):
    import jax_metalqr as mq
assert mq.explain((2, 2), "float32").backend == "vendor"
assert np.allclose(mq.qr(np.array([[3.0], [4.0]]), "r"), -5)
"""
    subprocess.run([sys.executable, "-P", "-c", program], check=True)
