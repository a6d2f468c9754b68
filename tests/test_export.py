"""Programs that outlive their process: `jax.export` and the persistent compilation cache."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arrays import assert_same, normal

import jax_metalqr as mq


def run(program, *arguments):
    prelude = "import pathlib, sys, jax, numpy as np, jax_metalqr as mq\n"
    command = [sys.executable, "-P", "-c", prelude + program, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def export(function, shape, **options):
    argument = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), "float32")
    return jax.export.export(jax.jit(function), disabled_checks=mq.export_checks(), **options)(
        argument
    )


def test_a_symbolic_batch_runs_in_a_fresh_process(tmp_path):
    def function(a):
        gradient = jax.grad(lambda x: jnp.sin(jax.vmap(mq.qr)(x).Q).sum())(a)
        return *mq.qr(a), gradient, mq.lstsq(a, a[..., 0])

    a = normal(7, 6, 4, dtype="float32")
    np.save(tmp_path / "a.npy", a)
    (tmp_path / "program").write_bytes(export(function, "b, 6, 4").serialize())
    run(
        """
folder = pathlib.Path(sys.argv[1])
program = jax.export.deserialize(bytearray((folder / "program").read_bytes()))
np.savez(folder / "results", *program.call(np.load(folder / "a.npy")))
""",
        tmp_path,
    )
    with np.load(tmp_path / "results.npz") as results:
        assert_same(list(results.values()), jax.jit(function)(a), 1e-4)


def test_one_export_holds_a_plan_for_each_platform():
    exported = export(lambda a: tuple(mq.qr(a)), "b, 6, 4", platforms=["cpu", "cuda", "tpu"])
    assert exported.mlir_module().count("custom_call @metalqr_") == 2
    assert "@Qr(" in exported.mlir_module()
    a = normal(3, 6, 4, dtype="float32")
    assert_same(exported.call(a), np.linalg.qr(a), 1e-5)


def test_a_symbolic_matrix_is_refused():
    with pytest.raises(ValueError, match="Only the batch axes of a may be symbolic"):
        export(mq.qr, "m, 4")


def test_a_second_process_runs_from_the_compilation_cache(tmp_path):
    program = """
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event))
assert np.allclose(mq.qr(np.array([[3.0], [4.0]]), "r"), -5)
"""
    assert "cache_hits" not in run(program, tmp_path)
    assert "cache_hits" in run(program, tmp_path)
