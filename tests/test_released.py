"""What earlier releases exported still gives right results. `released/record.py` stored it."""

import json
import pathlib

import accuracy
import cases
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import simulator
from arrays import adjoint, assert_same, normal
from released.record import COLUMNS, GPUS, PROGRAMS, ROWS

from jax_metalqr import _measure

RELEASES = sorted(path.parent for path in pathlib.Path(__file__).parent.glob("released/*/*.json"))
STORED_PROGRAMS = [
    pytest.param(path, id=f"{release.name}-{path.stem}")
    for release in RELEASES
    for path in sorted(release.glob("*.bin"))
]
STORED_PLANS = [
    pytest.param(call, id=f"{release.name}-{call['gpu']}-{call['backend']}-{call['rows']}")
    for release in RELEASES
    for call in json.loads((release / "plans.json").read_text())
]


@pytest.mark.device
@pytest.mark.parametrize("path", STORED_PROGRAMS)
def test_program(path):
    dtype, function = PROGRAMS[path.stem]
    program = jax.export.deserialize(bytearray(path.read_bytes()))
    assert "@metalqr_cpu" in program.mlir_module()
    a = normal(19, ROWS, COLUMNS, dtype=dtype)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(lambda a: function(jnp.linalg, a))(a)
    assert_same(program.call(a), expected, 200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("call", STORED_PLANS)
def test_gpu_plan(call):
    """The simulator has no safe plan to fall back on, so the stored one must still fit."""
    plan = (call["backend"], call["plan"], GPUS[call["gpu"]].limits)
    rows, columns, dtype = call["rows"], call["columns"], call["dtype"]
    if "mode" in call:
        case, families = cases.Case(rows, columns, dtype, call["mode"]), ["normal", "ones"]
        a = cases.matrices(case, families)
        results = jax.tree.leaves(simulator.factor(a, *plan, case.mode))
        assert not accuracy.faults(a, results, case, families)
    else:
        a, c = normal(rows, call["reflectors"], dtype=dtype), normal(1, rows, columns, dtype=dtype)
        h, tau = _measure.lapack(a, "raw")
        product = simulator.apply(h[None], tau[None], c, *plan, adjoint=True)
        expected = adjoint(np.linalg.qr(a, "complete").Q) @ c
        assert_same(product, expected, 200 * np.finfo(dtype).eps)
