"""An exported program can carry anything: handlers refuse bad calls, and survive bad plans."""

import dataclasses
import random

import accuracy
import cases
import jax
import numpy as np
import pytest
import simulator
import targets
from cases import Case

from jax_metalqr import _gpu_plans, _native

CASE = Case(6, 4)
VERSION = f"version={_native.PLAN_VERSION}"
EDGES = (0, 1, 2, 3, 7, 8, 31, 32, 33, 64, 1024, 1 << 20)


def f32(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def workspace(*shape):
    return jax.ShapeDtypeStruct(shape, np.uint8)


# operation: (operands, results, attributes) of a valid call
VALID = {
    "factor": (
        [f32(2, 6, 4)],
        [f32(2, 6, 4), f32(2, 4, 4), workspace(2, 16)],
        {"plan": "", "mode": "reduced", "positive": False},
    ),
    "apply": (
        [f32(2, 4, 6), f32(2, 4), f32(2, 6, 3)],
        [f32(2, 6, 3), workspace(2, 16)],
        {"plan": "", "adjoint": False},
    ),
    "solve": (
        [f32(2, 4, 4), f32(2, 6, 4)],
        [f32(2, 6, 4), workspace(2, 16)],
        {"plan": "", "adjoint": False},
    ),
    "pullback": (
        [f32(2, 6, 4), f32(2, 6, 4), f32(2, 4, 4), f32(2, 6, 4), f32(2, 4, 4)],
        [f32(2, 6, 4), workspace(2, 16)],
        {"plan": ""},
    ),
    "tangents": (
        [f32(2, 6, 4), f32(2, 6, 4), f32(2, 4, 4), f32(2, 6, 4)],
        [f32(2, 6, 4), f32(2, 4, 4), workspace(2, 16)],
        {"plan": ""},
    ),
    "pseudo_inverse": (
        [f32(2, 4, 6), f32(2, 4), f32(2, 6, 3)],
        [f32(2, 4, 3), workspace(2, 16)],
        {"plan": "", "adjoint": False},
    ),
}


def operation_of(name):
    return next((operation for operation in VALID if name.endswith(operation)), "factor")


DEFAULT = targets.OnDevice(None)
HANDLERS = [
    name
    for name, platform, _ in _native.registrations()
    if platform.lower() == DEFAULT.platform and (DEFAULT.gpu or name.startswith("metalqr_cpu"))
]


def call(name, operands, results, attributes):
    arrays = [x if isinstance(x, np.ndarray) else np.ones(x.shape, x.dtype) for x in operands]
    return jax.device_get(jax.ffi.ffi_call(name, results)(*arrays, **attributes))


def spoilt_buffers(buffers):
    """The buffers with one of them changed, in each way that can be wrong."""
    for i, x in enumerate(buffers):
        shapes = [(3, *x.shape[1:]), x.shape[1:], (*x.shape, 2)]
        if x.dtype != np.uint8:  # a workspace may have any size
            shapes += [(*x.shape[:-1], size) for size in (0, x.shape[-1] + 1)]
        changed = [jax.ShapeDtypeStruct(shape, x.dtype) for shape in shapes]
        for y in (*changed, jax.ShapeDtypeStruct(x.shape, np.int32)):
            yield [*buffers[:i], y, *buffers[i + 1 :]]
    yield [*buffers, buffers[-1]]


def spoilt_attributes(attributes):
    for name in attributes:
        yield {key: value for key, value in attributes.items() if key != name}
        yield attributes | {name: np.float32(1)}
    if "mode" in attributes:
        yield attributes | {"mode": "economic"}
        yield attributes | {"mode": "raw", "positive": True}
        yield attributes | {"mode": "complete"}


@pytest.mark.device
@pytest.mark.parametrize("name", HANDLERS)
def test_a_malformed_call_is_refused(name):
    operands, results, attributes = VALID[operation_of(name)]
    malformed = [
        *((spoilt, results, attributes) for spoilt in spoilt_buffers(operands)),
        *((operands, spoilt, attributes) for spoilt in spoilt_buffers(results)),
        *((operands, results, spoilt) for spoilt in spoilt_attributes(attributes)),
    ]
    for arguments in malformed:
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="jax_metalqr: "):
            call(name, *arguments)
    assert call(name, operands, results, attributes)[0].shape == results[0].shape


@pytest.mark.device
@pytest.mark.parametrize("name", [name for name in HANDLERS if operation_of(name) == "factor"])
def test_any_plan_and_too_small_a_workspace_give_a_right_result(name):
    a = cases.matrices(CASE, ["normal", "ones"])
    _, results, attributes = VALID["factor"]
    parameters = _gpu_plans.plan(targets.problem_of(CASE, 2), targets.APPLE).parameters
    plans = ["", "\0\N{SNOWMAN}= =", "version=999", f"{VERSION} x=-1", f"{VERSION} x={'9' * 30}"]
    plans += [
        " ".join([VERSION, *(f"{key}={size}" for key in parameters)]) for size in (0, 1 << 20)
    ]
    for plan in plans:
        q, r, _ = call(name, [a], results, attributes | {"plan": plan})
        assert not accuracy.faults(a, [q, r], CASE), plan


def altered_plans(target, case, count):
    """The first plans that the backend accepts among those with a parameter or two changed."""
    plan, _ = target.planned(case)
    rng = random.Random(f"{target}{case}")
    for _ in range(200):
        changes = {name: rng.choice(EDGES) for name in rng.choices(list(plan.parameters), k=2)}
        altered = dataclasses.replace(plan, parameters={**plan.parameters, **changes})
        sizes = (case.dtype, case.rows, case.columns)
        accepted = _native.program(plan.backend, altered.attribute, target.gpu.limits, *sizes)
        if accepted and altered != plan and (count := count - 1) >= 0:
            yield altered


@pytest.mark.parametrize("backend", _gpu_plans.BACKENDS)
def test_every_plan_that_a_backend_accepts_is_right(backend, pytestconfig):
    target = targets.Simulated(targets.APPLE, backend)
    case = next(case for case in (Case(300, 70), Case(13, 9)) if target.takes(case))
    a = cases.matrices(case, ["normal", "ones", "identity"])
    plans = list(altered_plans(target, case, pytestconfig.getoption("boundaries") // 2))
    assert plans
    for plan in plans:
        results = simulator.factor(a, backend, plan, target.gpu.limits)
        assert not accuracy.faults(a, results, case), plan.attribute
