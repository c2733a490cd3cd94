"""Filling the gaps that lost or late packets leave in a waveform."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import numpy as np

from handsetlab.audio.filters import excerpt
from handsetlab.audio.processors import Processor
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import frames
from handsetlab.degrade.parts.losses import Mask

Method = Literal["pitch", "repeat", "silence"]

# The times of G.711 Appendix I.
_SHORTEST_PERIOD_S = 0.005
_LONGEST_PERIOD_S = 0.015
_MATCHED_S = 0.02
_STAGE_S = 0.01
_SILENT_AFTER_STAGES = 6


class Concealing(Processor):
    """Fills the samples that `missing(count)` marks among the next `count`.

    `silence` leaves zeros, and `repeat` loops the last `packet` samples. `pitch` continues the
    voice and cross-fades into and out of the gap, for which it holds back a quarter of a period.
    """

    def __init__(
        self, missing: Callable[[int], Mask], rate_hz: int, method: Method, packet: int = 1
    ) -> None:
        self._missing, self._rate_hz, self._method = missing, rate_hz, method
        self._packet, self._stage = packet, round(_STAGE_S * rate_hz)
        self._held = round(_LONGEST_PERIOD_S * rate_hz) // 4 + 1 if method == "pitch" else 0
        self.latency_s = self._held / rate_hz
        # Three of the longest periods and the cross-fade before them, with room for rounding.
        self._history = np.zeros(max(5 * self._stage + 4, packet), np.float32)
        self._unsent = self._gap = self._overlap = 0
        self._filling = self._fade_out = self._fade_in = np.empty(0, np.float32)

    def process(self, block: Samples, last: bool = False) -> Samples:
        past = len(self._history)
        samples = np.concatenate([self._history, block])
        missing = self._missing(len(block))
        changes = np.flatnonzero(missing[1:] != missing[:-1]) + 1
        for start, stop in pairwise([0, *changes.tolist(), len(block)]) if len(block) else ():
            span = samples[past + start : past + stop]
            if missing[start]:
                self._fill(span, samples[start : past + start])
            else:
                self._resume(span)
        self._history = samples[-past:].copy()
        first = past - self._unsent
        self._unsent = 0 if last else min(self._held, self._unsent + len(block))
        return samples[first : len(samples) - self._unsent]

    def _fill(self, span: Samples, history: Samples) -> None:
        if not self._gap and self._method == "pitch":
            self._filling, lead_in = continued_pitch(history, self._rate_hz)
            self._overlap = len(lead_in)
            history[-self._overlap :] = lead_in
        elif not self._gap and self._method == "repeat":
            self._filling = history[-self._packet :].copy()
        start, self._gap = self._gap, self._gap + len(span)
        if self._method == "repeat":
            span[:] = self._filling[np.arange(start, self._gap) % self._packet]
        else:
            span[:] = excerpt(self._filling, start, self._gap)

    def _resume(self, span: Samples) -> None:
        if self._gap and self._method == "pitch":
            # The longer the gap, the less the two sides match, and the longer the cross-fade.
            length = min(self._stage, self._overlap + round(0.4 * max(0, self._gap - self._stage)))
            self._fade_in = _ramp(length)
            filling = excerpt(self._filling, self._gap, self._gap + length)
            self._fade_out = filling * (1 - self._fade_in)
        self._gap = 0
        count = min(len(span), len(self._fade_in))
        span[:count] = span[:count] * self._fade_in[:count] + self._fade_out[:count]
        self._fade_in, self._fade_out = self._fade_in[count:], self._fade_out[count:]


def continued_pitch(history: Samples, rate_hz: int) -> tuple[Samples, Samples]:
    """60 ms that continue a voice, in the manner of G.711 Appendix I but at any rate; and the
    end of `history`, bent to lead into them.

    The last pitch periods are looped. The loop grows from one period to three, 10 ms at a time,
    lest it buzz. After 10 ms it fades, to silence at the end. Every joint is cross-faded.
    """
    stage = round(_STAGE_S * rate_hz)
    period = _pitch_period(history, rate_hz)
    overlap = max(1, period // 4)
    times = np.arange(_SILENT_AFTER_STAGES * stage)
    loops = [_loop(history, count * period, overlap) for count in (1, 2, 3)]
    voice = loops[0][times % period]
    for stages, loop in enumerate(loops[1:], start=1):
        share = np.clip((times - stages * stage + 1) / overlap, 0, 1)
        voice += share * (loop[times % len(loop)] - voice)
    voice *= np.interp(times, (stage, len(times)), (1, 0))
    return voice, loops[0][-overlap:]


def _pitch_period(history: Samples, rate_hz: int) -> int:
    """The lag at which the last 20 ms best match what came before, by normalised correlation."""
    matched = round(_MATCHED_S * rate_hz)
    shortest, longest = round(_SHORTEST_PERIOD_S * rate_hz), round(_LONGEST_PERIOD_S * rate_hz)
    earlier = frames(history[-matched - longest : -shortest], matched, 1)
    match = np.vecdot(earlier, history[-matched:]) / np.sqrt(np.vecdot(earlier, earlier) + 1e-20)
    return longest - int(np.argmax(match))


def _loop(history: Samples, length: int, overlap: int) -> Samples:
    """The last `length` samples, with their end bent towards what led up to their start."""
    loop = history[-length:].copy()
    loop[-overlap:] += (history[-length - overlap : -length] - loop[-overlap:]) * _ramp(overlap)
    return loop


def _ramp(length: int) -> Samples:
    return np.arange(1, length + 1, dtype=np.float32) / np.float32(length + 1)
