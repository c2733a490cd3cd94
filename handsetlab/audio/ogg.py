"""The links of an Ogg file (RFC 3533).

Ogg files may be joined end to end, and radio recorders do so at each new title. Each link has its
own headers and its own padding to drop, so each is decoded by itself.
"""

import zlib
from typing import BinaryIO

from handsetlab.audio.reader import damaged

MAGIC = b"OggS"
_PAGE_HEADER_BYTES = 27
_FIRST_PAGE, _LAST_PAGE = 2, 4
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
# Taggers add ID3 or APE tags to the end of any file.
_TAGS = (b"TAG", b"ID3", b"APETAGEX")


def links(file: BinaryIO) -> list[tuple[int, int]]:
    """The range of bytes of each link. A file with pages missing or changed is refused."""
    ranges: list[tuple[int, int]] = []
    next_page: dict[bytes, int] = {}  # For each stream that has begun and not ended.
    start = position = file.seek(0)
    while len(page := file.read(_PAGE_HEADER_BYTES)) == _PAGE_HEADER_BYTES and page[:4] == MAGIC:
        flags, stream, number = page[5], page[14:18], int.from_bytes(page[18:22], "little")
        # A recording that joins a broadcast has its header pages, and then a jump.
        if not flags & _FIRST_PAGE and number != next_page.get(stream) and _has_audio(next_page):
            raise damaged("some of its pages are missing")
        next_page[stream] = number + 1
        lacing = file.read(page[26])
        body = file.read(sum(lacing))
        # FFmpeg would pass over such a page, and close up the gap.
        if _checksum(page[:22] + bytes(4) + page[26:] + lacing + body) != page[22:26]:
            raise damaged("it is truncated, or one of its pages fails its checksum")
        position = file.tell()
        if flags & _LAST_PAGE:
            del next_page[stream]
            if not next_page:
                ranges.append((start, position))
                start = position
    if next_page or not ranges:
        raise damaged("it is truncated, with no last page")
    if page.strip(b"\0") and not page.startswith(_TAGS):
        raise damaged("its last page is followed by something that is not Ogg")
    return ranges


def _checksum(page: bytes) -> bytes:
    """Ogg's CRC is zlib's with the bits in the other order, and no inversion at either end."""
    crc = zlib.crc32(page.translate(_BITS_REVERSED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4, "big").translate(_BITS_REVERSED)


def _has_audio(next_page: dict[bytes, int]) -> bool:
    """Whether the streams are past their header pages, of which there are up to three."""
    return max(next_page.values(), default=4) > 3
