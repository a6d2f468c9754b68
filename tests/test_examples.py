"""The examples run."""

import pathlib
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parent.parent
HELPERS = ("comparison", "photograph")
EXAMPLES = sorted(path.name for path in ROOT.glob("examples/*.py") if path.stem not in HELPERS)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    """An example exits with an error if its result is not that of plain JAX."""
    command = [sys.executable, ROOT / "examples" / name]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert " ms" in output
    assert "nan" not in output.replace("plain JAX: [nan nan]", "")
