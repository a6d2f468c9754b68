"""The package as a new user gets it, on this Python and on $OLDEST_PYTHON.

`.ci/run` runs this once build/wheel holds the sdist and a wheel for each of the two.
"""

import os
import pathlib
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

HERE = pathlib.Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PYTHONS = {"oldest": os.environ["OLDEST_PYTHON"], "newest": sys.executable}
each_python = pytest.mark.parametrize("python", PYTHONS.values(), ids=PYTHONS)


def run(*command, cwd=ROOT, **variables):
    options = {"cwd": cwd, "env": os.environ | variables, "stdout": subprocess.PIPE, "text": True}
    done = subprocess.run(command, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def built(pattern):
    (path,) = (ROOT / "build/wheel").glob(pattern)
    return path


def version(python):
    return re.search(r"3\.\d+", run(python, "--version"))[0]


def wheel(python):
    return built(f"*-cp{version(python).replace('.', '')}-*.whl")


def tracked(*paths):
    return set(run("git", "ls-files", *paths).splitlines())


def test_the_sdist_holds_the_repository_without_its_hidden_files():
    with tarfile.open(built("*.tar.gz")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == {name for name in tracked() if not name.startswith(".")} | {"PKG-INFO"}


@each_python
def test_a_wheel_holds_the_package_one_extension_and_the_licence(python):
    with zipfile.ZipFile(wheel(python)) as archive:
        names = {item.filename for item in archive.infolist() if not item.is_dir()}
    metadata = {name for name in names if ".dist-info/" in name}
    (extension,) = (name for name in names if name.endswith(".so"))
    assert names - metadata - {extension} == tracked("jax_metalqr")
    assert any(name.endswith("/LICENSE") for name in metadata)


@each_python
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_a_clean_environment_runs_the_quickstart(python, source, tmp_path):
    # pip would take the wheel that it built before from an sdist at the same path.
    sdist = pathlib.Path(shutil.copy(built("*.tar.gz"), tmp_path))
    git = ROOT.as_uri().replace("file://", "git+file://localhost")  # older pips insist on a host
    urls = {"wheel": wheel(python).as_uri(), "sdist": sdist.as_uri(), "git": git}
    run(python, "-m", "venv", tmp_path / "env")
    install = ["env/bin/pip", "install", "--no-compile", f"jax_metalqr[examples] @ {urls[source]}"]
    run(*install, cwd=tmp_path, TMPDIR=str(tmp_path), CCACHE_BASEDIR=str(tmp_path))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    output = run("env/bin/python", "-Werror", "examples/quickstart.py", cwd=tmp_path)
    assert re.search(r"backend: +cpu", output)
    errors = re.search(r"jax_metalqr.qr:.* = (\S+),.* = (\S+)", output).groups()
    assert all(float(error) < 1e-5 for error in errors)
    shutil.rmtree(tmp_path / "env")  # most of a gigabyte


def test_mypy_sees_the_types_of_the_installed_package(tmp_path):
    shutil.copy(HERE / "user.py", tmp_path)
    run(sys.executable, "-m", "mypy", "--strict", "user.py", cwd=tmp_path)


@pytest.mark.parametrize(
    ("extra", "platform", "needed"),
    [
        ("cuda", "linux", ["jax-cuda13-plugin", "nvidia-cuda-nvrtc", "nvidia-cublas"]),
        ("cuda12", "linux", ["jax-cuda12-plugin", "nvidia-cuda-nvrtc-cu12", "nvidia-cublas-cu12"]),
        ("jax-metal", "aarch64-apple-darwin", ["jax-metal"]),
    ],
)
def test_an_extra_resolves_to_wheels_for_its_platform(extra, platform, needed):
    options = [f"--extra={extra}", f"--python-platform={platform}", "--only-binary=:all:"]
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", *options]
    python = PYTHONS["oldest" if extra == "jax-metal" else "newest"]
    pins = run(*command, f"--python={python}", MACOSX_DEPLOYMENT_TARGET="14.0")
    assert set(needed) <= set(re.findall(r"^(\S+)==", pins, re.MULTILINE))
