"""Log-likelihoods of many tests under many mixtures at once, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.gmm import (
    BLOCK_VALUES,
    Gmm,
    exponentiate,
    log_density_coefficients,
    moments,
)
from handsetlab.runtime.errors import HandsetlabError

Scores = NDArray[np.float64]
"""Shaped (tests, models); higher is more alike."""

Exponentiate = Callable[[Features, float], None]

_BLOCK_FRAMES = 512
_SAFE_LOG = 68
_LEAST_LOG = -85.0  # exp is half as fast where its results are denormal


def mean_log_likelihoods(
    models: Sequence[Gmm], tests: Sequence[Features], exp: Exponentiate = exponentiate
) -> Scores:
    """The mean log-likelihood a frame of each test under each model; 0 for an empty test."""
    sums = np.zeros((len(tests), len(models)))
    if not len(models):
        return sums
    bank = _bank(tuple(models))
    for index, test in enumerate(tests):
        if len(test) and test.shape[1] != len(bank.centre):
            raise HandsetlabError(
                f"a test has {test.shape[1]} features a frame and the models {len(bank.centre)}, "
                "as happens when sample rates differ. Give one --band for both, such as 300-3400."
            )
        for block in _even_blocks(test):
            sums[index] += bank.summed(block, exp)
    return sums / np.maximum(1, [len(test) for test in tests])[:, None]


@lru_cache(maxsize=256)
def _bank(models: tuple[Gmm, ...]) -> "_Bank":
    """Studies score batch after batch against the same models."""
    return _Bank(models)


def _even_blocks(frames: Features) -> Iterator[Features]:
    count = -(-len(frames) // _BLOCK_FRAMES)
    for index in range(count):
        yield frames[index * len(frames) // count : (index + 1) * len(frames) // count]


class _Bank:
    """Models of one size, with their densities taken relative to one broad Gaussian.

    Those ratios nearly always fit in float32, which saves finding and subtracting each frame's
    largest term. The few frames where they do not are worked out again the careful way.
    """

    def __init__(self, models: Sequence[Gmm]) -> None:
        weights = np.stack([model.weights for model in models])
        means = np.stack([model.means for model in models])
        variances = np.stack([model.variances for model in models])
        shares = weights[..., None] / len(models)
        self.centre = (shares * means).sum(axis=(0, 1))
        means -= self.centre
        spread = (shares * (variances + means**2)).sum(axis=(0, 1))
        self.broad = log_density_coefficients(np.ones(()), np.zeros_like(spread), spread)
        relative = log_density_coefficients(weights, means, variances) - self.broad
        self.rows = relative.astype(np.float32)

    def summed(self, frames: Features, exp: Exponentiate) -> NDArray[np.float64]:
        """Each model's log-likelihood of all these frames."""
        columns = moments(frames, self.centre)
        count, components, width = self.rows.shape
        group = max(1, BLOCK_VALUES // (components * len(frames)))
        ones = np.ones(components, np.float32)
        logs = np.empty((count, len(frames)), np.float32)
        with np.errstate(all="ignore"):
            for first in range(0, count, group):
                ratios = self.rows[first : first + group].reshape(-1, width) @ columns
                exp(ratios.reshape(-1), _LEAST_LOG)
                by_model = ratios.reshape(-1, components, len(frames))
                np.matmul(ones, by_model, out=logs[first : first + group])
            np.log(logs, out=logs)
        unsafe = ~(np.abs(logs) < _SAFE_LOG)
        for model in np.flatnonzero(unsafe.any(axis=1)):
            terms = self.rows[model] @ columns[:, unsafe[model]]
            largest = terms.max(axis=0)
            logs[model, unsafe[model]] = largest + np.log(np.exp(terms - largest).sum(axis=0))
        return logs.sum(axis=1, dtype=np.float64) + self.broad @ columns.sum(axis=1, dtype=float)
