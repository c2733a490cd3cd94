"""How often a speaker uses each pitch: weak evidence, but evidence that no handset changes."""

from functools import cache

import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.audio.spectra import frames, rfft
from handsetlab.recognize.compensation import mean_frame
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.pitch import HIGHEST_HZ, LOWEST_HZ
from handsetlab.recognize.robust.features import RATE_HZ

BINS = 128
LOG_HZ = np.linspace(np.log(LOWEST_HZ), np.log(HIGHEST_HZ), BINS)

# 44 ms frames hold two of the longest periods. They are 20 ms apart.
_WINDOW = np.hanning(352).astype(np.float32)
_HOP = 160
_TRANSFORM = 512
# From 60 Hz to 2 kHz, above which harmonics are faint.
_HARMONICS = slice(4, 128)
# Frames 25 dB under the loudest, or less periodic than this, give more wrong pitches than right.
_VOICED_RANGE = 0.003
_VOICED_CORRELATION = 0.25
# Multiples of the period correlate as well as the period does, so each octave down pays this much.
_OCTAVE_COST = 0.03
# A speaker's pitches are blurred by 3.5%, about as much as they move from sentence to sentence.
_SMOOTHING = 0.035
_LEAST_SHARE = 0.0005
_PRIOR_FRAMES = 2


def pitch_counts(piece: Audio) -> Features:
    """The voiced frames of narrowband audio in each bin of pitch, weighted by their periodicity.

    The pitch is the peak of the generalised autocorrelation: the cosine transform of the magnitude
    spectrum (Tolonen and Karjalainen, 2000). Each frequency is first divided by its long-term
    magnitude, so that the handset's response has no say.
    """
    framed = frames(piece.samples, len(_WINDOW), _HOP)
    magnitudes = np.abs(rfft(framed * _WINDOW, _TRANSFORM)[:, _HARMONICS])
    powers = np.vecdot(magnitudes, magnitudes)
    magnitudes = magnitudes[powers > _VOICED_RANGE * powers.max(initial=0)]
    if not len(magnitudes):
        return np.zeros(BINS, np.float32)
    magnitudes /= mean_frame(magnitudes) + np.float32(1e-6) * magnitudes.max()
    correlations = magnitudes @ _cosines() / magnitudes.sum(axis=1, keepdims=True)
    best = np.argmax(correlations + _OCTAVE_COST * LOG_HZ / np.log(2), axis=1)
    strengths = correlations[np.arange(len(best)), best]
    return np.bincount(best, strengths * (strengths >= _VOICED_CORRELATION), BINS).astype("f4")


@cache
def _cosines() -> Features:
    """From magnitudes to the correlation at each bin's period, less most of the window's taper."""
    periods = RATE_HZ * np.exp(-LOG_HZ)
    taper = np.correlate(_WINDOW, _WINDOW, "full")[len(_WINDOW) - 1 :]
    cycles = np.outer(np.arange(_TRANSFORM)[_HARMONICS] / _TRANSFORM, periods)
    tapers = np.interp(periods, np.arange(len(taper)), taper / taper[0]) ** 0.7
    return (np.cos(2 * np.pi * cycles) / tapers).astype(np.float32)


def pitch_profile(counts: Features) -> Features:
    """A speaker's log probability of each bin."""
    kernel = np.exp(-0.5 * (np.subtract.outer(LOG_HZ, LOG_HZ) / _SMOOTHING) ** 2)
    smooth = counts @ (kernel / kernel.sum(axis=1, keepdims=True)) + 1 / BINS
    return np.log(smooth / smooth.sum() + _LEAST_SHARE).astype(np.float32)


def pitch_scores(
    profiles: Features, counts: Features, prior_frames: float = _PRIOR_FRAMES
) -> Features:
    """Each test's mean log probability a frame under each profile, shrunk if it has few frames."""
    return counts @ profiles.T / (counts.sum(axis=1, keepdims=True) + prior_frames)
