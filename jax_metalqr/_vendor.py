"""The `vendor` backend: the LAPACK, cuSOLVER or TPU routines that JAX itself calls."""

import math

from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_metalqr import _compat
from jax_metalqr import _matrices as mat
from jax_metalqr._routing import VENDOR_PLATFORMS

# JAX's geqrf with the rules it has at import, which `install` does not touch.
_geqrf_p = Primitive("metalqr_vendor_geqrf")
_geqrf_p.multiple_results = True
_geqrf_p.def_effectful_abstract_eval(_compat.geqrf_p.abstract_eval)
for _platform in _compat.known_platforms(VENDOR_PLATFORMS):
    mlir.register_lowering(_geqrf_p, _compat.lowering_rule(_compat.geqrf_p, _platform), _platform)


def reflectors(a: Array, *, one_at_a_time: bool) -> tuple[Array, Array]:
    """Mode raw's result."""
    batch = a.shape[:-2]
    if one_at_a_time and batch:
        parts = lax.map(_geqrf_p.bind, a.reshape(math.prod(batch), *a.shape[-2:]))
        packed, tau = (part.reshape(*batch, *part.shape[1:]) for part in parts)
    else:
        packed, tau = _geqrf_p.bind(a)
    return packed.mT, tau


def form_q(h: Array, tau: Array, columns: int) -> Array:
    """The leading columns of Q."""
    return lax.linalg.householder_product(mat.pad(h.mT, h.shape[-1], columns), tau)


def solve(r: Array, b: Array, *, adjoint: bool) -> Array:
    """B R^-1, or B R^-H."""
    return lax.linalg.triangular_solve(r, b, transpose_a=adjoint, conjugate_a=adjoint)
