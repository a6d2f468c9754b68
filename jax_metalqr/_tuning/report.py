"""Writes the results for people: `report.md` and its plots."""

import importlib.util
import pathlib
import textwrap
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from jax_metalqr._tables import Table
from jax_metalqr._tuning.results import Record

_WORST_SHOWN = 10
_NOTABLE_REGRET = 1.1
_BATCHES = {"one matrix": (1, 1), "2 to 127": (2, 127), "128 or more": (128, 1 << 62)}


def _table(records: Sequence[Record]) -> str:
    return tabulate(records, "keys", "github", floatfmt=".3f") if records else "None."


def regret_table(results: Record, *only: str) -> str:
    return _table([{"": x} | results["regret"][x] for x in only or results["regret"]])


def write(folder: pathlib.Path, results: Record, table: Table) -> None:
    plots = "The plots need matplotlib: `pip install 'jax_metalqr[plot]'`.", ""
    if importlib.util.find_spec("matplotlib"):
        _plot_thresholds(results["thresholds"], folder / "thresholds.png")
        _plot_winners(results["shapes"], folder / "winners.png")
        plots = "![Regret by threshold](thresholds.png)", "![The fastest method](winners.png)"
    rules = [{"decision": x, "rules": "<br>".join(texts)} for x, texts in table.rules.items()]
    bands = [
        {x: curve[x] for x in ("decision", "rule", "feature")}
        | {"flat band": "{:g} to {:g}".format(*curve["flat band"])}
        for curve in results["thresholds"]
    ]
    held_out = [shape for shape in results["shapes"] if shape["held out"] and shape["regret"]]
    worst = sorted(held_out, key=lambda shape: -shape["regret"])[:_WORST_SHOWN]
    sections = [
        f"# Tuning of {table.name}",
        _table([{"": name, "setting": value} for name, value in results["machine"].items()]),
        results["outcome"],
        "## Rules",
        _table(rules),
        f"Barred for wrong results: {', '.join(table.barred) or 'none'}.",
        "## Regret",
        "The time of the chosen plan over that of the fastest one timed, as a geometric mean. The "
        "whole plan competes with every other; a decision, with its own other choices.",
        regret_table(results),
        "The held-out shapes that lose most:",
        _table([{x: y for x, y in shape.items() if x != "held out"} for shape in worst]),
        plots[1],
        "## Thresholds",
        "Within its flat band, a threshold is as good as the best, as far as the noise can tell.",
        _table(bands),
        plots[0],
        "## Features",
        "Regret on held-out shapes, with a rule's first condition on size replaced by the best one "
        "on another feature, and without or with a condition on the batch.",
        _table(results["features"]),
        "## Noise",
        "The ratio between the two passes of a plan, by its run time.",
        _table(results["noise"]),
    ]
    (folder / "report.md").write_text("\n\n".join(filter(None, sections)) + "\n", "utf-8")


def _figure(panels: int, height: float) -> tuple[Any, list[Any]]:
    from matplotlib.figure import Figure

    rows = max(-(-panels // 3), 1)
    figure = Figure(figsize=(13, 0.5 + height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, 3, i + 1) for i in range(panels)]


def _finish(figure: Any, path: pathlib.Path) -> None:
    """Saves a figure with one legend for all its panels."""
    entries = {
        x.get_label(): x for axes in figure.axes for x in axes.get_legend_handles_labels()[0]
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=8)
    figure.savefig(path, dpi=80)


def _plot_thresholds(curves: list[Record], path: pathlib.Path) -> None:
    figure, panels = _figure(len(curves), 3)
    for axes, curve in zip(panels, curves, strict=True):
        for region, regrets in curve["regret"].items():
            style = {"color": "black", "linewidth": 2.5} if region == "all" else {"linewidth": 1}
            axes.plot(curve["steps"], regrets, label=region, **style)
        axes.axvspan(*curve["flat band"], color="green", alpha=0.12, label="flat band")
        axes.axvline(curve["threshold"], color="black", linestyle=":", label="the table's")
        axes.set_title(textwrap.fill(f"{curve['decision']}: {curve['rule']}", 46), fontsize=10)
        axes.set(xlabel=curve["feature"], ylabel="regret", xscale="log")
        axes.set_ylim(0.999, min(axes.get_ylim()[1], 1.25))
    _finish(figure, path)


def _plot_winners(shapes: list[Record], path: pathlib.Path) -> None:
    figure, panels = _figure(len(_BATCHES), 4.2)
    methods = sorted({shape["winner"] for shape in shapes})
    for axes, (title, (low, high)) in zip(panels, _BATCHES.items(), strict=True):
        shown = [shape for shape in shapes if low <= shape["batch"] <= high]

        def mark(points: list[Record], axes: Any = axes, **style: Any) -> None:
            axes.scatter([x["columns"] for x in points], [x["rows"] for x in points], **style)

        for i, method in enumerate(methods):
            won = [shape for shape in shown if shape["winner"] == method]
            mark(won, color=f"C{i}", marker="os^Dv<>P"[i % 8], s=22, label=method)
        lost = [shape for shape in shown if (shape["regret"] or 1) > _NOTABLE_REGRET]
        mark(lost, s=130, facecolors="none", edgecolors="black", label="the table loses over 10%")
        limits = [(2, 2 * max(shape[side] for shape in shapes)) for side in ("columns", "rows")]
        axes.set(title=f"The fastest method: {title}", xlabel="columns", ylabel="rows")
        axes.set(xlim=limits[0], ylim=limits[1], xscale="log", yscale="log")
    _finish(figure, path)
