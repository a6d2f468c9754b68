"""Stores what the installed release exports, for `test_released.py`.

For each release, run `python -m released.record` in tests/. Use the oldest Python and its newest
JAX: a JAX loads what an older one wrote, but not the reverse.
"""

import importlib.metadata
import json
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import targets

import jax_metalqr as mq
from jax_metalqr._plan import Problem

ROWS, COLUMNS = 6, 4


def factors(mode, **options):
    return lambda linalg, a: jax.tree.leaves(linalg.qr(a, mode, **options))


def positive(linalg, a):
    if linalg is mq:
        return tuple(mq.qr(a, positive=True))
    q, r = linalg.qr(a)
    signs = jnp.sign(jnp.diagonal(r, axis1=1, axis2=2))
    return q * signs[:, None], r * signs[..., None]


def gradient(mode):
    return lambda linalg, a: jax.grad(
        lambda x: sum(jnp.sin(y).real.sum() for y in factors(mode)(linalg, x))
    )(a)


def lstsq(linalg, a):
    b = jnp.cos(a[..., :2])
    return mq.lstsq(a, b) if linalg is mq else linalg.pinv(a) @ b


def ormqr(linalg, a):
    c = jnp.cos(a[..., :2])
    if linalg is not mq:
        return linalg.qr(a, "complete").Q.mT.conj() @ c
    h, tau = mq.qr(a, "raw")
    return mq.ormqr(h.mT, tau, c, transpose=True)


# (dtype, function): with `mq` a function is the program, and with `jnp.linalg` its reference.
PROGRAMS = {
    "reduced": ("float32", factors("reduced")),
    "complete": ("complex64", factors("complete")),
    "r": ("float64", factors("r")),
    "raw": ("complex128", factors("raw")),
    "positive": ("float32", positive),
    "gradient": ("float32", gradient("reduced")),
    "gradient_of_r": ("float64", gradient("r")),
    "lstsq": ("float32", lstsq),
    "ormqr": ("complex64", ormqr),
}

GPUS = {"apple": targets.APPLE, "nvidia": targets.NVIDIA}

# Between them, these have every kind of plan:
# (GPU, backend, dtype, batch, rows, columns, mode or the number of reflectors to apply)
PLANS = [
    ("nvidia", "register", "float32", None, 12, 12, "reduced"),
    ("apple", "register", "complex64", 1, 7, 9, "raw"),
    ("nvidia", "threadgroup", "float64", None, 70, 40, "r"),
    ("apple", "threadgroup", "float32", None, 200, 140, "reduced"),
    ("nvidia", "streaming", "float32", 1, 90, 70, "complete"),
    ("nvidia", "blocked", "float32", 1, 2100, 40, "reduced"),
    ("apple", "blocked", "float32", 1, 4200, 7, "r"),
    ("apple", "blocked", "complex64", 1, 100, 80, "reduced"),
    ("nvidia", "apply", "float32", None, 12, 3, 5),
    ("apple", "apply", "float32", 1, 150, 20, 40),
]


def serialized(dtype, function):
    a = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"b, {ROWS}, {COLUMNS}"), dtype)
    options = {"platforms": ["cpu", "cuda"], "disabled_checks": mq.export_checks()}
    return jax.export.export(jax.jit(lambda a: function(mq, a)), **options)(a).serialize()


def planned(gpu, backend, dtype, batch, rows, columns, detail):
    operation, key = ("apply", "reflectors") if backend == "apply" else ("factor", "mode")
    problem = Problem(operation, np.dtype(dtype), batch, rows, columns, **{key: detail})
    plan = targets.plan_and_program(GPUS[gpu], problem, backend)[0].attribute
    call = {"dtype": dtype, "rows": rows, "columns": columns, key: detail}
    return {"gpu": gpu, "backend": backend, **call, "plan": plan}


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_traceback_in_locations_limit", 0)  # or the programs would hold paths
    folder = pathlib.Path(__file__).parent / importlib.metadata.version("jax_metalqr")
    folder.mkdir()
    for name, program in PROGRAMS.items():
        (folder / f"{name}.bin").write_bytes(serialized(*program))
    plans = [planned(*call) for call in PLANS]
    (folder / "plans.json").write_text(json.dumps(plans, indent=1) + "\n")
