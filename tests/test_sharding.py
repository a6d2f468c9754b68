"""Sharded batches and `tsqr`, on several CPU devices and in two processes."""

import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arrays import assert_same, normal
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_metalqr as mq

COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute")


def mesh_of(axis_type):
    return Mesh(np.array(jax.devices("cpu")[:4]), ("x",), axis_types=(axis_type,))


def everything(a):
    """Each primitive, and vmap, scan and grad around them."""

    def loss(x):
        q, r = mq.qr(x, "complete", positive=True)
        return jnp.sin(q).sum() + jnp.sin(r).sum() + mq.lstsq(x, jnp.ones(5)).sum()

    looped, _ = jax.lax.scan(lambda x, _: (mq.qr(x).Q, None), a, length=2)
    h, tau = mq.qr(a, "raw")
    return jax.grad(loss)(a), looped, jax.vmap(lambda x: mq.qr(x).R)(a), mq.ormqr(h.mT, tau, a)


def plain_backends(a):
    def loss(x):
        return sum(jnp.sin(mq.qr(x, backend=name).Q).sum() for name in ("vendor", "xla"))

    return jax.grad(loss)(a)


@pytest.fixture(scope="module", params=[everything, plain_backends])
def case(request):
    a = normal(8, 5, 3)
    return request.param, a, jax.jit(request.param)(a)


@pytest.mark.parametrize("style", ["auto", "explicit", "shard_map"])
def test_a_sharded_batch_stays_where_it_is(case, style):
    function, a, expected = case
    mesh = mesh_of(AxisType.Explicit if style == "explicit" else AxisType.Auto)
    if style == "shard_map":
        function = jax.shard_map(function, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    a = jax.device_put(a, NamedSharding(mesh, P("x")))
    with jax.set_mesh(mesh):
        compiled = jax.jit(function).lower(a).compile()
    assert not [name for name in COLLECTIVES if name in compiled.as_text()]
    results = compiled(a)
    assert all(x.sharding.spec[0] == "x" for x in jax.tree.leaves(results))
    assert_same(results, expected, 1e-9)


def test_one_matrix_serves_explicitly_sharded_right_sides():
    mesh, a, b = mesh_of(AxisType.Explicit), normal(5, 3), normal(8, 5, seed=1)
    with jax.set_mesh(mesh):
        x = jax.vmap(mq.lstsq, (None, 0))(a, jax.device_put(b, NamedSharding(mesh, P("x"))))
    assert x.sharding.spec[0] == "x"
    assert_same(x, b @ np.linalg.pinv(a).T)


def test_sharded_rows_are_gathered_or_refused():
    a = normal(8, 3)
    automatic, explicit = (
        jax.device_put(a, NamedSharding(mesh_of(kind), P("x")))
        for kind in (AxisType.Auto, AxisType.Explicit)
    )
    assert_same(mq.qr(automatic), np.linalg.qr(a))
    with pytest.raises(ValueError, match=r"Only batch axes may be sharded.*tsqr"):
        mq.qr(explicit)


def sharded_tsqr(a):
    rows = P(*[None] * (a.ndim - 2), "x")
    return jax.shard_map(
        lambda x: tuple(mq.tsqr(x, "x")),
        mesh=mesh_of(AxisType.Auto),
        in_specs=rows,
        out_specs=(rows, P()),
    )(a)


@pytest.mark.parametrize(("m", "n"), [(40, 3), (16, 3), (8, 8)])
def test_tsqr_gives_lapacks_factors(m, n):
    a = normal(m, n, dtype="complex128")
    batch = np.stack([a, np.triu(a), np.eye(m, n), 0 * a])
    assert_same(jax.jit(sharded_tsqr)(batch), np.linalg.qr(batch))


def test_tsqr_moves_nothing_that_grows_with_the_rows():
    text = jax.jit(sharded_tsqr).lower(normal(400, 3)).compile().as_text()
    moves = [line for line in text.splitlines() if any(f" {x}(" in line for x in COLLECTIVES)]
    assert moves
    assert all("f64[4,3,3]" in line and "97" not in line.split("(")[0] for line in moves)


def test_tsqr_derivatives_hold_where_a_shard_is_zero():
    def derivatives(qr):
        gradient = jax.grad(lambda x: sum(jnp.sin(y).sum() for y in qr(x)))
        return jax.jit(lambda x: jax.jvp(gradient, (x,), (jnp.cos(x),)))(a)

    a = normal(32, 3) * (np.arange(32) < 24)[:, None]
    assert_same(derivatives(sharded_tsqr), derivatives(jnp.linalg.qr))


def test_tsqr_refuses_misuse():
    with pytest.raises(ValueError, match=r"inside a jax\.shard_map"):
        mq.tsqr(np.ones((8, 3)), "x")
    with pytest.raises(ValueError, match="tall matrix; all shards make 4 x 5"):
        sharded_tsqr(np.ones((4, 5)))


WORKER = """
import sys
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
import jax_metalqr as mq

jax.config.update("jax_platforms", "cpu")
jax.distributed.initialize(
    sys.argv[1], 2, int(sys.argv[2]), cluster_detection_method="deactivate",
    coordinator_bind_address=sys.argv[1], initialization_timeout=60,
)
mesh = Mesh(np.array(jax.devices()), ("x",))
tsqr = jax.shard_map(
    lambda x: tuple(mq.tsqr(x, "x")), mesh=mesh, in_specs=P("x"), out_specs=(P("x"), P())
)
for function, shape in [(mq.qr, (8, 5, 3)), (tsqr, (40, 3))]:
    a = np.random.default_rng(0).standard_normal(shape, "float32")
    sharded = jax.make_array_from_callback(shape, NamedSharding(mesh, P("x")), a.__getitem__)
    assert not sharded.is_fully_addressable
    for ours, expected in zip(jax.jit(function)(sharded), np.linalg.qr(a)):
        for shard in ours.addressable_shards:
            np.testing.assert_allclose(shard.data, expected[shard.index], atol=1e-5)
"""


def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [subprocess.Popen([sys.executable, "-P", "-c", WORKER, address, i]) for i in "01"]
    try:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
