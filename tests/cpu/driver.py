"""Calls the CPU kernels through the program in driver.cc."""

import subprocess

import numpy as np

from jax_metalqr import _native

# In the order of ffi/problem.h and shaders/params.h.
INPUT_SLOTS = 5
OPERATIONS = ["factor", "apply", "solve", "pullback", "tangents", "pseudo_inverse"]
DTYPES = ["float32", "float64", "complex64", "complex128"]
MODES = ["reduced", "complete", "r", "raw"]
KERNELS = [None, *_native.CPU_KERNELS]


class Driver:
    """One variant of the kernels. A negative `threads` is a pool too busy to start any work."""

    def __init__(self, command):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def factor(self, a, mode="reduced", positive=False, threads=3, kernel=None):
        _, m, n = a.shape
        k = m if mode == "complete" else min(m, n)
        shapes = {"raw": [(n, m), (k,)], "r": [(0,), (k, n)]}.get(mode, [(m, k), (k, n)])
        outputs = self._call("factor", a, [a], shapes, threads, mode, positive, kernel=kernel)
        return outputs[1:] if mode == "r" else outputs

    def apply(self, h, tau, c, adjoint, threads=3):
        options = {"reflectors": tau.shape[1], "adjoint": adjoint}
        return self._call("apply", c, [h, tau, c], [c.shape[1:], (0,)], threads, **options)[0]

    def solve(self, r, b, adjoint, threads=3):
        return self._call("solve", b, [r, b], [b.shape[1:], (0,)], threads, adjoint=adjoint)[0]

    def pull_back(self, a, q, r, *cotangents, threads=3):
        mode, q_bar = ("reduced", cotangents[0]) if len(cotangents) == 2 else ("r", a[:, :0])
        inputs = [a, q, r, q_bar, cotangents[-1]]
        return self._call("pullback", a, inputs, [a.shape[1:], (0,)], threads, mode)[0]

    def tangents(self, a, q, r, da, mode, threads=3):
        shapes = [(0,) if mode == "r" else q.shape[1:], r.shape[1:]]
        return self._call("tangents", a, [a, q, r, da], shapes, threads, mode)[mode == "r" :]

    def pseudo_inverse(self, h, tau, b, adjoint, threads=3):
        (count, n, m), columns = h.shape, b.shape[2]
        like = np.empty((count, m, columns), b.dtype)
        shapes = [(m if adjoint else n, columns), (0,)]
        options = {"reflectors": n, "adjoint": adjoint}
        return self._call("pseudo_inverse", like, [h, tau, b], shapes, threads, **options)[0]

    def _call(
        self,
        operation,
        like,
        inputs,
        shapes,
        threads=3,
        mode="reduced",
        positive=False,
        reflectors=0,
        adjoint=False,
        kernel=None,
    ):
        problem = [OPERATIONS.index(operation), DTYPES.index(like.dtype.name), *like.shape[1:]]
        problem += [MODES.index(mode), positive, reflectors, adjoint, KERNELS.index(kernel)]
        inputs = inputs + [like[:, :0]] * (INPUT_SLOTS - len(inputs))
        count = len(like)
        outputs = [np.empty((count, *shape), like.dtype) for shape in shapes]
        sizes = [x[0].nbytes for x in inputs + outputs]
        for x in [np.array([*problem, count, threads, *sizes], np.int64), *inputs]:
            self.process.stdin.write(x.tobytes())
        self.process.stdin.flush()
        for x in outputs:
            assert self.process.stdout.readinto(x.reshape(-1).view(np.uint8)) == x.nbytes
        return outputs
