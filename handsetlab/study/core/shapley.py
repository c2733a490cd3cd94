"""Shapley shares of a loss, with intervals paired by speaker.

An impairment's share is the loss that it adds to those before it, averaged over every order in
which the impairments could be switched on (Shapley, 1953). With n impairments, and L(S) the error
under the set S, the share of i is the sum over the sets S without i of

    |S|! (n - |S| - 1)! / n!  (L(S + i) - L(S)).
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from handsetlab.runtime.arguments import checked_fields
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.randomness import generator
from handsetlab.study.core.intervals import Estimate, Interval, Tally

# Six impairments are 64 conditions, about as many as 16 random orders of seven would need.
EXACT_UP_TO = 6
ORDERS = 16
MAX_IMPAIRMENTS = 24
MAX_ORDERS = 1000

Impairments = frozenset[str]
Errors = Mapping[Impairments, Estimate] | Mapping[Impairments, ArrayLike]
"""For each set of impairments, a figure that rises with harm, or each speaker's count of errors."""


@dataclass(frozen=True)
class Share:
    """The points `loss_pts` that go to the impairment `name`.

    `alone_pts` is what it costs with none of the others on. The two have the 95% intervals
    `interval_pts` and `alone_interval_pts`, which are None with only one speaker.
    """

    name: str
    loss_pts: float
    interval_pts: Interval | None
    alone_pts: float | None = None
    alone_interval_pts: Interval | None = None

    @classmethod
    def of(cls, name: str, loss: Estimate, alone: Estimate | None = None) -> "Share":
        """From the estimates of the share and of the cost alone."""
        return cls(name, *_figures(loss), *(_figures(alone) if alone else ()))


@dataclass(frozen=True)
class Interaction:
    """What the two impairments `names` cost together, `loss_pts`, beyond what they cost apart.

    It is negative if they spoil the same speech. `interval_pts` is its 95% interval.
    """

    names: tuple[str, str]
    loss_pts: float
    interval_pts: Interval | None


