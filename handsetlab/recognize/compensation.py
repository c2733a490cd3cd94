"""The linear remedies for a channel: deltas, RASTA and mean subtraction."""

from typing import Literal

import numpy as np

from handsetlab.recognize.filterbank import Features

MeanSubtraction = Literal["cms", "cms10", "cms5dB"]
"""One mean for the utterance, one for each decile of frame energy, or one for each 5 dB."""

RASTA_POLE = 0.98
_RASTA_BLOCK = 128
_LAGS = np.subtract.outer(np.arange(_RASTA_BLOCK), np.arange(-1, _RASTA_BLOCK))
# Column 0 carries the previous block's last output into this block.
_DECAY = np.where(_LAGS >= 0, RASTA_POLE ** np.abs(_LAGS), 0).astype(np.float32)


def deltas(features: Features) -> Features:
    """The slope of a straight line through five frames; the first and last frames repeat."""
    return _slopes(features.take(np.arange(-2, len(features) + 2), axis=0, mode="clip"))


def _slopes(padded: Features) -> Features:
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / np.float32(10)


def rasta(features: Features, resting: Features) -> Features:
    """Band-pass each coefficient along time: the five-frame slope, then one pole.

    The input is taken to have stood at `resting` beforehand, so a fixed filter leaves no trace
    even in the first frames.
    """
    padded = np.zeros((len(features) + 8, features.shape[1]), np.float32)
    np.subtract(features, resting, out=padded[6:-2])
    state = _slopes(padded)
    for first in range(1, len(state), _RASTA_BLOCK):
        block = state[first - 1 : first + _RASTA_BLOCK]
        block[1:] = _DECAY[: len(block) - 1, : len(block)] @ block
    return state[4:]


def subtract_means(features: Features, levels_db: Features, kind: MeanSubtraction) -> Features:
    """Take from each frame the mean of the frames in its range of level."""
    if kind == "cms":
        return features - mean_frame(features)
    if kind == "cms10":
        edges_db = np.sort(levels_db)[len(levels_db) * np.arange(1, 10) // 10]
        ranges = np.searchsorted(edges_db, levels_db, side="right")
    else:
        ranges = ((levels_db.max() - levels_db) // 5).astype(np.intp)
    members = (np.arange(ranges.max() + 1)[:, None] == ranges).astype(np.float32)
    means = members @ features / np.maximum(1, members.sum(axis=1, keepdims=True))
    return features - means[ranges]


def mean_frame(features: Features) -> Features:
    # A product is faster than numpy's mean down a column, and sums more exactly.
    return np.full(len(features), 1 / len(features), np.float32) @ features
