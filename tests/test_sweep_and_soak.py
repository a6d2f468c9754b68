"""The long-running commands pass on the package, and fail on planted faults."""

import itertools
import sys
from fractions import Fraction

import numpy as np
import pytest
import soak
import sweep
import targets

from jax_metalqr import _measure

SWEEP = (sweep, "--calls", "4", "--longest", "20")
SOAK = (soak, "--calls", "60")


def fails(monkeypatch, command, *arguments):
    monkeypatch.setattr(sys, "argv", [command.__name__, *arguments])
    return command.main()


def after_each_call(monkeypatch, action):
    qr, count = targets.OnDevice.qr, itertools.count()
    monkeypatch.setattr(targets.OnDevice, "qr", lambda *a, **k: action(qr(*a, **k), next(count)))


@pytest.mark.parametrize("command", [SWEEP, SOAK], ids=["sweep", "soak"])
def test_one_wrong_result_fails_it(monkeypatch, command):
    assert not fails(monkeypatch, *command)
    wrong = 3 if command is SWEEP else 40
    after_each_call(monkeypatch, lambda results, i: [x + 1e-3 * (i == wrong) for x in results])
    assert fails(monkeypatch, *command)


@pytest.mark.parametrize("rows", [369, 3001])
def test_the_check_adds_no_rounding_of_its_own_to_a_sum_of_equal_terms(rows):
    q, eps = np.full((rows, 2), rows**-0.5), np.finfo("float64").eps
    q[:, 1] *= 1 + 100 * eps
    exact = [[float(rows * Fraction(x) * Fraction(y)) for x in q[0]] for y in q[0]]
    assert abs(_measure._exact_inner(q, q) - exact).max() <= eps
    a = np.ones((rows, 1))
    assert _measure.error(a, [q[:, :1], np.full((1, 1), rows**0.5)], "reduced") <= 2
    assert 190 < _measure.error(a, [q[:, 1:], np.full((1, 1), rows**0.5)], "reduced") < 210


def test_a_leak_fails_the_soak(monkeypatch):
    leaked = []
    after_each_call(monkeypatch, lambda results, _: leaked.append(np.ones(1 << 19)) or results)
    assert fails(monkeypatch, *SOAK)