@checked_fields
@dataclass(frozen=True)
class Apportioning:
    """How a loss is shared among `names`: over all orders, or past six over `orders` random ones.

    Random orders come in pairs, each with its reverse, which is exact unless three or more
    impairments interact at once.
    """

    names: Sequence[str]
    orders: int = ORDERS
    seed: int = 0
    """Seeds the random orders."""

    def __post_init__(self) -> None:
        if len(self.names) > MAX_IMPAIRMENTS:
            raise UsageError(
                f"{len(self.names)} impairments is past the limit of {MAX_IMPAIRMENTS}. Give "
                "neighbouring steps one name, to count them as one."
            )
        if self.orders % 2 or not 4 <= self.orders <= MAX_ORDERS:
            raise UsageError(f"--orders must be an even number from 4 to {MAX_ORDERS}.")

    @property
    def exact(self) -> bool:
        """Whether every order is tried."""
        return len(self.names) <= EXACT_UP_TO

    def conditions(self) -> list[Impairments]:
        """Every set of impairments whose errors are needed, smallest first."""
        groups = [*combinations(self.names, 1), *combinations(self.names, 2)]
        needed = {
            context.union(subset)
            for group in groups
            for context, _ in self._contexts(group)
            for subset in _subsets(group)
        }
        return sorted(
            needed | {Impairments()},
            key=lambda condition: (len(condition), sorted(map(self.names.index, condition))),
        )

    def shares(self, errors: Errors, trials: ArrayLike | None = None) -> list[Share]:
        """Each impairment's share. Counts of errors need each speaker's number of `trials`."""
        figures = self._estimates(errors, trials)
        found = []
        for name in self.names:
            contexts = self._contexts((name,))
            added = [_added(figures, context, (name,)) for context, _ in contexts]
            share = _weighted(added, [weight for _, weight in contexts])
            if not self.exact:
                share = replace(share, sampling=_sampling(share, added))
            found.append(Share.of(name, share, _added(figures, Impairments(), (name,))))
        return found

    def interactions(self, errors: Errors, trials: ArrayLike | None = None) -> list[Interaction]:
        """The Shapley interaction index of each pair.

        Past six impairments it is the mean of the pair's interaction with all the others off and
        with all on, which is the same unless four or more interact at once.
        """
        figures = self._estimates(errors, trials)
        found = []
        for pair in combinations(self.names, 2):
            contexts, weights = zip(*self._contexts(pair), strict=True)
            joint = _weighted([_added(figures, context, pair) for context in contexts], weights)
            # No interval claims more than the whole scale, as a difference of differences could.
            whole_scale = (figures[Impairments()] - figures[Impairments(pair)]).bounds
            found.append(Interaction(pair, *_figures(replace(joint, bounds=whole_scale))))
        return found

    def _estimates(self, errors: Errors, trials: ArrayLike | None) -> dict[Impairments, Estimate]:
        """Conditions that were given one and the same measurement still share one."""
        made: dict[int, Estimate] = {}
        conditions = self.conditions()
        for needed in conditions:
            if not (isinstance(errors, Mapping) and needed in errors):
                raise UsageError(
                    f"errors has nothing for frozenset({sorted(needed)}). Give a dict with each of "
                    "conditions() as a key."
                )
            if id(given := errors[needed]) not in made:
                made[id(given)] = given if isinstance(given, Estimate) else _rate(given, trials)
        return {condition: made[id(errors[condition])] for condition in conditions}

    def _contexts(self, group: Sequence[str]) -> list[tuple[Impairments, float]]:
        """The sets of other impairments that `group` is added to, each with its weight."""
        others = [name for name in self.names if name not in group]
        if self.exact:
            return [
                (Impairments(subset), 1 / (len(others) + 1) / math.comb(len(others), len(subset)))
                for subset in _subsets(others)
            ]
        if len(group) > 1:
            return [(Impairments(), 0.5), (Impairments(others), 0.5)]
        rng = generator(self.seed, "orders")
        drawn = [rng.permutation(self.names).tolist() for _ in range(self.orders // 2)]
        return [
            (Impairments(order[: order.index(group[0])]), 1 / self.orders)
            for forward in drawn
            for order in (forward, forward[::-1])
        ]


def _subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for size in range(len(names) + 1):
        yield from combinations(names, size)


def _rate(errors: ArrayLike, trials: ArrayLike | None) -> Estimate:
    tally = Tally(np.asarray(errors, np.float64), np.asarray(trials, np.float64))
    if tally.hits.ndim != 1 or tally.hits.shape != tally.counts.shape:
        raise UsageError("errors and trials each need a list with one count for each speaker.")
    return tally.estimate


def _added(
    figures: Mapping[Impairments, Estimate], context: Impairments, group: Sequence[str]
) -> Estimate:
    """What one impairment adds to `context`; for two, how much more the first adds to the second.

    Figures are subtracted before any weighting, so that no effect is exactly zero.
    """
    if not group:
        return figures[context]
    return _added(figures, context | {group[0]}, group[1:]) - _added(figures, context, group[1:])


def _weighted(estimates: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """The weighted mean, taken about the first so that the mean of equal values is that value."""
    terms = [weight * estimate for weight, estimate in zip(weights, estimates, strict=True)]
    values = np.array([estimate.value for estimate in estimates])
    return replace(
        sum(terms[1:], terms[0]), value=float(values[0] + (values - values[0]) @ weights)
    )


def _sampling(share: Estimate, by_order: Sequence[Estimate]) -> tuple[float, int]:
    """The variance of a share that comes of trying only some orders, and its degrees of freedom."""
    pairs = zip(by_order[::2], by_order[1::2], strict=True)
    scatter = [0.5 * (forward + reverse) - share for forward, reverse in pairs]
    # The part of the scatter that differs from speaker to speaker is already in their pulls.
    excess = sum(deviation.value**2 - deviation.variance for deviation in scatter)
    degrees = len(scatter) - 1
    return max(0, excess) / degrees / len(scatter), degrees


def _figures(loss: Estimate) -> tuple[float, Interval | None]:
    return loss.value, loss.interval if len(loss.pulls) > 1 else None
