"""Registers the native handlers, and emits calls of them as `ffi/call.h` describes."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from jax_metalqr import _compat, _native


def _register() -> frozenset[str]:
    """The names of the targets, or none if this XLA refuses the handlers."""
    # The CPU's go first: XLA answers for those at once, and all share one API version.
    targets = sorted(_native.registrations(), key=lambda target: target[1] != "cpu")
    try:
        for name, platform, stages in targets:
            _compat.register_target(name, platform, stages)
    except jax.errors.JaxRuntimeError as error:
        warnings.warn(
            f"jax_metalqr: jax {jax.__version__} refuses the native handlers, so slower backends "
            f"serve. Install a jax_metalqr that was built for it. ({error})",
            RuntimeWarning,
            stacklevel=2,
        )
        return frozenset()
    names = frozenset(name for name, _, _ in targets)
    for name in names:
        _compat.declare_batch_partitionable(name)
    return names


TARGETS = _register()


def export_checks() -> list["jax.export.DisabledSafetyCheck"]:
    """The `disabled_checks` that let `jax.export.export` serialize calls of this package.

    The process that runs the exported program must import `jax_metalqr` first.
    """
    from jax import export  # in jax 0.5.0 it needs absl-py, which jax does not install

    return [export.DisabledSafetyCheck.custom_call(name) for name in sorted(TARGETS)]


def emit(
    ctx: mlir.LoweringRuleContext,
    target: str,
    operands: Sequence[Any],
    workspace_bytes: int,
    *,
    empty_first_result: bool = False,
    **attributes: Any,
) -> Sequence[Any]:
    """One custom call with the results of `ctx`, which XLA may split along the batch."""
    first: _compat.Aval = ctx.avals_in[0]
    axes = first.ndim - 2
    empty = [_compat.with_core_shape(first, axes, (0,))] if empty_first_result else []
    workspace = _compat.with_core_shape(first, axes, (workspace_bytes,), np.uint8)
    results = [*empty, *ctx.avals_out, workspace]
    rule = jax.ffi.ffi_lowering(
        target, extra_attributes=_compat.partitioning_attributes(axes, ctx.avals_in, results)
    )
    return list(rule(ctx.replace(avals_out=results), *operands, **attributes))[len(empty) : -1]
