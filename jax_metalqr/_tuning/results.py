"""Judges a table by the timings: the contents of `results.json`."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jax_metalqr import _rules
from jax_metalqr._plan import Problem
from jax_metalqr._rules import Condition, Rule
from jax_metalqr._tables import Table
from jax_metalqr._tuning import fit_rules, shapes
from jax_metalqr._tuning.evidence import Evidence
from jax_metalqr._tuning.fit_rules import Rules
from jax_metalqr._tuning.subject import Subject
from jax_metalqr._tuning.timings import NOISE_BANDS, Timings

type Record = dict[str, Any]

_SIDES = ("rows", "max", "min")
_OF_SIZE = (*_SIDES, "columns", "column_bytes", "row_bytes", "entries", "width")
_OF_BATCH = ("batch", "batch_per_core", "batch_width")


def _mean(losses: Any) -> float | None:
    """The geometric mean of regrets, from their logarithms."""
    return round(float(np.exp(np.mean(losses))), 4) if len(losses) else None


@dataclasses.dataclass(frozen=True)
class Judge:
    subject: Subject
    timings: Timings
    fitted_on: list[Problem]
    held_out: list[Problem]

    def losses(self, table: Table, problems: list[Problem]) -> np.ndarray:
        """Against the fastest plan of all that were timed."""
        chosen = [self.timings.milliseconds(x, self.subject.plan(x, table)) for x in problems]
        return np.log(chosen) - np.log([self.timings.best(x).milliseconds for x in problems])

    def results(self, before: Table, fitted: Table, saved: Table) -> Record:
        """The shapes of the fit were timed around `before`, and the others around `fitted`."""
        regret, thresholds = {}, []
        features: list[Record] = []
        for decision in self.subject.decisions:
            seen = Evidence.of(decision, self.subject, before, self.timings, self.fitted_on)
            unseen = Evidence.of(decision, self.subject, fitted, self.timings, self.held_out)
            rules = tuple(map(_rules.parse, saved.rules[decision]))
            for label, evidence, problems in (
                ("fitted on", seen, self.fitted_on),
                ("held out", unseen, self.held_out),
            ):
                regret[f"{decision}, {label}"] = self._regret(evidence.loss(rules), problems)
            thresholds += [{"decision": decision} | x for x in self._curves(rules, seen, unseen)]
            if decision in ("device", "method"):
                features += _rivals(rules, seen, unseen)
        whole = {"whole plan, held out": saved, "the table before, held out": before}
        return {
            "regret": {
                name: self._regret(self.losses(table, self.held_out), self.held_out)
                for name, table in whole.items()
            }
            | regret,
            "thresholds": thresholds,
            "features": features,
            "noise": list(self._noise()),
            "shapes": list(self._shapes(saved)),
        }

    def _regret(self, losses: np.ndarray, problems: list[Problem]) -> Record:
        usable = np.isfinite(losses)
        problems = list(itertools.compress(problems, usable))
        losses, regions = losses[usable], np.array(list(map(shapes.region_of, problems)))
        return {
            "shapes": len(losses),
            "overall": _mean(losses),
            **{region: _mean(losses[regions == region]) for region in shapes.REGIONS},
            "worst": _mean([losses.max(initial=0)]),
            "beyond noise": _mean([(losses - self.timings.noise(problems, 0.9)).max(initial=0)]),
        }

    def _curves(self, rules: Rules, *parts: Evidence) -> Iterator[Record]:
        """The regret on all shapes as each threshold moves, and the band in which it is flat."""
        regions = np.array(list(map(shapes.region_of, self.fitted_on + self.held_out)))
        noise = np.concatenate([part.noise for part in parts])
        for i, rule in enumerate(rules):
            for condition in rule.conditions:
                values = np.concatenate([part.features[condition.feature] for part in parts])
                steps = np.union1d(fit_rules.thresholds(values), [condition.threshold])
                moved = (dataclasses.replace(condition, threshold=x) for x in steps)
                variants = [_replaced(rules, i, [condition], x) for x in moved]
                losses = np.array([np.concatenate([x.loss(v) for x in parts]) for v in variants])
                excess = losses - losses[losses.sum(1).argmin()]
                flat = steps[excess.sum(1) <= np.linalg.norm((excess != 0) * noise, axis=1)]
                series = {"all": regions != "", **{x: regions == x for x in shapes.REGIONS}}
                yield {
                    "rule": str(rule),
                    "feature": condition.feature,
                    "threshold": condition.threshold,
                    "flat band": [float(flat[0]), float(flat[-1])],
                    "steps": steps.tolist(),
                    "regret": {
                        x: [_mean(row[part]) for row in losses] for x, part in series.items()
                    },
                }

    def _noise(self) -> Iterator[Record]:
        limits = (0, *NOISE_BANDS, np.inf)
        for band, spreads in self.timings.spreads().items():
            median, ninth, most = np.quantile(spreads, [0.5, 0.9, 1]).round(3).tolist()
            span = f"{limits[band]} to {limits[band + 1]}"
            yield {"ms": span, "pairs": len(spreads), "median": median, "90%": ninth, "most": most}

    def _shapes(self, table: Table) -> Iterator[Record]:
        for problem in self.fitted_on + self.held_out:
            best, plan = self.timings.best(problem), self.subject.plan(problem, table)
            regret = self.timings.milliseconds(problem, plan) / best.milliseconds
            yield {
                **{x: getattr(best, x) for x in ("batch", "rows", "columns", "dtype", "mode")},
                "held out": problem in self.held_out,
                "chosen": plan.method,
                "winner": best.method,
                "winning trial": best.trial,
                "best ms": best.milliseconds,
                "regret": round(regret, 3) if np.isfinite(regret) else None,
            }


def _replaced(rules: Rules, index: int, old: list[Condition], *new: Condition) -> Rules:
    kept = tuple(x for x in rules[index].conditions if x not in old)
    return (*rules[:index], Rule(rules[index].choice, kept + new), *rules[index + 1 :])


def _rivals(rules: Rules, seen: Evidence, unseen: Evidence) -> Iterator[Record]:
    """Each rule's regret on held-out shapes with other features, fitted, in place of its own."""

    def refitted(index: int, old: list[Condition], feature: str) -> float | None:
        variants = [_replaced(rules, index, old, x) for x in fit_rules.conditions_on(seen, feature)]
        best = min(variants, key=lambda variant: seen.loss(variant).sum(), default=rules)
        return _mean(unseen.loss(best))

    for i, rule in enumerate(rules):
        if not rule.conditions:
            continue
        of_size = [x for x in rule.conditions if x.feature in _OF_SIZE][:1]
        of_batch = [x for x in rule.conditions if x.feature in _OF_BATCH]
        yield {
            "rule": str(rule),
            "as it is": _mean(unseen.loss(rules)),
            **{f"by {side}": refitted(i, of_size, side) for side in _SIDES},
            "no batch term": _mean(unseen.loss(_replaced(rules, i, of_batch))),
            "best batch term": refitted(i, of_batch, "batch"),
        }
