"""The codecs that come from FFmpeg, through PyAV: G.722, G.723.1, G.726, MP3 and AAC."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np

from handsetlab.audio.encodings import quantise
from handsetlab.audio.signal import Band
from handsetlab.degrade.codecs.coder import Coder, Packets, Pcm, Settings
from handsetlab.runtime.errors import HandsetlabError


class _FfmpegCoder(Coder):
    encoder_name: ClassVar[str]
    decoder_name: ClassVar[str]
    sample_format: ClassVar[str] = "s16"

    def __init__(self, settings: Settings, **decoder_options: str) -> None:
        super().__init__(settings)
        self._encoder = self._context(self.encoder_name, "w")
        self._encoder.format = self.sample_format
        self._encoder.options = self._encoder_options()
        self._encoder.open()
        self.frame = self._encoder.frame_size
        self._decoder = self._context(self.decoder_name, "r")
        self._decoder.options = decoder_options
        self._decoder.extradata = self._encoder.extradata

    def _encoder_options(self) -> dict[str, str]:
        return {}

    def _context(self, name: str, mode: Any) -> Any:
        import av

        if name not in av.codecs_available:
            raise HandsetlabError(
                f"the installed PyAV ({av.__version__}) was built without {name}. Its wheels have "
                "it: pip install --force-reinstall --only-binary av av"
            )
        context: Any = av.CodecContext.create(name, mode)
        context.sample_rate, context.layout = self.settings.rate_hz, "mono"
        context.bit_rate = round(self.settings.bitrate_kbps * 1000)
        # PyAV's default is a thread for each core, which would compete with our workers.
        context.thread_count = 1
        return context

    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        import av

        samples: Any = pcm * np.float32(2**-15) if self.sample_format == "fltp" else pcm
        frame = av.AudioFrame.from_ndarray(samples[None], self.sample_format, "mono")
        frame.sample_rate = self.settings.rate_hz
        return [bytes(packet) for packet in self._encoder.encode(frame)]

    def decode(self, packets: Packets) -> Pcm:
        import av

        floats = self.sample_format == "fltp"
        decoded = bytearray()
        for payload in filter(None, packets):
            # Only a packet made from a size has the padding that FFmpeg's bit readers run into.
            packet = av.Packet(len(payload))
            packet.update(payload)
            for frame in self._decoder.decode(packet):
                decoded += memoryview(frame.planes[0])[: frame.samples * (4 if floats else 2)]
        if floats:
            return quantise(np.frombuffer(decoded, np.float32), 16).view(np.int16)
        return np.frombuffer(decoded, np.int16)


class G722(_FfmpegCoder):
    encoder_name = decoder_name = "g722"
    rates_hz = (16000,)
    bitrates_kbps = (64,)
    delay = 22

    def _encoder_options(self) -> dict[str, str]:
        # Frames of any length give the same bytes, and long ones save a tenth of the time.
        return {"frame_size": "320" if self.settings.live else "2048"}

    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        # Its bytes need no framing, and one long packet decodes sooner than many short ones.
        return [b"".join(super().encode(pcm))]


class G726(_FfmpegCoder):
    encoder_name = decoder_name = "g726"
    bitrates_kbps = (32, 16, 24, 40)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, bits_per_coded_sample=str(round(settings.bitrate_kbps / 8)))
        self._sent = np.empty(0, np.int16)

    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        self._sent = pcm
        return super().encode(pcm)

    def decode(self, packets: Packets) -> Pcm:
        decoded = super().decode(packets)
        # FFmpeg lets an overshoot wrap around in 16 bits, where it should saturate.
        wrapped = np.abs(decoded.astype(np.int32) - self._sent) > 32768
        decoded[wrapped] = np.where(self._sent[wrapped] < 0, -32768, 32767)
        return decoded


class G7231(_FfmpegCoder):
    encoder_name = decoder_name = "g723_1"
    bitrates_kbps = (6.3,)
    conceals = True
    delay = 60
    _erasure = b"\x00" + b"\xff" * 23  # a forbidden pitch lag, which marks the frame as bad
    _lost_in_a_row = 0

    def decode(self, packets: Packets) -> Pcm:
        frames = []
        for packet in packets:
            self._lost_in_a_row = 0 if packet else self._lost_in_a_row + 1
            # The standard mutes from the third bad frame. FFmpeg's decoder swells to full scale.
            frames.append(
                packet or (self._erasure if self._lost_in_a_row < 3 else _g7231_silence())
            )
        return super().decode(frames)


@cache
def _g7231_silence() -> bytes:
    coder = G7231(Settings(8000, 6.3))
    return coder.encode(np.zeros(4 * coder.frame, np.int16))[3]


class _Recorder(_FfmpegCoder):
    """A codec for files. What it keeps back and where it cuts the band differ between builds of
    FFmpeg, so the first is measured and the second is set."""

    sample_format = "fltp"
    stores = True

    def _encoder_options(self) -> dict[str, str]:
        band = self.passband_hz(self.settings.bitrate_kbps, fec=False)
        return {"cutoff": str(round(min(band[1], self.settings.rate_hz / 2)))} if band else {}

    def held(self) -> int:
        return _most_held(type(self), self.settings.rate_hz, math.ceil(self.settings.bitrate_kbps))


@lru_cache(maxsize=256)
def _most_held(kind: type[_Recorder], rate_hz: int, bitrate_kbps: int) -> int:
    """Silence is the worst case, since an MP3 frame waits for later ones to fill its spare bits."""
    coder = kind(Settings(rate_hz, bitrate_kbps))
    sent = received = most = 0
    while received <= most + 8:
        sent += 1
        received += len(coder.encode(np.zeros(coder.frame, np.int16)))
        most = max(most, sent - received)
    return (most + 1) * coder.frame


class Mp3(_Recorder):
    """MPEG audio layer III at a constant bit rate, from LAME in its fast mode."""

    encoder_name, decoder_name = "libmp3lame", "mp3float"
    rates_hz = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
    bitrates_kbps = (32, 8, 16, 24, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 192, 224, 256, 320)
    delay = 576 + 529  # the encoder's and the decoder's

    def _encoder_options(self) -> dict[str, str]:
        # LAME's -q 7 saves 30% of its time, and leaves more gaps in the spectrum at low bit rates.
        return super()._encoder_options() | {"compression_level": "7"}

    @classmethod
    def rates_at(cls, bitrate_kbps: float) -> Sequence[int]:
        # Asked for a bit rate that a version lacks, LAME would quietly take another.
        mpeg_2_5 = cls.rates_hz[:3] if bitrate_kbps <= 64 else ()
        mpeg_2 = cls.rates_hz[3:6] if bitrate_kbps <= 160 else ()
        mpeg_1 = cls.rates_hz[6:] if bitrate_kbps >= 32 and bitrate_kbps != 144 else ()
        return *mpeg_2_5, *mpeg_2, *mpeg_1

    @classmethod
    def passband_hz(cls, bitrate_kbps: float, fec: bool) -> Band | None:
        # LAME's low-pass for one channel. At higher bit rates it lies above a wideband call.
        top_hz = {8: 3000, 16: 5500, 24: 5800}.get(round(bitrate_kbps))
        return (0, top_hz) if top_hz else None


class Aac(_Recorder):
    """AAC's low-complexity profile, from FFmpeg's own encoder."""

    encoder_name = decoder_name = "aac"
    rates_hz = Mp3.rates_hz
    bitrates_kbps = (32,)
    bitrate_range_kbps = (12, 256)
    delay = 1024

    @classmethod
    def rates_at(cls, bitrate_kbps: float) -> Sequence[int]:
        # A frame holds at most six bits for each sample.
        return [rate for rate in cls.rates_hz if 6 * rate >= 1000 * bitrate_kbps]

    @classmethod
    def passband_hz(cls, bitrate_kbps: float, fec: bool) -> Band | None:
        # The low-pass of FFmpeg 8's encoder. From 24 kbit/s it lies above a wideband call.
        top_hz = np.interp(bitrate_kbps, (12, 15, 24), (3000, 3200, 7300))
        return (0, round(float(top_hz), -2)) if bitrate_kbps < 24 else None
