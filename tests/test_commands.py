import json

import jax.numpy as jnp
import numpy as np
import pytest

from jax_metalqr import _check, _measure, _peers, _qr
from jax_metalqr.__main__ import main


@pytest.mark.parametrize("mode", ["reduced", "complete", "r", "raw"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(9, 5), (5, 9)])
def test_error_passes_lapack_and_fails_a_small_slip(shape, dtype, mode):
    a = _measure.random_matrices(shape, dtype) * np.finfo(dtype).max ** 0.9
    result = _measure.lapack(a, mode)
    assert _measure.error_over_limit(a, result, mode) <= 1
    for slip in (1 + 1000 * np.finfo(dtype).eps, np.nan):
        wrong = [result[0] * slip, *result[1:]]
        assert _measure.error_over_limit(a, wrong, mode) > 1


def test_error_sees_a_column_whose_norm_overflows():
    a = np.full((4, 1), np.finfo("float64").max)
    assert _measure.error_over_limit(a, [np.full((4, 1), 0.5), a[:1]], "reduced") > 1


def test_check_passes(capsys):
    assert main(["check", "cpu"]) == 0
    assert "9 of 9" in capsys.readouterr().out


@pytest.mark.parametrize(("factor", "cause"), [(1.001, "times its limit"), (-1, "signs of R")])
def test_check_fails_on_a_wrong_backend(monkeypatch, capsys, factor, cause):
    right = _qr.qr
    monkeypatch.setattr(_check, "_CASES", _check._CASES[:2])
    monkeypatch.setattr(
        _qr, "qr", lambda a, mode, backend: right(a * factor, mode, backend=backend)
    )
    assert main(["check", "cpu"]) == 1
    assert cause in capsys.readouterr().out


def test_bench_writes_a_table_json_and_a_plot(tmp_path, capsys):
    files = ["--json", str(tmp_path / "out.json"), "--plot", str(tmp_path / "out.png")]
    assert main(["bench", "3x8x5", "4x6", "--mode", "raw", *files]) == 0
    assert "1x4x6" in capsys.readouterr().out
    first, second = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (first["shape"], second["shape"]) == ([3, 8, 5], [1, 4, 6])
    assert all(first["timings"][name]["accurate"] for name in ("jax_metalqr", "jnp.linalg.qr"))
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_bench_fails_on_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(_peers, "qr", lambda a, mode, backend: jnp.linalg.qr(2 * a, mode))
    assert main(["bench", "4x4"]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_bench_reports_a_refused_shape(capsys):
    assert main(["bench", "4000000000x2"]) == 1
    assert "jax_metalqr failed on 1x4000000000x2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bench", "8"], "is no shape"),
        (["bench", "0x4x4"], "is no shape"),
        (["bench", "--json", "no/such/folder/out.json"], "cannot write"),
        (["bench", "--plot", "out.txt"], "must end in"),
        (["check", "fast"], "is none of"),
    ],
)
def test_bad_arguments_are_refused(capsys, words, message):
    with pytest.raises(SystemExit):
        main(words)
    assert message in capsys.readouterr().err
