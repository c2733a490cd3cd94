import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.gaussian import gaussian_noise
from handsetlab.audio.processors import NO_SAMPLES, Processor
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within

_DECAY_DB = 40


@dataclass(frozen=True, kw_only=True)
class Impulses(Step):
    """Add clicks at random times. Each is a burst of noise that dies away."""

    kind = "impulses"
    per_second: Annotated[Strength, Within(0, 200)] = 1.0
    """How many clicks come in a second, on average."""
    peak_db: Annotated[Strength, Within(-100, 40)] = 0.0
    """A click's highest sample, over the RMS of the input's loudest 20 ms."""
    duration_ms: Annotated[Strength, Within(0, 100)] = 3.0
    """The time in which a click dies away by 40 dB."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        return _Clicks(incoming, draw)


class _Clicks(Processor):
    """A Poisson process, drawn one gap at a time so that it is the same whatever the blocks."""

    def __init__(self, incoming: Incoming, draw: Draw) -> None:
        self._rng, self._rate_hz, self._per_second = draw.rng, incoming.rate_hz, draw["per_second"]
        length = max(1, round(draw["duration_ms"] / 1000 * incoming.rate_hz))
        self._decay = 10 ** (-_DECAY_DB / 20 * np.arange(length) / length)
        self._peak = math.sqrt(incoming.peak_power) * 10 ** (draw["peak_db"] / 20)
        self._times_s: list[float] = []
        draw["times_s"] = self._times_s
        self._start, self._next, self._ringing = 0, self._gap(), NO_SAMPLES

    def _gap(self) -> float:
        if not self._per_second:
            return math.inf
        return float(self._rng.exponential()) * self._rate_hz / float(self._per_second)

    def process(self, block: Samples, last: bool = False) -> Samples:
        out = np.concatenate([block, np.zeros(len(self._decay), np.float32)])
        out[: len(self._ringing)] += self._ringing
        while self._next < self._start + len(block):
            click = gaussian_noise(self._rng, len(self._decay)) * self._decay
            at = int(self._next) - self._start
            out[at : at + len(click)] += click * (self._peak / np.abs(click).max())
            self._times_s.append(int(self._next) / self._rate_hz)
            self._next += self._gap()
        self._start, self._ringing = self._start + len(block), out[len(block) :]
        return out[: len(block)]
