"""What every codec has: its facts, and an encoder and a decoder that keep their state."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Band

Pcm = NDArray[np.int16]
Packets = Sequence[bytes | None]
"""What reaches a decoder, with None in the place of each frame that was lost."""


@dataclass(frozen=True)
class Settings:
    """How one call is coded."""

    rate_hz: int
    bitrate_kbps: float
    dtx: bool = False
    fec: bool = False
    live: bool = False


class Coder(ABC):
    """The encoder and the decoder of one call. A subclass states its codec's facts."""

    rates_hz: ClassVar[tuple[int, ...]] = (8000,)
    bitrates_kbps: ClassVar[tuple[float, ...]]
    """The bit rates on offer, with the default first."""
    bitrate_range_kbps: ClassVar[tuple[float, float] | None] = None
    """For a codec that takes any bit rate between two."""
    lowest_fec_kbps: ClassVar[float | None] = None
    """For a codec with forward error correction, the bit rate from which it has room for it."""
    conceals: ClassVar[bool] = False
    """Whether the decoder bridges lost frames. Such a codec makes one packet of each frame."""
    sid_bytes: ClassVar[int | None] = None
    """For a codec with its own DTX, the longest packet that describes silence and not speech."""
    stores: ClassVar[bool] = False
    """Whether it is for files, and so has no pauses in transmission."""
    high_passes_hz: ClassVar[tuple[float, ...]] = ()
    """The corners of second-order high-passes inside it, whose phase would move a deep voice."""

    frame: int
    """The number of samples that the encoder takes at a time."""
    delay: int = 0
    """By how many samples the decoded speech lags the input."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def held(self) -> int:
        """The most samples that encoder and decoder keep back, beyond the frame being filled."""
        return 0

    @classmethod
    def rates_at(cls, bitrate_kbps: float) -> Sequence[int]:
        """The sample rates at which the codec has this bit rate, from the lowest."""
        return cls.rates_hz

    @classmethod
    def rate_for(cls, audio_rate_hz: int, bitrate_kbps: float) -> int:
        """The codec's lowest rate that holds all of the audio, or else its highest."""
        rates = cls.rates_at(bitrate_kbps)
        return next((rate for rate in rates if rate >= audio_rate_hz), rates[-1])

    @classmethod
    def passband_hz(cls, bitrate_kbps: float, fec: bool) -> Band | None:
        """For a narrowband codec, all that 8 kHz audio has: it takes no band from such audio."""
        return (0, 4000) if cls.rates_hz == (8000,) else None

    @abstractmethod
    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        """The packets that are ready after these whole frames. `pcm` may be overwritten."""

    @abstractmethod
    def decode(self, packets: Packets) -> Pcm:
        """The samples that are ready after these packets."""


def frame_addresses(pcm: Pcm, frame: int) -> range:
    """Where each frame of a contiguous array starts in memory, for a library written in C."""
    start = pcm.ctypes.data
    return range(start, start + pcm.nbytes, frame * pcm.itemsize)
