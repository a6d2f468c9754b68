"""What counts as a right QR. docs/accuracy.md states the same in words."""

import cases
import numpy as np
import scipy.linalg
from arrays import adjoint

from jax_metalqr import _measure

LAPACK_THRESHOLD = 30  # that of LAPACK's own tests


def widened(x):
    return np.asarray(x, np.result_type(x, np.float64))


def floor(a):
    """The error that is allowed whatever LAPACK's is."""
    return (16 + 2 * min(max(a.shape), 4096) ** 0.5) * float(np.finfo(a.dtype).eps)


def _in_range(a, r, axis):
    """Both scaled exactly, so that the largest entries of `a` along `axis` are near 1."""
    a, r = widened(a), widened(r)
    largest = np.maximum(abs(a.real), abs(a.imag)).max(axis)
    scale = np.ldexp(1.0, 1 - np.frexp(np.where(largest > 0, largest, 1))[1].clip(-1000))
    return a * scale, r * scale


def errors(a, q, r):
    """The worst column's relative residual, and the largest entry of Q^H Q - I.

    Without Q, the worst entry of R^H R - A^H A, over twice the norms of its two columns.
    """
    a, r = _in_range(a, r, axis=0)
    norms = np.linalg.norm(a, axis=0).clip(1)
    if q is None:
        return np.array([abs((adjoint(r) @ r - adjoint(a) @ a) / np.outer(2 * norms, norms)).max()])
    q = widened(q)
    residual = np.linalg.norm(a - q @ r, axis=0) / norms
    return np.array([residual.max(), abs(adjoint(q) @ q - np.eye(q.shape[1])).max()])


def lapack_errors(a, with_q=True):
    with np.errstate(all="ignore"):
        q, r = scipy.linalg.qr(a, mode="economic")
        return errors(a, q if with_q else None, r)


def excess(a, q, r):
    """The error over its limit: the floor, or eight times LAPACK's error if that is larger."""
    ours = errors(a, q, r)
    if ours.max() <= floor(a):
        return ours.max() / floor(a)
    theirs = np.nan_to_num(lapack_errors(a, q is not None), posinf=0)
    return (ours / np.maximum(floor(a), 8 * theirs)).max()


def lapack_ratio(a, q, r):
    """The larger of xQRT01's ratios, |R - Q^H A| / (m |A| u) and |I - Q^H Q| / (m u)."""
    unit = len(a) * float(np.finfo(a.dtype).eps) / 2
    (a, r), q = _in_range(a, r, axis=None), widened(q)
    residual = np.linalg.norm(r - adjoint(q) @ a, 1) / (np.linalg.norm(a, 1) or 1)
    return max(residual, np.linalg.norm(np.eye(q.shape[1]) - adjoint(q) @ q, 1)) / unit


def _has_lapacks_signs(a, r):
    (packed, tau), _ = scipy.linalg.qr(widened(a), mode="raw")
    diagonal = np.diag(packed).real
    # From a pivot that is nearly zero on, rounding decides.
    unsure = (abs(tau.real - 1) < 1e-3) | (abs(diagonal) < 1e-3 * abs(diagonal).max()) & (tau != 0)
    sure = ~np.logical_or.accumulate(unsure) & (abs(diagonal) > 1e-3 * abs(diagonal).max())
    return (np.sign(np.diag(r).real) == np.sign(diagonal))[sure].all()


def fault(a, result, case, family=""):
    """What is wrong with one matrix's result, or None."""
    m, n = a.shape
    k = m if case.mode == "complete" else min(m, n)
    shapes = {"r": [(k, n)], "raw": [(n, m), (k,)]}.get(case.mode, [(m, k), (k, n)])
    if [(x.shape, x.dtype) for x in result] != [(shape, a.dtype) for shape in shapes]:
        return "wrong shape or dtype"
    if not all(np.isfinite(x).all() for x in result):
        return "not finite"
    q, r = _measure.factors(result, case.mode)
    if np.tril(r, -1).any() or np.diag(r).imag.any():
        return "R is not triangular with a real diagonal"
    if not (ratio := excess(a, q, r)) <= 1:
        return f"the error is {ratio:.3g} times the limit"
    if q is not None and not (ratio := lapack_ratio(a, q, r)) < LAPACK_THRESHOLD:
        return f"LAPACK's test ratio is {ratio:.3g}"
    if case.positive and (np.diag(r).real < 0).any():
        return "R's diagonal is negative"
    if not case.positive and family in cases.SIGNED and not _has_lapacks_signs(a, r):
        return "the signs are not LAPACK's"
    return None


def faults(batch, results, case, families=None):
    """The faults of a batch's results, each with its matrix's index and family."""
    families = families or [""] * len(batch)
    return [
        f"{case}, matrix {index} ({family}): {found}"
        for index, (family, a, *result) in enumerate(zip(families, batch, *results, strict=True))
        if (found := fault(a, result, case, family))
    ]
