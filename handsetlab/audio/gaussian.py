"""Gaussian noise, quickly."""

from abc import ABC, abstractmethod
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filters import LANES, Filter
from handsetlab.audio.processors import Fifo
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import fade, irfft

_LEVELS = 1 << 16
# Live blocks are short, and sound is made this far ahead of them to spread the cost of each call.
_LEAST_SAMPLES = 2048


class Sound(ABC):
    """An endless signal, which is the same sequence however it is taken."""

    def __init__(self) -> None:
        self._made = Fifo()

    @abstractmethod
    def make(self, count: int) -> Samples:
        """The next samples: about `count` of them, or any number that suits."""

    def take(self, count: int) -> Samples:
        """The next `count` samples, which the caller may write into."""
        while len(self._made) < count:
            self._made.push(self.make(max(_LEAST_SAMPLES, count - len(self._made))))
        return self._made.pop(count)


class GaussianNoise(Sound):
    """Noise of unit variance, with the gains of any `colour`, and steady from its first sample.

    Coloured noise is drawn as random spectra, which spares a filter's forward transform. Each frame
    fades into the next at constant power.
    """

    def __init__(self, rng: np.random.Generator, colour: Filter | None = None) -> None:
        super().__init__()
        self._rng, self._colour = rng, colour
        self._fading: Samples | None = None

    def make(self, count: int) -> Samples:
        if self._colour is None:
            return _white(self._rng, count)
        gains, fade_in = _shaping(self._colour)
        size, overlap = 2 * (len(gains) - 1), len(fade_in)
        hop = size - overlap
        # Whole sets of lanes, so that each frame is rounded alike however the noise is taken.
        rows = LANES * -(-(count + overlap) // (LANES * hop))
        spectra = _white(self._rng, 2 * rows * len(gains)).view(np.complex64).reshape(rows, -1)
        spectra *= gains
        frames = irfft(spectra, size)
        earlier, tails = self._fading, frames[:, hop:] * fade_in[::-1]
        self._fading = tails[-1]
        frames[:, :overlap] *= fade_in
        frames[1:, :overlap] += tails[:-1]
        if earlier is None:
            return frames[:, :hop].ravel()[overlap:]
        frames[0, :overlap] += earlier
        return frames[:, :hop].ravel()


@lru_cache(maxsize=64)
def _shaping(colour: Filter) -> tuple[NDArray[np.complex64], Samples]:
    """The gain for each bin's two normal numbers, and the Vorbis window's rising half."""
    size = max(_LEAST_SAMPLES, 1 << (2 * len(colour.taps) - 1).bit_length())
    gains = np.abs(np.fft.rfft(colour.taps, size)) / np.sqrt(2)
    progress = (np.arange(size // 8) + 0.5) / (size // 8)
    return gains.astype(np.complex64), np.sin(np.pi / 2 * fade(progress)).astype(np.float32)


def gaussian_noise(rng: np.random.Generator, length: int) -> Samples:
    """White noise of unit variance."""
    # With the spare sample, each seed keeps the synthetic voices that studies were run on.
    return _white(rng, length + 1)[:length]


def _white(rng: np.random.Generator, least: int) -> Samples:
    """Sixteen random bits pick one of 65,536 equally likely normal quantiles.

    That is five times as fast as numpy's sampler, which saves a quarter of `degrade` through
    `ntimit`, and differs from it only in ending at 4.3 standard deviations. Every bit that is drawn
    is used, so calls in a row make one sequence.
    """
    bits = rng.bit_generator.random_raw(-(-least // 4)).view(np.uint16)
    return _quantiles().take(bits, mode="wrap")


@cache
def _quantiles() -> Samples:
    edges = np.linspace(0, 7, 14_001)
    mass = np.cumsum(np.exp(-0.5 * ((edges[:-1] + edges[1:]) / 2) ** 2))
    half = _LEVELS // 2
    upper = np.interp((np.arange(half) + 0.5) / half, np.append(0, mass / mass[-1]), edges)
    return np.concatenate([-upper, upper]).astype(np.float32)
