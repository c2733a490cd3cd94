"""The band that a response leaves, for studies that must analyse no other."""

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Band

PROBE_HZ = np.arange(100.0, 7001, 50)
_OUT_OF_BAND_DB = 30


def passband(gains_db: NDArray[np.floating]) -> Band | None:
    """From gains at PROBE_HZ: the span within 30 dB of the peak, or None if that is all of it."""
    inside = PROBE_HZ[gains_db >= gains_db.max() - _OUT_OF_BAND_DB]
    band = float(inside[0]), float(inside[-1])
    return None if band == (PROBE_HZ[0], PROBE_HZ[-1]) else band
