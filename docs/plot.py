"""Draws speedups.svg from the tables of performance.md."""

import pathlib
import re

import matplotlib
from matplotlib.figure import Figure

FOLDER = pathlib.Path(__file__).parent
DEVICES = {"GPU": "NVIDIA H200", "CPU": "Two Zen 5 cores"}


def speedups(page: str, heading: str) -> dict[str, float]:
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (\d+ x \d+ x \d+) \|[^|]+\|[^|]+\| ([\d.]+)x \|", section, re.M)
    return {shape: float(speedup) for shape, speedup in rows}


page = (FOLDER / "performance.md").read_text(encoding="utf-8")
figure = Figure(figsize=(10, 7), layout="constrained")
for axes, (heading, device) in zip(figure.subplots(1, 2), DEVICES.items(), strict=True):
    found = speedups(page, heading)
    bars = axes.barh(list(found), [x - 1 for x in found.values()], left=1)
    axes.bar_label(bars, [f"{x:g}x" for x in found.values()], padding=2, fontsize=8)
    axes.set(title=device, xscale="log", xlim=(1, 4000), ylim=(len(found), -1))
    axes.set_xticks([1, 10, 100, 1000], ["1x", "10x", "100x", "1000x"])
    axes.tick_params(labelsize=8)
figure.supxlabel("Speed-up over the fastest peer: float32 Q and R", fontsize=10)
figure.supylabel("batch x rows x columns", fontsize=10)
with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
    figure.savefig(FOLDER / "speedups.svg", metadata={"Date": None, "Creator": None})
