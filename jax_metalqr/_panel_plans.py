"""Plans for matrices that are factored by panels. `ffi/backends/panels.cc` defines the scopes."""

import dataclasses

from jax_metalqr._plan import Gpu, Problem
from jax_metalqr._tables import Table
from jax_metalqr._teams import Parameters, Team, divide_up, power_of_two, round_up, scoped

# The most rows that the backends of whole columns take.
TALLEST = 4096

_THREADS = 256  # of a team with a full tile: a core's registers hold no more
_SLOTS = 4  # columns of a thread: each entry of a vector then serves eight multiplications
_BLOCK = 128  # reflectors in a compact WY block


@dataclasses.dataclass(frozen=True)
class Planner:
    problem: Problem
    gpu: Gpu
    table: Table

    @property
    def batch(self) -> int:
        return self.problem.batch or 1 << 20

    @property
    def depth(self) -> int:
        """The rows of a thread with a full tile."""
        return self.table.tile_registers * 4 // self.problem.dtype.itemsize // _SLOTS

    def fits(self, height: int, row_threads: int) -> bool:
        return height <= row_threads * self.depth

    def team(self, height: int, threads: int, *, least: int = 8, slots: int = _SLOTS) -> Team:
        """Holds whole columns of this height, with at least `least` threads to each."""
        down = min(max(power_of_two(divide_up(height, self.depth)), least), _THREADS)
        rows = divide_up(height, down)
        rows = round_up(rows, 4) if rows > 4 else power_of_two(rows)  # so that shapes share kernels
        slots = max(min(slots, (_SLOTS + 1) * self.depth // rows - 1), 1)
        return Team(down, min(max(threads // down, 1), 16), rows, slots)

    def panel(self, height: int) -> Team:
        """As wide as a core holds, but no wider than the matrix."""
        team = self.team(height, _THREADS, least=8 if self.batch >= self.gpu.cores else 16)
        width = power_of_two(min(self.problem.rows, self.problem.columns))
        across = min(
            max(width // team.column_slots, 32 // team.row_threads, 1), team.column_threads
        )
        slots = min(divide_up(width, across), team.column_slots)
        return dataclasses.replace(team, column_threads=across, column_slots=slots)

    def update(self, height: int, columns: int, *, loops: int = 1) -> Parameters:
        """For apply.metal: full tiles if there are enough to fill the GPU, else narrower ones."""
        threads = 128 if self.fits(height, 16) else _THREADS
        for team in (
            self.team(height, threads),
            self.team(height, 128, least=16, slots=2),
            self.team(height, 128, least=32, slots=1),
        ):
            if team.columns <= columns and self.batch * columns >= self.gpu.cores * team.columns:
                break
        return self.applying(team, loops)

    def applying(self, team: Team, loops: int = 1) -> Parameters:
        """With as long a chunk as a thread can prefetch and scratch can hold."""
        size = self.problem.dtype.itemsize
        prefetched = self.depth * (2 if team.row_slots * team.column_slots <= self.depth else 1)
        held = (self.gpu.limits.scratch_bytes - 4096) // size // team.rows
        chunk = min(prefetched * team.column_threads // max(team.row_slots, 4), held, 16)
        return team.parameters(chunk=power_of_two(max(chunk, 1) + 1) // 2, loops=loops)

    def products(self, block: int = _BLOCK) -> Parameters:
        """For updates by compact WY blocks."""
        units = self.gpu.matrix_units and self.problem.dtype.name == "float32"
        roomy = self.gpu.limits.registers > 128
        row_blocks, column_blocks = {
            4: (4, 4 if units else 2),
            8: (2, 2 if roomy else 1),
            16: (2, 1),
        }[self.problem.dtype.itemsize]
        shape = {
            "down": 2,
            "across": 2,
            "depth": 16,
            "row_blocks": row_blocks,
            "column_blocks": column_blocks,
        }
        groups = divide_up(3 * self.gpu.cores, self.batch)
        short = scoped("short", {"row_blocks": 2, "column_blocks": min(column_blocks, 2)})
        return shape | short | {"block": block, "groups": groups, "units": int(units)}

    def tree(self, height: int, width: int) -> Parameters:
        """TSQR of panels this wide. Where leaves cannot fill the GPU, small ones end sooner."""
        across, slots = max(width // _SLOTS, 1), min(width, _SLOTS)
        most = min(_THREADS // across, 32)  # row threads
        # The root is a whole core's, and holds the head and the triangles of up to 16 leaves.
        root = Team(most, across, min(max(divide_up(17 * width, most), 4), self.depth), slots)
        leaf = Team(
            min(max(128 // across, 8 * width // self.depth), most), across, self.depth, slots
        )
        crowded = self.batch * height >= self.gpu.cores * leaf.rows
        if not crowded:
            rows = max(power_of_two(divide_up(height, root.rows // width - 1)), 8 * width)
            down = min(max(power_of_two(divide_up(rows, 16)), 32 // across), most)
            leaf = Team(down, across, min(divide_up(rows, down), self.depth), slots)
        narrow = Team(32, 4, divide_up(leaf.rows, 32), 1)
        down_team = self.applying(leaf if crowded else narrow)
        root_q = self.applying(Team(32, 4, divide_up(root.rows, 32), 1))
        return scoped(
            "panel",
            leaf.parameters()
            | scoped("root", root.parameters())
            | scoped("down", down_team | scoped("root", root_q)),
        )

    @property
    def widest_tree(self) -> int:
        """The widest panel whose leaves are still eight times as tall."""
        return power_of_two(int((_THREADS * _SLOTS * self.depth / 8) ** 0.5) + 1) // 2

    def level(self, height: int, *, lazy: bool, whole: bool) -> Parameters:
        """The steps at one height. `whole` keeps to teams of whole columns while there are any."""
        n, holds = self.problem.columns, self.holds(height)
        short = self.fits(height, self.table.tallest_update) or (whole and holds)
        if short or (n > self.widest_tree and self.fits(height, self.table.tallest_panel)):
            team = self.panel(height)
            steps, width = scoped("panel", team.parameters()), team.columns
        else:
            width = power_of_two(n) if n <= self.widest_tree else min(self.widest_tree, 32)
            steps = self.tree(height, width)

        inner = outer = {"row_threads": 0}  # no team, so products
        if short or (holds and n <= _BLOCK):
            span = 0 if lazy else 1 if self.batch < 8 else 4
            outer = self.update(
                height, max(width, n - height) if lazy else n, loops=4 if lazy else 1
            )
        else:
            span = 0 if lazy else max(self.block // width, 1)
        if holds and span > 1:
            inner = self.update(height, span * width // 2)
        return steps | scoped("inner", inner) | scoped("outer", outer) | {"span": span}

    @property
    def block(self) -> int:
        """Reflectors in a compact WY block: about a sixteenth of them all."""
        return min(max(power_of_two(self.problem.columns // 16), _BLOCK // 2), 2 * _BLOCK)

    def holds(self, height: int) -> bool:
        """Whether a team holds a column of this height, and scratch a reflector."""
        size = self.problem.dtype.itemsize
        return (
            height <= min(TALLEST, 2 * _THREADS * self.depth)
            and round_up(height, 4 * _THREADS) * size + 4096 <= self.gpu.limits.scratch_bytes
        )

    def factor(
        self, *, lazy: bool = False, whole: bool = False, blocks: bool = False
    ) -> Parameters:
        """The whole plan. `blocks` forms Q by products wherever it is."""
        m, n = self.problem.rows, self.problem.columns
        plan = self.level(m, lazy=lazy, whole=whole)
        by_products = not plan["outer.row_threads"]
        # Lower panels get teams of their own, in up to three levels.
        heights = [h for h in (2048, 1024, 512, 256, 128) if m - min(m, n) + 32 < h <= m * 3 // 4]
        for index, height in enumerate(heights[:3], start=1):
            plan |= scoped(index, self.level(height, lazy=lazy, whole=whole) | {"height": height})
        if not by_products and not blocks:
            inner = m if self.problem.mode == "complete" else min(m, n)
            plan |= scoped("q", self.update(m, inner, loops=4 if inner * 4 > m else 1))
        return plan | self.products(self.block) if by_products or blocks else plan

    def apply(self) -> Parameters:
        """For ormqr."""
        m, n = self.problem.rows, self.problem.columns
        across = min(power_of_two(divide_up(n, 2)), 8)
        down = min(power_of_two(divide_up(m, 4)), 32 // across)
        team = Team(down, across, power_of_two(divide_up(m, down)), divide_up(n, across))
        if team.column_slots <= _SLOTS and team.row_slots <= self.depth:
            return team.parameters(threads=128)
        if self.fits(m, self.table.tallest_update) or (self.holds(m) and n <= _BLOCK):
            return self.update(m, n, loops=4 if self.problem.reflectors * 4 > m else 1)
        return self.products()
