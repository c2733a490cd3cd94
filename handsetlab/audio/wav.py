"""RIFF WAV headers.

libsndfile passes a truncated file off as whole, reads nothing from one whose sizes were never
filled in, and stamps the time into float files, so the header is handled here.
"""

import re
import struct
from dataclasses import replace
from typing import BinaryIO

from handsetlab.audio.encodings import WIDTHS, Encoding, Storage
from handsetlab.audio.reader import Header, concatenated, damaged, require_whole

MAGICS = (b"RIFF", b"RIFX", b"RF64", b"BW64")
_EXTENSIBLE = 0xFFFE
_TAGS: dict[Encoding, int] = dict.fromkeys(WIDTHS, 1) | {
    "float": 3,
    "double": 3,
    "alaw": 6,
    "ulaw": 7,
}
_ENCODINGS = {(tag, WIDTHS[encoding]): encoding for encoding, tag in _TAGS.items()}
# A program writing to a pipe cannot go back for the size, so it leaves one near 2 or 4 GiB.
_UNKNOWN_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000))
_MAX_RIFF_BYTES = 0xFFFF0000
# Some writers fill a file up to a disk's block, and that is no audio.
_MAX_PADDING = 4096
# Real files have a handful. This keeps a damaged one from being searched for long.
_MAX_CHUNKS = 1000
_SKIP_BYTES = 1 << 20
FOLLOWING_BYTES = 9
"""How much of what follows the stated audio `audio_goes_on` needs."""


def is_wav(start: bytes) -> bool:
    return start.startswith(MAGICS) and start[8:12] == b"WAVE"


def read_header(file: BinaryIO, size: int) -> Header:
    """A file's header, with the size that its audio really has."""
    file.seek(0)
    header = read_stated_header(file, file.read(12))
    promised, available = header.data_bytes, size - header.offset
    if promised == available:
        return header
    if promised > available and is_unknown_size(promised):
        return replace(header, data_bytes=available)
    require_whole(promised, available, "bytes")
    beyond = available - promised
    if beyond > (_MAX_PADDING if promised else 0):
        file.seek(header.offset + promised)
        if audio_goes_on(file.read(FOLLOWING_BYTES), promised, beyond):
            return replace(header, data_bytes=available)
    return header


def read_stated_header(file: BinaryIO, start: bytes) -> Header:
    """Read on from the first 12 bytes to the audio. It never seeks, so `file` may be a pipe."""
    order = ">" if start.startswith(b"RIFX") else "<"
    chunks: dict[bytes, bytes] = {}
    offset, opening = len(start), b""
    for _ in range(_MAX_CHUNKS):
        opening += file.read(8 - len(opening))
        if len(opening) < 8:
            break
        name, length = struct.unpack(order + "4sI", opening)
        offset += 8
        if name == b"data":
            if len(chunks.get(b"ds64", b"")) >= 16:
                length = int.from_bytes(chunks[b"ds64"][8:16], "little")
            return _describe(chunks.get(b"fmt ", b""), order, offset, length)
        chunks[name] = file.read(min(length, 40))
        for skipped in range(40, length, _SKIP_BYTES):
            file.read(min(_SKIP_BYTES, length - skipped))
        # An odd chunk should be padded with a zero, and some writers forget it.
        pad = file.read(length % 2)
        opening = pad if pad.isalpha() else b""
        offset += length + len(pad) - len(opening)
    raise damaged("its WAV header ends before any audio")


def is_unknown_size(size: int) -> bool:
    return any(size in sizes for sizes in _UNKNOWN_SIZES)


def audio_goes_on(following: bytes, promised: int, available: int) -> bool:
    """Whether the bytes after the stated audio are more audio, and not a chunk or a tag.

    A recorder that crashes leaves the size at 0, or where it last wrote it, with audio beyond.
    """
    if b"RIFF" in following[:5]:
        raise concatenated("WAV")
    padded = promised % 2 and _is_chunk(following[1:], available)
    return not (padded or _is_chunk(following[:8], available) or following.startswith(b"ID3"))


def _is_chunk(start: bytes, available: int) -> bool:
    named = re.match(rb"[\w ]{4}", start) is not None
    return named and int.from_bytes(start[4:], "little") <= available - 8


def _describe(fmt: bytes, order: str, offset: int, data_bytes: int) -> Header:
    if len(fmt) < 16:
        raise damaged("its WAV header does not say how the audio is encoded")
    tag, channels, rate_hz, _, block, bits = struct.unpack_from(order + "HHIIHH", fmt)
    if tag == _EXTENSIBLE and len(fmt) >= 26:
        (tag,) = struct.unpack_from(order + "H", fmt, 24)
    if channels == 0:
        raise damaged("its WAV header gives no channels")
    encoding = _ENCODINGS.get((tag, max(block // channels, (bits + 7) // 8)))
    storage = Storage("wav", encoding or "pcm16", big_endian=order == ">")
    return Header(storage, rate_hz, channels, offset, data_bytes, compressed=encoding is None)


def make_header(storage: Storage, rate_hz: int, channels: int, frames: int | None) -> bytes:
    """A header for so many frames, as RF64 (EBU Tech 3306) past 4 GB. None is for a pipe."""
    tag, width = _TAGS[storage.encoding], WIDTHS[storage.encoding]
    block = channels * width
    size = (frames or 0) * block
    fits = frames is not None and size < _MAX_RIFF_BYTES

    def field(number: int) -> bytes:
        return struct.pack("<I", number if fits else 0xFFFFFFFF)

    fmt = struct.pack("<HHIIHH", tag, channels, rate_hz, rate_hz * block, block, 8 * width)
    if tag == 1:
        chunks = b"fmt " + struct.pack("<I", 16) + fmt
    else:
        fact = struct.pack("<H4sI", 0, b"fact", 4) + field(frames or 0)
        chunks = b"fmt " + struct.pack("<I", 18) + fmt + fact
    chunks += b"data" + field(size)
    riff_size = 4 + len(chunks) + size + size % 2
    if fits or frames is None:
        return b"RIFF" + field(riff_size) + b"WAVE" + chunks
    ds64 = struct.pack("<4sIQQQI", b"ds64", 28, riff_size + 36, size, frames, 0)
    return b"RF64" + field(riff_size) + b"WAVE" + ds64 + chunks
