"""A room's impulse response, made from statistics and not from geometry.

It follows Polack's model, noise under an exponential envelope, with the sparse early reflections
of a real room: their density grows with the square of time until they merge.
"""

import math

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
    spectrum = rfft(_reflections(length, rate_hz, rng), size)
    hz = np.fft.rfftfreq(size, 1 / rate_hz)
    nepers = np.arange(length, dtype=np.float32) * np.float32(-3 * math.log(10) / rt60_s / rate_hz)
    tail = np.zeros(length, np.float32)
    # The bands' weights are triangles that add up to 1, so each reflection starts as one click.
    for weights, share in zip(np.eye(len(_BANDS_HZ)), _DECAY_SHARES, strict=True):
        band = irfft(spectrum * np.interp(hz, _BANDS_HZ, weights).astype(np.float32), size)
        tail += band[:length] * np.exp(nepers / np.float32(share))
    tail *= math.sqrt(10 ** (-direct_db / 10) / float(tail.dot(tail)))
    response = np.zeros(gap + length, np.float32)
    response[0], response[gap:] = 1, tail
    return response


def _reflections(length: int, rate_hz: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Clicks of random sign, one at a random place in each of a row of ever shorter slots.

    As in velvet noise, each carries its slot's energy, so the decay is as smooth where they are
    sparse as where every sample has one.
    """
    times_s = np.arange(length) / rate_hz
    density = np.minimum(_FIRST_DENSITY_PER_S * (1 + (times_s / _DOUBLED_DENSITY_S) ** 2), rate_hz)
    starts = np.flatnonzero(np.diff((np.cumsum(density) // rate_hz), prepend=-1))
    widths = np.diff(starts, append=length)
    clicks = np.zeros(length, np.float32)
    places = starts + (rng.random(len(starts)) * widths).astype(int)
    clicks[places] = np.copysign(np.sqrt(widths), rng.random(len(starts)) - 0.5)
    return clicks
