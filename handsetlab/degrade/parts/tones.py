"""Sines, steady or in bursts."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.gaussian import Sound
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import fade
from handsetlab.runtime.errors import HandsetlabError

Times = NDArray[np.float64]

_EDGE_S = 0.002


class TimedSound(Sound):
    """A function of the time in seconds."""

    def __init__(self, function: Callable[[Times], NDArray[np.floating]], rate_hz: int) -> None:
        super().__init__()
        self._function, self._rate_hz, self._start = function, rate_hz, 0

    def make(self, count: int) -> Samples:
        start, self._start = self._start, self._start + count
        times_s = np.arange(start, self._start) / self._rate_hz
        return self._function(times_s).astype(np.float32, copy=False)


def burst(since_s: Times, duration_s: float) -> Times:
    """1 from 0 to `duration_s` and 0 outside, with soft edges inside, so that it does not click."""
    return fade(np.minimum(since_s, duration_s - since_s) / min(_EDGE_S, duration_s / 4))


def require_below_nyquist(frequency_hz: float, rate_hz: int, advice: str) -> None:
    if frequency_hz >= rate_hz / 2:
        raise HandsetlabError(f"audio at {rate_hz} Hz cannot hold {frequency_hz:g} Hz. {advice}")
