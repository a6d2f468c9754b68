"""Calls the CPU kernels through the program in driver.cc."""

import subprocess

import numpy as np

DTYPES = ["float32", "float64", "complex64", "complex128"]
MODES = ["reduced", "complete", "r", "raw"]


class Driver:
    """One variant of the kernels. A negative `threads` is a pool too busy to start any work."""

    def __init__(self, command):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def factor(self, a, mode="reduced", positive=False, threads=3):
        _, m, n = a.shape
        k = m if mode == "complete" else min(m, n)
        shapes = {"raw": [(n, m), (k,)], "r": [(0,), (k, n)]}.get(mode, [(m, k), (k, n)])
        problem = [0, DTYPES.index(a.dtype.name), m, n, MODES.index(mode), positive, 0, 0]
        return self._call(problem, [a], shapes, threads)

    def apply(self, h, tau, c, adjoint, threads=3):
        problem = [1, DTYPES.index(c.dtype.name), *c.shape[1:], 0, 0, tau.shape[1], adjoint]
        return self._call(problem, [h, tau, c], [c.shape[1:], (0,)], threads)[0]

    def _call(self, problem, inputs, shapes, threads):
        count = len(inputs[0])
        inputs = inputs + [inputs[0][:, :0]] * (5 - len(inputs))
        outputs = [np.empty((count, *shape), inputs[0].dtype) for shape in shapes]
        sizes = [x[0].nbytes for x in inputs + outputs]
        for x in [np.array([*problem, count, threads, *sizes], np.int64), *inputs]:
            self.process.stdin.write(x.tobytes())
        self.process.stdin.flush()
        for x in outputs:
            assert self.process.stdout.readinto(x.reshape(-1).view(np.uint8)) == x.nbytes
        return outputs
