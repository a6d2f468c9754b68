"""What the timings say about one decision, and whether a gain is more than noise."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from jax_metalqr import _rules
from jax_metalqr._plan import Problem
from jax_metalqr._rules import Rule
from jax_metalqr._tables import Table
from jax_metalqr._tuning.subject import Subject
from jax_metalqr._tuning.timings import Timings

_UNTIMED = 2  # how many times the best time a plan that was not timed is taken to need
_FOLDS = 4
_MARGIN = 1.5  # in standard errors: so it takes three shapes that agree


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Arrays over problems. A loss is a regret's logarithm, or NaN if a choice cannot serve."""

    features: dict[str, np.ndarray]
    losses: dict[str, np.ndarray]
    noise: np.ndarray

    @classmethod
    def of(
        cls,
        decision: str,
        subject: Subject,
        table: Table,
        timings: Timings,
        problems: list[Problem],
    ) -> "Evidence":
        """For problems that were timed around the plans of `table`."""
        choices = table.CHOICES[decision]
        times = np.full((len(problems), len(choices)), np.nan)
        for row, problem in zip(times, problems, strict=True):
            for choice, plan in subject.options(problem, table, decision).items():
                row[choices.index(choice)] = timings.milliseconds(problem, plan)
            best = np.nanmin(row, initial=np.inf)
            best = best if np.isfinite(best) else timings.best(problem).milliseconds
            row[np.isinf(row)] = _UNTIMED * best
            row /= np.nanmin(row, initial=np.inf)
        values = [_rules.features(problem, subject.cores(table)) for problem in problems]
        features = {name: np.array([x[name] for x in values], float) for name in _rules.FEATURES}
        return cls(
            features, dict(zip(choices, np.log(times).T, strict=True)), timings.noise(problems)
        )

    def loss(self, rules: Sequence[Rule]) -> np.ndarray:
        """On each problem, as `Table.methods` would choose."""
        loss = np.full(len(self.noise), np.nan)
        for rule in (*rules, *map(Rule, self.losses)):
            reached = np.logical_and.reduce(
                [np.isnan(loss), *(condition.holds(self.features) for condition in rule.conditions)]
            )
            loss[reached] = self.losses[rule.choice][reached]
        return np.nan_to_num(loss)


def refined[Model](
    current: Model,
    fit: Callable[[np.ndarray], list[Model]],
    loss: Callable[[Model], np.ndarray],
    noise: np.ndarray,
) -> Model:
    """The furthest refinement of `current` that earns its place on problems that it did not see.

    `fit` takes a mask of the problems that it may use, and gives so many ever finer models.
    """
    before, folds = loss(current), np.random.default_rng(0).permutation(len(noise)) % _FOLDS
    gains = np.sum(
        [[(before - loss(x)) * (folds == i) for x in fit(folds != i)] for i in range(_FOLDS)],
        axis=0,
    )
    best, reached = None, np.zeros(len(noise))
    for step, gain in enumerate(gains):
        more = gain - reached
        if more.sum() > _MARGIN * np.linalg.norm(np.maximum(abs(more), noise) * (more != 0)):
            best, reached = step, gain
    return current if best is None else fit(folds >= 0)[best]
