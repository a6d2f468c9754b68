"""Describes the GPU that a platform's calls would run on."""

import functools
import os

from jax_metalqr import _native
from jax_metalqr._plan import Gpu

# Stands in when a program is exported from a machine with no NVIDIA GPU. A plan is only a hint,
# so a smaller GPU still runs that program.
_H100 = Gpu("NVIDIA H100 (assumed)", "nvidia", 132, _native.Limits(227 * 1024, 1024, 255))


@functools.cache
def gpu(platform: str) -> Gpu | None:
    """The NVIDIA GPU for platform "cuda"; for "cpu", the Metal GPU if there is one."""
    if platform != "cuda":
        return None
    if os.environ.get("JAX_METALQR_PROFILE") == "apple":
        return Gpu(_H100.name, "apple", _H100.cores, _native.Limits(32 * 1024, 1024, 128))
    return _H100
