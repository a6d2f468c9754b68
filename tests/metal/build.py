"""Builds the extension as a Mac does, on Linux. Usage: build.py FOLDER

FOLDER/macos gets the objects for arm64 macOS. FOLDER/package gets a copy of the installed package
whose Metal host is linked to the stand-in runtime.
"""

import importlib.util
import os
import pathlib
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile

HERE = pathlib.Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path.append(str(HERE.parent))

import simulator  # noqa: E402


def run(*words):
    subprocess.run([str(word) for word in words], check=True)


def package_folder(name):
    return pathlib.Path(importlib.util.find_spec(name).submodule_search_locations[0])


def metal_cpp(folder):
    """Apple's headers, from the wheel that a Mac's build takes them from."""
    headers = folder / "mlx/include/metal_cpp"
    if not headers.exists():
        needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
        (wheel,) = (need.split(";")[0] for need in needs if need.startswith("mlx-metal"))
        options = ["--quiet", "--no-deps", "--platform=macosx_14_0_arm64", f"--dest={folder}"]
        run(sys.executable, "-m", "pip", "download", *options, wheel)
        with zipfile.ZipFile(next(folder.glob("mlx_metal*.whl"))) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if "metal_cpp" in name])
    return headers


def build(folder, compiler, **options):
    """Runs the project's own CMake, with no optimization, for speed."""
    folder.mkdir(parents=True, exist_ok=True)
    script = folder / "c++"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, compiler))} "$@"\n')
    script.chmod(0o755)
    options |= {"CMAKE_CXX_COMPILER": script, "Python_EXECUTABLE": sys.executable}
    definitions = [f"-D{name}={value}" for name, value in options.items()]
    run("cmake", "-S", ROOT, "-B", folder, "-GNinja", "--log-level=WARNING", *definitions)
    run("ninja", "--quiet", "-C", folder)


def cross_compile(folder, zig, headers):
    # CMake is to find the headers as it does on a Mac, in an installed mlx-metal.
    os.environ["PYTHONPATH"] = str(headers.parents[2])
    compiler = [zig / "zig", "c++", "-target", "aarch64-macos.14.0", "-c", "-O0", "-g0"]
    build(
        folder,
        [*compiler, "-fno-sanitize=all", "-isystem", HERE / "include/frameworks"],
        Python_INCLUDE_DIR=sysconfig.get_path("include"),
        CMAKE_SYSTEM_NAME="Darwin",
        CMAKE_SYSTEM_PROCESSOR="arm64",
        # Linking would need Apple's SDK.
        CMAKE_TRY_COMPILE_TARGET_TYPE="STATIC_LIBRARY",
        CMAKE_CXX_LINKER_LAUNCHER="true",
    )


def link_to_standin(folder, zig, headers):
    runtime = folder / "libstandin.so"
    flags = ["-std=c++17", "-shared", "-fPIC", f"-I{ROOT}"]
    run("c++", *flags, *HERE.glob("*.cc"), simulator.library(), "-o", runtime)
    includes = [zig / "lib/include", HERE / "include/frameworks", HERE / "include/linux"]
    compiler = [zig / "zig", "clang", "--driver-mode=g++", "-fblocks", "-Qunused-arguments"]
    build(
        folder / "linux",
        [*compiler, *(f"-isystem{path}" for path in includes)],
        METAL_CPP_DIR=headers,
        CMAKE_CXX_STANDARD_LIBRARIES=runtime,
    )
    package = folder / "package/jax_metalqr"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(package_folder("jax_metalqr"), package)
    shutil.copy(next((folder / "linux").glob("_native*.so")), package)


if __name__ == "__main__":
    output = pathlib.Path(sys.argv[1]).resolve()
    tools = package_folder("ziglang"), metal_cpp(output)
    cross_compile(output / "macos", *tools)
    link_to_standin(output, *tools)
