"""The round trip through any codec, at the audio's own rate, length and timing."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar

import numpy as np
import xxhash
from numpy.typing import NDArray

from handsetlab.audio.encodings import count_clipped, quantise
from handsetlab.audio.filter_design import from_gains, gain_grid_hz, resample, resampler
from handsetlab.audio.filters import Filter, apply_filters
from handsetlab.audio.signal import Audio, Band
from handsetlab.degrade.step import Draw
from handsetlab.runtime.errors import UsageError

Pcm = NDArray[np.int16]


@dataclass(frozen=True)
class Coder(ABC):
    """One codec at one sample rate and bit rate. Subclasses state the codec's facts."""

    rate_hz: int
    bitrate_kbps: float

    rates_hz: ClassVar[tuple[int, ...]] = (8000,)
    bitrates_kbps: ClassVar[tuple[float, ...]]
    """The bit rates on offer, with the default first."""
    bitrate_range_kbps: ClassVar[tuple[float, float] | None] = None
    """For a codec that takes any bit rate between two."""
    frame_s: ClassVar[float] = 0.02
    delay_s: ClassVar[float] = 0.0
    high_passes_hz: ClassVar[tuple[float, ...]] = ()
    """The corners of second-order high-passes inside it, whose phase would move a deep voice."""

    @classmethod
    def rate_for(cls, audio_rate_hz: int) -> int:
        """The codec's lowest rate that holds all of the audio, or else its highest."""
        return next((rate for rate in cls.rates_hz if rate >= audio_rate_hz), cls.rates_hz[-1])

    @classmethod
    def passband_hz(cls, bitrate_kbps: float) -> Band | None:
        """For a narrowband codec, all that 8 kHz audio has: it takes no band from such audio."""
        return (0, 4000) if cls.rates_hz == (8000,) else None

    @classmethod
    def require_bitrate(cls, kbps: float) -> None:
        if cls.bitrate_range_kbps:
            low, high = cls.bitrate_range_kbps
            if not low <= kbps <= high:
                raise UsageError(f"runs at {low:g} to {high:g} kbit/s, not {kbps:g}.")
        elif kbps not in cls.bitrates_kbps:
            offered = " or ".join(f"{each:g}" for each in sorted(cls.bitrates_kbps))
            raise UsageError(f"runs at {offered} kbit/s, not {kbps:g}.")

    @abstractmethod
    def transmit(self, pcm: Pcm) -> tuple[Pcm, Sequence[bytes]]:
        """Whole frames, coded and decoded; and their packets, if the decoder can conceal."""

    def __call__(self, audio: Audio, draw: Draw) -> Audio:
        decoded, packets = self.transmit(self._whole_frames(audio, draw))
        heard = self.placed(decoded, audio)
        if not isinstance(self, ConcealingCoder):
            return heard
        received = _Received(heard.samples, heard.rate_hz)
        object.__setattr__(received, "stream", Stream(self, packets, _digest(heard)))
        return received

    def _whole_frames(self, audio: Audio, draw: Draw) -> Pcm:
        """The audio as the encoder takes it, followed by silence enough to push it all through."""
        samples = resample(audio, self.rate_hz).samples
        draw["clipped_samples"] = count_clipped(samples, "pcm16")
        frame = round(self.frame_s * self.rate_hz)
        length = ((len(samples) + self._delay) // frame + 1) * frame
        return np.pad(quantise(samples, 16).view(np.int16), (0, length - len(samples)))

    def placed(self, decoded: Pcm, like: Audio) -> Audio:
        """The decoder's output with its delay removed, at the rate and length of `like`."""
        heard = Audio(decoded[self._delay :], self.rate_hz)
        equaliser = (
            (_undoing_phase(self.high_passes_hz, self.rate_hz),) if self.high_passes_hz else ()
        )
        if like.rate_hz == self.rate_hz and not equaliser:
            return heard.with_samples(heard.samples[: len(like)])
        return apply_filters(heard, (*equaliser, resampler(self.rate_hz, like.rate_hz)), len(like))

    @property
    def _delay(self) -> int:
        return round(self.delay_s * self.rate_hz)


@cache
def _undoing_phase(corners_hz: tuple[float, ...], rate_hz: int) -> Filter:
    """An all-pass with the opposite phase to these Butterworth high-passes."""
    ratios = np.outer(1 / np.array(corners_hz), gain_grid_hz(rate_hz))
    lead = np.arctan2(np.sqrt(2) * ratios, ratios**2 - 1).sum(axis=0)
    return from_gains(np.exp(-1j * lead), rate_hz)


class ConcealingCoder(Coder):
    """A codec that has its own way to bridge a lost frame."""

    @abstractmethod
    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        """One packet for each frame."""

    @abstractmethod
    def decode(self, packets: Sequence[bytes]) -> Pcm: ...

    @abstractmethod
    def stand_in(self, previous: bytes, run: int) -> bytes:
        """What the decoder is given for the `run`th lost frame in a row, after `previous`."""

    @cached_property
    def silence(self) -> bytes:
        """A frame of coded silence."""
        return self.encode(np.zeros(4 * round(self.frame_s * self.rate_hz), np.int16))[3]

    def transmit(self, pcm: Pcm) -> tuple[Pcm, Sequence[bytes]]:
        packets = self.encode(pcm)
        return self.decode(packets), packets


@dataclass(frozen=True)
class Stream:
    """The packets of a call, and a digest of the audio that they decoded to."""

    coder: ConcealingCoder
    packets: Sequence[bytes]
    digest: int

    def without(self, lost: NDArray[np.bool_], like: Audio) -> Audio:
        """The call decoded again, without the frames marked in `lost`."""
        arrived = list(self.packets)
        run = 0
        for at in np.flatnonzero(lost[: len(arrived)]).tolist():
            run = run + 1 if at and lost[at - 1] else 1
            arrived[at] = self.coder.stand_in(arrived[at - 1], run) if at else self.coder.silence
        return self.coder.placed(self.coder.decode(arrived), like)


class _Received(Audio):
    """A decoder's output that keeps its packets, so that a later step can lose some of them."""

    stream: Stream | None = None


def stream_of(audio: Audio) -> Stream | None:
    """The packets behind audio that comes unchanged from a decoder with its own concealment."""
    stream = audio.stream if isinstance(audio, _Received) else None
    return stream if stream and stream.digest == _digest(audio) else None


def _digest(audio: Audio) -> int:
    return xxhash.xxh3_64_intdigest(audio.samples.data)
