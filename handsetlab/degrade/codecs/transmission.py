"""A call through a codec and the packet loss after it, at the audio's own rate and timing."""

from functools import cache

import numpy as np

from handsetlab.audio.encodings import count_clipped, quantise
from handsetlab.audio.filter_design import from_gains, gain_grid_hz
from handsetlab.audio.filters import Filter
from handsetlab.audio.oversampling import AtRate
from handsetlab.audio.processors import Fifo, Framed, Processor, Series
from handsetlab.audio.signal import Samples
from handsetlab.degrade.codecs import comfort_noise
from handsetlab.degrade.codecs.coder import Coder, Packets
from handsetlab.degrade.step import Draw
from handsetlab.degrade.steps.packet_loss import Concealing, Losses, Mask, PacketLoss

# How far it looks ahead to undo one high-pass or two. That is latency, and keeps its gain within
# 0.4 dB of 1 from 80 Hz up.
_EQUALISER_REACH_S = {1: 0.0125, 2: 0.016}


def transmission(
    coder: Coder, rate_hz: int, draw: Draw, loss: tuple[PacketLoss, Draw] | None
) -> Processor:
    """Resample, find the pauses, encode, lose packets, decode, conceal, and resample back."""
    call = _Call(coder, draw)
    coded_hz = coder.settings.rate_hz
    stages: list[Processor] = []
    if call.pauses:
        stages.append(Framed(call.pauses, call.pauses.frame, coded_hz))
    stages.append(Framed(call.transmit, coder.frame, coded_hz, coder.delay + coder.held()))
    if loss:
        step, loss_draw = loss
        if coder.conceals and step.conceal == "auto":
            call.lost_frames = _Drops(loss_draw, coder.frame / coded_hz, "decoder", call.pauses)
        else:
            method = step.waveform_method
            drops = _Drops(loss_draw, 1 / coded_hz, method, call.pauses)
            stages.append(Concealing(drops.take, coded_hz, method, drops.packet_units))
    corners_hz = coder.high_passes_hz
    equaliser = (_undoing_phase(corners_hz, coded_hz),) if corners_hz else ()
    return AtRate(Series(*stages), rate_hz, coded_hz, after=equaliser)


class _Drops(Losses):
    """Losses that spare the pauses of our own DTX, in which no packet is sent."""

    def __init__(
        self, draw: Draw, unit_s: float, conceal: str, pauses: comfort_noise.ComfortNoise | None
    ) -> None:
        super().__init__(draw, unit_s, conceal)
        self._pauses, self._unit_s, self._told = pauses, unit_s, 0

    def take(self, units: int) -> Mask:
        lost, first = super().take(units), self._told
        self._told += units
        if self._pauses and lost.any():
            at = np.flatnonzero(lost)
            frames = ((first + at + 0.5) * self._unit_s / comfort_noise.FRAME_S).astype(int)
            lost[at] = ~np.frombuffer(self._pauses.paused, np.bool_).take(frames, mode="clip")
        return lost


class _Call:
    """Whole frames through the encoder and the decoder, with the codec step's log."""

    def __init__(self, coder: Coder, draw: Draw) -> None:
        self._coder, self._draw = coder, draw
        self.lost_frames: Losses | None = None
        self.pauses: comfort_noise.ComfortNoise | None = None
        if coder.settings.dtx and coder.sid_bytes is None:
            rng = draw.stream("comfort noise")
            self.pauses = comfort_noise.ComfortNoise(coder.settings.rate_hz, rng)
        self._frames = self._paused_frames = 0
        # With this much in hand, there are always as many samples to give as came in.
        self._decoded = Fifo()
        self._decoded.push(np.zeros(coder.held(), np.float32))
        draw["clipped_samples"] = 0

    def transmit(self, samples: Samples) -> Samples:
        self._draw["clipped_samples"] += count_clipped(samples, "pcm16")
        sent = self._coder.encode(quantise(samples, 16).view(np.int16))
        if self._coder.settings.dtx:
            self._log_pauses(sent)
        arrived: Packets = sent
        if self.lost_frames:
            lost = self.lost_frames.take(len(sent)).tolist()
            arrived = [None if gone else packet for packet, gone in zip(sent, lost, strict=True)]
        self._decoded.push(self._coder.decode(arrived) * np.float32(2**-15))
        return self._decoded.pop(len(samples))

    def _log_pauses(self, sent: Packets) -> None:
        if self.pauses:
            paused = list(map(bool, self.pauses.paused[self._frames :]))
        else:
            paused = [len(packet or b"") <= (self._coder.sid_bytes or 0) for packet in sent]
        self._frames += len(paused)
        self._paused_frames += sum(paused)
        self._draw["paused_pct"] = 100 * self._paused_frames / max(1, self._frames)


@cache
def _undoing_phase(corners_hz: tuple[float, ...], rate_hz: int) -> Filter:
    """An all-pass with the opposite phase to these Butterworth high-passes."""
    hz = gain_grid_hz(rate_hz, 0.5 / _EQUALISER_REACH_S[len(corners_hz)])
    ratios = np.outer(1 / np.array(corners_hz), hz)
    lead = np.arctan2(np.sqrt(2) * ratios, ratios**2 - 1).sum(axis=0)
    return from_gains(np.exp(-1j * lead), rate_hz)
