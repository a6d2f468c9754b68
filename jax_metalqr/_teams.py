"""A team of threads that holds a tile in registers, as `shaders/tile.h` describes it."""

import dataclasses
from collections.abc import Mapping

type Parameters = dict[str, int]


def divide_up(x: int, y: int) -> int:
    return -(-x // y)


def round_up(x: int, y: int) -> int:
    return divide_up(x, y) * y


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def scoped(scope: str | int, parameters: Mapping[str, int]) -> Parameters:
    """Parameters that hold only within a scope of a plan."""
    return {f"{scope}.{name}": value for name, value in parameters.items()}


@dataclasses.dataclass(frozen=True)
class Team:
    row_threads: int
    column_threads: int
    row_slots: int
    column_slots: int

    @property
    def threads(self) -> int:
        return self.row_threads * self.column_threads

    @property
    def rows(self) -> int:
        return self.row_threads * self.row_slots

    @property
    def columns(self) -> int:
        return self.column_threads * self.column_slots

    @property
    def spreads_columns(self) -> bool:
        """Whether it has several SIMD-groups, each with whole columns."""
        return self.row_threads <= 32 < self.threads

    def parameters(self, **others: int) -> Parameters:
        return vars(self) | others
