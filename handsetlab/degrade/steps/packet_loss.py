"""Packet loss: which packets are lost, and how the gaps that they leave are filled."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filters import excerpt
from handsetlab.audio.processors import Processor
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import frames
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import UsageError

USUAL_PACKET_MS = 20.0

Mask = NDArray[np.bool_]

Method = Literal["pitch", "repeat", "silence"]

# The times of G.711 Appendix I.
_SHORTEST_PERIOD_S = 0.005
_LONGEST_PERIOD_S = 0.015
_MATCHED_S = 0.02
_STAGE_S = 0.01
_SILENT_AFTER_STAGES = 6


@dataclass(frozen=True, kw_only=True)
class PacketLoss(Step):
    """Lose packets of speech, and conceal the gaps as a receiver does.

    Straight after a codec that conceals losses itself, `auto` takes the packets away before the
    decoder. The codec bridges the gap, and its state suffers afterwards as in a real call. Anywhere
    else `auto` is `pitch`, which loops the last one to three pitch periods and fades them from 10
    ms to silence at 60 ms. That follows G.711 Appendix I at any rate, but is not bit-exact with it.

    Short bursts cannot add up to a very high rate of loss. Fixed numbers that ask for that are
    refused, and drawn ones get longer bursts. The log has the method that was used,
    `achieved_loss_pct`, and `bursts` as first packet and length.
    """

    kind = "packet-loss"
    loss_pct: Annotated[Strength, Within(0, 100)]
    """The share of packets that is lost in the long run."""
    burst_packets: Annotated[Strength, Within(1, 1000)] | None = None
    """The mean length of a burst, by Gilbert's two-state model. Without it, losses are
    independent."""
    packet_ms: Annotated[Strength, Within(2.5, 1000)] = USUAL_PACKET_MS
    """The length of a packet. It is rounded to whole frames when a decoder conceals."""
    conceal: Literal["auto", "pitch", "repeat", "silence", True, False] = "auto"
    """How a gap is filled. `repeat` plays the last packet again; true is `auto`, and false is
    `silence`."""

    def validate(self) -> None:
        if isinstance(self.conceal, bool):
            object.__setattr__(self, "conceal", "auto" if self.conceal else "silence")
        loss_pct, burst = self.loss_pct, self.burst_packets
        if isinstance(loss_pct, float) and isinstance(burst, float) and loss_pct < 100:
            shortest = loss_pct / (100 - loss_pct)
            if burst < shortest - 1e-9:
                raise UsageError(
                    f"bursts of {burst:g} packets cannot add up to {loss_pct:g}% of them. Raise "
                    f"burst_packets to {shortest:.3g} or more."
                )

    @property
    def waveform_method(self) -> Method:
        """How gaps are filled where no decoder does it."""
        return self.conceal if self.conceal in ("repeat", "silence") else "pitch"

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        losses = Losses(draw, 1 / incoming.rate_hz, self.waveform_method)
        return Concealing(losses.take, incoming.rate_hz, self.waveform_method, losses.packet_units)


class Losses:
    """The losses that a `packet-loss` step drew, told for each unit of `unit_s` in turn.

    A unit is a codec's frame or a sample, and a packet is a whole number of them. `conceal` is
    the method, for the log.
    """

    def __init__(self, draw: Draw, unit_s: float, conceal: str) -> None:
        self.packet_units = max(1, round(draw["packet_ms"] / 1000 / unit_s))
        self._draw, self._bursts = draw, list[list[int]]()
        self._packets = self._lost_packets = 0
        self._last_lost: bool | None = None
        self._untold: Mask = np.empty(0, np.bool_)
        draw.values.update(
            packet_ms=round(1000 * self.packet_units * unit_s, 6),
            conceal=conceal,
            packets=0,
            achieved_loss_pct=0.0,
            bursts=self._bursts,
        )

    def take(self, units: int) -> Mask:
        """Whether each of the next units is lost."""
        if units > len(self._untold):
            lost = self._next_packets(-((len(self._untold) - units) // self.packet_units))
            self._untold = np.concatenate([self._untold, lost.repeat(self.packet_units)])
        told, self._untold = self._untold[:units], self._untold[units:]
        return told

    def _next_packets(self, count: int) -> Mask:
        draw = self._draw
        rate, mean_burst = draw["loss_pct"] / 100, draw.values.get("burst_packets")
        lost = lost_packets(draw.rng, count, rate, mean_burst, self._last_lost)
        for packet in (self._packets + np.flatnonzero(lost)).tolist():
            if self._bursts and sum(self._bursts[-1]) == packet:
                self._bursts[-1][1] += 1
            else:
                self._bursts.append([packet, 1])
            self._lost_packets += 1
        self._last_lost = bool(lost[-1])
        self._packets += count
        draw["packets"] = self._packets
        draw["achieved_loss_pct"] = 100 * self._lost_packets / self._packets
        return lost


def lost_packets(
    rng: np.random.Generator,
    count: int,
    rate: float,
    mean_burst: float | None,
    last_lost: bool | None = None,
) -> Mask:
    """Gilbert's two-state chain with that loss rate and mean burst, from the last packet's state
    or else from its steady state.

    A burst ends with the probability r = 1 / mean_burst, and one begins with the probability
    p = r rate / (1 - rate), so that the share lost, p / (p + r), is `rate` (Gilbert, 1960).

    One number is drawn for each packet, so that with one seed a higher rate loses more of the
    same packets. Bursts too short to reach the rate are lengthened.
    """
    chances = rng.random(count)
    if mean_burst is None or rate in (0, 1):
        return chances < rate
    recover = min(1 / mean_burst, (1 - rate) / rate)
    loss_after = {None: rate, False: recover * rate / (1 - rate), True: 1 - recover}
    states = []
    for chance in chances.tolist():
        last_lost = chance < loss_after[last_lost]
        states.append(last_lost)
    return np.array(states, np.bool_)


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
