import pathlib
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="CUDA needs Linux")
@pytest.mark.parametrize("file", ["device_checks.py", "blas_checks.py"])
def test_cuda_device_against_a_stand_in_driver(file):
    checks = pathlib.Path(__file__).parent / "cuda" / file
    subprocess.run([sys.executable, "-P", "-m", "pytest", "-q", "--noconftest", checks], check=True)
