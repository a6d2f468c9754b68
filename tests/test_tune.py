"""`tune`: its fits on planted timings, and the command on the CPU."""

import csv
import itertools
import json
import re
import sys

import msgspec
import numpy as np
import pytest
import targets
from threadpoolctl import threadpool_info, threadpool_limits

import jax_metalqr as mq
from jax_metalqr import _chip_model, _devices, _routing, _rules, _tables, _tune
from jax_metalqr.__main__ import main
from jax_metalqr._tuning import fit_costs, fit_rules, shapes
from jax_metalqr._tuning.evidence import Evidence
from jax_metalqr._tuning.subject import Subject
from jax_metalqr._tuning.timings import Timing, Timings, key_of
from jax_metalqr._tuning.trial import Trial

PROBLEMS = list(itertools.islice(shapes.series(shapes.CUDA, 1), 300))
NOISE = 0.03


def fitted(start, advantage):
    """The rules that are fitted where `lazy` beats `streamed` by a factor of the features."""
    rows = [_rules.features(problem, 132) for problem in PROBLEMS]
    features = {name: np.array([row[name] for row in rows], float) for name in _rules.FEATURES}
    lead = np.log(advantage(features)) + np.random.default_rng(0).normal(0, NOISE, len(rows))
    losses = {"lazy": np.maximum(-lead, 0), "streamed": np.maximum(lead, 0)}
    evidence = Evidence(features, losses, np.full(len(rows), 2 * NOISE))
    return [str(rule) for rule in fit_rules.fit(tuple(map(_rules.parse, start)), evidence)]


def by_rows(features):
    return np.where(features["rows"] <= 384, 1.5, 0.6)


@pytest.mark.parametrize(
    "start",
    [["lazy if rows <= 64", "streamed"], ["lazy if max <= 384", "streamed"], ["streamed"]],
    ids=["wrong threshold", "wrong feature", "no rule"],
)
def test_the_fit_finds_a_planted_rule(start):
    assert fitted(start, by_rows) == ["lazy if rows <= 384", "streamed"]


def test_a_batch_term_is_added_where_it_is_real_and_dropped_where_it_is_not():
    both = ["lazy if rows <= 384 and batch > 1024", "streamed"]
    real = fitted(
        ["lazy if rows <= 384", "streamed"], lambda x: np.where(x["batch"] > 1024, by_rows(x), 0.6)
    )
    assert real == both
    assert fitted(both, by_rows) == ["lazy if rows <= 384", "streamed"]


def test_noise_alone_changes_no_rule():
    start = ["lazy if rows <= 384", "streamed"]
    assert fitted(start, lambda features: np.ones(len(features["rows"]))) == start


@pytest.mark.parametrize("scope", [shapes.CPU, shapes.CUDA, shapes.METAL])
def test_the_shapes_cover_every_region_with_lone_matrices_and_batches(scope):
    drawn = list(itertools.islice(shapes.series(scope, 0), 100))
    assert len({(shapes.region_of(x), x.batch == 1) for x in drawn}) == 2 * len(shapes.REGIONS)
    assert {x.dtype.name for x in drawn} == set(scope.dtypes)
    assert max(x.batch * x.flops for x in drawn) <= scope.call_flops


def planted(path, subject, problems, milliseconds):
    """Timings of every trial, as `milliseconds(problem, plan)` gives them."""
    timings = Timings(path / "raw.csv", "device", "kernels")
    for x in problems:
        for name, plan in subject.trials(x, subject.table).items():
            ms = milliseconds(x, plan)
            times = {"first_ms": ms, "second_ms": 1.01 * ms, "dispatch_ms": 0}
            timings.add([timings.make(x, plan, held_out=False, trial=name, error=0.1, **times)])
    return timings


def subject_of(platform, gpu):
    tables = (_tables.nearest_to(gpu), _tables.nearest_to_cpu())
    return Subject(None, _routing.Machine(platform, gpu, *tables))


def test_the_weights_follow_a_gpu_with_other_costs(tmp_path):
    subject = subject_of("cuda", targets.NVIDIA)
    table = subject.table
    costs = msgspec.structs.replace(table.costs, shuffle=12 * table.costs.shuffle)
    true, cycles = msgspec.structs.replace(table, costs=costs), {}
    problems = [x for x in PROBLEMS if x.batch > 1000 and x.rows > 8 and subject.designs(x, table)]
    for x in problems:
        for design, plan in subject.designs(x, table).items():
            cycles[x, key_of(plan)] = _chip_model.cycles(design, targets.NVIDIA, true)
    timings = planted(
        tmp_path, subject, problems, lambda x, p: cycles.get((x, key_of(p)), 1e9) / 2e6
    )
    found = fit_costs.fit(subject, table, timings, problems)
    assert found.shuffle / found.multiply > 6 * table.costs.shuffle / table.costs.multiply


