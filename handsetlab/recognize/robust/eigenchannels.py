"""The directions in which handsets move a speaker's model, and scoring that allows for them.

In an utterance, Gaussian k's whitened frames have unit variance about m[k] + U[k] x. The offsets m
belong to the speaker, the eigenchannels U to everybody, and the standard normal factors x to that
utterance alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.robust.supervectors import Sessions

RANK = 40
RELEVANCE = 6.0
_POWER_ITERATIONS = 2
_EM_ITERATIONS = 2


@dataclass(frozen=True, eq=False)
class Eigenchannels:
    """U, as `directions` shaped (Gaussians, features, rank)."""

    directions: Features

    @cached_property
    def _grams(self) -> Features:
        return (self.directions.mT @ self.directions).reshape(len(self.directions), -1)

    def covariances(self, counts: Features) -> Features:
        """What is left unknown of each utterance's factors, as (utterances, rank, rank)."""
        rank = self.directions.shape[-1]
        precisions = (counts @ self._grams).reshape(-1, rank, rank)
        return np.linalg.inv(precisions + np.eye(rank, dtype=np.float32))

    def projected(self, sums: Features) -> Features:
        return sums.reshape(len(sums), -1) @ self.directions.reshape(-1, self.directions.shape[-1])

    def speaker(self, own: Sessions) -> tuple[Features, Features, Features]:
        """One speaker's offsets, with the means and covariances of their utterances' factors."""
        total, weights = own.sums.sum(axis=0), _offset_weights(own)
        # The utterances come through many handsets, so their plain average is a good first guess.
        guess = (total * weights)[:, None] @ self.directions
        unexplained = self.projected(own.sums) - own.counts @ guess[:, 0]
        covariances = self.covariances(own.counts)
        factors = (covariances @ unexplained[..., None])[..., 0]
        channel = (self.directions @ (own.counts.T @ factors)[..., None])[..., 0]
        return (total - channel) * weights, factors, covariances

    def log_ratios(self, offsets: Features, tests: Sessions) -> Features:
        """Each test's log-likelihood under each speaker's `offsets`, with its factors integrated
        out, less that with neither speaker nor channel.
        """
        by_gaussian = offsets.swapaxes(0, 1) @ self.directions
        unexplained = self.projected(tests.sums)[:, None] - np.tensordot(
            tests.counts, by_gaussian, 1
        )
        covariances = self.covariances(tests.counts)
        matches = np.tensordot(tests.sums, offsets, ((1, 2), (1, 2)))
        sizes = tests.counts @ np.vecdot(offsets, offsets).T
        excused = np.vecdot(unexplained @ covariances, unexplained)
        return matches + (excused - sizes + np.linalg.slogdet(covariances)[1][:, None]) / 2


def train_eigenchannels(speakers: Sequence[Sessions], rng: np.random.Generator) -> Eigenchannels:
    """Learn U from how each speaker's utterances differ from each other."""
    channels = _principal_directions(speakers, rng)
    for _ in range(_EM_ITERATIONS):
        channels = _refined(channels, speakers)
    return channels


def _offset_weights(own: Sessions) -> Features:
    return 1 / (own.counts.sum(axis=0)[:, None] + RELEVANCE)


def _residuals(own: Sessions, offsets: Features) -> Features:
    return (own.sums - own.counts[..., None] * offsets).reshape(len(own.sums), -1)


def _principal_directions(speakers: Sequence[Sessions], rng: np.random.Generator) -> Eigenchannels:
    shape = speakers[0].sums.shape[1:]
    basis = rng.standard_normal((shape[0] * shape[1], RANK), np.float32)
    for _ in range(_POWER_ITERATIONS):
        turned = np.zeros_like(basis)
        for own in speakers:
            residuals = _residuals(own, own.sums.sum(axis=0) * _offset_weights(own))
            lengths = own.counts.sum(axis=1, keepdims=True) + 1
            turned += residuals.T @ (residuals @ basis / lengths**2)
        basis = np.linalg.qr(turned)[0]
    return Eigenchannels(basis.reshape(*shape, -1))


def _refined(channels: Eigenchannels, speakers: Sequence[Sessions]) -> Eigenchannels:
    """One step of EM, rescaled so that the factors keep unit variance."""
    gaussians, _, rank = channels.directions.shape
    crossed = np.zeros_like(channels.directions)
    weighted, overall = np.zeros((gaussians, rank, rank), np.float32), np.zeros((rank, rank))
    for own in speakers:
        offsets, factors, covariances = channels.speaker(own)
        seconds = covariances + factors[:, :, None] * factors[:, None]
        crossed += (_residuals(own, offsets).T @ factors).reshape(crossed.shape)
        weighted += np.tensordot(own.counts.T, seconds, 1)
        overall += seconds.sum(axis=0)
    overall /= sum(len(own.counts) for own in speakers)
    directions = crossed @ np.linalg.inv(weighted + np.eye(rank)) @ np.linalg.cholesky(overall)
    return Eigenchannels(directions.astype(np.float32))
