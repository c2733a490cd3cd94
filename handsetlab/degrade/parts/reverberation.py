"""A room's impulse response, made from statistics and not from geometry.

It follows Polack's model, noise under an exponential envelope, with the sparse early reflections
of a real room: their density grows with the square of time until they merge.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import fast_size, irfft, rfft

# Our choices, for a furnished room. Air and soft surfaces absorb the highs sooner. The shares of
# rt60_s straddle 1, so that the whole band decays within a tenth of it at any sample rate.
_BANDS_HZ = (500, 2000, 4000, 8000)
_DECAY_SHARES = (1.06, 1.0, 0.92, 0.89)
_FIRST_REFLECTION_S = (0.005, 0.008)  # a path about 2 to 3 m longer than the direct one
_FIRST_DENSITY_PER_S = 700
_DOUBLED_DENSITY_S = 0.015
_ENDS_AFTER_DB = 75  # which lets Schroeder's integral follow the decay for all of 60 dB


def room_response(
    rt60_s: float, direct_db: float, rate_hz: int, rng: np.random.Generator
) -> Samples:
    """The direct sound as 1 in the first tap, then reverberation with `direct_db` less energy."""
    gap = math.ceil(rng.uniform(*_FIRST_REFLECTION_S) * rate_hz)
    length = math.ceil(_ENDS_AFTER_DB / 60 * rt60_s * rate_hz)
    size = fast_size(length)
    spectrum = rfft(_reflections(size, rate_hz, rng))
    bands = irfft(spectrum * _band_weights(size, rate_hz), size)[:, :length]
    nepers = -3 * math.log(10) / (rt60_s * rate_hz * np.array(_DECAY_SHARES))
    bands *= np.exp(np.outer(nepers.astype(np.float32), np.arange(length, dtype=np.float32)))
    tail = bands.sum(axis=0)
    tail *= math.sqrt(10 ** (-direct_db / 10) / float(tail.dot(tail)))
    response = np.zeros(gap + length, np.float32)
    response[0], response[gap:] = 1, tail
    return response


@lru_cache(maxsize=32)
def _band_weights(size: int, rate_hz: int) -> Samples:
    """Triangles that add up to 1, so that each reflection starts as one click."""
    hz = np.fft.rfftfreq(size, 1 / rate_hz)
    return np.array([np.interp(hz, _BANDS_HZ, peak) for peak in np.eye(len(_BANDS_HZ))], np.float32)


def _reflections(size: int, rate_hz: int, rng: np.random.Generator) -> Samples:
    """Clicks of random sign, one at a random place in each of a row of ever shorter slots.

    As in velvet noise, each carries its slot's energy, so the decay is as smooth where they are
    sparse as where every sample has one.
    """
    starts, widths = _slots(size, rate_hz)
    places, signs = rng.random((2, len(starts)), np.float32)
    clicks = np.zeros(size, np.float32)
    clicks[starts + (places * widths).astype(np.intp)] = np.copysign(np.sqrt(widths), signs - 0.5)
    return clicks


@lru_cache(maxsize=32)
def _slots(size: int, rate_hz: int) -> tuple[NDArray[np.intp], Samples]:
    times_s = np.arange(size) / rate_hz
    density = np.minimum(_FIRST_DENSITY_PER_S * (1 + (times_s / _DOUBLED_DENSITY_S) ** 2), rate_hz)
    starts = np.flatnonzero(np.diff((np.cumsum(density) // rate_hz), prepend=-1))
    return starts, np.diff(starts, append=size).astype(np.float32)
