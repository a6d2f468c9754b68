"""What a call asks for, and how it will be run."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

import numpy as np

from jax_metalqr import _native


@dataclasses.dataclass(frozen=True)
class Problem:
    """A batch of equal problems. `ffi/problem.h` defines the operations."""

    operation: Literal["factor", "apply", "solve", "pullback", "tangents", "pseudo_inverse"]
    dtype: np.dtype  # float32, float64, complex64 or complex128
    batch: int | None  # None where it is not known yet
    rows: int
    columns: int
    mode: str = "reduced"
    reflectors: int = 0

    @property
    def q_columns(self) -> int:
        """Of the Q that a factorization forms, or 0 if it forms none."""
        widths = {"reduced": min(self.rows, self.columns), "complete": self.rows}
        return widths.get(self.mode, 0)

    @property
    def planned_batch(self) -> int:
        """A batch that is not known yet is planned as a large one."""
        return self.batch or 1 << 20

    @property
    def flops(self) -> float:
        """Roughly, the real arithmetic of one matrix."""
        m, n, k = self.rows, self.columns, min(self.rows, self.columns)
        counts = {
            "factor": 2 * k * (m * n - k * k / 3 + m * self.q_columns),
            "solve": m * n * n,
            **dict.fromkeys(["apply", "pseudo_inverse"], 4 * m * n * self.reflectors),
            **dict.fromkeys(["pullback", "tangents"], 6 * m * n * k),
        }
        return counts[self.operation] * (4 if self.dtype.kind == "c" else 1)

    @property
    def elements(self) -> int:
        """Roughly, of one matrix's operands and results."""
        m, n, k = self.rows, self.columns, min(self.rows, self.columns)
        counts = {
            "factor": m * n + k * n + m * self.q_columns,
            "solve": n * (2 * m + n),
            **dict.fromkeys(["apply", "pseudo_inverse"], m * (2 * n + self.reflectors)),
            **dict.fromkeys(["pullback", "tangents"], 6 * m * n),
        }
        return counts[self.operation]


@dataclasses.dataclass(frozen=True)
class Gpu:
    """A GPU that the shaders can run on."""

    name: str
    family: Literal["nvidia", "apple"]  # whose plans it gets
    cores: int
    limits: _native.Limits
    matrix_units: bool = True  # whether products may use them


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a call is run, and why."""

    backend: str
    device: str
    rule: str
    table: str = ""
    parameters: Mapping[str, int] = dataclasses.field(default_factory=dict, hash=False)
    workspace_bytes_per_matrix: int = 0
    method: str = ""  # as tuning tables name it

    def __str__(self) -> str:
        lines = {
            "backend": self.backend,
            "device": self.device,
            "parameters": ", ".join(f"{name}={value}" for name, value in self.parameters.items()),
            "workspace": f"{self.workspace_bytes_per_matrix} bytes a matrix",
            "rule": self.rule,
            "table": self.table,
        }
        return "\n".join(f"{name + ':':12}{text}" for name, text in lines.items() if text)

    def adding(self, **parameters: int) -> "Plan":
        """`named=1` makes a Metal handler raise where it would otherwise fall back to the CPU."""
        return dataclasses.replace(self, parameters={**self.parameters, **parameters})

    @property
    def attribute(self) -> str:
        """The parameters as a handler reads them."""
        items = {"version": _native.PLAN_VERSION, **self.parameters}
        return " ".join(f"{name}={value}" for name, value in items.items())
