"""A universal background model, and speakers' models adapted from it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.gmm import Gmm, accumulate, moment_blocks, train_gmm

RELEVANCE = 16.0
MAX_FRAMES = 200_000


def train_background(
    utterances: Sequence[Features],
    components: int,
    rng: np.random.Generator,
    *,
    max_frames: int = MAX_FRAMES,
) -> Gmm:
    """One mixture for everybody, from at most about `max_frames` frames spread over all of them."""
    step = max(1, -(-sum(map(len, utterances)) // max_frames))
    return train_gmm(np.concatenate([each[::step] for each in utterances]), components, rng)


def statistics(
    background: Gmm, frames: Features
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each component's soft count of frames, and its sum of their offsets from its mean."""
    centre = background.weights @ background.means
    blocks = moment_blocks(frames, centre, len(background.weights))
    sums = accumulate(background.coefficients(centre), blocks)
    counts = sums[:, -1]
    return counts, sums[:, : len(centre)] - counts[:, None] * (background.means - centre)


def adapt(background: Gmm, frames: Features, relevance: float = RELEVANCE) -> Gmm:
    """MAP adaptation: a mean that meets n frames moves n / (n + relevance) of the way to theirs."""
    counts, offsets = statistics(background, frames)
    means = background.means + offsets / (counts + relevance)[:, None]
    return Gmm(background.weights, means.astype(np.float32), background.variances)
