"""95% intervals by the jackknife over speakers, since one speaker's trials are not independent.

Every interval of every study is made here. A figure carries each speaker's pull on it, which is how
far it falls when that speaker is left out. Pulls add and subtract as the figures do, so a loss, a
Shapley share or the difference between two recognisers is paired by speaker with no more work.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interval = tuple[float, float]
Floats = NDArray[np.float64]
PERCENT = (0.0, 100.0)
_Z = 1.959964
# A spread below this is what rounding leaves of pulls that cancel.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Estimate:
    """A figure, with what its interval is made from.

    `pair_pulls` are those of pairs of speakers, where a trial involves two. `bounds` are the least
    and the most that the figure can be. `trials` is its number of trials, if it is a percentage of
    some, and `unseen` is how large it could be with no trial showing it. `bias` is how far it is
    expected to lie above the truth. `unpaired` is the part of its variance that no pairing cancels.
    `sampling` is the variance that random orders add, with its degrees of freedom.
    """

    value: float
    pulls: Floats
    bounds: Interval = (-math.inf, math.inf)
    pair_pulls: Floats = field(default_factory=lambda: np.zeros(0))
    trials: float | None = None
    unseen: float = 0.0
    bias: float = 0.0
    unpaired: float = 0.0
    sampling: tuple[float, int] = (0.0, 1)

    @classmethod
    def mean(cls, tally: "Tally", bounds: Interval = (-math.inf, math.inf)) -> "Estimate":
        """The mean of some scores, from each speaker's sum and count of them."""
        mean = float(tally.hits.sum() / tally.counts.sum())
        return cls(mean, ratio_pulls(tally.hits, tally.counts, mean, tally.counts.sum()), bounds)

    def __add__(self, other: "Estimate") -> "Estimate":
        return self._plus(other, 1)

    def __sub__(self, other: "Estimate") -> "Estimate":
        difference = self._plus(other, -1)
        return replace(
            difference,
            # One measurement less itself is certainly nothing; two that merely agree are not.
            unseen=0.0 if other is self else max(self.unseen, other.unseen),
            unpaired=0.0 if other is self else difference.unpaired,
            # Two biases mostly cancel, and the errors in estimating them do not.
            bias=difference.bias / 2,
        )

    def __rmul__(self, weight: float) -> "Estimate":
        low, high = sorted(weight * bound for bound in self.bounds)
        return Estimate(
            weight * self.value,
            weight * self.pulls,
            (low, high),
            weight * self.pair_pulls,
            unseen=abs(weight) * self.unseen,
            bias=weight * self.bias,
            unpaired=weight**2 * self.unpaired,
        )

    def _plus(self, other: "Estimate", sign: int) -> "Estimate":
        low, high = sorted(sign * bound for bound in other.bounds)
        return Estimate(
            self.value + sign * other.value,
            self.pulls + sign * other.pulls,
            (self.bounds[0] + low, self.bounds[1] + high),
            self.pair_pulls + sign * other.pair_pulls,
            unseen=self.unseen + other.unseen,
            bias=self.bias + sign * other.bias,
            unpaired=self.unpaired + other.unpaired,
        )

    @property
    def variance(self) -> float:
        """The jackknife's, (n - 1) / n times the sum of the n speakers' squared pulls.

        What is peculiar to a pair of speakers is in the pulls of both, so it is taken off once, as
        in the variance for dyadic data of Fafchamps and Gubert (2007).
        """
        of_pairs = float(self.pair_pulls @ self.pair_pulls)
        of_speakers = float(self.pulls @ self.pulls) * (1 - 1 / len(self.pulls))
        return max(of_speakers - of_pairs, of_pairs, self.unpaired)

    @property
    def interval(self) -> Interval:
        """Student's interval, stretched on the side to which the pulls lean, within `bounds`.

        Each end of a percentage's is Wilson's, for as many independent trials as would reach that
        far (Korn and Graubard, 1998), but never for more trials than there are.
        """
        below, above = self._reach()
        if self.trials and self.bounds == PERCENT:
            worth = [_worth(self.value, reach, self.trials) for reach in (below, above)]
            # The stretch stops at the worst case, where each speaker counts as one trial.
            fewest = min(len(self.pulls), max(worth))
            low = _wilson_pct(self.value, max(worth[0], fewest))[0]
            high = _wilson_pct(self.value, max(worth[1], fewest))[1]
        else:
            middle = self.value - self.bias
            low, high = middle - (below or self.unseen), middle + (above or self.unseen)
        low, high = max(low, self.bounds[0]), min(high, self.bounds[1])
        return float(min(low, self.value)), float(max(high, self.value))

    def _reach(self) -> tuple[float, float]:
        from scipy.special import stdtrit

        parts = [(self.variance, max(1, len(self.pulls) - 1)), self.sampling]
        variance = sum(part for part, _ in parts)
        if math.sqrt(variance) < _ROUNDING:
            return 0, 0
        # Satterthwaite's degrees of freedom for a sum of variances.
        freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
        quantile = stdtrit(freedom, 0.975)
        # When few trials change, and all one way, Student's interval falls short on that side. It
        # is stretched there by half of the lean that Wilson's has; the whole lean overshoots.
        lean = quantile**2 * np.sum(self.pulls**3) / variance / 4
        reach = quantile * math.sqrt(variance)
        stretched = abs(lean) + math.hypot(reach, lean)
        return (reach, stretched) if lean > 0 else (stretched, reach)


