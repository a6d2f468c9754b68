"""The rules of a tuning table, such as "lazy if column_bytes <= 4096 and batch_per_core >= 1"."""

import dataclasses
import functools
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jax_metalqr._plan import Problem

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def features(problem: Problem, cores: int) -> dict[str, float]:
    """What a condition may ask about. docs/tuning.md explains each."""
    m, n, size = problem.rows, problem.columns, problem.dtype.itemsize
    batch, width = problem.planned_batch, math.sqrt(m * min(m, n))
    return {
        "rows": m,
        "columns": n,
        "min": min(m, n),
        "max": max(m, n),
        "batch": batch,
        "batch_per_core": batch / cores,
        "scalar_bytes": size,
        "complex": problem.dtype.kind == "c",
        "column_bytes": m * size,
        "row_bytes": max(n, problem.q_columns) * size,
        "padding": math.ceil(n * size / 64) * 64 / (n * size),
        "entries": m * max(n, problem.q_columns),
        "matrix_kilobytes": m * n * size / 1024,
        "aspect": m / n,
        "q_columns": problem.q_columns,
        "raw": problem.mode == "raw",
        "width": width,
        "batch_width": batch * width,
        "call_gigaflops": batch * problem.flops / 1e9,
        "flops_per_byte": problem.flops / (problem.elements * size),
    }


FEATURES = tuple(features(Problem("factor", np.dtype("float32"), 1, 1, 1), 1))


@dataclasses.dataclass(frozen=True)
class Condition:
    feature: str
    comparison: str
    threshold: float

    def __str__(self) -> str:
        return f"{self.feature} {self.comparison} {self.threshold:.12g}"

    def holds(self, values: Mapping[str, Any]) -> Any:
        """For the features of one problem, or for arrays of them."""
        compare: Callable[[Any, Any], Any] = _COMPARISONS[self.comparison]
        return compare(values[self.feature], self.threshold)


@dataclasses.dataclass(frozen=True)
class Rule:
    choice: str
    conditions: tuple[Condition, ...] = ()

    def __str__(self) -> str:
        conditions = " and ".join(map(str, self.conditions))
        return f"{self.choice} if {conditions}" if conditions else self.choice


@functools.cache
def parse(text: str) -> Rule:
    choice, *conditions = re.split(r"\s+(?:if|and)\s+", text.strip())
    return Rule(choice, tuple(map(_condition, conditions)))


def _condition(text: str) -> Condition:
    found = re.fullmatch(r"(\w+)\s*([<>]=?)\s*(\d+\.?\d*(?:e[-+]?\d+)?)", text)
    if not found:
        raise ValueError(f"{text!r} is no condition such as 'rows <= 384'")
    if found[1] not in FEATURES:
        raise ValueError(f"{found[1]!r} is none of the features {', '.join(FEATURES)}")
    return Condition(found[1], found[2], float(found[3]))


def holding(rules: Iterable[str], values: Mapping[str, float]) -> Iterator[Rule]:
    """Those whose conditions all hold, in order."""
    return (r for r in map(parse, rules) if all(c.holds(values) for c in r.conditions))