def test_a_mac_learns_where_its_gpu_overtakes_its_cpu(tmp_path):
    subject = subject_of("cpu", targets.APPLE)

    def milliseconds(problem, plan):
        return 2.0 if plan.device != "cpu" else 1.0 if problem.batch <= 64 else 4.0

    problems = list(itertools.islice(shapes.series(shapes.METAL, 0), 100))
    table = _tune.fit(
        subject, subject.table, planted(tmp_path, subject, problems, milliseconds), problems
    )
    unseen = list(itertools.islice(shapes.series(shapes.METAL, 1), 100))
    right = [(subject.plan(x, table).device == "cpu") == (x.batch <= 64) for x in unseen]
    assert np.mean(right) > 0.9


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """Runs the command on a few small shapes."""
    monkeypatch.setenv("JAX_METALQR_TABLES", str(tmp_path / "config"))
    monkeypatch.setattr(shapes, "CPU", shapes.Scope(shapes.CPU.dtypes, 2**18, 1e6))
    _devices.cpu_table.cache_clear()
    yield lambda: main(["tune", "--device", "cpu", "--minutes", "0", "--output", str(tmp_path)])
    _devices.cpu_table.cache_clear()


def table_in_use():
    _devices.cpu_table.cache_clear()
    return _devices.cpu_table()


def test_tune_writes_its_report_and_a_table_that_the_next_run_finds(tune, tmp_path, capsys):
    assert tune() == 0
    assert "whole plan, held out" in capsys.readouterr().out
    assert str(tmp_path / "config") in table_in_use().name
    assert mq.explain((9, 9), "float32", device="cpu").table == table_in_use().name

    results = json.loads((tmp_path / "results.json").read_text())
    with (tmp_path / "raw.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert max(float(row["error"]) for row in rows) <= 1
    assert {row["held_out"] for row in rows} == {"True", "False"}
    regrets = [shape["regret"] for shape in results["shapes"] if shape["held out"]]
    mean = results["regret"]["whole plan, held out"]["overall"]
    assert mean == pytest.approx(np.exp(np.log(regrets).mean()), abs=1e-3)
    plots = re.findall(r"!\[.*\]\((.*)\)", (tmp_path / "report.md").read_text())
    assert [(tmp_path / name).read_bytes()[1:4] for name in plots] == [b"PNG"] * 2


def interrupt(*_):
    raise KeyboardInterrupt


def test_an_interrupted_tune_keeps_its_timings_and_the_old_table(tune, tmp_path, monkeypatch):
    path = _tables.user_path(_devices.name_of(None))
    old = msgspec.structs.replace(_tables.nearest_to_cpu(), kernels=_tables.CpuTable.KERNELS)
    _tables.save(old, path)
    before = path.read_bytes()
    monkeypatch.setattr(_tune, "fit", interrupt)
    assert tune() == 130
    assert path.read_bytes() == before
    kept = (tmp_path / "raw.csv").read_text()
    assert kept.count("\n") > 4

    monkeypatch.setattr(Trial, "time", lambda *_: pytest.fail("timed again"))
    assert tune() == 130
    assert (tmp_path / "raw.csv").read_text() == kept


def test_a_method_that_is_wrong_is_barred(tune, monkeypatch):
    prepare = Trial.prepare

    def spoil(trial):
        prepare(trial)
        if trial.plan.method == "strips":
            trial.results = [1.01 * x for x in trial.results]

    monkeypatch.setattr(Trial, "prepare", spoil)
    assert tune() == 1
    assert table_in_use().barred == ("strips",)
    assert mq.explain((500, 500), "float32", device="cpu").method != "strips"


@pytest.mark.skipif(sys.platform == "darwin", reason="Accelerate has no pool to limit")
def test_each_check_keeps_to_one_thread(tune, monkeypatch):
    def count_threads(_):
        counts.update(x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas")
        return 0.5

    counts = set()
    monkeypatch.setattr(Trial, "error", count_threads)
    monkeypatch.setattr(_tune, "fit", interrupt)  # one sweep is enough
    with threadpool_limits(2, "blas"):
        assert tune() == 130
    assert counts == {1}


def test_damaged_timings_are_named_and_kept(tune, tmp_path, capsys):
    text = ",".join(Timing.__struct_fields__) + "\nx86_64,0123,False,float32,r,1,x\n"
    (tmp_path / "raw.csv").write_text(text)
    assert tune() == 2
    assert f"line 2 of {tmp_path / 'raw.csv'}" in capsys.readouterr().err
    assert (tmp_path / "raw.csv").read_text() == text


@pytest.mark.parametrize("option", ["--seed=-1", "--minutes=nan"])
def test_a_bad_number_is_refused_in_a_line(option, capsys):
    with pytest.raises(SystemExit):
        main(["tune", option])
    name, value = option.split("=")
    assert f"argument {name}: {value} is no" in capsys.readouterr().err.splitlines()[-1]
