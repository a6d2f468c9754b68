"""The matrices that every backend is tested on."""

import dataclasses
import functools
import re

import numpy as np

DTYPES = ("float32", "complex64", "float64", "complex128")
# Every mode, with each choice of signs that it takes.
FORMS = (
    ("reduced", False),
    ("raw", False),
    ("complete", True),
    ("r", False),
    ("reduced", True),
    ("complete", False),
    ("r", True),
)


@dataclasses.dataclass(frozen=True)
class Case:
    """A call of `qr`, apart from its entries."""

    rows: int
    columns: int
    dtype: str = "float32"
    mode: str = "reduced"
    positive: bool = False

    def __str__(self):
        return f"{self.rows}x{self.columns}-{self.dtype}-{self.mode}" + "-positive" * self.positive

    @property
    def work(self):
        """About how many multiplications a matrix takes."""
        width = max(self.rows, self.columns) if self.mode == "complete" else self.columns
        return self.rows * width * min(self.rows, self.columns)


class Draw:
    """Random matrices of one shape, in double precision."""

    def __init__(self, case, seed):
        self.m, self.n, self.k = case.rows, case.columns, min(case.rows, case.columns)
        self.row, self.column = np.ogrid[: self.m, : self.n]
        self.complex = "complex" in case.dtype
        self.rng = np.random.default_rng(seed)
        info = np.finfo(case.dtype)
        self.eps, self.tiny, self.max = float(info.eps), float(info.tiny), float(info.max)
        self.decades = np.log10(self.max)

    def normal(self, *shape):
        parts = self.rng.standard_normal((2, *(shape or (self.m, self.n))))
        return parts[0] + 1j * parts[1] if self.complex else parts[0]

    def conditioned(self, condition):
        """Norm 1, with singular values that fall geometrically."""
        left, right = (np.linalg.qr(self.normal(size, self.k)).Q for size in (self.m, self.n))
        return left * np.geomspace(1, 1 / condition, self.k) @ right.conj().T

    def diagonal(self):
        phases = self.normal(self.m, 1)
        return np.eye(self.m, self.n) * phases / abs(phases) * np.geomspace(1, 0.5, self.n)

    def upper(self):
        return np.linalg.qr(self.conditioned(2), "r")

    def near_underflow(self):
        """Every column is kept as large as a square matrix's, above what flushing would harm."""
        x = self.conditioned(2)
        return x / (2 * np.linalg.norm(x, axis=0)).clip(max=1) * (self.tiny / self.eps / 4)

    def padded(self, x):
        return np.pad(x, [(0, self.m - x.shape[0]), (0, self.n - x.shape[1])])


FAMILIES = {
    "normal": lambda d: d.normal(),
    "ones": lambda d: np.ones((d.m, d.n)),
    "rank one": lambda d: d.normal(d.m, 1) @ d.normal(1, d.n),
    "identity": lambda d: np.eye(d.m, d.n),
    "zero": lambda d: np.zeros((d.m, d.n)),
    "upper": lambda d: np.triu(d.normal()),
    "lower": lambda d: np.tril(d.normal()),
    "banded": lambda d: d.normal() * (abs(d.row - d.column) <= 2),
    "permutation": lambda d: d.rng.permutation(np.eye(d.m, d.n)),
    "positive entries": lambda d: d.rng.random((d.m, d.n)),
    "zero columns": lambda d: d.normal() * (d.column % 3 != 1),
    "zero rows": lambda d: d.normal() * (d.row >= d.m // 2),
    "repeated columns": lambda d: d.normal()[:, np.arange(d.n) // 2],
    "half ones": lambda d: np.where(d.column < d.n // 2, d.normal(), 1),
    "repeated rows": lambda d: d.normal()[np.arange(d.m) % 3],
    "nearly collinear": lambda d: d.normal(d.m, 1) + 1e-4 * d.normal(),
    "nearly upper": lambda d: d.normal() * np.where(d.row > d.column, d.tiny**0.55, 1),
    "condition 1/eps": lambda d: d.conditioned(1 / d.eps),
    "graded rows": lambda d: d.normal() * np.logspace(0, -6, d.m)[:, None],
    "rising rows": lambda d: d.normal() * np.logspace(-0.7 * d.decades, 0, d.m)[:, None],
    "graded columns": lambda d: d.normal() * np.logspace(0.7 * d.decades, -0.7 * d.decades, d.n),
    "huge": lambda d: d.normal() * (d.max / 8 / d.m**0.5),
    "tiny": lambda d: d.normal() * (16 * d.tiny / d.eps),
    # The eight types that LAPACK tests its QR on (xLATB4).
    "LAPACK diagonal": Draw.diagonal,
    "LAPACK upper": lambda d: d.padded(d.upper()),
    "LAPACK lower": lambda d: d.padded(np.linalg.qr(d.conditioned(2).T, "r").T),
    "LAPACK condition 2": lambda d: d.conditioned(2),
    "LAPACK condition sqrt(0.1/eps)": lambda d: d.conditioned((0.1 / d.eps) ** 0.5),
    "LAPACK condition 0.1/eps": lambda d: d.conditioned(0.1 / d.eps),
    "LAPACK near underflow": Draw.near_underflow,
    "LAPACK near overflow": lambda d: d.conditioned(2) * (4 * d.eps / d.tiny),
}

# Where rounding cannot change a sign, so that LAPACK's are the only right ones.
SIGNED = ("normal", "identity", "upper", "LAPACK diagonal", "LAPACK upper", "LAPACK condition 2")

# Those that leave room to be scaled by a large factor, up or down.
UNSCALED = [
    name
    for name in FAMILIES
    if not re.search("huge|tiny|flow|graded columns|rising|nearly upper", name)
]


def matrices(case, names, seed=0):
    """A batch with one matrix of each named family."""
    draw = Draw(case, seed)
    return np.stack([FAMILIES[name](draw).astype(case.dtype) for name in names])


def families_within(work, case, seed=0):
    """As many families as that much work allows: the first three, and others by the seed."""
    names = list(FAMILIES)
    others = np.random.default_rng(seed).permutation(names[3:]).tolist()
    return (names[:3] + others)[: max(3, int(work / case.work))]


@functools.cache
def breakers():
    """Batches that other libraries have got wrong, by their case."""
    rng = np.random.default_rng(0)
    near_overflow = np.array([[[2e38, 1], [1e38, 2]]], "float32")
    largest_diagonal = rng.normal(0, 0.1, (1, 100, 100)) + np.finfo(float).max * np.eye(100)
    near_underflow = rng.choice([-1e-36, 1e-36], (1, 6, 4)) * rng.uniform(1, 3, (1, 6, 4))
    batches = [
        near_overflow,
        largest_diagonal,
        near_underflow.astype("float32"),
        matrices(Case(32, 32), ["ones", "ones"]),
        matrices(Case(600, 64), ["ones"]),
        matrices(Case(300, 200), ["rank one"]),
    ]
    return {Case(*a.shape[1:], a.dtype.name): a for a in batches}
