"""Describes the GPU that a platform's calls would run on, and sets up the CUDA device."""

import functools
import importlib.util
import os
import pathlib
import platform as host
import warnings
from typing import Literal

from jax_metalqr import _native, _tables
from jax_metalqr._plan import Gpu

APPLE_LIMITS = _native.APPLE_LIMITS
H100_LIMITS = _native.Limits(scratch_bytes=227 * 1024, threads=1024, registers=255)


@functools.cache
def gpu(platform: str) -> Gpu | None:
    """The NVIDIA GPU for platform "cuda"; for "cpu", the Metal GPU if there is one."""
    if platform == "cuda":
        return _cuda_gpu()
    if platform != "cpu" or not _native.HAS_METAL:
        return None
    if reason := metal_failure():
        warnings.warn(f"jax_metalqr: using the CPU, because {reason}", RuntimeWarning, stacklevel=2)
        return None
    found = _native.metal_gpu()
    return Gpu(found.name, "apple", found.cores, found.limits)


def name_of(gpu: Gpu | None) -> str:
    """What a GPU's table is filed under; for None, the CPU's."""
    if gpu is None:
        return f"{host.machine()} {_native.cpu_variant()}"
    return gpu.name + " in the Apple profile" * (not gpu.matrix_units)


@functools.cache
def gpu_table(gpu: Gpu) -> _tables.GpuTable:
    return _tables.for_device(name_of(gpu), _tables.nearest_to(gpu))


@functools.cache
def cpu_table() -> _tables.CpuTable:
    return _tables.for_device(name_of(None), _tables.nearest_to_cpu())


def metal_failure() -> str | None:
    """Why a build with Metal finds no GPU, if it finds none."""
    try:
        _native.metal_gpu()
    except RuntimeError as cause:
        return str(cause) if _native.HAS_METAL else None
    return None


def _cuda_gpu() -> Gpu:
    family = _cuda_family()
    try:
        found = _native.cuda_gpu()
    except RuntimeError:
        # A program is being exported. Its plans are hints, so a smaller GPU runs it too.
        limits = APPLE_LIMITS if family == "apple" else H100_LIMITS
        return Gpu("NVIDIA H100 (assumed)", family, 132, limits, matrix_units=family == "nvidia")
    return Gpu(found.name, family, found.cores, found.limits, matrix_units=family == "nvidia")


def _cuda_family() -> Literal["nvidia", "apple"]:
    profile = os.environ.get("JAX_METALQR_PROFILE", "")
    if profile not in ("", "apple"):
        raise ValueError(f"JAX_METALQR_PROFILE must be 'apple' or unset, not {profile!r}")
    return "apple" if profile else "nvidia"


def _places(name: str, needs: str, wheel: str) -> list[tuple[int, list[str]]]:
    """(CUDA version, libraries in the order to load them): NVIDIA's wheels, then the system's."""
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels and wheels.submodule_search_locations) or []
    places = []
    for major, folder in ((13, "cu13"), (12, wheel)):
        for root in roots:
            path = pathlib.Path(root, folder, "lib")
            # A library opens what it needs by name, which finds that only once it is loaded.
            if files := [*path.glob(f"lib{needs}.so.*"), *path.glob(f"lib{name}.so.*")]:
                places.append((major, [str(file) for file in files]))
    return places + [(major, [f"lib{name}.so.{major}"]) for major in (13, 12)]


_NVRTC = _places("nvrtc", "nvrtc-builtins", "cuda_nvrtc")
_CUBLAS = _places("cublas", "cublasLt", "cublas")


def _cache_folder() -> str:
    """Where compiled CUDA kernels are kept; empty for nowhere."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    default = os.path.join(home, "jax_metalqr") if os.path.isabs(home) else ""
    folder = os.environ.get("JAX_METALQR_CACHE_DIR", default)
    return folder and os.path.abspath(folder)


# On import, because an exported program reaches the handlers without any lowering.
_native.configure_cuda(
    _NVRTC,
    _CUBLAS,
    os.fsencode(_cache_folder()),
    APPLE_LIMITS if _cuda_family() == "apple" else None,
)
