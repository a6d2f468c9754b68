import pathlib
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="CUDA needs Linux")
def test_cuda_device_against_a_stand_in_driver():
    checks = pathlib.Path(__file__).parent / "cuda" / "device_checks.py"
    subprocess.run([sys.executable, "-P", "-m", "pytest", "-q", "--noconftest", checks], check=True)
