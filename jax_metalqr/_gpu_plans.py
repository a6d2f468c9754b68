"""Chooses a GPU backend and its kernel parameters."""

from jax_metalqr._plan import Gpu, Plan, Problem

BACKENDS = ("register", "threadgroup", "streaming", "blocked")


def plan(problem: Problem, gpu: Gpu, backend: str | None = None) -> Plan | None:
    """The fastest plan, of `backend` if one is named, or None if no kernel takes the problem."""
    return None


def reach(backend: str) -> str:
    """The shapes that a backend takes, in words."""
    raise NotImplementedError
