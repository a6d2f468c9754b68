"""The long-running commands pass on the package, and fail on planted faults."""

import itertools
import sys

import numpy as np
import pytest
import soak
import sweep
import targets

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


def test_a_leak_fails_the_soak(monkeypatch):
    leaked = []
    after_each_call(monkeypatch, lambda results, _: leaked.append(np.ones(1 << 19)) or results)
    assert fails(monkeypatch, *SOAK)
