"""AMR-NB and AMR-WB (3GPP TS 26.071 and 26.171), in the storage format of RFC 4867.

A packet's first byte holds its frame type: a bit rate's place among the codec's rates from the
lowest, or one of the types for silence and loss. The decoders bridge losses and fill pauses.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from handsetlab.degrade.codecs.coder import Coder, Packets, Pcm, Settings, frame_addresses
from handsetlab.degrade.codecs.libraries import INT, POINTER, Library

_NARROW = Library("opencore-amrnb", 0, "libopencore-amrnb0", "opencore-amr")
# Both are named in either message, so that one install is enough.
_WIDE_PACKAGES = "libvo-amrwbenc0 libopencore-amrwb0", "vo-amrwbenc opencore-amr"
_WIDE_ENCODER = Library("vo-amrwbenc", 0, *_WIDE_PACKAGES)
_WIDE_DECODER = Library("opencore-amrwb", 0, *_WIDE_PACKAGES)

_ENCODE_ARGUMENTS = POINTER, INT, POINTER, POINTER, INT  # state, mode, samples, packet, flag
_DECODE_ARGUMENTS = POINTER, POINTER, POINTER, INT  # state, packet, samples, bad frame
_LONGEST_PACKET = 61
_GAIN_RAMP = 32  # samples: quicker than speech swells, and slow enough not to click


class _Amr(Coder):
    conceals = True
    sid_bytes = 6
    lost_frame: ClassVar[bytes]

    _encoder: int
    _decoder: int
    _encode: Callable[..., int]
    _decode: Callable[..., None]

    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        mode = sorted(self.bitrates_kbps).index(self.settings.bitrate_kbps)
        packet = ctypes.create_string_buffer(2 * _LONGEST_PACKET)
        # AMR-WB reads DTX from the last argument. AMR-NB ignores it, and is told when it starts.
        sizes = (
            self._encode(self._encoder, mode, frame, packet, self.settings.dtx)
            for frame in frame_addresses(pcm, self.frame)
        )
        return [packet.raw[:size] for size in sizes]

    def decode(self, packets: Packets) -> Pcm:
        pcm = np.empty(len(packets) * self.frame, np.int16)
        for packet, frame in zip(packets, frame_addresses(pcm, self.frame), strict=True):
            # A frame type marks the loss, since older libraries ignore the flag for a bad frame.
            self._decode(self._decoder, packet or self.lost_frame, frame, 0)
        return pcm


class AmrNb(_Amr):
    bitrates_kbps = (12.2, 4.75, 5.15, 5.9, 6.7, 7.4, 7.95, 10.2)
    high_passes_hz = (80, 60)
    lost_frame = b"\x7c"  # type 15, no data, which in the midst of speech is a loss
    frame, delay = 160, 40

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        function = _NARROW.function
        encoder = function("Encoder_Interface_init", POINTER, INT)(settings.dtx)
        self._encoder = _NARROW.state(self, encoder, "Encoder_Interface_exit")
        decoder = function("Decoder_Interface_init", POINTER)()
        self._decoder = _NARROW.state(self, decoder, "Decoder_Interface_exit")
        self._encode = function("Encoder_Interface_Encode", INT, *_ENCODE_ARGUMENTS)
        self._decode = function("Decoder_Interface_Decode", None, *_DECODE_ARGUMENTS)


class AmrWb(_Amr):
    """vo-amrwbenc overflows, and turns crests over, from about 0.7 of full scale. So from the first
    sample past half of full scale, the encoder gets 6 dB less and the decoder's output 6 dB more.
    Speech at the usual level never comes to that."""

    rates_hz = (16000,)
    bitrates_kbps = (12.65, 6.6, 8.85, 14.25, 15.85, 18.25, 19.85, 23.05, 23.85)
    high_passes_hz = (62,)  # two at 31 Hz, whose phase over the range of voices is that of this one
    lost_frame = b"\x74"  # type 14, speech lost
    frame, delay = 320, 95

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        encoder = _WIDE_ENCODER.function("E_IF_init", POINTER)()
        self._encoder = _WIDE_ENCODER.state(self, encoder, "E_IF_exit")
        decoder = _WIDE_DECODER.function("D_IF_init", POINTER)()
        self._decoder = _WIDE_DECODER.state(self, decoder, "D_IF_exit")
        self._encode = _WIDE_ENCODER.function("E_IF_encode", INT, *_ENCODE_ARGUMENTS)
        self._decode = _WIDE_DECODER.function("D_IF_decode", None, *_DECODE_ARGUMENTS)
        self._encoded = self._decoded = 0
        self._loud_from: int | None = None

    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        if self._loud_from is None and (loud := (pcm > 2**14) | (pcm < -(2**14))).any():
            self._loud_from = self._encoded + int(loud.argmax())
        start, self._encoded = self._encoded, self._encoded + len(pcm)
        return super().encode(self._scaled(pcm, start, 0.5))

    def decode(self, packets: Packets) -> Pcm:
        pcm = super().decode(packets)
        start, self._decoded = self._decoded, self._decoded + len(pcm)
        return self._scaled(pcm, start - self.delay, 2.0)

    def _scaled(self, pcm: Pcm, start: int, gain: float) -> Pcm:
        if self._loud_from is None:
            return pcm
        progress = np.clip((start - self._loud_from + np.arange(len(pcm))) / _GAIN_RAMP, 0, 1)
        return np.clip(np.round(pcm * gain**progress), -32768, 32767).astype(np.int16)
