"""What `robust` learns from everybody: the sounds of speech, and how each varies within a voice."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handsetlab.recognize import gmm
from handsetlab.recognize.background import affordable, train_background
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.gmm import Gmm, moments
from handsetlab.recognize.robust.eigenchannels import Eigenchannels, Sessions, principal_directions
from handsetlab.recognize.robust.features import CEPSTRA, GUIDE, WIDTH

Pieces = Sequence[Sequence[Features]]
"""For each piece of speech, its frames as recorded and then those of its copies."""

COMPONENTS = 256
FRAME_WEIGHT = 0.6
SATURATION = 4.0
"""The frames that a piece gives one Gaussian are mostly one sound, and so far from independent.
n of them count as FRAME_WEIGHT * n / (1 + n / SATURATION) observations."""

CHANNEL_STRESS = 4.0
"""Differences between a piece and its copies are magnified this much in the covariances, so that
the features which handsets disturb count for less."""

SHIFT = 2.0
"""How far each cepstrum's mean over a piece may be off, which is wide enough to be no constraint.
That mean holds the handset's response, and also whatever sounds the piece happens to have."""

_TRAINING_FRAMES = 25_000
# Each Gaussian's covariance is estimated as if this many more sessions had the shared one.
_PRIOR_SESSIONS = 50
# A count well under this says nothing about a covariance.
_LEAST_COUNT = 0.1
_LEAST_VARIANCE = 1e-6
# The scatters are summed in float32, which can leave those of very little speech indefinite.
_ROUNDING = 1e-6
# What a shrunken mean leaves of the speaker would be learnt as a channel, and then ignored.
_SLIGHT_RELEVANCE = 0.1


@dataclass(frozen=True, eq=False)
class Background:
    """The `guide` mixture, which shares each frame among the Gaussians by some of its features, and
    each Gaussian's mean and whitening of all of them."""

    guide: Gmm
    means: Features
    whiteners: Features

    def __post_init__(self) -> None:
        self.guide.require_sound(self.guide.means.shape[-1])
        shape = len(self.guide.weights), WIDTH
        if self.means.shape != shape or self.whiteners.shape != (*shape, WIDTH):
            raise ValueError("the parts of the background model do not fit together")

    @cached_property
    def coefficients(self) -> Features:
        return _coefficients(self.guide)

    def sessions(self, pieces: Pieces) -> Sessions:
        """Whitened statistics, shaped (pieces, versions, ...)."""
        found = _statistics(self.coefficients, pieces)
        return _unshifted(_saturated(found.less(self.means))).whitened(self.whiteners)


def train_robust_background(
    speakers: Sequence[Pieces], rng: np.random.Generator
) -> tuple[Background, Eigenchannels]:
    """The background and the eigenchannels, from how each speaker's pieces and copies differ."""
    speech = [frames for pieces in speakers for versions in pieces for frames in versions]
    step = max(1, sum(map(len, speech)) // _TRAINING_FRAMES)
    guides = [frames[::step, GUIDE] for frames in speech]
    guide = train_background(guides, affordable(COMPONENTS, speech), rng)

    coefficients = _coefficients(guide)
    residuals = [_statistics(coefficients, pieces) for pieces in speakers]
    counts = np.sum([own.counts.sum(axis=(0, 1)) for own in residuals], axis=0)
    means = sum(own.sums.sum(axis=(0, 1)) for own in residuals) / (counts[:, None] + 1e-6)
    for at, own in enumerate(residuals):
        own = _unshifted(_saturated(own.less(means)))
        residuals[at] = _unshifted(own.less(own.mean_offsets(_SLIGHT_RELEVANCE)))
    whiteners = _whiteners(residuals)
    for at, own in enumerate(residuals):
        residuals[at] = own.whitened(whiteners)
    directions = principal_directions(residuals, rng), SHIFT * whiteners[:, :CEPSTRA].mT
    channels = Eigenchannels(np.concatenate(directions, axis=2, dtype=np.float32))
    return Background(guide, means, whiteners), channels


def _coefficients(guide: Gmm) -> Features:
    return guide.coefficients(np.zeros(guide.means.shape[1], np.float32)).astype(np.float32)


def posteriors(coefficients: Features, guides: Features) -> Features:
    """Each Gaussian's share of each frame."""
    return gmm.posteriors(coefficients, moments(guides, np.zeros(guides.shape[1], np.float32)))


def _statistics(coefficients: Features, pieces: Pieces) -> Sessions:
    counts = np.empty((len(pieces), len(pieces[0]), len(coefficients)), np.float32)
    sums = np.empty((*counts.shape, WIDTH), np.float32)
    for piece, version in np.ndindex(counts.shape[:2]):
        frames = pieces[piece][version]
        shares = posteriors(coefficients, frames[:, GUIDE])
        np.matmul(shares, np.ones(len(frames), np.float32), out=counts[piece, version])
        np.matmul(shares, frames, out=sums[piece, version])
    return Sessions(counts, sums)


def _saturated(sessions: Sessions) -> Sessions:
    weights = (FRAME_WEIGHT / (1 + sessions.counts / SATURATION)).astype(np.float32)
    return Sessions(sessions.counts * weights, sessions.sums * weights[..., None])


def _unshifted(sessions: Sessions) -> Sessions:
    """Without whatever shift of the cepstra all of a session's Gaussians share."""
    shifts = sessions.sums.sum(axis=2) / (sessions.counts.sum(axis=2, keepdims=True) + 1e-6)
    shifts[..., CEPSTRA:] = 0
    return sessions.less(shifts[:, :, None])


def _whiteners(residuals: Sequence[Sessions]) -> Features:
    """The inverse root of each Gaussian's covariance between one speaker's sessions."""
    gaussians = residuals[0].counts.shape[-1]
    scatters, weights = np.zeros((gaussians, WIDTH, WIDTH), np.float32), np.zeros(gaussians)
    for own in residuals:
        scaled = own.sums / np.sqrt(own.counts + _LEAST_COUNT)[..., None]
        stressed = CHANNEL_STRESS * scaled - (CHANNEL_STRESS - 1) * scaled.mean(1, keepdims=True)
        by_gaussian = stressed.reshape(-1, *stressed.shape[2:]).swapaxes(0, 1)
        scatters += by_gaussian.mT @ by_gaussian
        weights += (own.counts / (own.counts + _LEAST_COUNT)).sum(axis=(0, 1))
    shared = scatters.sum(axis=0, dtype=np.float64) / weights.sum()
    shared += _LEAST_VARIANCE * np.eye(WIDTH)
    covariances = (scatters + _PRIOR_SESSIONS * shared) / (weights + _PRIOR_SESSIONS)[:, None, None]
    covariances += _ROUNDING * np.einsum("kii->k", covariances)[:, None, None] * np.eye(WIDTH)
    return np.linalg.inv(np.linalg.cholesky(covariances)).mT.astype(np.float32, order="C")
