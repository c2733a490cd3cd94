"""Gaussian noise of some colour."""

from functools import lru_cache
from typing import Literal

import numpy as np

from handsetlab.audio.filter_design import from_gains, gain_grid_hz
from handsetlab.audio.filters import Filter
from handsetlab.audio.gaussian import gaussian_noise
from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.step import Draw
from handsetlab.runtime.randomness import quick_generator

Colour = Literal["white", "pink", "brown", "telephone"]

_LOWEST_HZ = 50.0
_BLOCK = 1 << 20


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


def coloured_noise(rng: np.random.Generator, length: int, colour: Filter | None) -> Samples:
    if colour is None:
        return gaussian_noise(rng, length)
    # Filtered with a run-in and a run-out, so that it is as steady at the ends as in the middle.
    noise = gaussian_noise(rng, length + len(colour.taps))
    # In place: a block's output overwrites only input that no later block needs.
    for start in range(0, length, _BLOCK):
        size = min(_BLOCK, length - start)
        white = Audio(noise[start : start + size + len(colour.taps)], colour.rate_hz)
        ahead = len(colour.taps) - 1 - colour.delay
        noise[start : start + size] = colour(white).samples[ahead : ahead + size]
    return noise[:length]


def drawn_noise(draw: Draw, length: int, colour: Filter | None) -> Samples:
    """The draw's own noise. A study asks for the same in each condition, so the last is kept."""
    if colour is None or length > _BLOCK:
        return coloured_noise(draw.rng, length, colour)
    return _last_noise(draw.identity, length, colour).copy()


@lru_cache(maxsize=4)
def _last_noise(identity: tuple[int, str, int, str, int], length: int, colour: Filter) -> Samples:
    return coloured_noise(quick_generator(*identity), length, colour)
