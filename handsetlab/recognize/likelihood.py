"""Log-likelihoods of many tests under many mixtures at once, in bounded memory."""

from collections.abc import Callable, Sequence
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
from handsetlab.recognize.interface import Scores as Scores
from handsetlab.runtime.errors import HandsetlabError

SumPowers = Callable[[Features, Features], None]

# OpenBLAS multiplies matrices of under a million products with no copying, a sixth faster.
_ROWS_PER_PRODUCT, _BLOCK_FRAMES = 64, 320
# Blocks are filled up to a multiple of this, so a frame's score owes nothing to its neighbours.
_LANES = 64
# A sum whose log is within this of zero lost nothing that counts to the limits of float32.
_SAFE_LOG = 68
_LEAST_LOG = -85.0  # exp is half as fast where its results are denormal
_LOG_2 = float(np.log(2))


def sum_powers(octaves: Features, sums: Features) -> None:
    """Put in `sums` (models, frames) the sum of 2 to the `octaves` (models, components, frames)."""
    octaves *= np.float32(_LOG_2)
    exponentiate(octaves, _LEAST_LOG)
    np.matmul(np.ones(octaves.shape[1], np.float32), octaves, out=sums)


def mean_log_likelihoods(
    models: Sequence[Gmm], tests: Sequence[Features], summing: SumPowers = sum_powers
) -> Scores:
    """The mean over each test's frames x of log sum_k w_k N(x; m_k, v_k), under each model.

    An empty test gets 0.
    """
    sums, lengths = np.zeros((len(tests), len(models))), np.array(list(map(len, tests)), np.intp)
    if not (len(models) and lengths.any()):
        return sums
    bank, spoken = _bank(tuple(models)), list(filter(len, tests))
    for test in spoken:
        if test.shape[1] != len(bank.centre):
            raise HandsetlabError(
                f"a test has {test.shape[1]} features a frame and the models {len(bank.centre)}, "
                "as happens when sample rates differ. Give one --band for both, such as 300-3400."
            )
    frames, owners = np.concatenate(spoken), np.repeat(np.arange(len(tests)), lengths)
    # With few models, a block of frames would be too little work for the calls that it takes.
    size = _BLOCK_FRAMES * max(1, BLOCK_VALUES // (_BLOCK_FRAMES * bank.components * len(models)))
    for first in range(0, len(frames), size):
        present, starts = np.unique(owners[first : first + size], return_index=True)
        sums[present] += bank.summed(frames[first : first + size], starts, summing)
    return sums / np.maximum(1, lengths)[:, None]


@lru_cache(maxsize=256)
def _bank(models: tuple[Gmm, ...]) -> "_Bank":
    """Studies score batch after batch against the same models."""
    return _Bank(models)


class _Bank:
    """Models of one size, with their densities in octaves above that of one broad Gaussian.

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
        relative = (log_density_coefficients(weights, means, variances) - self.broad) / _LOG_2
        self.count, self.components, width = relative.shape
        self.together = max(1, _ROWS_PER_PRODUCT // self.components)
        # The last product is filled up with copies of the first models.
        shape = -(-self.count // self.together), self.together * self.components, width
        self.rows = np.resize(relative.astype(np.float32), shape)

    def summed(self, frames: Features, starts: NDArray[np.intp], summing: SumPowers) -> Scores:
        """Each model's log-likelihood of the frames from each of `starts` to the next."""
        columns = moments(frames, self.centre, -(-len(frames) // _LANES) * _LANES)
        products, height, width = self.rows.shape
        step = max(1, BLOCK_VALUES // (height * columns.shape[1]))
        octaves = np.empty((step, height, columns.shape[1]), np.float32)
        by_model = octaves.reshape(-1, self.components, columns.shape[1])
        sums = np.empty((products * self.together, columns.shape[1]), np.float32)
        with np.errstate(all="ignore"):
            for first in range(0, products, step):
                rows = self.rows[first : first + step]
                np.matmul(rows, columns, out=octaves[: len(rows)])
                part = sums[first * self.together : (first + step) * self.together]
                summing(by_model[: len(part)], part)
            logs = np.log(sums, out=sums)[: self.count, : len(frames)]
        columns = columns[:, : len(frames)]
        if not -_SAFE_LOG < logs.min() <= logs.max() < _SAFE_LOG:
            unsafe = ~(np.abs(logs) < _SAFE_LOG)
            for model in np.flatnonzero(unsafe.any(axis=1)):
                own = self.rows.reshape(-1, self.components, width)[model]
                terms = own @ columns[:, unsafe[model]] * np.float32(_LOG_2)
                largest = terms.max(axis=0)
                logs[model, unsafe[model]] = largest + np.log(np.exp(terms - largest).sum(axis=0))
        # Singles add up exactly as doubles, so it makes no difference where the blocks were cut.
        broad = np.add.reduceat((self.broad @ columns).astype(np.float32), starts, dtype=np.float64)
        return (np.add.reduceat(logs, starts, axis=1, dtype=np.float64) + broad).T
