"""The simulator computes what Metal would, and reports each kind of planted fault."""

import functools
import types

import numpy as np
import pytest
import simulator

BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"
DEVICE_BARRIER = "threadgroup_barrier(mem_flags::mem_device);"
SIMD_BARRIER = "simdgroup_barrier(mem_flags::mem_threadgroup);"

# name: (body, the result for x = 0, 1, ... 127 in two threadgroups of 64)
RIGHT = {
    "shuffle": ("y[i] = simd_shuffle(x[i], 3);", lambda x: x // 32 * 32 + 3),
    "shuffle xor": ("y[i] = simd_shuffle_xor(x[i], 5);", lambda x: x ^ 5),
    "shuffle double": ("y[i] = simd_shuffle_xor(x[i] + 1e9, 1) - 1e9;", lambda x: x ^ 1),
    "vote": (
        "y[i] = simd_any(i == 40) + 2 * simd_all(i > 0);",
        lambda x: (x // 32 == 1) + 2 * (x > 31),
    ),
    "sum": ("y[i] = simd_sum(x[i]);", lambda x: x // 32 * 1024 + 496),
    "barrier": (f"s[t] = x[i]; {BARRIER} y[i] = s[t ^ 32];", lambda x: x ^ 32),
    "simd barrier": (f"s[t] = x[i]; {SIMD_BARRIER} y[i] = s[t ^ 1];", lambda x: x ^ 1),
    "device barrier": (
        f"y[i] = x[i]; {DEVICE_BARRIER} float v = y[i ^ 32]; {DEVICE_BARRIER} y[i] = v;",
        lambda x: x ^ 32,
    ),
    "reconvergence": (
        "float v = 0; if (t & 1) v = x[i]; float w = simd_shuffle_xor(v, 1);"
        "if (t & 1) w = -1; y[i] = w;",
        lambda x: np.where(x & 1, -1, x + 1),
    ),
    "tile product": (
        "simdgroup_float8x8 a, b, c(2); simdgroup_load(a, x); "
        "simdgroup_load(b, x, 8, ulong2(0, 8), true); simdgroup_multiply_accumulate(c, a, b, c);"
        "if (t < 32) simdgroup_store(c, y + 64 * g);",
        lambda x: np.tile((x[:64].reshape(8, 8) @ x[64:].reshape(8, 8).T + 2 * np.eye(8)).flat, 2),
    ),
    "thread elements": (
        "simdgroup_float8x8 a; simdgroup_load(a, x); y[i] = a.thread_elements()[t / 32];",
        lambda x: np.tile(
            [
                first + step + element
                for element in (0, 1)
                for first in (0, 4, 32, 36)
                for step in (0, 2, 8, 10, 16, 18, 24, 26)
            ],
            2,
        ),
    ),
}

# name: (body, what the report says)
WRONG = {
    "no barrier": ("s[t] = 0; BARRIER s[t] = 1; y[i] = s[t ^ 32];", "race between SIMD-groups"),
    "simd barrier across SIMD-groups": (
        f"s[t] = 0; BARRIER s[t] = 1; {SIMD_BARRIER} y[i] = s[t ^ 32];",
        "race between SIMD-groups.*scratch",
    ),
    "shuffle as a barrier": (
        "s[t] = 1; y[i] = simd_shuffle(x[i], 0); y[i] += s[t ^ 1];",
        "race between lanes.*read after write",
    ),
    "write after many reads": (
        "s[t] = 1; BARRIER y[i] = s[0]; " + SIMD_BARRIER + " if (t == 0) s[0] = 2;",
        "race between SIMD-groups",
    ),
    "write after a lane's read": (
        "s[t] = 1; BARRIER y[i] = simd_sum(s[t & 32]); if (t == 0) s[0] = 2;",
        "race between lanes.*write after read",
    ),
    "scratch flag for device memory": (
        "y[i] = 1; BARRIER s[t] = y[i ^ 32];",
        "race between SIMD-groups: read after write.* of y",
    ),
    "device flag for scratch": (
        f"s[t] = 1; {DEVICE_BARRIER} y[i] = s[t ^ 32];",
        "race between SIMD-groups: read after write.* of scratch",
    ),
    "threadgroups write": ("y[t] = 1;", "race between threadgroups: write after write"),
    "threadgroups read": (
        f"s[t] = y[0]; {DEVICE_BARRIER} if (i == 0) y[0] = 1;",
        "race between threadgroups",
    ),
    "read past a buffer": ("y[i] = x[i + 1];", "read out of bounds at byte 512 of x"),
    "write before a buffer": ("y[i - 1] = 1;", "write out of bounds at byte -4 of y"),
    "write past scratch": ("s[t + 1] = 1;", "write out of bounds at byte 256 of scratch"),
    "index past an array": ("float v[4] = {}; v[t % 5] = 1; y[i] = v[g];", "array index"),
    "misaligned": ("y[i] = (*(const device float4*)(x + 2)).y;", "misaligned"),
    "misaligned copy": (
        "if (!i) *(device float4*)(y + 2) = *(const device float4*)x;",
        "misaligned",
    ),
    "write to an input": ("((device float*)x)[i] = 1;", "write to an input"),
    "unwritten scratch": ("if (g) s[t] = 1; BARRIER y[i] = s[t];", "nothing wrote"),
    "barrier in some SIMD-groups": ("if (t < 32) { BARRIER }", "divergent.*has ended"),
    "two barriers": ("if (t < 32) { BARRIER } else { BARRIER }", "divergent.*waits.*waits"),
    "shuffle in some lanes": ("if (t % 2) y[i] = simd_shuffle(x[i], 1);", "divergent"),
    "shuffle from nowhere": ("y[i] = simd_shuffle(x[i], t);", "lane that does not exist"),
    "lanes load different tiles": ("simdgroup_float8x8 a; simdgroup_load(a, x + t);", "differs"),
    "division by zero": ("y[i] = 7 / t;", "division by zero"),
}

OTHER = {
    "subnormal": "y[i] = x[1] * 1e-30f * (x[1] * 1e-10f);",
    "order": "s[0] = i; BARRIER y[i] = s[0]; y[0] = g;",
    "unwritten": "y[i] = s[t];",
    "skips one": "if (i != 77) y[i] = 1;",
}

BODIES = {**{name: case[0] for name, case in (RIGHT | WRONG).items()}, **OTHER}


@functools.cache
def source():
    """One kernel that holds every body, so that it is compiled once."""
    cases = "\n".join(f"case {i}: {{ {body} }} break;" for i, body in enumerate(BODIES.values()))
    return f"""#include <metal_stdlib>
        using namespace metal;
        [[max_total_threads_per_threadgroup(64)]] kernel void planted(
            device float* y [[buffer(6)]], const device float* x [[buffer(1)]],
            constant int& body [[buffer(0)]], threadgroup float* s [[threadgroup(0)]],
            uint g [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {{
          const int i = 64 * g + t;
          switch (body) {{\n{cases.replace("BARRIER", BARRIER)}\n}}
        }}"""


def run(name, threads=64, **options):
    kernel = types.SimpleNamespace(
        function=name, threads=threads, scratch_bytes=256, source=lambda dialect: source()
    )
    step = types.SimpleNamespace(
        kernel=kernel,
        groups=lambda batch: 2,
        params=lambda batch: np.int32(list(BODIES).index(name)).tobytes(),
    )
    program = types.SimpleNamespace(dispatches=[step], workspace_bytes=0)
    return simulator.run(program, [np.arange(128, dtype=np.float32)], [(128,)], **options)[0]


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize("name", RIGHT)
def test_right_kernels_run(name, checks):
    for seed in range(4):
        np.testing.assert_array_equal(
            run(name, seed=seed, checks=checks), RIGHT[name][1](np.arange(128))
        )


@pytest.mark.parametrize("name", WRONG)
def test_planted_faults_are_reported_in_any_order(name):
    if (
        name in ("misaligned copy", "two barriers")
        and "clang" in simulator.runtime.compiler_version()
    ):
        pytest.skip("clang leaves a struct's assignment unchecked, and merges equal branches")
    for seed in range(4):
        with pytest.raises(simulator.Fault, match=WRONG[name][1]):
            run(name, seed=seed)


@pytest.mark.parametrize("name", ["unwritten", "skips one"])
def test_poison_in_an_output_is_reported(name):
    with pytest.raises(simulator.Fault, match="was not written"):
        run(name, checks=False)


def test_too_many_threads_are_refused():
    with pytest.raises(simulator.Fault, match="cannot take 96 threads"):
        run("sum", threads=96)


def test_compile_errors_are_reported():
    with pytest.raises(simulator.Fault, match="no_such_function"):
        simulator.dispatch("kernel void f() { no_such_function(); }", [], 1, 32, 0)


def test_subnormals_are_flushed_unless_asked():
    assert not run("subnormal").any()
    assert run("subnormal", flush=False).all()


def test_the_seed_orders_threadgroups_simdgroups_and_lanes():
    results = np.array([run("order", seed=seed, checks=False) for seed in range(16)])
    last_group, last_thread = results[:, 0], results[:, 1]
    assert set(last_group) == set(last_thread // 32) == {0, 1}
    assert len(set(last_thread % 32)) > 4
    np.testing.assert_array_equal(run("order", seed=3, checks=False), results[3])
