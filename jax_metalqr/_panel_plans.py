"""Plans for matrices that are factored by panels. `ffi/backends/panels.cc` defines the scopes."""

import enum

from jax_metalqr._step_plans import Steps
from jax_metalqr._teams import Parameters, power_of_two, scoped

_BLOCKS = 64, 256  # the fewest and the most reflectors in a compact WY block
_TREE_WIDTH = 32  # of a TSQR panel among others
_NO_TEAM = {"row_threads": 0}  # so the step is done by products


class Updates(enum.Enum):
    """How reflectors reach the columns to their right."""

    LAZY = enum.auto()  # in registers, each panel when its turn comes
    STREAMED = enum.auto()  # in registers, all columns at once
    PRODUCTS = enum.auto()  # by compact WY blocks
    FASTEST = enum.auto()  # streamed where that is faster, else by products


def factor(steps: Steps, updates: Updates) -> Parameters:
    """Columns that no team holds are updated by products, whatever `updates` says."""
    m, n = steps.problem.rows, steps.problem.columns
    k = min(m, n)
    plan = _level(steps, m, updates)
    # Lower panels get teams of their own, in up to three levels.
    heights = [h for h in (2048, 1024, 512, 256, 128) if m - k + 32 < h <= m * 3 // 4]
    for index, height in enumerate(heights[:3], start=1):
        plan |= scoped(index, _level(steps, height, updates) | {"height": height})
    if not plan["outer.row_threads"]:
        return plan | steps.products(_block(n))
    return plan | scoped("q", steps.update(m, m if steps.problem.mode == "complete" else k, k))


def apply(steps: Steps) -> Parameters:
    """For ormqr."""
    m, n, k = steps.problem.rows, steps.problem.columns, steps.problem.reflectors
    if narrow := steps.narrow():
        return narrow
    return steps.update(m, n, k) if _streams_faster(steps, m) else steps.products(_block(k))


def _block(columns: int) -> int:
    """Wide enough for quick products, and narrow enough that few updates fall inside it."""
    return min(max(power_of_two(columns // 16), _BLOCKS[0]), _BLOCKS[1])


def _streams_faster(steps: Steps, height: int) -> bool:
    """Whether updates in registers beat products, which need many columns to repay V^H V."""
    few_columns = steps.problem.columns <= 2 * _BLOCKS[0]
    return steps.fits(height, steps.table.tallest_update) or (few_columns and steps.holds(height))


def _level(steps: Steps, height: int, updates: Updates) -> Parameters:
    """The steps while at most `height` rows are left."""
    n, lazy = steps.problem.columns, updates is Updates.LAZY
    whole = updates in (Updates.LAZY, Updates.STREAMED) and steps.holds(height)
    one_tree = n <= steps.widest_tree
    tallest = steps.table.tallest_update if one_tree else steps.table.tallest_panel
    if whole or steps.fits(height, tallest):
        team = steps.panel(height)
        panel, width = team.parameters(), team.columns
    else:
        width = power_of_two(n) if one_tree else min(steps.widest_tree, _TREE_WIDTH)
        panel = steps.tree(height, width)

    streamed = whole or (updates is Updates.FASTEST and _streams_faster(steps, height))
    if lazy:
        span = 0
        outer = steps.update(height, max(width, n - height), n) if streamed else _NO_TEAM
    elif streamed:
        # A few matrices wait on each update; many gain from passing over memory less often.
        span, outer = 1 if steps.problem.planned_batch < 8 else 4, steps.update(height, n, 0)
    else:
        span, outer = max(_block(n) // width, 1), _NO_TEAM
    held = span > 1 and steps.holds(height)
    inner = steps.update(height, span * width // 2, 0) if held else _NO_TEAM
    return scoped("panel", panel) | scoped("inner", inner) | scoped("outer", outer) | {"span": span}
