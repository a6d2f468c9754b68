"""All that differs between JAX releases, and all use of JAX's private names."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import dispatch, xla_bridge
from jax._src.interpreters import mlir
from jax._src.lax import linalg
from jax._src.numpy.linalg import QRResult
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import partial_eval
from jaxlib import xla_client

__all__ = ["QRResult"]

type Aval = Any  # jax.core.ShapedArray, whose attributes differ between releases

apply_primitive = dispatch.apply_primitive
geqrf_p = linalg.geqrf_p
ormqr_p: Primitive | None = getattr(linalg, "ormqr_p", None)

_PARTITIONS_BATCHES = hasattr(jax.ffi, "register_ffi_target_as_batch_partitionable")


def register_target(name: str, platform: str, stages: Mapping[str, Any]) -> None:
    """Registers a handler. One for the CPU is accepted or refused at once.

    `jax.ffi` would queue it, and a refusal would then stop JAX's CPU backend from starting.
    """
    if platform == "cpu":
        xla_client._xla.register_custom_call_target(name, stages, "Host", api_version=1)
    else:
        jax.ffi.register_ffi_target(name, stages, platform=platform)


def declare_batch_partitionable(name: str) -> None:
    if _PARTITIONS_BATCHES:
        jax.ffi.register_ffi_target_as_batch_partitionable(name)


def partitioning_attributes(axes: int, avals_in: Sequence[Aval], avals_out: Sequence[Aval]) -> dict:
    """Tells XLA's partitioners that a custom call may be split along its first `axes` axes."""
    shapes = [aval.shape for aval in (*avals_in, *avals_out)]
    if not _PARTITIONS_BATCHES or not all(map(is_static, shapes)):
        return {}
    from jax._src.custom_partitioning_sharding_rule import (
        sdy_sharding_rule_to_mlir,
        str_to_sdy_sharding_rule,
    )

    terms = [
        " ".join(f"b{j}" if j < axes else f"x{i}_{j}" for j in range(len(shape)))
        for i, shape in enumerate(shapes)
    ]
    types: list[Any] = [mlir.ir.RankedTensorType.get(s, mlir.ir.F32Type.get()) for s in shapes]
    count = len(avals_in)
    rule = str_to_sdy_sharding_rule(f"{', '.join(terms[:count])} -> {', '.join(terms[count:])}")
    return {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(axes)}),
        "sdy.sharding_rule": sdy_sharding_rule_to_mlir(rule, types[:count], types[count:]),
    }


def is_static(shape: Sequence[Any]) -> bool:
    return all(isinstance(size, int | np.integer) for size in shape)


def explicit_axes(x: Aval | jax.Array) -> tuple[Any, ...]:
    """For each axis, the explicit mesh axes that it is sharded over, or None."""
    if not hasattr(jax, "typeof"):
        return (None,) * x.ndim
    aval: Aval = jax.typeof(x) if isinstance(x, jax.Array) else x
    return (*aval.sharding.spec, *(None,) * x.ndim)[: x.ndim]


def with_core_shape(aval: Aval, axes: int, shape: Sequence[int], dtype: Any = None) -> Aval:
    """`aval` with all but its first `axes` axes replaced. Sharding and a weak type are kept."""
    changes = {"shape": (*aval.shape[:axes], *shape), "dtype": np.dtype(dtype or aval.dtype)}
    if hasattr(jax, "typeof"):
        spec = jax.sharding.PartitionSpec(*explicit_axes(aval)[:axes], *(None,) * len(shape))
        changes["sharding"] = jax.sharding.NamedSharding(aval.sharding.mesh, spec)
    return aval.update(**changes)


def register_dce_rule(
    primitive: Primitive, narrow: Callable[[Sequence[bool], JaxprEqn], JaxprEqn]
) -> None:
    """`narrow(used, eqn)` rewrites an equation of which at least one result is used."""

    def rule(used: list[bool], *rest: Any) -> tuple[list[bool], JaxprEqn | None]:
        eqn = rest[-1]  # some releases put an argument before it
        return [any(used)] * len(eqn.invars), narrow(used, eqn) if any(used) else None

    partial_eval.dce_rules[primitive] = rule


def known_platforms(platforms: Sequence[str]) -> list[str]:
    return [platform for platform in platforms if xla_bridge.is_known_platform(platform)]


def lowering_table(platform: str | None) -> dict[Primitive, Any]:
    """JAX's own table of rules for a platform, or of default rules."""
    return mlir._platform_specific_lowerings[platform] if platform else mlir._lowerings


def lowering_rule(primitive: Primitive, platform: str | None) -> Callable[..., Any]:
    """The rule that lowers a primitive on a platform now."""
    entry = lowering_table(platform).get(primitive) or lowering_table(None)[primitive]
    return getattr(entry, "rule", entry)
