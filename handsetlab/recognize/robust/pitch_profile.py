"""How often a speaker uses each pitch: weak evidence, but evidence that no handset changes."""

import numpy as np

from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.pitch import HIGHEST_HZ, LOWEST_HZ

BINS = 128
_LOG_HZ = np.linspace(np.log(LOWEST_HZ), np.log(HIGHEST_HZ), BINS)
_SMOOTHING = 0.04  # in natural log units, so 4%
_LEAST_SHARE = 0.0005
_PRIOR_FRAMES = 5


def pitch_counts(log_pitches: Features) -> Features:
    """The number of frames in each bin of pitch."""
    bins = np.rint(np.interp(log_pitches, _LOG_HZ, np.arange(BINS))).astype(np.intp)
    return np.bincount(bins, minlength=BINS).astype(np.float32)


def pitch_profiles(counts: Features) -> Features:
    """Each speaker's log probability of each bin, from counts shaped (speakers, bins)."""
    kernel = np.exp(-0.5 * (np.subtract.outer(_LOG_HZ, _LOG_HZ) / _SMOOTHING) ** 2)
    smooth = counts @ (kernel / kernel.sum(axis=1, keepdims=True)) + 1 / BINS
    return np.log(smooth / smooth.sum(axis=1, keepdims=True) + _LEAST_SHARE).astype(np.float32)


def pitch_scores(profiles: Features, counts: Features) -> Features:
    """A test's mean log probability a frame under each profile, shrunk if it has few frames."""
    return profiles @ counts / (counts.sum() + _PRIOR_FRAMES)
