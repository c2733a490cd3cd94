"""Bare packets in and out of FFmpeg's codecs, through PyAV."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from handsetlab.degrade.codecs.coder import Coder, Pcm
from handsetlab.runtime.errors import HandsetlabError, import_extra

_BLOCK = 1 << 16


def _av() -> Any:
    return import_extra("av", "codecs", "this codec")


def _context(name: str, mode: str, coder: Coder, options: dict[str, str]) -> Any:
    av = _av()
    try:
        context = av.CodecContext.create(name, mode)
    except av.codec.codec.UnknownCodecError:
        raise HandsetlabError(
            f"the installed PyAV ({av.__version__}) was built without {name}. Choose another "
            'codec, or install a build that has them all, with: pip install "av==17.1.0"'
        ) from None
    context.sample_rate = coder.rate_hz
    context.layout = "mono"
    context.bit_rate = round(coder.bitrate_kbps * 1000)
    # PyAV's default is a thread for each core, which would compete with our workers.
    context.thread_count = 1
    context.options = options
    return context


def encode(name: str, coder: Coder, pcm: Pcm, **options: str) -> list[bytes]:
    av = _av()
    context = _context(name, "w", coder, options)
    context.format = "s16"
    packets: list[bytes] = []
    for start in range(0, len(pcm), _BLOCK):
        frame = av.AudioFrame.from_ndarray(pcm[None, start : start + _BLOCK], "s16", "mono")
        frame.sample_rate, frame.pts = coder.rate_hz, start
        packets += map(bytes, context.encode(frame))
    return packets + [bytes(packet) for packet in context.encode(None)]


def decode(name: str, coder: Coder, packets: Iterable[bytes], **options: str) -> Pcm:
    av = _av()
    context = _context(name, "r", coder, options)
    samples = bytearray()
    for payload in packets:
        # Only a packet made from a size has the padding that FFmpeg's bit readers run into.
        packet = av.Packet(len(payload))
        packet.update(payload)
        for frame in context.decode(packet):
            # FFmpeg always decodes Opus at 48 kHz. Above the coded band there are only
            # images of that band, so dropping samples brings in nothing foreign.
            stride = frame.sample_rate // coder.rate_hz
            samples += np.frombuffer(frame.planes[0], np.int16, frame.samples)[::stride].tobytes()
    return np.frombuffer(samples, np.int16)
