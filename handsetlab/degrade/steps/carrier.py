"""The faults of an analogue carrier system."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filters import Filter, Filtering
from handsetlab.audio.processors import Parallel, Processor, Series
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within

OfTime = Callable[[NDArray[np.float64]], NDArray[np.floating]]

_HILBERT_REACH_S = 0.032


@dataclass(frozen=True, kw_only=True)
class PhaseJitter(Step):
    """Swing the phase of every component to and fro, as an analogue carrier system does."""

    kind = "phase-jitter"
    peak_to_peak_deg: Annotated[Strength, Within(0, 360)] = 10.0
    """The size of the swing."""
    frequency_hz: Annotated[Strength, Within(0.1, 500)] = 60.0
    """How many times a second it swings."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        swing = math.radians(draw["peak_to_peak_deg"]) / 2
        phase = draw["phase_rad"] = draw.rng.uniform(0, 2 * np.pi)
        return phase_turning(
            incoming.rate_hz,
            lambda times_s: swing * np.sin(angle(draw["frequency_hz"] * times_s) + phase),
        )


@dataclass(frozen=True, kw_only=True)
class FrequencyShift(Step):
    """Move every component by the same number of hertz, so that harmonics are out of tune."""

    kind = "frequency-shift"
    shift_hz: Annotated[Strength, Within(-500, 500)]
    """How far they move up, or down if it is negative."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        return phase_turning(incoming.rate_hz, lambda times_s: angle(draw["shift_hz"] * times_s))


def angle(turns: NDArray[np.float64]) -> Samples:
    """Radians within one turn, where single precision is exact enough and its sine is fast."""
    return (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)


def phase_turning(rate_hz: int, radians: OfTime) -> Processor:
    """Advances every component's phase by `radians`, as a wandering carrier does.

    The output is x cos(radians) - H(x) sin(radians), where H is the Hilbert transform.
    """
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
