"""Tuning tables: what they decide, and what becomes of a file that cannot serve."""

import dataclasses
import itertools
import json
import pathlib
import re

import msgspec
import numpy as np
import pytest
import targets
from cases import Case

import jax_metalqr as mq
from jax_metalqr import _devices, _gpu_plans, _routing, _rules, _tables
from jax_metalqr._plan import Problem
from jax_metalqr._tables import CpuTable, GpuTable

CPU, HOPPER = _tables.nearest_to_cpu(), _tables.nearest_to(targets.NVIDIA)
OWN = msgspec.structs.replace(CPU, name="Own", barred=()).with_rules(
    method=("vendor if rows > 40", "strips")
)


def problem(batch, m, n, operation="factor"):
    return Problem(operation, np.dtype("float32"), batch, m, n, reflectors=min(m, n))


def document(table=OWN):
    return msgspec.to_builtins(table) | {"kernels": table.KERNELS}


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Of the user's table for the CPU, which is read afresh."""
    monkeypatch.setenv("JAX_METALQR_TABLES", str(tmp_path))
    _devices.cpu_table.cache_clear()
    yield _tables.user_path(_devices.name_of(None))
    _devices.cpu_table.cache_clear()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_users_table_decides_and_explain_says_so(path, encoding):
    path.write_text(json.dumps(document(), indent=1), encoding, newline="\r\n")
    plan = mq.explain((41, 5), "float32", device="cpu")
    assert (plan.backend, plan.rule) == ("vendor", "vendor if rows > 40")
    assert plan.table == f"Own, from {path}"
    assert mq.explain((40, 5), "float32", device="cpu").rule == "strips"


def with_rules(*rules):
    return json.dumps(document() | {"rules": {"method": rules}})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(document() | {"kernels": "0123"}), "measured on kernels 0123"),
        (json.dumps(document() | {"format": 2, "more": 1}), "its format is 2"),
        (json.dumps(document())[:-30], "line 1 column"),
        ("", "line 1 column 1"),
        ("[" * 100000, "while decoding a JSON array"),
        ("[]", "Expected `object`"),
        (json.dumps(document() | {"barred": "lanes"}), r"got `str` - at `\$.barred`"),
        (json.dumps(document() | {"bared": []}), "unknown field `bared`"),
        (json.dumps(document() | {"barred": ["lane"]}), "'lane' in barred is none of"),
        (json.dumps(document(HOPPER)), "unknown field `core`"),
        (json.dumps(document() | {"rules": {}}), "exactly the keys method"),
        (with_rules("lane if rows < 4", "strips"), "'lane' in method is none of"),
        (with_rules("lanes if row < 4", "strips"), "'row' is none of the features"),
        (with_rules("lanes if rows < 1,024", "strips"), "'rows < 1,024' is no condition"),
        (with_rules("lanes if rows < 4 or min < 2", "strips"), "is no condition"),
        (with_rules("lanes if rows < 4"), "must have no condition"),
    ],
    ids=lambda value: value[-30:],
)
def test_an_unsound_table_is_named_with_its_cause_and_the_built_in_one_serves(path, text, cause):
    path.write_text(text)
    with pytest.warns(RuntimeWarning, match=f"{re.escape(str(path))} cannot serve: .*{cause}"):
        assert mq.explain((41, 5), "float32", device="cpu").table == CPU.name


@pytest.mark.parametrize(
    ("part", "change"),
    [("costs", {"multiply": 0}), ("costs", {"wait": "8"}), ("core", {"register_bounds": []})],
)
def test_numbers_that_would_break_the_planner_are_refused(path, part, change):
    wrong = document(HOPPER)
    wrong[part] |= change
    _tables.user_path("GPU").write_text(json.dumps(wrong))
    with pytest.warns(RuntimeWarning, match=rf"at `\$.{part}.{next(iter(change))}`"):
        assert _tables.for_device("GPU", HOPPER) is HOPPER


