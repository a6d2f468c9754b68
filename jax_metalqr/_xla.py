"""The `xla` backend: blocked Householder QR in operations that every XLA plugin takes.

Shapes inside a loop are fixed, so each step works on whole rows and masks what is finished. As in
mode raw, a reflector is a row of `h`.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_metalqr import _matrices as mat
from jax_metalqr._matrices import adjoint, product

# The width of a panel, which bounds the work done outside matrix products.
_PANEL = 32
# The longest sum inside one product. Partial sums then take at most the memory of the input.
_TERMS = 2 * _PANEL


def _panels(count: int) -> tuple[int, int]:
    """The number and width of equal panels that cover `count`."""
    panels = -(-count // _PANEL)
    return panels, -(-count // panels)


def _loop[State](count: int, step: Callable[[Array, State], State], state: State) -> State:
    return lax.fori_loop(np.int32(0), np.int32(count), step, state)


def _index(x: Array, axis: int) -> Array:
    """0, 1, ... along one of the last two axes of `x`."""
    shape = [1] * x.ndim
    shape[axis] = x.shape[axis]
    return lax.broadcasted_iota(np.int32, shape, x.ndim + axis)


def _take(x: Array, start: Array, size: int, axis: int) -> Array:
    return lax.dynamic_slice_in_dim(x, start, size, x.ndim + axis)


def _put(x: Array, part: Array, start: Array, axis: int) -> Array:
    return lax.dynamic_update_slice_in_dim(x, part, start, x.ndim + axis)


def _reflector(x: Array, j: Array) -> tuple[Array, Array, Array]:
    """LAPACK's v, tau and beta that zero the row `x` after its entry j."""
    index = _index(x, -1)
    x = jnp.where(index >= j, x, 0)
    changes = mat.size_of(jnp.where(index == j, x - x.real.astype(x.dtype), x)) != 0
    unit, inverse = mat.scales(x, -1)
    x = mat.times_real(x, inverse)
    alpha = jnp.where(index == j, x, 0).sum(-1, keepdims=True)
    norm = jnp.sqrt(mat.squared(x).sum(-1, keepdims=True))
    negative = lax.bitcast_convert_type(alpha.real, np.dtype(f"int{8 * norm.itemsize}")) < 0
    beta = jnp.where(negative, norm, -norm).astype(x.dtype)
    reflects = changes.any(-1, keepdims=True)
    v = jnp.where(index == j, 1, jnp.where(reflects & (index > j), x / (alpha - beta), 0))
    tau = jnp.where(reflects, (beta - alpha) / beta, 0)
    return v, tau, mat.times_real(jnp.where(reflects, beta, alpha), unit)


def _factor_panel(panel: Array, first: Array) -> tuple[Array, Array]:
    row, entry = _index(panel, -2), _index(panel, -1)

    def step(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        panel, taus = state
        x, j = _take(panel, i, 1, -2), first + i
        v, tau, beta = _reflector(x, j)
        weights = jnp.conj(tau) * (panel * jnp.conj(v)).sum(-1, keepdims=True)
        panel = jnp.where(row > i, panel - weights * v, panel)
        packed = jnp.where(entry < j, x, jnp.where(entry == j, beta, v))
        return _put(panel, packed, i, -2), _put(taus, tau, i, -1)

    return _loop(panel.shape[-2], step, (panel, jnp.zeros_like(panel[..., :1].mT)))


def _block_reflector(panel: Array, taus: Array, first: Array) -> tuple[Array, Array]:
    """V and T such that the product of a panel's reflectors is I - V T V^H."""
    below = mat.offsets(panel) - first
    v = jnp.where(below > 0, panel, (below == 0).astype(panel.dtype)).mT
    gram = mat.inner(v, v, _TERMS)

    def step(i: Array, t: Array) -> Array:
        tau = _take(taus, i, 1, -1)
        column = -tau * (t * _take(gram, i, 1, -1).mT).sum(-1, keepdims=True)
        return _put(t, jnp.where(_index(t, -2) == i, tau, column), i, -1)

    return v, _loop(gram.shape[-1], step, jnp.zeros_like(gram))


def _reflect(v: Array, t: Array, c: Array, conjugate: bool) -> Array:
    return c - product(v, product(adjoint(t) if conjugate else t, mat.inner(v, c, _TERMS)))


def reflectors(a: Array) -> tuple[Array, Array]:
    """Mode raw's result."""
    m, n = a.shape[-2:]
    panels, width = _panels(min(m, n))
    h = mat.pad(a.mT, max(n, panels * width), m)

    def step(p: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        h, taus = state
        first = p * width
        panel, tau = _factor_panel(_take(h, first, width, -2), first)
        if n > width:
            updated = _reflect(*_block_reflector(panel, tau, first), h.mT, True).mT
            h = jnp.where(_index(h, -2) >= first, updated, h)
        return _put(h, panel, first, -2), _put(taus, tau, first, -1)

    h, taus = _loop(panels, step, (h, jnp.zeros_like(h[..., :1].mT)))
    return h[..., :n, :], taus[..., 0, : min(m, n)]


def apply(h: Array, tau: Array, c: Array, *, adjoint: bool) -> Array:
    """Q C, or Q^H C."""
    panels, width = _panels(tau.shape[-1])
    h = mat.pad(h, panels * width, h.shape[-1])
    taus = mat.pad(tau[..., None, :], 1, panels * width)

    def step(p: Array, c: Array) -> Array:
        first = (p if adjoint else panels - 1 - p) * width
        v, t = _block_reflector(_take(h, first, width, -2), _take(taus, first, width, -1), first)
        return _reflect(v, t, c, adjoint)

    return _loop(panels, step, c)


def form_q(h: Array, tau: Array, columns: int) -> Array:
    """The leading columns of Q."""
    return apply(h, tau, mat.identity_like(mat.pad(h.mT, h.shape[-1], columns)), adjoint=False)


def solve(r: Array, b: Array, *, adjoint: bool) -> Array:
    """B R^-1, or B R^-H."""
    n = r.shape[-1]
    panels, width = _panels(n)
    size = panels * width
    r = mat.pad(mat.upper(r), size, size)
    r = jnp.where((mat.offsets(r) == 0) & (_index(r, -1) >= n), 1, r)
    r = mat.adjoint(r) if adjoint else r

    def ordered(i: Array, count: int) -> Array:
        return count - 1 - i if adjoint else i

    def eliminate(b: Array, x: Array, update: Array, first: Array) -> Array:
        pending = _index(b, -1) < first if adjoint else _index(b, -1) > first
        return _put(jnp.where(pending, b - update, b), x, first, -1)

    def panel_step(p: Array, b: Array) -> Array:
        first = ordered(p, panels) * width
        rows = _take(r, first, width, -2)
        block = _take(rows, first, width, -1)

        def column_step(i: Array, b: Array) -> Array:
            j = ordered(i, width)
            row = _take(block, j, 1, -2)
            x = _take(b, j, 1, -1) / _take(row, j, 1, -1)
            return eliminate(b, x, x * row, j)

        x = _loop(width, column_step, _take(b, first, width, -1))
        return eliminate(b, x, product(x, rows), first)

    return _loop(panels, panel_step, mat.pad(b, b.shape[-2], size))[..., :n]
