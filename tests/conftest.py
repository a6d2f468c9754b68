"""Settings for all tests."""

import os

import jax
import pytest

# Several workers share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The built-in tables serve, whatever `tune` has saved on this machine.
os.environ["JAX_METALQR_TABLES"] = os.path.join(os.path.dirname(__file__), "no such folder")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)


def pytest_addoption(parser):
    parser.addoption(
        "--boundaries",
        type=int,
        default=8,
        help="how many boundaries between plans to test for each GPU backend",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "device: runs the backends on JAX's default device")
    if config.getoption("numprocesses", None):
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, which fill the cores already


def pytest_generate_tests(metafunc):
    if "boundary" in metafunc.fixturenames:
        metafunc.parametrize("boundary", range(metafunc.config.getoption("boundaries")))


pytest.register_assert_rewrite("arrays")