def percentage(pct: float, pulls: Floats, trials: float, bounds: Interval = PERCENT) -> Estimate:
    """A percentage of `trials`. What they could hide is Wilson's bound for a count of zero."""
    return Estimate(pct, pulls, bounds, trials=trials, unseen=_wilson_pct(0, trials)[1])


def ratio_pulls(sums: Floats, counts: Floats, ratio: float, total: float) -> Floats:
    """How far a `ratio` over `total` trials falls without each group of `counts` and `sums`.

    A group that holds every trial cannot be left out, and has no pull.
    """
    rest = total - counts
    return np.divide(sums - ratio * counts, rest, out=np.zeros(len(rest)), where=rest > 0)


def _worth(pct: float, reach: float, trials: float) -> float:
    """How many independent trials would give a percentage this reach, up to `trials`."""
    return min(trials, _Z**2 * pct * (100 - pct) / reach**2) if reach and 0 < pct < 100 else trials


def _wilson_pct(pct: float, trials: float) -> Interval:
    """(p + z^2 / 2n +- z sqrt(p (1 - p) / n + z^2 / 4n^2)) / (1 + z^2 / n), after Wilson (1927)."""
    share = min(1, max(0, pct / 100))
    middle = share + _Z**2 / (2 * trials)
    spread = _Z * math.sqrt(share * (1 - share) / trials + _Z**2 / (4 * trials**2))
    scale = 100 / (1 + _Z**2 / trials)
    return scale * (middle - spread), scale * (middle + spread)


@dataclass(frozen=True, eq=False)
class Tally:
    """For each speaker, how many of how many: right answers of trials, or errors of words."""

    hits: Floats
    counts: Floats

    @classmethod
    def of(cls, speakers: ArrayLike, hits: ArrayLike, counts: ArrayLike = 1) -> "Tally":
        """From a speaker, a number of hits and a count for each trial."""
        _, group = np.unique(speakers, return_inverse=True)
        columns = (np.broadcast_to(np.asarray(part, float), group.shape) for part in (hits, counts))
        return cls(*(np.bincount(group, column).astype(float) for column in columns))

    @property
    def pct(self) -> float:
        return float(100 * self.hits.sum() / self.counts.sum())

    @property
    def estimate(self) -> Estimate:
        """The percentage. Inserted words can take it outside 0 to 100, as far as any speaker's."""
        total = float(self.counts.sum())
        own_pct = 100 * self.hits[self.counts > 0] / self.counts[self.counts > 0]
        bounds = float(own_pct.min(initial=0)), float(own_pct.max(initial=100))
        pulls = ratio_pulls(100 * self.hits, self.counts, self.pct, total)
        return percentage(self.pct, pulls, total, bounds)
