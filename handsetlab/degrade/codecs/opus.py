"""Opus (RFC 6716) in its VoIP mode, with 20 ms frames.

libopus is called directly, since FFmpeg's decoders cannot use its forward error correction.
"""

import ctypes
import importlib.util
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from handsetlab.audio.signal import Band
from handsetlab.degrade.codecs.coder import Coder, Packets, Pcm, Settings, frame_addresses
from handsetlab.degrade.codecs.libraries import INT, POINTER, Library
from handsetlab.runtime.errors import HandsetlabError

# From opus_defines.h.
_APPLICATION_VOIP = 2048
_SET_BITRATE, _SET_COMPLEXITY, _SET_INBAND_FEC, _SET_LOSS_PCT, _SET_DTX = (
    4002,
    4010,
    4012,
    4014,
    4016,
)
_LONGEST_PACKET = 1276

# The encoder adds error correction only if it expects enough loss for its bit rate, and once begun
# it goes on under less. So it is told the first figure for one frame, which starts it from
# 16 kbit/s up. The second then leaves more of the bits to the speech itself.
_FIRST_LOSS_PCT, _EXPECTED_LOSS_PCT = 25, 10


@cache
def libopus() -> Library:
    """The copy in PyAV's wheel, or the system's where PyAV was built against that."""
    av = importlib.util.find_spec("av")
    wheel = Path(av.origin).parent if av and av.origin else None
    copies = (
        [*wheel.parent.glob("av.libs/libopus*"), *wheel.glob(".dylibs/libopus*")] if wheel else []
    )
    return Library("opus", 0, "libopus0", "opus", "libopus", str(copies[0]) if copies else None)


class Opus(Coder):
    rates_hz = (8000, 12000, 16000, 24000, 48000)
    bitrates_kbps = (16,)
    bitrate_range_kbps = (6, 256)
    lowest_fec_kbps = 16
    conceals = True
    sid_bytes = 2
    high_passes_hz = (70,)  # it follows the pitch, from 60 to 100 Hz

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        rate_hz = settings.rate_hz
        self.frame, self.delay = rate_hz // 50, rate_hz * 13 // 2000
        self._waiting: Packets = []
        self._starting_fec = settings.fec

        library = libopus()
        function = library.function
        create = function("opus_encoder_create", POINTER, INT, INT, INT, POINTER)
        encoder = create(rate_hz, 1, _APPLICATION_VOIP, None)
        self._encoder = library.state(self, encoder, "opus_encoder_destroy")
        decoder = function("opus_decoder_create", POINTER, INT, INT, POINTER)(rate_hz, 1, None)
        self._decoder = library.state(self, decoder, "opus_decoder_destroy")
        self._encode = function("opus_encode", INT, POINTER, POINTER, INT, POINTER, INT)
        self._decode = function("opus_decode", INT, POINTER, POINTER, INT, POINTER, INT, INT)

        self._set(_SET_BITRATE, round(1000 * settings.bitrate_kbps))
        self._set(_SET_COMPLEXITY, 10)
        self._set(_SET_DTX, settings.dtx)
        self._set(_SET_INBAND_FEC, settings.fec)
        self._set(_SET_LOSS_PCT, _FIRST_LOSS_PCT if settings.fec else 0)

    def held(self) -> int:
        # A lost frame's copy travels in the next packet, for which the decoder must wait.
        return self.frame if self.settings.fec else 0

    def _set(self, request: int, value: int) -> None:
        # It is variadic, so only its fixed arguments are declared.
        control = libopus().function("opus_encoder_ctl", INT, POINTER, INT)
        _checked(control(self._encoder, request, INT(value)))

    @classmethod
    def passband_hz(cls, bitrate_kbps: float, fec: bool) -> Band | None:
        # The encoder narrows its band when it is short of bits, and sooner to afford correction.
        if bitrate_kbps < (17.5 if fec else 9):
            return 0, 4000
        return (0, 6000) if fec and bitrate_kbps < 21 else None

    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        packet = ctypes.create_string_buffer(_LONGEST_PACKET)
        packets = []
        for frame in frame_addresses(pcm, self.frame):
            size = self._encode(self._encoder, frame, self.frame, packet, _LONGEST_PACKET)
            packets.append(packet.raw[: _checked(size)])
            if self._starting_fec:
                self._set(_SET_LOSS_PCT, _EXPECTED_LOSS_PCT)
                self._starting_fec = False
        return packets

    def decode(self, packets: Packets) -> Pcm:
        following: Packets = [None] * len(packets)
        if self.settings.fec:
            queue = [*self._waiting, *packets]
            packets, following, self._waiting = queue[:-1], queue[1:], queue[-1:]
        pcm = np.empty(len(packets) * self.frame, np.int16)
        frames = frame_addresses(pcm, self.frame)
        for packet, after, frame in zip(packets, following, frames, strict=True):
            # Given no packet, or one that holds no copy of the lost frame, the decoder conceals.
            source = packet or after
            size = len(source or b"")
            _checked(self._decode(self._decoder, source, size, frame, self.frame, packet is None))
        return pcm


def _checked(result: int) -> int:
    if result < 0:
        reason = libopus().function("opus_strerror", ctypes.c_char_p, INT)(result)
        raise HandsetlabError(f"libopus failed: {reason.decode()}.")
    return result
