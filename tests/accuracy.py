"""What counts as a right QR. docs/accuracy.md states the same in words."""

import cases
import numpy as np
import scipy.linalg
from arrays import adjoint

from jax_metalqr import _measure

LAPACK_THRESHOLD = 30  # that of LAPACK's own tests


def widened(x):
    return np.asarray(x, np.result_type(x, np.float64))


def lapack_ratio(a, q, r):
    """The larger of xQRT01's ratios, |R - Q^H A| / (m |A| u) and |I - Q^H Q| / (m u)."""
    unit = len(a) * float(np.finfo(a.dtype).eps) / 2
    scale = float(abs(a).max()) or 1
    a, r = widened(a) / scale, r / scale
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
    if not (ratio := _measure.error_over_limit(a, result, case.mode)) <= 1:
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
