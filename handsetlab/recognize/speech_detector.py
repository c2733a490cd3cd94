"""An adaptive energy detector: it follows the noise floor and keeps the frames well above it."""

import numpy as np
from numpy.typing import NDArray

from handsetlab.recognize.filterbank import Features

ABOVE_FLOOR_DB = 6.0
BELOW_PEAK_DB = 40.0
HANGOVER_FRAMES = 8
"""Kept on each side of speech, so that weak consonants and short closures stay in."""

_STRETCH_FRAMES = 50
_STRETCHES_EACH_SIDE = 4


def speech_mask(levels_db: Features, typical_peak_db: float | None = None) -> NDArray[np.bool_]:
    """Which frames hold speech, judged by the floor and the peak of the two seconds each side.

    Where the two are close, as in heavy noise, the louder frames are kept all the same. If these
    frames are only a part of a recording, `typical_peak_db` is that of all of it.
    """
    count = len(levels_db)
    if count < 3:
        return np.ones(count, bool)
    smooth_db = _smoothed(levels_db)
    floor_db, peak_db = _nearby(np.minimum, smooth_db), _nearby(np.maximum, smooth_db)
    # A long pause has no peak of its own, so the recording's typical peak stands in.
    typical_db = typical_peak(peak_db) if typical_peak_db is None else typical_peak_db
    peak_db = np.maximum(peak_db, np.float32(typical_db) - 15)
    margin_db = np.minimum(ABOVE_FLOOR_DB, (peak_db - floor_db) / 2)
    threshold_db = np.maximum(floor_db + margin_db, peak_db - BELOW_PEAK_DB)
    loud = smooth_db >= threshold_db[np.arange(len(smooth_db)) // _STRETCH_FRAMES]
    near = np.convolve(loud, np.ones(2 * HANGOVER_FRAMES + 1))
    return near[HANGOVER_FRAMES - 1 :][:count] > 0


def local_peaks(levels_db: Features) -> Features:
    """For each half second, the peak of the two seconds each side."""
    return _nearby(np.maximum, _smoothed(levels_db)) if len(levels_db) >= 3 else levels_db


def typical_peak(peaks_db: Features) -> float:
    """The level that a tenth of the `local_peaks` pass."""
    return float(np.sort(peaks_db)[len(peaks_db) * 9 // 10])


def _smoothed(levels_db: Features) -> Features:
    return np.convolve(levels_db, np.full(3, 1 / 3, np.float32), "valid")


def _nearby(extreme: np.ufunc, levels_db: Features) -> Features:
    """For each half-second stretch, the extreme level in it and its neighbours."""
    found = extreme.reduceat(levels_db, np.arange(0, len(levels_db), _STRETCH_FRAMES))
    reach = np.arange(-_STRETCHES_EACH_SIDE, _STRETCHES_EACH_SIDE + 1)
    neighbours = found.take(np.arange(len(found))[:, None] + reach, mode="clip")
    return extreme.reduce(neighbours, axis=1)
