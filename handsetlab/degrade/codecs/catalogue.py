"""The codecs on offer. A new one is a class here and a line in `CODERS`."""

import io
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np

from handsetlab.audio import g711
from handsetlab.audio.signal import Band
from handsetlab.degrade.codecs import ffmpeg
from handsetlab.degrade.codecs.coder import Coder, ConcealingCoder, Pcm
from handsetlab.runtime.errors import unknown


class MuLaw(Coder):
    bitrates_kbps = (64,)
    law: ClassVar[g711.Law] = "ulaw"

    def transmit(self, pcm: Pcm) -> tuple[Pcm, Sequence[bytes]]:
        return g711.expand(g711.compress(pcm, self.law), self.law), ()


class ALaw(MuLaw):
    law = "alaw"


class G722(Coder):
    rates_hz = (16000,)
    bitrates_kbps = (64,)
    delay_s = 22 / 16000

    def transmit(self, pcm: Pcm) -> tuple[Pcm, Sequence[bytes]]:
        return ffmpeg.decode("g722", self, ffmpeg.encode("g722", self, pcm)), ()


class G726(Coder):
    bitrates_kbps = (32, 16, 24, 40)
    # libsndfile goes by the names of the standards that G.726 replaced, and lacks 16 kbit/s.
    _subtypes: ClassVar[dict[float, str]] = {24: "G723_24", 32: "G721_32", 40: "G723_40"}

    def transmit(self, pcm: Pcm) -> tuple[Pcm, Sequence[bytes]]:
        if subtype := self._subtypes.get(self.bitrate_kbps):
            decoded = _read(_write(pcm, format="AU", subtype=subtype), len(pcm))
        else:
            packets = ffmpeg.encode("g726", self, pcm)
            decoded = ffmpeg.decode("g726", self, packets, bits_per_coded_sample="2")[: len(pcm)]
        # Both libraries let an overshoot wrap around in 16 bits, where it should saturate.
        wrapped = np.abs(decoded.astype(np.int32) - pcm) > 32768
        return np.where(wrapped, np.where(pcm < 0, np.int16(-32768), np.int16(32767)), decoded), ()


class Gsm(ConcealingCoder):
    """GSM 06.10 full rate. As in GSM 06.11, a lost frame is the last one again, ever quieter."""

    bitrates_kbps = (13,)
    _file: ClassVar[dict[str, str]] = {"format": "RAW", "subtype": "GSM610"}
    _frame_bytes = 33
    _muted_after = 16
    # Where each subframe's six-bit, logarithmic block amplitude lies, from the frame's last bit.
    _amplitude_shifts = (39, 95, 151, 207)

    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        stream, size = _write(pcm, **self._file), self._frame_bytes
        return [stream[start : start + size] for start in range(0, len(stream), size)]

    def decode(self, packets: Sequence[bytes]) -> Pcm:
        stream = b"".join(packets)
        return _read(stream, 160 * len(packets), samplerate=8000, channels=1, **self._file)

    def stand_in(self, previous: bytes, run: int) -> bytes:
        if run > self._muted_after:
            return self.silence
        bits = int.from_bytes(previous)
        for shift in self._amplitude_shifts if run > 1 else ():
            bits -= min(4, bits >> shift & 63) << shift
        return bits.to_bytes(self._frame_bytes)


class _FfmpegCoder(ConcealingCoder):
    ffmpeg_name: ClassVar[str]
    options: ClassVar[dict[str, str]] = {}
    erasure: ClassVar[bytes]

    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        return ffmpeg.encode(self.ffmpeg_name, self, pcm, **self.options)

    def decode(self, packets: Sequence[bytes]) -> Pcm:
        return ffmpeg.decode(self.ffmpeg_name, self, packets)

    def stand_in(self, previous: bytes, run: int) -> bytes:
        return self.erasure


class G7231(_FfmpegCoder):
    ffmpeg_name = "g723_1"
    bitrates_kbps = (6.3,)
    frame_s = 0.03
    delay_s = 60 / 8000
    erasure = b"\x00" + b"\xff" * 23  # a forbidden pitch lag, which marks the frame as bad

    def stand_in(self, previous: bytes, run: int) -> bytes:
        # The standard mutes from the third bad frame. FFmpeg's decoder swells to full scale.
        return self.erasure if run < 3 else self.silence


class Opus(_FfmpegCoder):
    ffmpeg_name = "libopus"
    options: ClassVar[dict[str, str]] = {"application": "voip", "frame_duration": "20"}
    rates_hz = (8000, 12000, 16000, 24000, 48000)
    bitrates_kbps = (16,)
    bitrate_range_kbps = (6, 256)
    delay_s = 312 / 48000
    high_passes_hz = (70,)  # it follows the pitch, from 60 to 100 Hz
    erasure = b"\x08"  # the header of a 20 ms frame with no data, which RFC 6716 reads as lost

    @classmethod
    def passband_hz(cls, bitrate_kbps: float) -> Band | None:
        # The encoder falls back to narrowband when it is short of bits.
        return MuLaw.passband_hz(bitrate_kbps) if bitrate_kbps < 9 else None


class AmrNb(_FfmpegCoder):
    ffmpeg_name = "libopencore_amrnb"
    bitrates_kbps = (12.2, 4.75, 5.15, 5.9, 6.7, 7.4, 7.95, 10.2)
    delay_s = 40 / 8000
    high_passes_hz = (80, 60)
    erasure = b"\x7c"  # frame type 15: no data


CODERS: dict[str, type[Coder]] = {
    "ulaw": MuLaw,
    "alaw": ALaw,
    "gsm": Gsm,
    "g726": G726,
    "g722": G722,
    "g723.1": G7231,
    "opus": Opus,
    "amr-nb": AmrNb,
}


@cache
def find_coder(name: str) -> type[Coder]:
    """The codec of that name, whatever its letter case and punctuation: `G.723.1`, `amr_nb`."""
    for known, coder in CODERS.items():
        if _bare(name).replace("mulaw", "ulaw") == _bare(known):
            return coder
    raise unknown("codec", name, CODERS)


def _bare(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())


def _write(pcm: Pcm, **file: str) -> bytes:
    import soundfile

    buffer = io.BytesIO()
    soundfile.write(buffer, pcm, 8000, **file)
    return buffer.getvalue()


def _read(stream: bytes, length: int, **file: Any) -> Pcm:
    import soundfile

    # These formats cannot seek, so soundfile must be told how much to read.
    return soundfile.read(io.BytesIO(stream), length, dtype="int16", **file)[0]
