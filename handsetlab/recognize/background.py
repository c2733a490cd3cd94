"""A universal background model, and speakers' models adapted from it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.gmm import Doubles, Gmm, moments, train_gmm
from handsetlab.recognize.interface import Scores
from handsetlab.recognize.likelihood import mean_over_frames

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


def adapt(background: Gmm, sums: Doubles) -> Gmm:
    """MAP adaptation to the speech of which these are `background.sums`.

    A Gaussian that meets n frames moves n / (n + RELEVANCE) of the way to their mean and variance.
    """
    centre = background.centre
    offsets = background.means - centre
    prior = np.hstack([offsets, background.variances + offsets**2, np.ones((len(offsets), 1))])
    totals = sums + RELEVANCE * prior
    counts = totals[:, -1]
    means, squares = np.hsplit(totals[:, :-1] / counts[:, None], 2)
    variances = np.maximum(squares - means**2, background.variances / 4)
    parts = counts / counts.sum(), means + centre, variances
    return Gmm(*(part.astype(np.float32) for part in parts))


def log_ratios(background: Gmm, means: Sequence[Features], tests: Sequence[Features]) -> Scores:
    """Each test's mean log-likelihood under each speaker's `means`, less that under `background`.

    Adapted components stay close to their origins, so each frame is scored only on the five that
    suit it best in the background model. Where a mean m has moved by d, the log of a component's
    ratio is d (x - m) / v - d d / 2v.
    """
    shifts = (np.stack(means, axis=1) - background.means[:, None]).mT.copy()
    precisions = 1 / background.variances
    costs = (precisions[:, None] @ np.square(shifts))[:, 0] / 2
    centre = background.centre
    coefficients = background.coefficients(centre).T.astype(np.float32, order="C")

    def of_frames(frames: Features) -> Features:
        best, log_posteriors = _best_components(moments(frames, centre).T @ coefficients)
        order = np.argsort(best, axis=None, kind="stable")
        chosen = best.take(order)
        offsets = frames.take(order, axis=0, mode="wrap") - background.means.take(chosen, axis=0)
        offsets *= precisions.take(chosen, axis=0)
        terms = np.empty((best.size, len(means)), np.float32)
        for start, end in pairwise([0, *np.flatnonzero(np.diff(chosen)) + 1, best.size]):
            np.dot(offsets[start:end], shifts[chosen[start]], out=terms[start:end])
        by_rank = np.empty((*best.shape, len(means)), np.float32)
        by_rank.reshape(terms.shape)[order] = terms
        by_rank -= costs.take(best, axis=0)
        by_rank += log_posteriors[..., None]
        largest = by_rank.max(axis=0)
        by_rank -= largest
        return largest + np.log(np.exp(by_rank, out=by_rank).sum(axis=0))

    at_once = _BLOCK_VALUES // max(len(means), len(shifts))
    return mean_over_frames(of_frames, tests, len(means), at_once)


def _best_components(densities: Features) -> tuple[NDArray[np.int16], Features]:
    """Each frame's best components and their log posteriors among themselves, as (rank, frame)."""
    shape = min(TOP_COMPONENTS, densities.shape[1]), len(densities)
    best, logs, rows = np.empty(shape, np.int16), np.empty(shape, np.float32), np.arange(shape[1])
    for rank in range(shape[0]):
        best[rank] = densities.argmax(axis=1)
        logs[rank] = densities[rows, best[rank]]
        densities[rows, best[rank]] = -np.inf
    logs -= logs[0].copy()
    return best, logs - np.log(np.exp(logs).sum(axis=0))
