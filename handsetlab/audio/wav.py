"""RIFF WAV headers.

libsndfile passes a truncated file off as whole, reads nothing from one whose sizes were never
filled in, and stamps the time into float files, so the header is handled here.
"""

import os
import re
import struct
from typing import BinaryIO

from handsetlab.audio.encodings import WIDTHS, Encoding, Storage
from handsetlab.audio.header import Header, damaged, require_whole
from handsetlab.runtime.errors import HandsetlabError

MAGICS = (b"RIFF", b"RIFX", b"RF64")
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
_MAX_PADDING = 4096
_MAX_CHUNKS = 1000


def read_header(file: BinaryIO, size: int) -> Header:
    file.seek(0)
    order = ">" if file.read(12).startswith(b"RIFX") else "<"
    chunks: dict[bytes, bytes] = {}
    for _ in range(_MAX_CHUNKS):
        start = file.read(8)
        if len(start) < 8:
            break
        name, length = struct.unpack(order + "4sI", start)
        offset = file.tell()
        if name == b"data":
            if len(chunks.get(b"ds64", b"")) >= 16:
                length = int.from_bytes(chunks[b"ds64"][8:16], "little")
            return _describe(
                chunks.get(b"fmt ", b""), order, offset, _data_bytes(file, length, size)
            )
        chunks[name] = file.read(min(length, 40))
        file.seek(offset + length)
        # An odd chunk should be padded with a zero, and some writers forget it.
        if length % 2 and file.read(1).isalpha():
            file.seek(offset + length)
    raise damaged("its WAV header ends before any audio")


def _data_bytes(file: BinaryIO, promised: int, size: int) -> int:
    available = size - file.tell()
    if promised > available and any(promised in sizes for sizes in _UNKNOWN_SIZES):
        return available
    require_whole(promised, available, "bytes")
    # A recorder that crashes leaves the size at 0, or where it last wrote it, with audio beyond.
    beyond = available - promised
    if beyond > (_MAX_PADDING if promised else 0):
        file.seek(promised, os.SEEK_CUR)
        start = file.read(9)
        if b"RIFF" in start[:5]:
            raise HandsetlabError(
                "several WAV files are joined end to end in it. Join them with sox."
            )
        padded = promised % 2 and _is_chunk(start[1:], beyond)
        if not (padded or _is_chunk(start[:8], beyond) or start.startswith(b"ID3")):
            return available
    return promised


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


def make_header(storage: Storage, rate_hz: int, channels: int, frames: int) -> bytes:
    tag, width = _TAGS[storage.encoding], WIDTHS[storage.encoding]
    block = channels * width
    size = frames * block
    if size > 0xFFFF0000:
        raise HandsetlabError("too long for a WAV file, which holds 4 GiB. Use --format flac.")
    fmt = struct.pack("<HHIIHH", tag, channels, rate_hz, rate_hz * block, block, 8 * width)
    if tag == 1:
        chunks = b"fmt " + struct.pack("<I", 16) + fmt
    else:
        chunks = (
            b"fmt " + struct.pack("<I", 18) + fmt + struct.pack("<H4sII", 0, b"fact", 4, frames)
        )
    riff = struct.pack("<4sI4s", b"RIFF", 12 + len(chunks) + size + size % 2, b"WAVE")
    return riff + chunks + struct.pack("<4sI", b"data", size)
