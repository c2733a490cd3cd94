"""Gaussian noise, quickly."""

from abc import ABC, abstractmethod
from functools import cache

import numpy as np

from handsetlab.audio.filters import Filter, Filtering
from handsetlab.audio.processors import Fifo
from handsetlab.audio.signal import Samples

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
    """Noise of unit variance, through any `colour`, and steady from its first sample."""

    def __init__(self, rng: np.random.Generator, colour: Filter | None = None) -> None:
        super().__init__()
        self._rng = rng
        self._colouring = colour and Filtering(colour.rate_hz, (colour,))
        self._run_in = len(colour.taps) if colour else 0

    def make(self, count: int) -> Samples:
        run_in, self._run_in = self._run_in, 0
        white = _white(self._rng, count + 2 * run_in)
        return self._colouring.process(white)[run_in:] if self._colouring else white


def gaussian_noise(rng: np.random.Generator, length: int) -> Samples:
    """White noise of unit variance."""
    return _white(rng, length)[:length]


def _white(rng: np.random.Generator, least: int) -> Samples:
    """Sixteen random bits pick one of 65,536 equally likely normal quantiles.

    That is five times as fast as numpy's sampler, and differs from it only in ending at 4.3
    standard deviations. Every bit that is drawn is used, so calls in a row make one sequence.
    """
    bits = rng.bit_generator.random_raw(least // 4 + 1).view(np.uint16)
    return _quantiles().take(bits, mode="wrap")


@cache
def _quantiles() -> Samples:
    edges = np.linspace(0, 7, 14_001)
    mass = np.cumsum(np.exp(-0.5 * ((edges[:-1] + edges[1:]) / 2) ** 2))
    half = _LEVELS // 2
    upper = np.interp((np.arange(half) + 0.5) / half, np.append(0, mass / mass[-1]), edges)
    return np.concatenate([-upper, upper]).astype(np.float32)
