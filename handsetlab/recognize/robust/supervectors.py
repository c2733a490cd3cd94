"""An utterance summed up against a background model: a count and an offset for each Gaussian."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handsetlab.recognize import gmm
from handsetlab.recognize.background import affordable, train_background
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.gmm import Gmm, moments
from handsetlab.recognize.robust.features import GUIDE_WIDTH, WIDTH, streams
from handsetlab.runtime.sequences import spread

COMPONENTS = 128
FRAME_WEIGHT = 0.3
"""Neighbouring frames are far from independent, so each counts as this much of an observation."""

_TRAINING_UTTERANCES = 1500
_TRAINING_FRAMES = 50_000
_PRIOR_FRAMES = 100
_LEAST_POSTERIOR = 0.02
_LEAST_VARIANCE = 1e-4
_BLOCK_FRAMES = 2048


@dataclass(frozen=True, eq=False)
class Sessions:
    """`counts` (utterances, Gaussians) and whitened `sums` (utterances, Gaussians, features)."""

    counts: Features
    sums: Features


@dataclass(frozen=True, eq=False)
class Background:
    """A mixture over the guide, and each Gaussian's mean and whitening of the compared features."""

    guide: Gmm
    means: Features
    whiteners: Features

    def __post_init__(self) -> None:
        self.guide.require_sound(GUIDE_WIDTH)
        shape = len(self.guide.weights), WIDTH
        if self.means.shape != shape or self.whiteners.shape != (*shape, WIDTH):
            raise ValueError("the parts of the background model do not fit together")

    @cached_property
    def _coefficients(self) -> Features:
        return _coefficients(self.guide)

    def sessions(self, utterances: Sequence[Features]) -> Sessions:
        """The statistics of each utterance, given as filter powers."""
        counts = np.zeros((len(utterances), len(self.means)), np.float32)
        sums = np.zeros((len(utterances), *self.means.shape), np.float32)
        for index, powers in enumerate(utterances):
            guide, compared = streams(powers)
            for first in range(0, len(guide), _BLOCK_FRAMES):
                posteriors = _posteriors(self._coefficients, guide[first : first + _BLOCK_FRAMES])
                counts[index] += posteriors.sum(axis=1)
                sums[index] += posteriors @ compared[first : first + _BLOCK_FRAMES]
        sums -= counts[..., None] * self.means
        whitened = (sums.swapaxes(0, 1) @ self.whiteners).swapaxes(0, 1)
        return Sessions(counts * FRAME_WEIGHT, np.multiply(whitened, FRAME_WEIGHT, order="C"))


def train_guided_background(utterances: Sequence[Features], rng: np.random.Generator) -> Background:
    """A background model from some of the frames of these utterances, given as filter powers."""
    chosen = spread(utterances, _TRAINING_UTTERANCES)
    step = max(1, sum(map(len, chosen)) // (2 * _TRAINING_FRAMES))
    frames = np.concatenate([np.hstack(streams(powers))[::step] for powers in chosen])
    guide, compared = frames[:, :GUIDE_WIDTH], frames[:, GUIDE_WIDTH:].astype(np.float64)
    mixture = train_background([guide], affordable(COMPONENTS, [guide]), rng)
    posteriors = _posteriors(_coefficients(mixture), guide)
    counts = posteriors.sum(axis=1, dtype=np.float64)
    means = posteriors @ compared / counts[:, None]
    scatters = np.empty((len(means), WIDTH, WIDTH))
    for component, shares in enumerate(posteriors):
        near = shares > _LEAST_POSTERIOR
        offsets = compared[near] - means[component]
        scatters[component] = (offsets.T * shares[near]) @ offsets
    shared = scatters.sum(axis=0) / len(frames) + _LEAST_VARIANCE * np.eye(WIDTH)
    covariances = (scatters + _PRIOR_FRAMES * shared) / (counts + _PRIOR_FRAMES)[:, None, None]
    whiteners = np.linalg.inv(np.linalg.cholesky(covariances)).mT
    return Background(mixture, means.astype(np.float32), whiteners.astype(np.float32, order="C"))


def _coefficients(mixture: Gmm) -> Features:
    return mixture.coefficients(np.zeros(GUIDE_WIDTH, np.float32)).astype(np.float32)


def _posteriors(coefficients: Features, guide: Features) -> Features:
    return gmm.posteriors(coefficients, moments(guide, np.zeros(GUIDE_WIDTH, np.float32)))
