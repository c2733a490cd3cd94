"""How unlike the calls' frames some simulated frames are, with the gradient of that.

A Gaussian mixture of the calls' log band powers sorts frames softly into classes of sound. In each
class, the share, mean and covariance should be the calls'. This is the generalised method of
moments (Hansen 1982), with the mixture's Fisher scores as the moments.
"""

from collections.abc import Callable, Sequence

import numpy as np

from handsetlab.audio.signal import Samples

_MOST_CLASSES, _FRAMES_FOR_A_CLASS, _MOST_FRAMES_FITTED = 16, 600, 12_000
# Posteriors are flattened, so that a frame that is far from any class is still drawn to one.
_TEMPERATURE = 3.0
# Covariances have many more entries than means, and would drown them.
_COVARIANCE_WEIGHT = 0.45
# Moments that differ from caller to caller say more about voices than about the line. They count
# this many times less.
_SPEAKER_DISCOUNT = 100.0
# The moments alone are nearly as well met by turning quiet speech into noise.
_LEVEL_WEIGHT = 0.5
_VARIANCE_FLOOR = 0.02
_LEVEL_SHARES = (np.arange(512) + 0.5) / 512


class MomentLoss:
    """`groups` has the natural logarithms of the calls' band powers, caller by caller."""

    def __init__(self, groups: Sequence[Samples], rng: np.random.Generator) -> None:
        frames = np.concatenate(groups)
        self._level_quantiles = np.quantile(_levels(frames)[0], _LEVEL_SHARES, axis=0)
        self._fit_mixture(rng.permutation(frames)[:_MOST_FRAMES_FITTED], rng)
        by_group = np.array([self._moments(group)[0] for group in groups])
        self._target = np.average(by_group, 0, np.array([*map(len, groups)], np.float32))
        self._deviations = by_group - self._target
        gram = (self._deviations @ self._deviations.T).astype(float)
        ridge = gram.diagonal().mean() / _SPEAKER_DISCOUNT + 1e-9
        self._discount = np.linalg.inv(gram + ridge * np.eye(len(gram))).astype(np.float32)

    def _fit_mixture(self, frames: Samples, rng: np.random.Generator) -> None:
        """A few passes of k-means, and then of EM with full covariances."""
        count = min(_MOST_CLASSES, max(2, len(frames) // _FRAMES_FOR_A_CLASS))
        # Halfway to whitening, so that the classes differ in spectrum as well as in level.
        variances, axes = np.linalg.eigh(np.cov(frames.T))
        scaling = (axes * (variances.clip(0) + _VARIANCE_FLOOR) ** -0.25).astype(np.float32)
        points = frames @ scaling
        means = points[rng.choice(len(points), count, replace=False)]
        for _ in range(6):
            nearest = (np.vecdot(means, means) - 2 * points @ means.T).argmin(axis=1)
            posteriors = np.eye(count, dtype=np.float32)[nearest].T
            means = posteriors @ points / (posteriors.sum(axis=1, keepdims=True) + 1e-3)
        for _ in range(5):
            counts = posteriors.sum(axis=1) + 1e-3
            means = posteriors @ points / counts[:, None]
            centred = points - means[:, None]
            covariances = (centred.mT * posteriors[:, None]) @ centred / counts[:, None, None]
            precisions = np.linalg.inv(covariances + _VARIANCE_FLOOR * np.eye(len(scaling)))
            roots = np.linalg.cholesky(precisions).astype(np.float32)
            self._whitening, self._offsets = scaling @ roots, means[:, None] @ roots
            self._weights = (counts + 1) / (counts + 1).sum()
            self._log_scales = np.log(self._weights) + np.log(roots.diagonal(0, 1, 2)).sum(axis=1)
            posteriors = self._classified(frames)[0]

    def _classified(self, frames: Samples) -> tuple[Samples, Samples]:
        """Posteriors, shaped (classes, frames), and the frames whitened by each class."""
        whitened = frames @ self._whitening - self._offsets
        logs = (self._log_scales[:, None] - np.vecdot(whitened, whitened) / 2) / _TEMPERATURE
        odds = np.exp(logs - logs.max(axis=0))
        return odds / odds.sum(axis=0), whitened

    def _moments(self, frames: Samples) -> tuple[Samples, Callable[[Samples], Samples]]:
        """The moments in one vector, and the way from a gradient there to that at the frames."""
        posteriors, whitened = self._classified(frames)
        count, bands = len(self._weights), frames.shape[1]
        weighted = whitened * posteriors[..., None]
        shares = posteriors.sum(axis=1)
        squares = weighted.mT @ whitened - shares[:, None, None] * np.eye(bands, dtype=np.float32)
        scales = (self._weights[:, None] ** -0.5 / len(frames)).astype(np.float32)
        parts = [shares[:, None], weighted.sum(1), _COVARIANCE_WEIGHT * squares.reshape(count, -1)]

        def backward(gradient: Samples) -> Samples:
            at_share, at_mean, flat = np.split(
                gradient.reshape(count, -1) * scales, [1, 1 + bands], axis=1
            )
            at_square = _COVARIANCE_WEIGHT * flat.reshape(count, bands, bands)
            linear = whitened @ at_square
            at_posteriors = np.vecdot(whitened, linear + at_mean[:, None]) + at_share
            at_posteriors -= np.trace(at_square, axis1=1, axis2=2)[:, None]
            at_posteriors -= (posteriors * at_posteriors).sum(axis=0)
            at_whitened = (2 * linear + at_mean[:, None]) * posteriors[..., None]
            at_whitened -= weighted * (at_posteriors[..., None] / _TEMPERATURE)
            return (at_whitened @ self._whitening.mT).sum(axis=0)

        return (np.hstack(parts) * scales).ravel(), backward

    def __call__(self, first: Samples, second: Samples) -> tuple[float, Samples, Samples]:
        """The loss, and its gradient at each of two sets of frames from different speakers.

        It is the product of their two errors. The square of one would also count how voices differ
        by chance, and the fit would lower that by drowning them in noise.
        """
        (one, back_one), (other, back_other) = self._moments(first), self._moments(second)
        pull_one, pull_other = (self._weighed(moments - self._target) for moments in (other, one))
        level_loss, at_frames = self._level_loss(np.concatenate([first, second]))
        return (
            float((one - self._target) @ pull_one) + level_loss,
            back_one(pull_one) + at_frames[: len(first)],
            back_other(pull_other) + at_frames[len(first) :],
        )

    def _weighed(self, error: Samples) -> Samples:
        """Times the inverse of the moments' covariance among callers, by Woodbury's identity."""
        return error - self._discount @ (self._deviations @ error) @ self._deviations

    def _level_loss(self, frames: Samples) -> tuple[float, Samples]:
        """The squared Wasserstein distance between the levels of these frames and the calls'."""
        levels, shares = _levels(frames)
        ranks = levels.argsort(axis=0).argsort(axis=0) * len(_LEVEL_SHARES) // len(frames)
        errors = levels - np.take_along_axis(self._level_quantiles, ranks, axis=0)
        pulls = (2 * _LEVEL_WEIGHT / errors.size * errors).astype(np.float32)
        gradient = pulls[:, :1] * shares + pulls[:, 1:] / frames.shape[1]
        return _LEVEL_WEIGHT * float(np.mean(errors**2)), gradient


def _levels(frames: Samples) -> tuple[Samples, Samples]:
    """Each frame's log power and mean log band power; and each band's share of the power."""
    powers = np.exp(frames)
    totals = powers.sum(axis=1, keepdims=True)
    return np.hstack([np.log(totals), frames.mean(axis=1, keepdims=True)]), powers / totals
