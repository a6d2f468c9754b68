"""The examples and the code in docs/api.md and docs/jax.md run."""

import pathlib
import re
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parent.parent
EXAMPLES = sorted(path.name for path in ROOT.glob("examples/*.py") if path.stem != "comparison")


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    """An example exits with an error if its result is not that of plain JAX."""
    command = [sys.executable, ROOT / "examples" / name]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert " ms" in output
    assert "nan" not in output.replace("plain JAX: [nan nan]", "")


@pytest.mark.parametrize("page", ["api.md", "jax.md"])
def test_code_in_the_docs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    subprocess.run([sys.executable, "-P", "-c", "\n".join(blocks)], check=True)
