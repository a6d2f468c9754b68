"""`install` and `uninstall`: swaps the rules of JAX's own QR primitives."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import JaxprEqn, Primitive
from jax.extend.core.primitives import qr_p
from jax.interpreters import ad, mlir, partial_eval

from jax_metalqr import _compat, _ormqr, _primitives
from jax_metalqr._arguments import DTYPES
from jax_metalqr._routing import VENDOR_PLATFORMS

_lock = threading.Lock()
# While installed: each table of JAX's that was changed, the key, and the entry that it had or None.
_originals: list[tuple[dict[Primitive, Any], Primitive, Any]] = []


def install() -> None:
    """Sends JAX's own QR through this package, so that code which calls JAX gains unedited.

    That covers `jax.numpy.linalg.qr`, `jax.scipy.linalg.qr` and `qr_multiply`, `jax.lax.linalg.qr`
    and `ormqr`, and all that is built on them. Pivoted QR stays with JAX. JAX's caches are cleared,
    so call it once, early, and not while another thread compiles.
    """
    with _lock:
        if _originals:
            return
        _replace_lowering(qr_p, lambda a, **params: _primitives.factor(a, _mode(params)))
        _replace_lowering(_compat.geqrf_p, _geqrf)
        if _compat.ormqr_p is not None:
            _replace_lowering(_compat.ormqr_p, lambda *xs, **kw: [_ormqr.multiply(*xs, **kw)])
        ad.primitive_jvps[qr_p] = functools.partial(_jvp, _save(ad.primitive_jvps, qr_p))
        _save(partial_eval.dce_rules, qr_p)
        _compat.register_dce_rule(qr_p, _without_unused_q)
        jax.clear_caches()


def uninstall() -> None:
    """Gives JAX its own QR back. It does nothing unless `install` was called."""
    with _lock:
        if not _originals:
            return
        while _originals:
            table, primitive, entry = _originals.pop()
            if entry is None:
                del table[primitive]
            else:
                table[primitive] = entry
        jax.clear_caches()


def _save(table: dict[Primitive, Any], primitive: Primitive) -> Any:
    _originals.append((table, primitive, table.get(primitive)))
    return table.get(primitive)


def _takes(operands: Sequence[Any], params: dict[str, Any]) -> bool:
    """Whether this package serves a call. All others keep JAX's rules."""
    matrices = operands[0], operands[-1]
    return (
        not params.get("pivoting")
        and operands[0].dtype.name in DTYPES
        and all(_compat.is_static(x.shape[-2:]) for x in matrices)
    )


def _mode(params: dict[str, Any]) -> str:
    return "complete" if params["full_matrices"] else "reduced"


def _geqrf(a: Array) -> list[Array]:
    h, tau = _primitives.factor(a, "raw")
    return [h.mT, tau]


def _replace_lowering(primitive: Primitive, ours: Callable[..., Sequence[Array]]) -> None:
    def rule(theirs: Callable[..., Any], ctx: Any, *operands: Any, **params: Any) -> Any:
        chosen = mlir.lower_fun(ours) if _takes(ctx.avals_in, params) else theirs
        return chosen(ctx, *operands, **params)

    for platform in [*_compat.known_platforms(VENDOR_PLATFORMS), None]:
        theirs = _compat.lowering_rule(primitive, platform)
        _save(_compat.lowering_table(platform), primitive)
        mlir.register_lowering(primitive, functools.partial(rule, theirs), platform)


def _jvp(theirs: Callable[..., Any], primals: Any, tangents: Any, **params: Any) -> Any:
    if not _takes(primals, params):
        return theirs(primals, tangents, **params)
    ours = ad.primitive_jvps[_primitives.factor_p]
    return ours(primals, tangents, mode=_mode(params), positive=False, backend=None)


def _without_unused_q(used: Sequence[bool], eqn: JaxprEqn) -> JaxprEqn:
    if used[0] or not _takes([eqn.invars[0].aval], eqn.params):
        return eqn
    params = {"mode": _mode(eqn.params), "positive": False, "backend": None}
    ours = eqn.replace(primitive=_primitives.factor_p, params=params)
    return _primitives.without_unused_q(used, ours)
