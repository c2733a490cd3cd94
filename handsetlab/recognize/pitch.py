"""A pitch estimate for each frame, from autocorrelation, that needs no fundamental in the band."""

from functools import cache

import numpy as np

from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Audio
from handsetlab.audio.spectra import HOP_S, frames, rfft
from handsetlab.recognize.filterbank import WINDOW_S, Features

LOWEST_HZ = 60
HIGHEST_HZ = 400
VOICED_CORRELATION = 0.5
_PITCH_WINDOW_S = 0.044
_TRANSFORM_S = 0.064
_HARMONICS_HZ = (60, 1500)
_LAG_RATE_HZ = 8000
_LAGS = np.arange(_LAG_RATE_HZ // HIGHEST_HZ, _LAG_RATE_HZ // LOWEST_HZ + 1)
_OCTAVE_COST = 0.06
_BLOCK_FRAMES = 512


def log_pitch(audio: Audio, count: int) -> Features:
    """The natural log of the pitch in Hz at `count` frames, interpolated where unvoiced."""
    length, hop = round(_PITCH_WINDOW_S * audio.rate_hz), round(HOP_S * audio.rate_hz)
    lead = (length - round(WINDOW_S * audio.rate_hz)) // 2
    window = np.hanning(length).astype(np.float32)
    samples = audio.mono().samples
    taper = _correlations(window[None], audio.rate_hz, low_hz=0)[0]
    # Multiples of the period correlate as well as the period does, so long lags pay a little.
    cost = (_OCTAVE_COST * np.log2(_LAGS)).astype(np.float32)
    periods, strengths = np.empty(count), np.empty(count)
    for first in range(0, count, _BLOCK_FRAMES):
        rows = np.arange(min(_BLOCK_FRAMES, count - first))
        start = first * hop - lead
        span = excerpt(samples, start, start + (len(rows) - 1) * hop + length)
        found = _correlations(frames(span, length, hop) * window, audio.rate_hz, _HARMONICS_HZ[0])
        found /= taper
        best = _LAGS[np.argmax(found[:, _LAGS[0] : -1] - cost, axis=1)]
        before, peak, after = (found[rows, best + step] for step in (-1, 0, 1))
        shift = (after - before) / np.maximum(2 * (2 * peak - before - after), 1e-6)
        periods[first + rows], strengths[first + rows] = best + np.clip(shift, -0.5, 0.5), peak
    voiced = np.flatnonzero(strengths >= min(VOICED_CORRELATION, strengths.max()))
    track = _median_of_five(np.log(_LAG_RATE_HZ / periods[voiced]).astype(np.float32))
    return np.interp(np.arange(count), voiced, track).astype(np.float32)


def _correlations(windowed: Features, rate_hz: int, low_hz: float) -> Features:
    """Each frame's autocorrelation over the low harmonics, 1 at lag 0, on one grid of lags."""
    low, high = round(low_hz * _TRANSFORM_S), round(_HARMONICS_HZ[1] * _TRANSFORM_S)
    powers = np.square(np.abs(rfft(windowed, round(_TRANSFORM_S * rate_hz))[:, low:high]))
    correlations = powers @ _cosines()[low : low + powers.shape[1]]
    return correlations / (correlations[:, :1] + np.float32(1e-30))


@cache
def _cosines() -> Features:
    """The inverse transform of a power spectrum, for the few bins and lags that are needed."""
    bins_hz = np.arange(round(_HARMONICS_HZ[1] * _TRANSFORM_S)) / _TRANSFORM_S
    cosines = np.cos(2 * np.pi * np.outer(bins_hz, np.arange(_LAGS[-1] + 2) / _LAG_RATE_HZ))
    cosines[0] /= 2  # Every other bin stands for its negative frequency too.
    return cosines.astype(np.float32)


def _median_of_five(track: Features) -> Features:
    padded = track.take(np.arange(-2, len(track) + 2), mode="clip")
    return np.sort(frames(padded, 5, 1), axis=1)[:, 2]
