"""The QR of each installed library, behind one interface, for the benchmark."""

import dataclasses
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_metalqr._qr import qr


@dataclasses.dataclass(frozen=True)
class Call:
    """A factorization of an array that is already on the library's device."""

    start: Callable[[], Any]
    wait: Callable[[Any], Any] = lambda _: None
    to_numpy: Callable[[Any], np.ndarray] = np.asarray


# Gives None for a dtype or mode that the library lacks.
type Library = Callable[[np.ndarray, str], Call | None]


def _jax(function: Callable[..., Any], device: jax.Device) -> Library:
    def prepare(a: np.ndarray, mode: str) -> Call:
        array, jitted = jax.device_put(a, device), jax.jit(lambda x: function(x, mode))
        return Call(lambda: jitted(array), jax.block_until_ready)

    return prepare


def _torch(on_gpu: bool) -> Library:
    import torch

    def prepare(a: np.ndarray, mode: str) -> Call | None:
        if mode == "raw":
            return None
        tensor = torch.from_numpy(a).to("cuda" if on_gpu else "cpu")
        return Call(
            lambda: torch.linalg.qr(tensor, mode)[mode == "r" :],
            lambda _: on_gpu and torch.cuda.synchronize(),
            lambda x: x.cpu().numpy(),
        )

    return prepare


def _cupy(a: np.ndarray, mode: str) -> Call:
    import cupy

    array = cupy.asarray(a)
    return Call(
        lambda: cupy.linalg.qr(array, mode),
        lambda _: cupy.cuda.Device().synchronize(),
        cupy.asnumpy,
    )


def _on_mlx_arrays(function: Callable[[Any], Any]) -> Library:
    import mlx.core as mx

    def prepare(a: np.ndarray, mode: str) -> Call | None:
        if (a.dtype, mode) != (np.float32, "reduced"):
            return None
        array = mx.array(a)

        def start() -> Any:
            result = tuple(function(array))
            mx.eval(*result)  # MLX would drop a result that nothing reads
            return result

        return Call(start)

    return prepare


def installed(device: jax.Device, backend: str | None) -> dict[str, Library]:
    """This package, and then its peers on the same kind of device. On a Mac, CPU and GPU count."""
    on_gpu = device.platform == "gpu"
    libraries = {
        "jax_metalqr": _jax(lambda a, mode: qr(a, mode, backend=backend), device),
        "jnp.linalg.qr": _jax(jnp.linalg.qr, device),
    }
    if importlib.util.find_spec("torch"):
        import torch

        if not on_gpu or torch.cuda.is_available():
            libraries["PyTorch"] = _torch(on_gpu)
    if on_gpu and importlib.util.find_spec("cupy"):
        libraries["CuPy"] = _cupy
    if not on_gpu and importlib.util.find_spec("mlx") and importlib.util.find_spec("mlx.core"):
        import mlx.core as mx

        libraries["MLX"] = _on_mlx_arrays(lambda a: mx.linalg.qr(a, stream=mx.cpu))
    if importlib.util.find_spec("metal_linalg"):
        import metal_linalg

        libraries["metal-linalg"] = _on_mlx_arrays(metal_linalg.qr)
    return libraries
