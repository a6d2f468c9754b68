"""Parameters for each kind of step in `ffi/backends/steps.h`."""

import dataclasses
import functools
import math

from jax_metalqr._plan import Gpu, Problem
from jax_metalqr._tables import GpuTable
from jax_metalqr._teams import Parameters, Team, divide_up, power_of_two, round_up, scoped

TALLEST = 4096  # the most rows that a team of whole columns is given

_THREADS = 256  # of a team with full tiles: a core's registers hold no more
_SLOTS = 4  # columns of a full tile, so that each entry of a vector serves eight multiplications
_SPARE_SCRATCH = 4096  # bytes beside the mailboxes, for partial sums
# A leaf is at least this many times as tall as wide, so that the levels above it are small.
_LEAF_ASPECT = 8
_LEAST_ASPECT = 4  # that `ffi/backends/tree.cc` takes
_SHARED_FLOPS = 1 << 30  # some 600 x 600
_SHARED_ROWS = 128  # the least height of a team that short calls share


@dataclasses.dataclass(frozen=True)
class Steps:
    problem: Problem
    gpu: Gpu
    table: GpuTable

    def choice(self, decision: str) -> int:
        """The table's. To apply reflectors, it is that of the factorization that made them."""
        problem = self.problem
        if problem.operation == "apply":
            problem = dataclasses.replace(problem, operation="factor", columns=problem.reflectors)
        return int(
            next(self.table.holding(decision, problem, self.table.cores_of(self.gpu))).choice
        )

    @functools.cached_property
    def depth(self) -> int:
        """The rows of a full tile. It leaves a thread half of its registers, or 100."""
        limit = self.gpu.limits.registers
        registers = min(self.choice("tile_registers"), max(limit // 2, limit - 100))
        return registers * 4 // self.problem.dtype.itemsize // _SLOTS

    @property
    def shares_kernels(self) -> bool:
        """Whether the call waits on latency, and is too short to repay kernels of its own."""
        work = self.problem.planned_batch * self.problem.flops
        return work < _SHARED_FLOPS and not self.fills_gpu(1)

    @property
    def widest_tree(self) -> int:
        """The widest panel whose leaves a team holds."""
        return _power_of_two_below(math.isqrt(_THREADS * _SLOTS * self.depth // _LEAF_ASPECT))

    def flat_leaf(self) -> Team | None:
        """For a wider matrix, if flatter leaves can still hold all its columns."""
        team = self._across_all_columns(_THREADS)
        if team.rows < _LEAST_ASPECT * self.problem.columns:
            return None
        # Where cores idle, the chain of levels counts, and that of the widest teams is too long.
        widest = team.column_slots > _SLOTS + 1
        return None if widest and not self.fills_gpu(self.problem.rows / team.rows) else team

    def fills_gpu(self, groups_per_matrix: float) -> bool:
        return self.problem.planned_batch * groups_per_matrix >= self.gpu.cores

    def fits(self, height: int, row_threads: int) -> bool:
        """Whether this many threads with full tiles hold a column."""
        return height <= row_threads * self.depth

    def holds(self, height: int) -> bool:
        """Whether any team holds a column of this height, and scratch a reflector."""
        height = self._padded(height)
        mailbox = round_up(height, 4 * _THREADS) * self.problem.dtype.itemsize
        return (
            height <= min(TALLEST, 2 * _THREADS * self.depth)
            and mailbox + _SPARE_SCRATCH <= self.gpu.limits.scratch_bytes
        )

    def panel(self, height: int) -> Team:
        """As wide as a core holds, but no wider than the matrix."""
        team = self._team(height, _THREADS, least=8 if self.fills_gpu(1) else 16)
        width = self.choice("panel_width")
        if not self.shares_kernels:
            width = min(power_of_two(min(self.problem.rows, self.problem.columns)), width)
        simd_group = divide_up(32, team.row_threads)  # in column threads; a team has whole ones
        groups = max(width // team.column_slots // simd_group, 1)
        across = min(groups * simd_group, team.column_threads)
        slots = min(divide_up(width, across), team.column_slots)
        return dataclasses.replace(team, column_threads=across, column_slots=slots)

    def update(self, height: int, columns: int, reflectors: int) -> Parameters:
        """For apply.metal: full tiles if there are enough to fill the GPU, else narrower ones."""
        teams = (
            self._team(height, 128 if self.fits(height, 16) else _THREADS, least=8),
            self._team(height, 128, least=16, slots=2),
            self._team(height, 128, least=32, slots=1),
        )
        full = (t for t in teams if t.columns <= columns and self.fills_gpu(columns / t.columns))
        # Shorter loops repay their code where the reflectors' zeros reach a good way down.
        return self._applying(next(full, teams[-1]), loops=4 if 4 * reflectors > height else 1)

    def narrow(self) -> Parameters | None:
        """For narrow.metal, if a team within a SIMD-group holds the whole problem."""
        m, n = self.problem.rows, self.problem.columns
        across = min(power_of_two(divide_up(n, 2)), 8)
        down = min(power_of_two(divide_up(m, 4)), 32 // across)
        team = Team(down, across, power_of_two(divide_up(m, down)), divide_up(n, across))
        fits = team.column_slots <= _SLOTS and team.row_slots <= self.depth
        return team.parameters(threads=128) if fits else None

    def tree(self, height: int, width: int) -> Parameters:
        """TSQR of a panel. Where full leaves would not fill the GPU, smaller ones end sooner."""
        depth = _power_of_two_below(self.depth)
        across, columns = max(width // _SLOTS, 1), min(width, self.problem.columns)
        slots = divide_up(columns, across)
        # Half as many threads across a wide panel are faster, if one more slot makes up for them.
        halved = across >= 16 and 2 * columns <= across * (_SLOTS + 1)
        if halved and self.fills_gpu(height / (_LEAF_ASPECT * width)):
            leaf, root = self._across_all_columns(128), self._across_all_columns(_THREADS)
            return self.tree_of(leaf, root, leaf)
        most = min(_THREADS // across, 32)  # row threads
        # The root holds the head and the triangles of up to 16 leaves.
        root = Team(most, across, min(max(divide_up(17 * width, most), 4), depth), slots)
        down = min(max(128 // across, _LEAF_ASPECT * width // depth), most)
        leaf = walker = Team(down, across, depth, slots)
        if not self.fills_gpu(height / leaf.rows):
            rows = power_of_two(divide_up(height, root.rows // width - 1))
            rows = max(rows, _LEAF_ASPECT * width)
            down = power_of_two(divide_up(rows, min(depth, 16)))
            down = min(max(down, 32 // across), most)
            leaf = Team(down, across, min(divide_up(rows, down), depth), slots)
            walker = _thin(leaf.rows)
        return self.tree_of(leaf, root, walker)

    def tree_of(self, leaf: Team, root: Team, walker: Team) -> Parameters:
        """`walker` takes the leaves' reflectors on the way down."""
        descent = self._applying(walker) | scoped("root", self._applying(_thin(root.rows)))
        return leaf.parameters() | scoped("root", root.parameters()) | scoped("down", descent)

    def products(self) -> Parameters:
        """For compact WY blocks."""
        size = self.problem.dtype.itemsize
        units = self.gpu.matrix_units and size == 4
        blocks = 16 if units else self.table.core.plain_blocks[size // 8]
        row_blocks = 4 if blocks >= 8 else 2
        column_blocks = blocks // row_blocks
        short = {"row_blocks": 2, "column_blocks": min(column_blocks, 2)}
        return scoped("short", short) | {
            "block": self.choice("block"),
            "down": 2,
            "across": 2,
            "row_blocks": row_blocks,
            "column_blocks": column_blocks,
            "depth": 16,
            "units": int(units),
            "groups": divide_up(3 * self.gpu.cores, self.problem.planned_batch),
            "library": 0 if units else self.table.core.library_millions,
        }

    def _across_all_columns(self, threads: int) -> Team:
        """As tall as can be, with up to two more slots than usual."""
        across = power_of_two(divide_up(self.problem.columns, _SLOTS + 2))
        slots = divide_up(self.problem.columns, across)
        rows = (_SLOTS + 1) * self.depth // (slots + 1)  # the vector takes a column's registers
        return Team(min(threads // across, 32), across, rows, slots)

    def _padded(self, height: int) -> int:
        return max(power_of_two(height), _SHARED_ROWS) if self.shares_kernels else height

    def _team(self, height: int, threads: int, *, least: int, slots: int = _SLOTS) -> Team:
        """Holds whole columns of this height, with at least `least` threads to each."""
        height = self._padded(height)
        down = min(max(power_of_two(divide_up(height, self.depth)), least), _THREADS)
        rows = divide_up(height, down)
        rows = round_up(rows, 4) if rows > 4 else power_of_two(rows)  # so that shapes share kernels
        # The vector takes a column's registers. Where they are few, sums across SIMD-groups take
        # another's, if they are complex or if ormqr keeps its scales beside them.
        crowded = self.problem.dtype.kind == "c" or self.problem.operation == "apply"
        tight = down > 32 and crowded and self.gpu.limits.registers <= 128
        slots = max(min(slots, (_SLOTS + 1) * self.depth // rows - 1 - tight), 1)
        return Team(down, min(max(threads // down, 1), 16), rows, slots)

    def _applying(self, team: Team, loops: int = 1) -> Parameters:
        """With as long a chunk as a thread can fetch ahead and scratch can hold."""
        ahead = _power_of_two_below(self.depth) * (
            2 if team.row_slots * team.column_slots <= self.depth else 1
        )
        room = (self.gpu.limits.scratch_bytes - _SPARE_SCRATCH) // self.problem.dtype.itemsize
        chunk = min(ahead * team.column_threads // max(team.row_slots, 4), room // team.rows, 16)
        return team.parameters(chunk=_power_of_two_below(max(chunk, 1)), loops=loops)


def _thin(rows: int) -> Team:
    """A SIMD-group for each column: the least latency."""
    return Team(32, 4, divide_up(rows, 32), 1)


def _power_of_two_below(at_most: int) -> int:
    return 1 << at_most.bit_length() - 1
