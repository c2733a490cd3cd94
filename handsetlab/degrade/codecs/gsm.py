"""GSM 06.10 full rate.

libsndfile, which is always there, holds a copy of libgsm. The system's libgsm gives the same bits
in under half the time, so it is used where it is installed.
"""

import ctypes
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from handsetlab.degrade.codecs.coder import Coder, Packets, Pcm, Settings, frame_addresses
from handsetlab.degrade.codecs.libraries import INT, POINTER, Library

LIBGSM = Library("gsm", 1, "libgsm1", "libgsm")

_FRAME, _PACKET_BYTES = 160, 33
_SILENCE = bytes.fromhex("d820a2e15a" + 4 * "50004924924924")
_MUTED_AFTER_FRAMES = 16
# Where each subframe's six-bit, logarithmic block amplitude lies, from the frame's last bit.
_AMPLITUDE_SHIFTS = (39, 95, 151, 207)


class Gsm(Coder):
    """As in GSM 06.11, a lost frame is the last one again, ever quieter, and mute after 320 ms."""

    bitrates_kbps = (13,)
    conceals = True
    frame = _FRAME

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._library = _Libgsm() if LIBGSM.is_installed() else _Libsndfile()
        self._last, self._lost_in_a_row = _SILENCE, 0

    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        return self._library.encode(pcm)

    def decode(self, packets: Packets) -> Pcm:
        frames = []
        for packet in packets:
            self._lost_in_a_row = 0 if packet else self._lost_in_a_row + 1
            self._last = packet or self._substitute()
            frames.append(self._last)
        return self._library.decode(frames)

    def _substitute(self) -> bytes:
        if self._lost_in_a_row > _MUTED_AFTER_FRAMES:
            return _SILENCE
        bits = int.from_bytes(self._last)
        if self._lost_in_a_row > 1:
            for shift in _AMPLITUDE_SHIFTS:
                bits -= min(4, bits >> shift & 63) << shift
        return bits.to_bytes(_PACKET_BYTES)


class _Libgsm:
    def __init__(self) -> None:
        create = LIBGSM.function("gsm_create", POINTER)
        self._encoder = LIBGSM.state(self, create(), "gsm_destroy")
        self._decoder = LIBGSM.state(self, create(), "gsm_destroy")
        self._encode = LIBGSM.function("gsm_encode", None, POINTER, POINTER, POINTER)
        self._decode = LIBGSM.function("gsm_decode", INT, POINTER, POINTER, POINTER)

    def encode(self, pcm: Pcm) -> list[bytes]:
        packet, packets = ctypes.create_string_buffer(_PACKET_BYTES), []
        for frame in frame_addresses(pcm, _FRAME):
            self._encode(self._encoder, frame, packet)
            packets.append(packet.raw)
        return packets

    def decode(self, packets: list[bytes]) -> Pcm:
        pcm = np.empty(len(packets) * _FRAME, np.int16)
        for packet, frame in zip(packets, frame_addresses(pcm, _FRAME), strict=True):
            self._decode(self._decoder, packet, frame)
        return pcm


class _Libsndfile:
    """libsndfile codes only files, so it gets two whose contents are replaced for each block."""

    def __init__(self) -> None:
        self._sent, self._received = io.BytesIO(), _EndlessFile()
        self._writer, self._reader = self._open(self._sent, "w"), None

    @staticmethod
    def _open(file: io.BytesIO, mode: str) -> Any:
        import soundfile

        return soundfile.SoundFile(file, mode, 8000, 1, "GSM610", format="RAW")

    def encode(self, pcm: Pcm) -> list[bytes]:
        _refill(self._sent, b"")
        self._writer.write(pcm)
        sent = self._sent.getvalue()
        return [sent[at : at + _PACKET_BYTES] for at in range(0, len(sent), _PACKET_BYTES)]

    def decode(self, packets: list[bytes]) -> Pcm:
        _refill(self._received, b"".join(packets))
        # Opening a file decodes its first frame, which must therefore be there.
        if self._reader is None:
            self._reader = self._open(self._received, "r")
        return self._reader.read(len(packets) * _FRAME, "int16")


class _EndlessFile(io.BytesIO):
    """Claims to hold two weeks of frames, since libsndfile reads no more than it saw on opening."""

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_END:
            return super().seek(offset + (_PACKET_BYTES << 26))
        return super().seek(offset, whence)


def _refill(file: io.BytesIO, content: bytes) -> None:
    file.seek(0)
    file.truncate()
    file.write(content)
    file.seek(0)
