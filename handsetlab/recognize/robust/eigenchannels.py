"""The directions in which handsets move a speaker's model, and scoring that allows for them.

In a session, which is one piece of speech through one handset, Gaussian k's whitened frames have
unit variance about m[k] + U[k] x. The offsets m belong to the speaker, the eigenchannels U to
everybody, and the standard normal factors x to that session alone (Kenny, Boulianne, Ouellet and
Dumouchel, "Joint factor analysis versus eigenchannels in speaker recognition", 2007).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handsetlab.recognize.filterbank import Features

RANK = 24
"""The directions that are learnt. Twice as many gained nothing on the development speakers."""

RELEVANCE = 5.0
"""The count at which a Gaussian's offset moves half way to what the speaker's frames show."""

COPY_WEIGHT = 1 / 3
"""What a copy counts for in a speaker's model, since it holds no speech that the original lacks."""

_SPARE_DIRECTIONS = 10
_POWER_ITERATIONS = 2


@dataclass(frozen=True, eq=False)
class Sessions:
    """Baum-Welch statistics: `counts` (..., Gaussians) and `sums` (..., Gaussians, features).

    A speaker's training sessions are shaped (pieces, versions, ...), with the recording first.
    """

    counts: Features
    sums: Features

    def flat(self) -> "Sessions":
        """The same, along one leading axis."""
        shape = self.sums.shape[-2:]
        return Sessions(self.counts.reshape(-1, shape[0]), self.sums.reshape(-1, *shape))

    def whitened(self, whiteners: Features) -> "Sessions":
        sums = self.flat().sums
        whitened = np.empty_like(sums)
        np.matmul(sums.swapaxes(0, 1), whiteners, out=whitened.swapaxes(0, 1))
        return Sessions(self.counts, whitened.reshape(self.sums.shape))

    def less(self, offsets: Features) -> "Sessions":
        """The statistics about means that have moved by these offsets."""
        moved = self.counts[..., None] * offsets
        return Sessions(self.counts, np.subtract(self.sums, moved, out=moved))

    @property
    def weights(self) -> Features:
        """What each of a speaker's training sessions counts for."""
        weights = np.full(self.counts.shape[:2], COPY_WEIGHT, np.float32)
        weights[:, 0] = 1
        return weights

    def mean_offsets(self, relevance: float = RELEVANCE) -> Features:
        """The MAP estimate of one speaker's offsets, with no allowance for channels."""
        counts = np.tensordot(self.weights, self.counts)
        return np.tensordot(self.weights, self.sums) / (counts[:, None] + relevance)


@dataclass(frozen=True, eq=False)
class Eigenchannels:
    """U, as `directions` shaped (Gaussians, features, rank)."""

    directions: Features

    @cached_property
    def _grams(self) -> Features:
        return (self.directions.mT @ self.directions).reshape(len(self.directions), -1)

    @cached_property
    def _matrix(self) -> Features:
        return self.directions.reshape(-1, self.directions.shape[-1])

    def _precisions(self, counts: Features) -> Features:
        """I + sum over k of n[k] U[k]' U[k]: how well each session shows its factors."""
        rank = self.directions.shape[-1]
        return (counts @ self._grams).reshape(-1, rank, rank) + np.eye(rank, dtype=np.float32)

    def _projected(self, sessions: Sessions) -> Features:
        return sessions.sums.reshape(len(sessions.sums), -1) @ self._matrix

    def speaker_offsets(self, own: Sessions) -> Features:
        """One speaker's offsets, once each session's most likely channel is taken off."""
        sessions, guess = own.flat(), own.mean_offsets()
        explained = sessions.counts @ (guess[:, None] @ self.directions)[:, 0]
        unexplained = (self._projected(sessions) - explained)[..., None]
        factors = np.linalg.solve(self._precisions(sessions.counts), unexplained)[..., 0]
        counts = own.weights.reshape(-1, 1) * sessions.counts
        channels = (self.directions @ (counts.T @ factors)[..., None])[..., 0]
        return guess - channels / (counts.sum(axis=0)[:, None] + RELEVANCE)

    def log_ratios(self, offsets: Features, tests: Sessions) -> Features:
        """Each test's log-likelihood under each speaker's `offsets`, with its factors integrated
        out, less that with neither speaker nor channel.
        """
        by_gaussian = offsets.swapaxes(0, 1) @ self.directions
        unexplained = self._projected(tests)[:, None] - np.tensordot(tests.counts, by_gaussian, 1)
        precisions = self._precisions(tests.counts)
        matches = tests.sums.reshape(len(unexplained), -1) @ offsets.reshape(len(offsets), -1).T
        sizes = tests.counts @ np.vecdot(offsets, offsets).T
        excused = np.vecdot(unexplained @ np.linalg.inv(precisions), unexplained)
        return matches + (excused - sizes - np.linalg.slogdet(precisions)[1][:, None]) / 2


def principal_directions(residuals: Sequence[Sessions], rng: np.random.Generator) -> Features:
    """The `RANK` directions in which sessions stray furthest from their own speakers.

    The sessions' principal components, found by randomised power iteration (Halko, Martinsson and
    Tropp, 2011), serve as their factors, and the directions are the regression on those.
    """
    counts = np.concatenate([own.flat().counts for own in residuals])
    sums = np.concatenate([own.flat().sums for own in residuals]).reshape(len(counts), -1)
    weights = 1 / (counts.sum(axis=1, keepdims=True) + 1)
    factors = rng.standard_normal((len(sums), RANK + _SPARE_DIRECTIONS), np.float32)
    for _ in range(_POWER_ITERATIONS):
        factors = np.linalg.qr(weights * (sums @ (sums.T @ (weights * factors))))[0]
    loadings = sums.T @ (weights * factors)
    strongest = np.linalg.eigh(loadings.T @ loadings)[1][:, -RANK:]
    crossed = sums.T @ (factors @ strongest * np.float32(len(sums) ** 0.5))
    return (
        crossed.reshape(counts.shape[1], -1, crossed.shape[1]) / (counts.sum(0) + 1)[:, None, None]
    )
