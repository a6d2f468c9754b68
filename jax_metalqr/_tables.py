"""Tuning tables: their format, the built-in ones, and the user's. docs/tuning.md describes them."""

import functools
import importlib.resources
import json
import os
import pathlib
import re
import tempfile
import warnings
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

import msgspec
import platformdirs

from jax_metalqr import _native, _rules
from jax_metalqr._plan import Gpu, Problem

FORMAT = 1

# For the digests of released kernels, that of later ones for which their tables still hold.
_CARRIED_OVER = dict.fromkeys(["f92dffa200d2", "718af1725ad1"], "b2c9545e273e")

Weight = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Registers = Annotated[int, msgspec.Meta(ge=32, le=255)]


class _Record(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Costs(_Record, frozen=True, omit_defaults=True):
    """Cycles for each thing that an on-chip kernel does. Fitted weights, not hardware facts."""

    multiply: Weight  # a real multiplication and addition
    shuffle: Weight  # a level of a sum across lanes
    posted: Weight  # a word of a vector, through scratch
    handed: Weight  # a word of a vector, by a shuffle
    step: Weight  # finding a reflector in on_chip.metal
    small_step: Weight  # and in small.metal
    reflector: Weight  # a word of one that small.metal writes out
    masked: Weight  # a row slot that a step masks
    entry: Weight  # a word of the tile, read and written directly
    staged: Weight  # and through scratch
    wait: Weight  # the latency of a step
    wait_per_level: Weight  # and of each level of its sums
    wait_per_barrier: Weight  # and of each of its barriers
    byte: Weight  # of device memory
    line: Weight  # a direct access to a line of it
    partial: Weight  # and what a write adds to that, if it fills no sector
    alone: Weight  # how much longer a SIMD-group takes to issue with none beside it
    # A table may leave these out.
    broadcast: Weight = 0  # what `posted` adds where one SIMD-group serves the others
    uneven: Weight = 0  # what `multiply` adds where SIMD-groups do not come in fours
    exchanged: Weight = 0  # a word that changes threads on its way to or from memory
    unpadded: Weight = 0  # a word that is staged with no gap between matrices
    straddling: Weight = 0  # a write of small.metal that starts within a sector
    wait_for_code: Weight = 0  # the first fetch of an instruction


class Core(_Record, frozen=True):
    """What a GPU's core is like. `tune` leaves these as they are."""

    registers: Annotated[int, msgspec.Meta(ge=16384, le=1 << 20)]
    # A thread's registers at which one more SIMD-group fits.
    register_bounds: Annotated[tuple[Registers, ...], msgspec.Meta(min_length=1)]
    # Registers that an estimate may exceed a bound by. A few spills cost less than a lost group.
    spare_registers: Annotated[int, msgspec.Meta(ge=-16, le=64)]
    scratch_bytes: Annotated[int, msgspec.Meta(ge=16384, le=1 << 24)]
    # The 8 x 8 blocks of a product that a SIMD-group sums without matrix units, for scalars of 4, 8
    # and 16 bytes.
    plain_blocks: tuple[Literal[2, 4, 8], Literal[2, 4, 8], Literal[2, 4, 8]]
    # Millions of multiplications from which a product without matrix units goes to the device's
    # BLAS, or 0 for never. With them, the kernel is as fast as cuBLAS, and more accurate.
    library_millions: Annotated[int, msgspec.Meta(ge=0, le=1 << 20)]
    prefetch_kilobytes: Annotated[int, msgspec.Meta(ge=0, le=1 << 16)]  # in small.metal


class Table(_Record, frozen=True, kw_only=True):
    """For each decision, rules in order. The first that holds and can serve decides."""

    CHOICES: ClassVar[dict[str, tuple[str, ...]]]
    KERNELS: ClassVar[str]

    format: int
    name: str
    source: str
    devices: tuple[str, ...]  # parts of the names of those that it was measured for
    kernels: str  # the digest of the sources of those that it was measured on
    barred: tuple[str, ...]  # methods whose factorizations were wrong
    rules: dict[str, tuple[str, ...]]

    def __post_init__(self) -> None:
        if set(self.rules) != set(self.CHOICES):
            raise ValueError(f"`rules` must have exactly the keys {', '.join(self.CHOICES)}")
        for decision, texts in self.rules.items():
            rules, choices = list(map(_rules.parse, texts)), self.CHOICES[decision]
            _check_among(choices, [rule.choice for rule in rules], decision)
            if not rules or rules[-1].conditions:
                raise ValueError(f"the last rule for {decision} must have no condition")
        _check_among(self.CHOICES["method"], list(self.barred), "barred")

    @property
    def barred_kernels(self) -> list[str]:
        """JAX's own QR can miss the limit on long columns. Ours must not."""
        return [method for method in self.barred if method != "vendor"]

    def holding(self, decision: str, problem: Problem, cores: int) -> Iterator[_rules.Rule]:
        return _rules.holding(self.rules[decision], _rules.features(problem, cores))

    def methods(self, problem: Problem, cores: int) -> Iterator[tuple[str, str]]:
        """(method, rule): those that the rules name, and then the others as a last resort."""
        found: dict[str, str] = {}
        for rule in self.holding("method", problem, cores):
            found.setdefault(rule.choice, str(rule))
        for method in self.CHOICES["method"]:
            found.setdefault(method, f"{method}, as no rule's choice serves")
        return (pair for pair in found.items() if pair[0] not in self.barred)

    def with_rules(self, **rules: tuple[str, ...]) -> Self:
        return msgspec.structs.replace(self, rules=self.rules | rules)


def _check_among(choices: tuple[str, ...], given: list[str], place: str) -> None:
    for choice in given:
        if choice not in choices:
            raise ValueError(f"{choice!r} in {place} is none of {', '.join(choices)}")


class CpuTable(Table, frozen=True):
    CHOICES: ClassVar = {"method": (*_native.CPU_KERNELS, "vendor")}
    KERNELS: ClassVar = _native.CPU_DIGEST


class GpuTable(Table, frozen=True):
    CHOICES: ClassVar = {
        "device": ("gpu", "cpu"),
        "method": ("on_chip", "streamed", "lazy", "mixed", "products", "vendor"),
        "tile_registers": ("32", "64", "128", "144"),
        "panel_width": ("16", "32", "64"),
        "span": ("1", "2", "4", "8"),
        "block": ("32", "64", "128", "256"),
        "tallest_panel": ("32", "64", "128"),
        "tallest_update": ("16", "32", "64"),
    }
    KERNELS: ClassVar = _native.GPU_DIGEST

    core: Core
    costs: Costs

    def cores_of(self, gpu: Gpu) -> int:
        """For the rules. Those of a GPU that was not measured count twice, which errs towards
        spreading a matrix over the grid: that costs little where it is wrong, and idle cores much.
        """
        return gpu.cores * (1 if any(part in gpu.name for part in self.devices) else 2)


def decode[AnyTable: Table](data: bytes, kind: type[AnyTable]) -> AnyTable:
    document = json.loads(data)
    if isinstance(document, dict) and document.get("format", FORMAT) != FORMAT:
        raise ValueError(f"its format is {document['format']!r}, and this release reads {FORMAT}")
    return msgspec.convert(document, kind)


@functools.cache
def built_in[AnyTable: Table](name: str, kind: type[AnyTable]) -> AnyTable:
    return decode(
        (importlib.resources.files(__package__) / f"tables/{name}.json").read_bytes(), kind
    )


def nearest_to(gpu: Gpu) -> GpuTable:
    return built_in("hopper" if gpu.family == "nvidia" else "apple", GpuTable)


def nearest_to_cpu() -> CpuTable:
    return built_in("x86-64", CpuTable)


def user_path(device: str) -> pathlib.Path:
    """Where `tune` keeps the table of a device."""
    folder = os.environ.get("JAX_METALQR_TABLES") or platformdirs.user_config_path("jax_metalqr")
    return pathlib.Path(folder, re.sub(r"[^a-z0-9]+", "-", device.lower()).strip("-") + ".json")


def for_device[AnyTable: Table](device: str, nearest: AnyTable) -> AnyTable:
    """The user's table for a device, if there is a sound one, or else `nearest`."""
    path = user_path(device)
    try:
        table = decode(path.read_bytes(), type(nearest))
        if _CARRIED_OVER.get(table.kernels, table.kernels) != table.KERNELS:
            raise ValueError(f"it was measured on kernels {table.kernels}, not {table.KERNELS}")
    except FileNotFoundError:
        return nearest
    except (OSError, ValueError, RecursionError) as cause:
        warnings.warn(
            f"jax_metalqr: using the built-in table, because {path} cannot serve: {cause}. "
            "Run `python -m jax_metalqr tune` again, or mend or delete the file.",
            RuntimeWarning,
            stacklevel=2,
        )
        return nearest
    return msgspec.structs.replace(table, name=f"{table.name}, from {path}")


def save(table: Table, path: pathlib.Path) -> None:
    """Replaces the file in one step, so that an interruption leaves the old one whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = pathlib.Path(folder, path.name)
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(table), indent=2) + b"\n")
        draft.replace(path)
