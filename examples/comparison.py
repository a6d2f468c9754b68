"""Checks and times an example beside plain JAX."""

import time
from collections.abc import Callable

import jax
import numpy as np


def compare(
    title: str, ours: Callable, plain: Callable, *arguments: object, tolerance: float = 1e-3
) -> None:
    """Prints the best of five times of each function. Raises if their results differ."""
    functions = [jax.jit(ours), jax.jit(plain)]
    results = [jax.tree.leaves(function(*arguments)) for function in functions]
    difference = np.max([abs(x - y).max() / abs(y).max() for x, y in zip(*results, strict=True)])
    if not difference <= tolerance:
        raise SystemExit(f"{title}: the results differ by {difference:.1e}")

    def milliseconds(function: Callable) -> float:
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        return (time.perf_counter() - start) * 1e3

    fast, slow = np.min([list(map(milliseconds, functions)) for _ in range(5)], axis=0)
    print(
        f"{title}: {fast:.2f} ms, plain JAX {slow:.2f} ms, {slow / fast:.1f}x; "
        f"relative difference {difference:.0e}"
    )
