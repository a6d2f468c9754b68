"""Fast QR factorization for JAX."""

from jax_metalqr._custom_call import export_checks
from jax_metalqr._install import install, uninstall
from jax_metalqr._lstsq import lstsq
from jax_metalqr._ormqr import ormqr
from jax_metalqr._qr import explain, qr, qr_pullback
from jax_metalqr._tsqr import tsqr

__all__ = [
    "explain",
    "export_checks",
    "install",
    "lstsq",
    "ormqr",
    "qr",
    "qr_pullback",
    "tsqr",
    "uninstall",
]
