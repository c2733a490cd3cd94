"""Shapley shares of a loss, with intervals paired by speaker.

An impairment's share is the loss that it adds to those before it, averaged over every order in
which the impairments could be switched on.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handsetlab.runtime.arguments import checked_fields
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.randomness import generator
from handsetlab.study.core.intervals import unseen_pts

EXACT_UP_TO = 6
ORDERS = 16
MAX_IMPAIRMENTS = 24
MAX_ORDERS = 1000

Impairments = frozenset[str]
Errors = Mapping[Impairments, ArrayLike]
"""For each set of impairments, the number of errors of each speaker."""


@dataclass(frozen=True)
class Share:
    """Points of accuracy lost, with a 95% interval; None where one speaker allows no interval."""

    name: str
    loss_pts: float
    interval_pts: tuple[float, float] | None

    def doubted(self, trials: ArrayLike) -> "Share":
        """For something that changes the audio: that no trial changed does not prove it free."""
        reach = unseen_pts(float(np.sum(trials)))
        return replace(self, interval_pts=(-reach, reach)) if self.interval_pts == (0, 0) else self


@dataclass(frozen=True)
class Interaction:
    """What two impairments cost together beyond what they cost apart; negative if they overlap."""

    names: tuple[str, str]
    loss_pts: float
    interval_pts: tuple[float, float] | None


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
            key=lambda each: (len(each), sorted(map(self.names.index, each))),
        )

    def shares(self, errors: Errors, trials: ArrayLike) -> list[Share]:
        """Each impairment's share, given each speaker's number of `trials`."""
        found = []
        for name in self.names:
            added, weights = self._differences(errors, (name,))
            pairs = None if self.exact else added.reshape(-1, 2, added.shape[1]).mean(axis=1)
            found.append(Share(name, *paired_loss(weights @ added, trials, pairs)))
        return found

    def interactions(self, errors: Errors, trials: ArrayLike) -> list[Interaction]:
        """The Shapley interaction index of each pair.

        Past six impairments it is the mean of the pair's interaction with all the others off and
        with all on, which is the same unless four or more interact at once.
        """
        found = []
        for pair in combinations(self.names, 2):
            joint, weights = self._differences(errors, pair)
            found.append(Interaction(pair, *paired_loss(weights @ joint, trials)))
        return found

    def _differences(
        self, errors: Errors, group: Sequence[str]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """What `group` adds to each speaker's errors in each context, and the contexts' weights."""
        contexts, weights = zip(*self._contexts(group), strict=True)
        for needed in (context.union(part) for context in contexts for part in _subsets(group)):
            if not (isinstance(errors, Mapping) and needed in errors):
                raise UsageError(
                    f"errors has nothing for frozenset({sorted(needed)}). Give a dict with each of "
                    "conditions() as a key."
                )

        # Counts are subtracted before any weighting, so that no effect is exactly zero.
        def added(context: Impairments, names: Sequence[str]) -> NDArray[np.float64]:
            if not names:
                return np.asarray(errors[context], np.float64)
            return added(context | {names[0]}, names[1:]) - added(context, names[1:])

        return np.array([added(context, group) for context in contexts]), np.array(weights)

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


def paired_loss(
    added: ArrayLike, trials: ArrayLike, by_order: NDArray[np.float64] | None = None
) -> tuple[float, tuple[float, float] | None]:
    """Each speaker's `added` errors as points of all trials, with Student's interval over speakers.

    `by_order` holds the independent estimates whose mean is `added`, and widens the interval by
    their scatter.
    """
    from scipy.special import stdtrit

    errors, counts = np.asarray(added, np.float64), np.asarray(trials, np.float64)
    if errors.ndim != 1 or errors.shape != counts.shape:
        raise UsageError("errors and trials each need a list with one count for each speaker.")
    total = counts.sum()
    loss = errors.sum() / total
    if len(counts) < 2:
        return float(100 * loss), None
    # Each speaker's pull on the estimate, as the jackknife measures it.
    pulls = (errors - loss * counts) / (total - counts)
    shrink = 1 - 1 / len(counts)
    parts = [(pulls @ pulls * shrink, len(counts) - 1)]
    if by_order is not None:
        scatter = by_order - errors
        overall = scatter.sum(axis=1, keepdims=True) / total
        # The part of the scatter that differs from speaker to speaker is already in their pulls.
        counted = np.sum(((scatter - overall * counts) / (total - counts)) ** 2) * shrink
        degrees = len(by_order) - 1
        parts.append((max(0, np.sum(overall**2) - counted) / degrees / len(by_order), degrees))
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return float(100 * loss), (float(100 * loss), float(100 * loss))
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    quantile = stdtrit(freedom, 0.975)
    # When few trials change, and all one way, Student's interval falls short on that side. It is
    # stretched there by half of the lean that Wilson's has; the whole lean overshoots.
    lean = quantile**2 * np.sum(pulls**3) / variance / 4
    reach = quantile * math.sqrt(variance)
    stretched = abs(lean) + math.hypot(reach, lean)
    below, above = (reach, stretched) if lean > 0 else (stretched, reach)
    return float(100 * loss), (float(100 * (loss - below)), float(100 * (loss + above)))
