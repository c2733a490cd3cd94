"""Signals that are functions of time, and turning the phase of speech by one."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filters import Filter, Filtering
from handsetlab.audio.processors import Parallel, Processor, Series
from handsetlab.audio.signal import Samples

OfTime = Callable[[NDArray[np.float64]], NDArray[np.floating]]

_HILBERT_REACH_S = 0.032


def angle(turns: NDArray[np.float64]) -> Samples:
    """Radians within one turn, where single precision is exact enough and its sine is fast."""
    return (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)


def phase_turning(rate_hz: int, radians: OfTime) -> Processor:
    """Advances every component's phase by `radians`, as a wandering carrier does."""
    done = 0

    def turned(in_phase: Samples, quadrature: Samples) -> Samples:
        nonlocal done
        turn = radians(np.arange(done, done + len(in_phase)) / rate_hz)
        done += len(in_phase)
        return (in_phase * np.cos(turn) - quadrature * np.sin(turn)).astype(np.float32, copy=False)

    return Parallel(turned, Series(), Filtering(rate_hz, (_hilbert(rate_hz),)))


@lru_cache(maxsize=16)
def _hilbert(rate_hz: int) -> Filter:
    """A quarter-turn delay of everything more than 40 Hz from 0 Hz and the Nyquist frequency."""
    half = round(_HILBERT_REACH_S * rate_hz)
    lags = np.arange(-half, half + 1)
    taps = np.divide(2 / np.pi, lags, out=np.zeros(len(lags)), where=lags % 2 == 1)
    return Filter(taps * np.kaiser(len(lags), 8), half, rate_hz)