def test_a_failed_save_leaves_the_old_table_whole(path, monkeypatch):
    _tables.save(OWN, path)
    before, write = path.read_bytes(), pathlib.Path.write_bytes

    def fill_the_disk(file, data):
        write(file, data[:20])
        raise OSError("No space left on device")

    monkeypatch.setattr(pathlib.Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        _tables.save(CPU, path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


@pytest.mark.parametrize(("name", "kind"), [("cpu", CpuTable), ("gpu", GpuTable)])
def test_a_table_of_format_1_opens_whole(name, kind):
    data = (pathlib.Path(__file__).parent / f"tables/{name}-1.json").read_bytes()
    assert json.loads(msgspec.json.encode(_tables.decode(data, kind))) == json.loads(data)


@pytest.mark.parametrize("kernels", [b"f92dffa200d2", b"718af1725ad1"], ids=["0.2.0", "0.3.0"])
def test_a_gpus_table_from_a_release_still_serves(path, kernels):
    data = (pathlib.Path(__file__).parent / "tables/gpu-1.json").read_bytes()
    data = data.replace(b"f92dffa200d2", kernels)
    _tables.user_path("GPU").write_bytes(data)
    table, stored = _tables.for_device("GPU", HOPPER), _tables.decode(data, GpuTable)
    assert msgspec.structs.replace(table, name=stored.name) == stored
    assert _gpu_plans.plan(problem(9999, 9, 9), targets.NVIDIA, table=table).table == table.name


def test_a_rule_reads_back_as_it_is_written():
    text = "lazy if aspect <= 0.01171875 and batch > 1610612736"
    assert str(_rules.parse(text)) == text


def test_the_first_rule_that_holds_and_can_serve_decides():
    table = HOPPER.with_rules(method=("on_chip", "products if min > 500", "lazy"))
    plans = [_gpu_plans.plan(problem(9, n, n), targets.NVIDIA, table=table) for n in (9, 500, 501)]
    assert [plan.rule for plan in plans] == ["on_chip", "lazy", "products if min > 500"]


@pytest.mark.parametrize("table", [CPU, HOPPER], ids=["cpu", "gpu"])
def test_a_barred_method_is_never_chosen(table):
    def route(case, barred):
        barring = msgspec.structs.replace(table, barred=barred)
        if table is CPU:
            return _routing.route(case, _routing.Machine("cpu", cpu_table=barring))
        return _routing.route(case, _routing.Machine("cuda", targets.NVIDIA, barring))

    for shape in itertools.product([1, 500], [8, 200, 5000], [8, 200]):
        barred = ()
        while (plan := route(problem(*shape), barred)).backend != "xla":
            assert plan.method in set(table.CHOICES["method"]) - set(barred)
            barred += (plan.method,)
        assert barred


def test_a_barred_backend_is_refused_by_name_and_does_not_apply_reflectors():
    table = msgspec.structs.replace(HOPPER, barred=("streamed",))
    machine = _routing.Machine("cuda", targets.NVIDIA, table)
    with pytest.raises(ValueError, match="Hopper bars streamed"):
        _routing.route(problem(1, 300, 300), machine, "streaming")
    assert _routing.route(problem(1, 300, 300, "apply"), machine).backend == "xla"


def test_barring_jaxs_qr_leaves_its_triangular_solve():
    machine = _routing.Machine(
        "cuda", targets.NVIDIA, msgspec.structs.replace(HOPPER, barred=("vendor",))
    )
    assert _routing.route(problem(1, 512, 512, "solve"), machine).backend == "vendor"


def test_a_gpu_that_was_not_measured_errs_towards_the_whole_grid():
    table = HOPPER.with_rules(method=("lazy if batch_per_core >= 1", "streamed"))
    gpus = (dataclasses.replace(targets.NVIDIA, name=name) for name in ("NVIDIA H100", "NVIDIA X"))
    methods = [_gpu_plans.plan(problem(140, 300, 300), gpu, table=table).method for gpu in gpus]
    assert methods == ["lazy", "streamed"]


NUMBERS = [(x, n) for x, choices in GpuTable.CHOICES.items() for n in choices if n.isdigit()]


@pytest.mark.parametrize("gpu", [targets.APPLE, targets.NVIDIA], ids=lambda gpu: gpu.name)
def test_every_choice_of_a_number_leaves_each_shape_a_kernel(gpu):
    shapes = itertools.product([1, 500], [40, 700, 3000, 70000], [5, 90, 700])
    for shape, dtype, (decision, choice) in itertools.product(
        shapes, targets.dtypes_of(gpu), NUMBERS
    ):
        table = _tables.nearest_to(gpu).with_rules(**{decision: (choice,)})
        plan = _gpu_plans.plan(Problem("factor", np.dtype(dtype), *shape), gpu, table=table)
        assert plan is not None and plan.backend != "vendor", (shape, dtype, decision, choice)


@pytest.mark.parametrize("method", ["lazy", "streamed", "mixed", "products"])
@pytest.mark.parametrize("end", [0, -1], ids=["least", "most"])
def test_the_ends_of_the_choices_give_right_results(method, end):
    numbers = {x: (GpuTable.CHOICES[x][end],) for x, _ in NUMBERS} | {"tallest_update": ("16",)}
    table = _tables.nearest_to(targets.APPLE).with_rules(method=(method,), **numbers)
    target, case = targets.Simulated(targets.APPLE, None, 64, table), Case(270, 75)
    assert target.planned(case)[0].method == method
    assert not target.faults(case)
