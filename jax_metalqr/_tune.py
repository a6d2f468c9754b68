"""Times the backends on this machine, and saves a table that routes calls to the fastest."""

import argparse
import json
import os
import pathlib
import sys

import msgspec
from tqdm import tqdm

from jax_metalqr import _measure, _rules, _tables
from jax_metalqr._plan import Problem
from jax_metalqr._tables import GpuTable, Table
from jax_metalqr._tuning import fit_costs, fit_rules, report, shapes
from jax_metalqr._tuning.evidence import Evidence
from jax_metalqr._tuning.results import Judge
from jax_metalqr._tuning.subject import Subject
from jax_metalqr._tuning.sweep import Sweep
from jax_metalqr._tuning.timings import Timings

# The shares of the time for the shapes of the fit and for those held out. Fitting takes the rest.
_FITTED_ON, _HELD_OUT = 0.55, 0.3


def _minutes(text: str) -> float:
    if not 0 <= (minutes := float(text)) <= 24 * 60:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and a day's 1440")
    return minutes


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is no whole number from 0 up")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", choices=["gpu", "cpu"], help="by default the GPU, if there is one")
    add("--minutes", type=_minutes, default=3, help="roughly how long to take (default 3)")
    add("--seed", type=_seed, default=0, help="of the shapes")
    add(
        "--output",
        type=pathlib.Path,
        metavar="FOLDER",
        help="for the report and the timings, which a later run builds on (default tune-DEVICE)",
    )


def run(options: argparse.Namespace) -> int:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        subject = Subject.find(options.device)
        path = _tables.user_path(subject.name)
        folder = options.output or pathlib.Path(f"tune-{path.stem}")
        for place in (folder, path.parent):
            place.mkdir(parents=True, exist_ok=True)
            if not os.access(place, os.W_OK):
                raise ValueError(f"cannot write in {place}")
        timings = Timings(folder / "raw.csv", subject.name, subject.table.KERNELS)
    except (ValueError, OSError) as refusal:
        print(f"tune: {refusal}", file=sys.stderr)
        return 2
    try:
        with _measure.precision_of("float64"):
            table, results = _tune(subject, timings, 60 * options.minutes, options.seed)
    except KeyboardInterrupt:
        print(f"\ntune: interrupted. A later run builds on {timings.path}.", file=sys.stderr)
        return 130

    _tables.save(table, path)
    results["table"] = msgspec.to_builtins(table)
    (folder / "results.json").write_text(json.dumps(results, indent=1), "utf-8")
    report.write(folder, results, table)
    print(report.regret_table(results, "whole plan, held out", "the table before, held out"))
    print(f"\n{results['outcome']}\nTable: {path}\nReport: {folder / 'report.md'}")
    if table.barred_kernels:
        print(f"Barred for wrong results: {', '.join(table.barred_kernels)}. Please send raw.csv.")
    return 1 if table.barred_kernels else 0


def _tune(subject: Subject, timings: Timings, seconds: float, seed: int) -> tuple[Table, dict]:
    machine = _measure.machine()
    # A barred method gets another try.
    before = msgspec.structs.replace(
        subject.table,
        name=subject.name,
        devices=(subject.name,),
        kernels=timings.kernels,
        barred=(),
    )
    total, form = (_FITTED_ON + _HELD_OUT) * seconds, "{l_bar}{bar}| {elapsed}"
    with tqdm(desc=subject.name, total=total, bar_format=form, disable=None) as progress:
        sweep = Sweep(subject, timings, progress)
        series = shapes.series(subject.scope, seed, 0)
        seen = sweep.run(series, [before], _FITTED_ON * seconds, held_out=False)
        fitted = _barring(fit(subject, before, timings, seen), timings)
        series = (x for x in shapes.series(subject.scope, seed, 1) if x not in seen)
        unseen = sweep.run(series, [fitted, before], _HELD_OUT * seconds, held_out=True)

    judge = Judge(subject, timings, seen, unseen)
    if msgspec.structs.replace(fitted, barred=()) == before:
        table, outcome = before, "No change to the table in use beat the noise, so its rules stand."
    elif judge.losses(fitted, unseen).sum() <= judge.losses(before, unseen).sum():
        table, outcome = fitted, "The fitted rules also won on held-out shapes, so they serve."
    else:
        table, outcome = before, "The fitted rules lost on held-out shapes, so the old ones stand."
    source = f"Measured by tune on {subject.name}, with jax {machine.get('jax')}."
    table = msgspec.structs.replace(_barring(table, timings), source=source)
    return table, {"machine": machine, "outcome": outcome} | judge.results(before, fitted, table)


def fit(subject: Subject, table: Table, timings: Timings, problems: list[Problem]) -> Table:
    """Each decision by itself, from timings around the plans of `table`."""
    fitted = table
    for decision in subject.decisions:
        evidence = Evidence.of(decision, subject, table, timings, problems)
        rules = fit_rules.fit(tuple(map(_rules.parse, table.rules[decision])), evidence)
        fitted = fitted.with_rules(**{decision: tuple(map(str, rules))})
    if isinstance(table, GpuTable):
        costs = fit_costs.fit(subject, table, timings, problems)
        fitted = msgspec.structs.replace(fitted, costs=costs)
    return fitted


def _barring(table: Table, timings: Timings) -> Table:
    wrong = {timing.method for timing in timings.all() if timing.error > 1}
    barred = tuple(method for method in table.CHOICES["method"] if method in wrong)
    return msgspec.structs.replace(table, barred=barred)
