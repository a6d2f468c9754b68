"""The measured constants behind the GPU plans. docs/backends.md gives the method."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Costs:
    """Cycles for each thing that an on-chip kernel does. Fitted weights, not hardware facts."""

    multiply: float = 0.418  # a real multiplication and addition
    shuffle: float = 1.46  # a level of a sum across lanes
    posted: float = 0.823  # a word of a vector, through scratch
    handed: float = 1.0  # a word of a vector, by a shuffle
    step: float = 27.4  # finding a reflector in on_chip.metal
    small_step: float = 24.8  # and in small.metal
    masked: float = 6.01  # a row slot that a step masks
    entry: float = 17.8  # a word of the tile, read and written directly
    staged: float = 28.7  # and through scratch
    wait: float = 8.07  # the latency of a step
    wait_per_level: float = 24.5  # and of each level of its sums
    wait_per_barrier: float = 171.0  # and of each of its barriers
    byte: float = 0.0252  # of device memory
    line: float = 0.264  # a direct access to a line of it
    alone: float = 2.77  # how much longer a SIMD-group takes to issue with none beside it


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
    # The 8 x 8 blocks of a product that a SIMD-group sums without matrix units, by bytes a scalar.
    plain_blocks: dict[int, int]
    # Millions of multiplications from which a product without matrix units goes to the device's
    # BLAS, or 0 for never. With them, the kernel is as fast as cuBLAS, and more accurate.
    library_millions: int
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
        plain_blocks={4: 8, 8: 4, 16: 2},
        library_millions=16,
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
        plain_blocks={4: 8, 8: 2, 16: 2},
        library_millions=0,
    ),
}
