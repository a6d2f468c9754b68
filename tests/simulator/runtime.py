"""Builds the simulator's library, and calls its C interface."""

import ctypes
import functools
import hashlib
import os
import pathlib
import platform
import shlex
import shutil
import subprocess

import filelock
import platformdirs

FOLDER = pathlib.Path(__file__).parent
INCLUDE = FOLDER / "include"  # holds the stand-in for metal_stdlib
POISON = 0x7FF8DEAD  # a NaN as a float, and twice over as a double
COMPILER = shlex.split(os.environ.get("CXX", "c++")) + ["-mfma"] * (platform.machine() == "x86_64")


class Fault(Exception):
    """A kernel did not compile, or did what a GPU does not allow."""


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_int64))


class _Dispatch(ctypes.Structure):
    _fields_ = (
        ("buffers", ctypes.POINTER(_Buffer)),
        *(
            (name, ctypes.c_int64)
            for name in ("buffer_count", "groups", "threads", "scratch_bytes", "seed", "flush")
        ),
    )


def compiler_version():
    return subprocess.check_output([*COMPILER, "--version"], text=True)


@functools.cache
def library():
    """The path of the shared library that `simulator.h` describes, built if need be."""
    key = hashlib.sha256(compiler_version().encode())
    for path in sorted(FOLDER.rglob("*")):
        if path.suffix in (".h", ".cc") or path.name in ("metal_stdlib", "runtime.py"):
            key.update(path.read_bytes())
    cache = platformdirs.user_cache_path("jax_metalqr_simulator") / key.hexdigest()[:16]
    cache.mkdir(parents=True, exist_ok=True)
    built = cache / "libsimulator.so"
    with filelock.FileLock(cache / "lock"):
        if not built.exists():
            shutil.copytree(INCLUDE, cache / "include", dirs_exist_ok=True)
            name = f"-install_name,{built}" if platform.system() == "Darwin" else "-Bsymbolic"
            flags = ["-std=c++17", "-O2", "-fPIC", "-shared", "-fno-semantic-interposition"]
            macros = [f'-DSIM_COMPILER="{shlex.join(COMPILER)}"', f"-DSIM_POISON={POISON}"]
            partial = cache / "partial.so"
            files = [*FOLDER.glob("*.cc"), "-ldl", "-o", partial]
            subprocess.run([*COMPILER, *flags, f"-Wl,{name}", *macros, *files], check=True)
            partial.rename(built)
    return built


@functools.cache
def _loaded():
    loaded = ctypes.CDLL(library())
    loaded.sim_compile.restype = ctypes.c_void_p
    loaded.sim_error.restype = ctypes.c_char_p
    return loaded


def dispatch(source, buffers, groups, threads, scratch_bytes, *, seed=0, checks=True, flush=True):
    """Runs Metal text on NumPy arrays, in place. Raises Fault."""
    loaded = _loaded()
    kernel = loaded.sim_compile(source.encode(), checks)
    bound = (_Buffer * len(buffers))(*((array.ctypes.data, array.nbytes) for array in buffers))
    work = _Dispatch(bound, len(buffers), groups, threads, scratch_bytes, seed, flush)
    if not kernel or not loaded.sim_dispatch(ctypes.c_void_p(kernel), ctypes.byref(work)):
        raise Fault(loaded.sim_error().decode())
