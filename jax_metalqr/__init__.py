"""Fast QR factorization for JAX."""

from jax_metalqr._custom_call import export_checks
from jax_metalqr._qr import explain, qr, qr_pullback

__all__ = ["explain", "export_checks", "qr", "qr_pullback"]
