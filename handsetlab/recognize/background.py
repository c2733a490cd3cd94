"""A universal background model, and speakers' models adapted from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.gmm import Gmm, moments, train_gmm
from handsetlab.recognize.likelihood import Scores

RELEVANCE = 16.0
MAX_FRAMES = 200_000
BACKGROUND_COMPONENTS = 256
TOP_COMPONENTS = 5
_FRAMES_PER_COMPONENT = 100
_BLOCK_VALUES = 1 << 20


def train_background(
    utterances: Sequence[Features],
    components: int,
    rng: np.random.Generator,
    *,
    max_frames: int = MAX_FRAMES,
) -> Gmm:
    """One mixture for everybody, from at most about `max_frames` frames spread over all of them."""
    step = max(1, -(-sum(map(len, utterances)) // max_frames))
    return train_gmm(np.concatenate([frames[::step] for frames in utterances]), components, rng)


def affordable(components: int, utterances: Sequence[Features]) -> int:
    """This many components, or fewer if the speech would leave each under a second."""
    return max(1, min(components, sum(map(len, utterances)) // _FRAMES_PER_COMPONENT))


def adapt(background: Gmm, frames: Features, relevance: float = RELEVANCE) -> Gmm:
    """MAP adaptation: a mean that meets n frames moves n / (n + relevance) of the way to theirs."""
    sums, centre = background.sums([frames]), background.centre
    counts = sums[:, -1:]
    offsets = sums[:, : len(centre)] - counts * (background.means - centre)
    means = background.means + offsets / (counts + relevance)
    return Gmm(background.weights, means.astype(np.float32), background.variances)


@dataclass(frozen=True, eq=False)
class AdaptedModels:
    """Speakers' `means`, shaped (speakers, components, dimensions), adapted from `background`."""

    background: Gmm
    means: Features

    def log_ratios(self, tests: Sequence[Features]) -> Scores:
        """Each test's mean log-likelihood under each model, less that under the background.

        Adapted components stay close to their origins, so each frame is scored only on the five
        that suit it best in the background model.
        """
        shifts = (self.means - self.background.means).transpose(1, 2, 0)
        slopes = np.ascontiguousarray(shifts / self.background.variances[..., None])
        costs = (slopes * shifts).sum(axis=1) / 2
        lengths = np.array([len(test) for test in tests], np.intp)
        sums = np.zeros((len(tests), len(self.means)))
        if lengths.any():
            frames, owners = np.concatenate(tests), np.repeat(np.arange(len(tests)), lengths)
            size = _BLOCK_VALUES // max(len(self.means), len(slopes))
            for first in range(0, len(frames), size):
                ratios = self._frame_ratios(frames[first : first + size], slopes, costs)
                present, starts = np.unique(owners[first : first + size], return_index=True)
                sums[present] += np.add.reduceat(ratios, starts)
        return sums / np.maximum(1, lengths)[:, None]

    def _frame_ratios(self, frames: Features, slopes: Features, costs: Features) -> Features:
        best, log_posteriors = _best_components(self.background, frames)
        terms = np.empty((best.size, len(self.means)), np.float32)
        order = np.argsort(best, axis=None, kind="stable")
        components, starts = np.unique(best.reshape(-1)[order], return_index=True)
        for component, rows in zip(components, np.split(order, starts[1:]), strict=True):
            offsets = frames[rows % len(frames)] - self.background.means[component]
            terms[rows] = offsets @ slopes[component] - costs[component]
        by_rank = terms.reshape(*best.shape, -1) + log_posteriors[..., None]
        largest = by_rank.max(axis=0)
        by_rank -= largest
        return largest + np.log(np.exp(by_rank, out=by_rank).sum(axis=0))


def _best_components(background: Gmm, frames: Features) -> tuple[NDArray[np.int16], Features]:
    """Each frame's best components and their log posteriors among themselves, as (rank, frame)."""
    centre = background.centre
    densities = moments(frames, centre).T @ background.coefficients(centre).astype(np.float32).T
    shape = min(TOP_COMPONENTS, densities.shape[1]), len(frames)
    best, logs, rows = np.empty(shape, np.int16), np.empty(shape, np.float32), np.arange(shape[1])
    for rank in range(shape[0]):
        best[rank] = densities.argmax(axis=1)
        logs[rank] = densities[rows, best[rank]]
        densities[rows, best[rank]] = -np.inf
    logs -= logs[0].copy()
    return best, logs - np.log(np.exp(logs).sum(axis=0))
