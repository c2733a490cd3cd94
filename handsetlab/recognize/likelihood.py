"""Log-likelihoods of many tests under many mixtures at once, in bounded memory."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.gmm import (
    BLOCK_VALUES,
    Gmm,
    exponentiate,
    log_density_coefficients,
    moments,
)
from handsetlab.recognize.interface import Scores
from handsetlab.runtime.errors import HandsetlabError

SumPowers = Callable[[Features, Features], None]

# OpenBLAS multiplies matrices of under a million products with no copying, a sixth faster.
_ROWS_PER_PRODUCT, _MOST_PRODUCTS = 64, 1_000_000
# Scores or moments held at a time.
_HELD_VALUES = 1 << 18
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
    if not len(models):
        return np.zeros((len(tests), 0))
    bank = _bank(tuple(models))
    for test in filter(len, tests):
        if test.shape[1] != len(bank.centre):
            raise HandsetlabError(
                f"a test has {test.shape[1]} features a frame and the models {len(bank.centre)}, "
                "as happens when sample rates differ. Give one --band for both, such as 300-3400."
            )
    blocks = max(1, _HELD_VALUES // (bank.block * max(len(models), bank.rows.shape[-1])))
    score = partial(bank.log_likelihoods, summing=summing)
    return mean_over_frames(score, tests, len(models), blocks * bank.block)


def mean_over_frames(
    score: Callable[[Features], Features], tests: Sequence[Features], models: int, at_once: int
) -> Scores:
    """Each test's mean of `score`, which is given `at_once` frames and has a column a model."""
    sums, lengths = np.zeros((len(tests), models)), np.array(list(map(len, tests)), np.intp)
    if lengths.any():
        frames = np.concatenate(list(filter(len, tests)))
        owners = np.repeat(np.arange(len(tests)), lengths)
        for first in range(0, len(frames), at_once):
            present, starts = np.unique(owners[first : first + at_once], return_index=True)
            # Singles add up exactly as doubles, so it makes no difference where the frames are cut.
            scores = score(frames[first : first + at_once])
            sums[present] += np.add.reduceat(scores, starts, dtype=np.float64)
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
        broad = log_density_coefficients(np.ones(()), np.zeros_like(spread), spread)
        relative = (log_density_coefficients(weights, means, variances) - broad) / _LOG_2
        self.broad = broad.astype(np.float32)
        self.count, self.components, width = relative.shape
        self.together = max(1, _ROWS_PER_PRODUCT // self.components)
        # The last product is filled up with copies of the first models.
        shape = -(-self.count // self.together), self.together * self.components, width
        self.rows = np.resize(relative.astype(np.float32), shape)
        self.block = _LANES * max(3, _MOST_PRODUCTS // (_LANES * shape[1] * width))
        # With few models, a block of frames would be too little work for the calls that it takes.
        self.block *= max(1, BLOCK_VALUES // (self.block * shape[0] * shape[1]))

    def log_likelihoods(self, frames: Features, summing: SumPowers) -> Features:
        """Shaped (frames, models)."""
        products, height, width = self.rows.shape
        size = min(self.block, -(-len(frames) // _LANES) * _LANES)
        blocks, step = -(-len(frames) // size), max(1, BLOCK_VALUES // (height * size))
        columns = moments(frames, self.centre, blocks * size)
        octaves = np.empty((step, height, size), np.float32)
        by_model = octaves.reshape(-1, self.components, size)
        sums = np.empty((blocks, products * self.together, size), np.float32)
        with np.errstate(all="ignore"):
            for at, block_sums in enumerate(sums):
                block = columns[:, at * size : (at + 1) * size].copy()
                for first in range(0, products, step):
                    rows = self.rows[first : first + step]
                    np.matmul(rows, block, out=octaves[: len(rows)])
                    part = block_sums[first * self.together : (first + step) * self.together]
                    summing(by_model[: len(part)], part)
            logs = np.hstack(list(np.log(sums, out=sums)))[: self.count, : len(frames)]
        columns = columns[:, : len(frames)]
        if not -_SAFE_LOG < logs.min() <= logs.max() < _SAFE_LOG:
            unsafe = ~(np.abs(logs) < _SAFE_LOG)
            for model in np.flatnonzero(unsafe.any(axis=1)):
                own = self.rows.reshape(-1, self.components, width)[model]
                terms = own @ columns[:, unsafe[model]] * np.float32(_LOG_2)
                largest = terms.max(axis=0)
                logs[model, unsafe[model]] = largest + np.log(np.exp(terms - largest).sum(axis=0))
        # A matrix product would round a frame differently by its place in the block.
        logs += np.einsum("k,kn->n", self.broad, columns)
        return logs.T
