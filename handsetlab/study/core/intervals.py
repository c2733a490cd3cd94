"""95% intervals from resampling speakers, since one speaker's trials are not independent."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handsetlab.runtime.randomness import generator

RESAMPLES = 2000
Interval = tuple[float, float]
_Z = 1.959964


@dataclass(frozen=True, eq=False)
class Tally:
    """For each speaker, how many of how many: right answers of trials, or of words."""

    hits: NDArray[np.float64]
    counts: NDArray[np.float64]

    @classmethod
    def of(cls, speakers: ArrayLike, hits: ArrayLike, counts: ArrayLike = 1) -> "Tally":
        """From a speaker, a number of hits and a count for each trial."""
        _, group = np.unique(speakers, return_inverse=True)
        totals = (np.broadcast_to(np.asarray(each, float), group.shape) for each in (hits, counts))
        return cls(*(np.bincount(group, each).astype(float) for each in totals))

    @property
    def pct(self) -> float:
        return float(100 * self.hits.sum() / self.counts.sum())

    def resampled_pct(self, seed: int) -> NDArray[np.float64]:
        """The percentage in each resample. Tallies of the same speakers share their resamples, so
        any sum or difference of these arrays is paired."""
        weights = _weights(len(self.counts), seed)
        return 100 * (weights @ self.hits) / (weights @ self.counts)

    def interval_pct(self, seed: int) -> Interval:
        """Never narrower than Wilson's for independent trials: resampling alone would claim
        certainty when no trial fails."""
        low, high = interval(self.resampled_pct(seed))
        count = float(self.counts.sum())
        share = min(1, max(0, self.pct / 100))
        middle = share + _Z**2 / (2 * count)
        spread = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
        scale = 100 / (1 + _Z**2 / count)
        wilson_low, wilson_high = (
            max(0, scale * (middle - spread)),
            min(100, scale * (middle + spread)),
        )
        return min(low, wilson_low), max(high, wilson_high)

    def above(self, other: "Tally", seed: int) -> tuple[float, Interval]:
        """How many points this lies above `other`, with the paired interval."""
        points = self.pct - other.pct
        low, high = interval(self.resampled_pct(seed) - other.resampled_pct(seed))
        reach = 0.0 if other is self else unseen_pts(float(self.counts.sum()))
        return points, (min(low, points - reach), max(high, points + reach))


def unseen_pts(trials: float) -> float:
    """The loss that could hide behind trials of which none changed: Wilson's bound for zero."""
    return 100 * _Z**2 / (trials + _Z**2)


def interval(resampled: NDArray[np.float64]) -> Interval:
    ordered = np.sort(resampled)
    tail = round(0.025 * len(ordered))
    return float(ordered[tail]), float(ordered[-1 - tail])


@lru_cache(maxsize=4)
def _weights(speakers: int, seed: int) -> NDArray[np.float64]:
    """How many times each speaker appears in each resample."""
    rng = generator(seed, "resampling")
    return rng.multinomial(speakers, np.full(speakers, 1 / speakers), RESAMPLES).astype(float)
