"""The measured constants behind the GPU plans. docs/backends.md gives the method."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Costs:
    """The cycles that a core spends on an on-chip kernel, for each of the things it counts."""

    multiply: float = 0.418
    shuffle: float = 1.46
    posted: float = 0.823
    handed: float = 1.0
    step: float = 27.4
    small_step: float = 24.8
    masked: float = 6.01
    entry: float = 17.8
    staged: float = 28.7
    wait: float = 8.07
    wait_per_level: float = 24.5
    wait_per_barrier: float = 171.0
    byte: float = 0.0252
    line: float = 0.264
    alone: float = 2.77


@dataclasses.dataclass(frozen=True)
class Table:
    """What a family of GPUs runs best."""

    name: str
    tile_registers: int  # of a thread, in a panel or an update
    # The registers that a core deals out, and the bounds at which one more SIMD-group fits.
    core_registers: int
    register_bounds: tuple[int, ...]
    core_scratch_bytes: int
    # Registers that an estimate may exceed a bound by. A few spills cost less than a lost group.
    spare_registers: int
    tallest_panel: int  # in row threads; TSQR takes over above
    tallest_update: int  # likewise for matrix products
    prefetch_kilobytes: int = 2048  # how far ahead small.metal asks for its input
    costs: Costs = Costs()


TABLES = {
    "nvidia": Table(
        name="Hopper",
        tile_registers=128,
        core_registers=65536,
        register_bounds=(80, 96, 128, 168, 255),
        core_scratch_bytes=227 * 1024,
        spare_registers=12,
        tallest_panel=64,
        tallest_update=32,
    ),
    # Timed on Hopper under Apple's limits. A core's registers are those of an M1's largest
    # threadgroup, 384 threads of 128.
    "apple": Table(
        name="Apple (an estimate)",
        tile_registers=64,
        core_registers=49152,
        register_bounds=(128,),
        core_scratch_bytes=64 * 1024,
        spare_registers=-4,
        tallest_panel=64,
        tallest_update=64,
    ),
}
