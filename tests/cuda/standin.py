"""Drives the CUDA handlers against a stand-in driver."""

import ctypes
import dataclasses
import importlib.metadata
import json
import pathlib
import subprocess

import jax
import numpy as np

from jax_metalqr import _devices, _gpu_plans, _native
from jax_metalqr._plan import Gpu, Problem

HERE = pathlib.Path(__file__).parent
ADDRESSES = (1 << 40, 2 << 40, 3 << 40, 4 << 40)  # of A, Q, R and the workspace
XLA_TYPES = {"float32": 11, "float64": 12, "complex64": 15, "complex128": 18}

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclasses.dataclass
class Case:
    """A problem, by default with a backend's plan for an H100."""

    backend: str
    rows: int
    columns: int
    dtype: str = "float32"
    mode: str = "reduced"
    reflectors: int = 0
    adjoint: bool = False
    plan: str = ""

    def __post_init__(self):
        gpu = Gpu("H100", "nvidia", 132, _devices.H100_LIMITS)
        if not self.plan:
            problem = Problem("factor", np.dtype(self.dtype), 1, self.rows, self.columns, self.mode)
            self.plan = _gpu_plans.plan(problem, gpu, self.backend).attribute
        self.program = _native.program(
            self.backend,
            self.plan,
            gpu.limits,
            self.dtype,
            self.rows,
            self.columns,
            self.mode,
            reflectors=self.reflectors,
            adjoint=self.adjoint,
        )

    def shapes(self):
        """Those of one matrix's operands, and of its results but for the workspace."""
        m, n, k = self.rows, self.columns, min(self.rows, self.columns)
        if self.backend == "apply":
            return [(self.reflectors, m), (self.reflectors,), (m, n)], [(m, n)]
        return [(m, n)], [(n, m), (k,)] if self.mode == "raw" else [(m, k), (k, n)]


def handler(target, stage):
    (stages,) = (x for *key, x in _native.registrations() if key == [target, "CUDA"])
    return ctypes.c_void_p(_capsule_pointer(stages[stage], None))


class Driver:
    """Once made, it is this process's libcuda.so.1."""

    def __init__(self, folder):
        files = importlib.metadata.files("nvidia-cuda-runtime")
        (header,) = (file.locate() for file in files if file.name == "cuda.h")
        includes = [f"-I{p}" for p in (header.parent, jax.ffi.include_dir(), HERE.parents[1])]
        flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", *includes]
        self.path = path = folder / "libcuda.so.1"
        subprocess.run(["c++", *flags, *HERE.glob("*.cc"), "-o", path], check=True)
        self.library = ctypes.CDLL(path)
        self.library.standin_take_log.restype = ctypes.c_char_p
        self.library.standin_call.restype = ctypes.c_char_p
        self.library.standin_can_be_captured.restype = ctypes.c_bool
        self.library.standin_end_capture.restype = ctypes.c_void_p
        self.library.standin_gpu.restype = ctypes.c_void_p

    def new_gpu(self, capability=90, shared_bytes=227 * 1024):
        """Gives the calling thread a GPU that has loaded nothing."""
        self.library.standin_new_gpu(capability, shared_bytes)

    def fail(self, function):
        self.library.standin_fail(function.encode())

    def log(self):
        """The calls since the last look."""
        return [json.loads(line) for line in self.library.standin_take_log().splitlines()]

    def call(self, case, batch=3, *, stage="execute", addresses=ADDRESSES, workspace=None):
        workspace = case.program.workspace_bytes if workspace is None else workspace
        operands, results = case.shapes()
        shapes = [[(batch, *shape) for shape in x] for x in (operands, [*results, (workspace,)])]
        attributes = {"plan": case.plan, "mode": case.mode, "adjoint": case.adjoint}
        self.send(f"metalqr_{case.backend}", stage, case.dtype, *shapes, attributes, addresses)

    def send(self, target, stage, dtype, operands, results, attributes, addresses=()):
        """A custom call, given the shapes of its buffers."""
        rows = [(len(shape), *shape) for shape in operands + results]
        error = self.library.standin_call(
            handler(target, stage),
            stage == "initialize",
            attributes["plan"].encode(),
            attributes.get("mode", "").encode(),
            attributes.get("adjoint", False),
            XLA_TYPES[dtype],
            len(operands),
            len(results),
            (ctypes.c_int64 * 4 * len(rows))(*rows),
            (ctypes.c_void_p * len(rows))(*addresses),
        )
        if error:
            raise RuntimeError(error.decode())

    def capture(self, *arguments, **options):
        """Makes a call while the stream captures, and returns the graph."""
        self.library.standin_begin_capture()
        try:
            self.call(*arguments, **options)
        finally:
            graph = self.library.standin_end_capture()
        return ctypes.c_void_p(graph)
