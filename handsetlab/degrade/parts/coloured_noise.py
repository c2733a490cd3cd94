"""Gaussian noise of some colour."""

from functools import lru_cache
from typing import Literal

import numpy as np

from handsetlab.audio.filter_design import from_gains, gain_grid_hz
from handsetlab.audio.filters import Filter
from handsetlab.audio.gaussian import GaussianNoise, Sound
from handsetlab.audio.signal import Samples

Colour = Literal["white", "pink", "brown", "telephone"]

_LOWEST_HZ = 50.0


@lru_cache(maxsize=32)
def named_colour(colour: Colour, rate_hz: int) -> Filter | None:
    """Pink and brown fall by 3 and 6 dB an octave from 50 Hz. Telephone noise is level from 200 Hz,
    falls by 6 dB an octave above 1 kHz, and ends with the channel, at about 3.6 kHz."""
    if colour == "white":
        return None
    if colour == "telephone":
        hz = gain_grid_hz(rate_hz, 62.5)
        power = hz**4 / (hz**4 + 150**4) / (1 + (hz / 1000) ** 2) / (1 + (hz / 3600) ** 16)
    else:
        hz = gain_grid_hz(rate_hz)
        power = np.maximum(hz, _LOWEST_HZ) ** (-1.0 if colour == "pink" else -2.0)
    return from_gains(np.sqrt(power / power.mean()), rate_hz)


class SteadyNoise(Sound):
    """Gaussian noise whose mean square is exactly 1 in each half second.

    So a short file gets its SNR as closely as a long one, though a stream cannot know its length.
    """

    def __init__(self, rng: np.random.Generator, colour: Filter | None, rate_hz: int) -> None:
        super().__init__()
        self._noise, self._span = GaussianNoise(rng, colour), rate_hz // 2

    def make(self, count: int) -> Samples:
        spans = self._noise.take(count + -count % self._span).reshape(-1, self._span)
        spans *= np.sqrt(np.float32(self._span) / np.vecdot(spans, spans))[:, None]
        return spans.reshape(-1)
