"""Mixtures of diagonal Gaussians, and their training by expectation-maximisation.

A diagonal Gaussian's log density is linear in (x, x squared, 1), so one matrix product gives every
component's density at every frame, and a second gives all that the next model needs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from handsetlab.recognize.filterbank import Features
from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError, UsageError

Doubles = NDArray[np.float64]

ITERATIONS = 6
VARIANCE_FLOOR = 0.1
"""The least variance of a component, as a share of the variance of all the training frames."""

PRIOR_FRAMES = 12.0
"""Each variance is estimated as if this many more frames had the overall variance.

Half a minute of speech leaves a component some tens of frames, which would make it too narrow.
"""

BLOCK_VALUES = 1 << 16
"""Densities worked on at a time, so that they stay in the processor's cache."""

_LEAST_VARIANCE = 1e-6
# Smaller posteriors would be denormal numbers, which some processors multiply very slowly.
_LEAST_LOG_POSTERIOR = -50.0
# OpenBLAS multiplies matrices this small with no copying, which makes a pass of EM a third faster.
_ROWS_PER_PRODUCT, _MOST_BLOCK_FRAMES = 8, 1536


@dataclass(frozen=True, eq=False)
class Gmm:
    """`weights` (components,), and `means` and `variances` (components, dimensions)."""

    weights: Features
    means: Features
    variances: Features

    def require_sound(self, width: int) -> None:
        """Refuse a stored mixture that is not one over `width` dimensions."""
        shape = (self.weights.size, width)
        fits = self.weights.ndim == 1 and self.means.shape == self.variances.shape == shape
        if not (fits and shape[0] and self.weights.min() > 0 and self.variances.min() > 0):
            raise ValueError("a mixture has the wrong shape or impossible values")
        limits.require_at_most(shape[0], limits.MAX_COMPONENTS, "Gaussians")

    @property
    def centre(self) -> Features:
        """The mean of the whole mixture."""
        return self.weights @ self.means

    def sums(self, utterances: Iterable[Features]) -> Doubles:
        """`accumulate` over these utterances, with their frames taken about the centre."""
        centre, size = self.centre, len(self.weights)
        blocks = (block for frames in utterances for block in moment_blocks(frames, centre, size))
        return accumulate(self.coefficients(centre), blocks)

    def coefficients(self, centre: Features) -> Doubles:
        """The rows that turn `moments(frames, centre)` into log weighted densities."""
        return log_density_coefficients(self.weights, self.means - centre, self.variances)


def log_density_coefficients(
    weights: NDArray[np.floating], means: NDArray[np.floating], variances: NDArray[np.floating]
) -> Doubles:
    precisions = 1 / variances.astype(np.float64)
    linear = means * precisions
    spread = (means * linear + np.log(2 * np.pi / precisions)).sum(axis=-1)
    constant = np.log(weights) - spread / 2
    return np.concatenate([linear, precisions / -2, constant[..., None]], axis=-1)


def moments(frames: Features, centre: Features, length: int | None = None) -> Features:
    """A column (x, x squared, 1) for each frame, and then for the centre up to `length`.

    Centring keeps float32 exact enough.
    """
    count, width = frames.shape
    columns = np.empty((2 * width + 1, length or count), np.float32)
    np.subtract(frames.T, centre[:, None], out=columns[:width, :count])
    columns[:width, count:] = 0
    np.square(columns[:width], out=columns[width:-1])
    columns[-1] = 1
    return columns


def moment_blocks(frames: Features, centre: Features, components: int) -> Iterator[Features]:
    size = min(max(256, BLOCK_VALUES // components), _MOST_BLOCK_FRAMES)
    return (moments(frames[at : at + size], centre) for at in range(0, len(frames), size))


def accumulate(coefficients: NDArray[np.floating], blocks: Iterable[Features]) -> Doubles:
    """The E step: each component's sums of (x, x squared, 1), weighted by its posterior."""
    rows = coefficients.astype(np.float32)
    sums = np.zeros(rows.shape)
    for block in blocks:
        sums += _product(posteriors(rows, block), block.T)
    return sums


def posteriors(coefficients: Features, block: Features) -> Features:
    """Each component's share of each frame in a block of `moments`."""
    shares = _product(coefficients, block)
    shares -= shares.max(axis=0)
    exponentiate(shares, _LEAST_LOG_POSTERIOR)
    shares *= 1 / shares.sum(axis=0)
    return shares


def _product(rows: Features, columns: Features) -> Features:
    if len(rows) % _ROWS_PER_PRODUCT or not rows.size:
        return rows @ columns
    return (rows.reshape(-1, _ROWS_PER_PRODUCT, len(columns)) @ columns).reshape(len(rows), -1)


def exponentiate(logs: Features, least: float) -> None:
    """Replace a block of logs by their exponentials, raising any below `least` to it first."""
    flat = logs.reshape(-1)
    for first in range(0, len(flat), BLOCK_VALUES):
        part = flat[first : first + BLOCK_VALUES]
        np.maximum(part, _filled(least)[: len(part)], out=part)
        np.exp(part, out=part)


@cache
def _filled(value: float) -> Features:
    # numpy's maximum is several times faster against an array than against a number.
    return np.full(BLOCK_VALUES, value, np.float32)


def train_gmm(
    frames: Features,
    components: int,
    rng: np.random.Generator,
    *,
    iterations: int = ITERATIONS,
) -> Gmm:
    """Start from frames drawn evenly through the speech, group by the nearest, and run EM."""
    require_components(components)
    if len(frames) < components:
        raise HandsetlabError(
            f"{len(frames)} frames of speech are too few to train {components} Gaussians. Give "
            "more speech (a second is 100 frames) or fewer --components."
        )
    centre = frames.mean(axis=0, dtype=np.float64).astype(np.float32)
    halves = [list(moment_blocks(frames[first::2], centre, components)) for first in (0, 1)]
    blocks = halves[0] + halves[1]
    squares = sum(block[len(centre) : -1].sum(axis=1, dtype=np.float64) for block in blocks)
    overall = np.maximum(squares / np.float64(len(frames)), _LEAST_VARIANCE)
    picks = (np.arange(components) + rng.random(components)) * len(frames) / components
    means = frames[picks.astype(np.intp)] - centre
    # Components this narrow take their nearest frames alone, as a pass of k-means would.
    narrow = np.broadcast_to(overall.mean() / 100, means.shape)
    model = np.full(components, 1 / components), means, narrow
    for done in range(1 + iterations):
        # Neighbouring frames are much alike, so every other one is enough until the last pass.
        part = blocks if done == iterations or len(frames) < 20 * components else halves[done % 2]
        model = maximise(accumulate(log_density_coefficients(*model), part), overall)
    weights, means, variances = (part.astype(np.float32) for part in model)
    return Gmm(weights, means + centre, variances)


def maximise(
    sums: Doubles, overall: Doubles, prior_frames: float = PRIOR_FRAMES
) -> tuple[Doubles, Doubles, Doubles]:
    """The M step: weights, means and variances. Counts are never zero, since no posterior is."""
    width, counts = len(overall), sums[:, -1:]
    means = sums[:, :width] / counts
    scatter = sums[:, width:-1] - counts * means**2
    variances = (scatter + prior_frames * overall) / (counts + prior_frames)
    return counts[:, 0] / counts.sum(), means, np.maximum(variances, VARIANCE_FLOOR * overall)


def require_components(components: int) -> None:
    if not 1 <= components <= limits.MAX_COMPONENTS:
        raise UsageError(
            f"--components must be from 1 to {limits.MAX_COMPONENTS}, not {components}."
        )
