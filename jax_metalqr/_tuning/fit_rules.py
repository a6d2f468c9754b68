"""Refines a decision's rules one change at a time, for as long as a change earns its place."""

from collections.abc import Iterator

import numpy as np

from jax_metalqr._rules import Condition, Rule
from jax_metalqr._tuning.evidence import Evidence, refined

type Rules = tuple[Rule, ...]

_MOST_CHANGES = 8
_BEAM = 40  # the conditions that are tried as the first of two
_PRICE = 0.1  # of a condition, in the logarithms of regret that it must save over all problems
_CAUTION = 1e-4  # for each problem that a new condition admits, so that the narrower of two wins

# 1, 1.5, 2, 3, 4, 6 and so on, in both directions.
_LADDER = np.sort(np.outer(2.0 ** np.arange(-8, 31), [1, 1.5]).ravel())


def thresholds(values: np.ndarray) -> np.ndarray:
    """The steps of the ladder that split the values."""
    steps = _LADDER[(values.min() <= _LADDER) & (values.max() > _LADDER)]
    return steps[(steps % 1 == 0) | (steps == 0.5)] if (values % 1 == 0).all() else steps


def conditions_on(evidence: Evidence, *features: str) -> list[Condition]:
    return [
        Condition(name, comparison, float(threshold))
        for name in features
        for threshold in thresholds(evidence.features[name])
        for comparison in ("<=", ">")
    ]


def fit(rules: Rules, evidence: Evidence) -> Rules:
    if not any(np.nan_to_num(losses).any() for losses in evidence.losses.values()):
        return rules
    search = _Search(evidence)

    def path(seen: np.ndarray) -> list[Rules]:
        steps = [search.best_change(rules, seen)]
        while len(steps) < _MOST_CHANGES:
            settled = steps[-1] == [rules, *steps][-2]
            steps.append(steps[-1] if settled else search.best_change(steps[-1], seen))
        return steps

    return refined(rules, path, evidence.loss, evidence.noise)


def _size(rules: Rules) -> float:
    """A rule counts as half a condition."""
    return sum(len(rule.conditions) + 0.5 for rule in rules)


class _Search:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        # What a rule may gain, the first being nothing, and where each holds.
        self.extras = [(), *((x,) for x in conditions_on(evidence, *evidence.features))]
        holds = [x.holds(evidence.features) for (x,) in self.extras[1:]]
        self.holds = np.array([np.ones(len(evidence.noise)), *holds], np.float32)
        sizes = np.array([len(extra) for extra in self.extras])
        self.prices = _PRICE * sizes + _CAUTION * sizes * self.holds.sum(1)

    def best_change(self, rules: Rules, seen: np.ndarray) -> Rules:
        def cost(candidate: Rules) -> float:
            return self.evidence.loss(candidate)[seen].sum() + _PRICE * _size(candidate)

        return min([rules, *map(self._tidy, self._changes(rules, seen))], key=cost)

    def _changes(self, rules: Rules, seen: np.ndarray) -> Iterator[Rules]:
        """A new rule; a rule less; and a rule with one condition added, replaced or dropped."""
        for i, rule in enumerate(rules):
            for choice in self.evidence.losses:
                yield self._complete(rules[:i], Rule(choice), rules[i:], seen, pairs=True)
            if i == len(rules) - 1:
                break
            yield rules[:i] + rules[i + 1 :]
            for dropped in (None, *rule.conditions):
                kept = Rule(rule.choice, tuple(x for x in rule.conditions if x != dropped))
                yield self._complete(rules[:i], kept, rules[i + 1 :], seen, pairs=False)

    def _complete(
        self, before: Rules, rule: Rule, after: Rules, seen: np.ndarray, *, pairs: bool
    ) -> Rules:
        """With the best further condition on `rule`, or the best two."""
        loss = self.evidence.loss
        gains = (loss(before + after) - loss((*before, rule, *after))) * seen
        moved = gains != 0
        holds, gains = self.holds[:, moved], gains[moved].astype(np.float32)
        # The first of two need only keep the gains, since the second can shed the losses.
        promise = holds @ np.where(gains > 0, gains, gains / 4)
        firsts = [0, *np.argsort(-promise)[: _BEAM * pairs]]
        scores = (holds[firsts] * gains) @ holds.T - self.prices[firsts, None] - self.prices
        first, second = np.unravel_index(scores.argmax(), scores.shape)
        conditions = rule.conditions + self.extras[firsts[first]] + self.extras[second]
        return (*before, Rule(rule.choice, conditions), *after)

    def _tidy(self, rules: Rules) -> Rules:
        """Without rules that nothing reaches. Only a method can fail to serve."""
        if any(np.isnan(losses).any() for losses in self.evidence.losses.values()):
            return (*dict.fromkeys(rules[:-1]), rules[-1])
        return rules[: 1 + next(i for i, rule in enumerate(rules) if not rule.conditions)]
