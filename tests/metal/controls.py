"""Controls the stand-in runtime that this build of the package is linked to."""

import ctypes
import functools
import multiprocessing

from jax_metalqr import _native

RUNTIME = ctypes.CDLL(_native.__file__)  # finds the symbols of what it links to
RUNTIME.standin_counts.restype = RUNTIME.standin_take_violations.restype = ctypes.c_char_p


def inject(fault, after=0):
    RUNTIME.standin_inject(fault.encode(), after)


def count(name):
    return counts().get(name, 0)


def counts():
    pairs = (line.split("=") for line in RUNTIME.standin_counts().decode().splitlines())
    return {name: int(value) for name, value in pairs}


def assert_no_violation_and_no_leak():
    violations = RUNTIME.standin_take_violations().decode()
    assert not violations, violations
    alive = {name for name, value in counts().items() if name.startswith("live") and value}
    kept = ["Class", "MTLDevice", "MTLCommandQueue", "MTLComputePipelineState", "MTLBuffer"]
    assert alive <= {f"live {kind}" for kind in kept}, alive
    assert count("live MTLBuffer") <= 2  # the placeholder and the kept workspace
    assert count("live MTLDevice") <= 1


def isolated(test):
    """Runs a test in a fork of this process, which has started neither JAX nor Metal."""

    def body(arguments):
        try:
            test(**arguments)
        finally:
            assert_no_violation_and_no_leak()

    @functools.wraps(test)
    def run(**arguments):
        process = multiprocessing.get_context("fork").Process(target=body, args=[arguments])
        process.start()
        process.join()
        assert process.exitcode == 0

    return run
