"""Shorten-compressed SPHERE (Robinson, 1994, Cambridge report CUED/F-INFENG/TR.156).

FFmpeg decodes shorten of 16-bit samples, but not of mu-law, which most telephone corpora use. The
two are coded alike, so a mu-law stream is relabelled as 16-bit, and the numbers that FFmpeg gives
are looked up as mu-law codes. That needs each block's bit shift, for which the stream is skimmed.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio import ffmpeg, g711
from handsetlab.audio.reader import AudioReader, Header, damaged, require_whole, shaped, unsupported
from handsetlab.audio.sequential import Blocks, seeking

_MAGIC = b"ajkg"
_VERSIONS = (1, 2)
# Sample types. The second form of mu-law came with version 2, and gives minus zero a place by zero.
_ULAW_1, _PCM_BIG, _PCM_LITTLE, _ULAW_2 = 0, 3, 5, 8
# Commands. Those below _QUIT are blocks predicted by a polynomial.
_QUIT, _BLOCK_SIZE, _BIT_SHIFT, _LPC, _ZERO, _VERBATIM = range(4, 10)
_MAX_ULAW_SHIFT = 12
_CHUNK_BYTES = 1 << 17
# FFmpeg's limit is 65,535 samples in a block, and none needs more than 32 bits.
_MAX_BLOCK_BITS = 1 << 21


def reader(path: Path, header: Header) -> AudioReader:
    decoder = seeking(path, None, header.channels, partial(_checked_blocks, path, header))
    return AudioReader(header.storage, header.rate_hz, header.channels, None, decoder, "shorten")


def _checked_blocks(path: Path, header: Header) -> Blocks:
    """NIST's checksum is the sum of the 16-bit samples, or of the mu-law codes, modulo 65,536."""
    frames = checksum = 0
    for values in _values(path, header):
        frames += len(values)
        checksum += int(values.sum(dtype=np.int64))
        pcm = g711.expand(values, "ulaw") if values.dtype == np.uint8 else values
        yield shaped(pcm * np.float32(1 / 32768), header.channels)
    # Some two-channel corpora count the samples of both channels together.
    if frames * header.channels != header.frames:
        require_whole(header.frames, frames, "samples")
    if header.checksum not in (None, checksum % 65536):
        raise damaged("its samples do not add up to the sample_checksum in its header")


def _values(path: Path, header: Header) -> Iterator[NDArray[Any]]:
    """16-bit samples or mu-law codes, shaped (frames, channels)."""
    with path.open("rb") as file, path.open("rb") as skimmed:
        file.seek(header.offset)
        opening = file.read(len(_MAGIC) + 1)
        if opening[:-1] != _MAGIC:
            raise damaged("its header says shorten, and its samples are not")
        if opening[-1] not in _VERSIONS:
            raise unsupported(f"it is in version {opening[-1]} of shorten")
        skimmed.seek(file.tell())
        bits = _Bits(skimmed)
        sample_type, type_bits = bits.long(), bits.position
        if sample_type not in (_ULAW_1, _ULAW_2, _PCM_BIG, _PCM_LITTLE):
            raise unsupported("its shorten data is neither 16-bit PCM nor lossless mu-law")
        if bits.long() != header.channels:
            raise damaged("its header and its shorten data differ in their number of channels")
        packets = chain(
            [opening + _labelled_as_pcm(file.read(_CHUNK_BYTES), type_bits)],
            iter(partial(file.read, _CHUNK_BYTES), b""),
        )
        # Any extra data tells FFmpeg that the stream has no WAV header inside it, as in SPHERE.
        blocks = ffmpeg.decode_packets("shorten", header.rate_hz, header.channels, packets, b"\0")
        runs = _shifts(bits, header.channels)
        for block in blocks:
            values = (block * 32768).astype(np.int16).reshape(-1, header.channels)
            if sample_type in (_PCM_BIG, _PCM_LITTLE):
                yield values
            else:
                shifts = _next_shifts(runs, len(values))
                yield _ulaw_codes(sample_type)[shifts, (values >> shifts).astype(np.uint8)]


def _labelled_as_pcm(stream: bytes, type_bits: int) -> bytes:
    """The stream with its first number, of `type_bits` bits, changed and its bytes still whole."""
    spellings = (
        "0" * (width >> 2) + f"1{width & 3:02b}" + f"1{_PCM_LITTLE:0{width}b}"
        for width in range(3, 32)
    )
    label = next(bits for bits in spellings if (len(bits) - type_bits) % 8 == 0)
    head = f"{int.from_bytes(stream[:8].ljust(8, bytes(1))):064b}"
    changed = label + head[type_bits:]
    return int(changed, 2).to_bytes(len(changed) // 8) + stream[8:]


class _Bits:
    """A file's bits, one in each byte, so that `re` can pass over a whole block of Rice codes."""

    def __init__(self, file: BinaryIO) -> None:
        self.position = 0
        self._file = file
        self._bits = b""

    def skip(self, count: int, width: int) -> int:
        """Pass over Rice codes: zeros, a one, and `width` more bits. Return where they began."""
        while not (found := _rice_codes(count, width).match(self._bits, self.position)):
            more = self._file.read(_CHUNK_BYTES)
            if not more or len(self._bits) - self.position > _MAX_BLOCK_BITS:
                raise damaged("its shorten data is truncated")
            unpacked = np.unpackbits(np.frombuffer(more, np.uint8)).tobytes()
            self._bits, self.position = self._bits[self.position :] + unpacked, 0
        start, self.position = found.span()
        return start

    def rice(self, width: int) -> int:
        start = self.skip(1, width)
        number = self.position - start - width - 1
        for bit in self._bits[self.position - width : self.position]:
            number = 2 * number + bit
        return number

    def long(self) -> int:
        """A Rice code that follows its own width."""
        return self.rice(self.rice(2))


@lru_cache(maxsize=256)
def _rice_codes(count: int, width: int) -> re.Pattern[bytes]:
    if count > 65_535 or width > 32:
        raise damaged("its shorten data cannot be decoded")
    return re.compile(rb"(?:\x00*+.{%d}){%d}+" % (width + 1, count), re.DOTALL)


def _shifts(bits: _Bits, channels: int) -> Iterator[tuple[int, list[int]]]:
    """The length of each block, and its bit shift in each channel."""
    length, _, _, skipped_bytes = (bits.long() for _ in range(4))
    if skipped_bytes:
        raise unsupported("its shorten data holds a header of another kind")
    shift, shifts = 0, []
    while (command := bits.rice(2)) != _QUIT:
        if command == _BLOCK_SIZE:
            length = bits.long()
        elif command == _BIT_SHIFT:
            shift = min(bits.rice(2), _MAX_ULAW_SHIFT)
        elif command == _VERBATIM:
            bits.skip(bits.rice(5), 8)
        else:
            if command != _ZERO:
                width = bits.rice(3) + 1
                if command == _LPC:
                    bits.skip(bits.rice(2), 6)
                bits.skip(length, width)
            shifts.append(shift)
            if len(shifts) == channels:
                yield length, shifts
                shifts = []


def _next_shifts(runs: Iterator[tuple[int, list[int]]], frames: int) -> NDArray[np.int16]:
    """The shift of each sample of the next blocks, which hold `frames` in all."""
    lengths, shifts = [], []
    for length, of_channels in runs:
        lengths.append(length)
        shifts.append(of_channels)
        if (frames := frames - length) == 0:
            return np.repeat(np.array(shifts, np.int16), lengths, axis=0)
    raise damaged("its shorten data cannot be decoded")


@cache
def _ulaw_codes(sample_type: int) -> NDArray[np.uint8]:
    """The mu-law code of each signed byte, at each shift.

    Shorten numbers, outwards from zero, the codes that multiples of 2^shift fall into, on a scale
    where mu-law's finest step is 1.
    """
    segment, step = np.divmod(np.arange(128), 16)
    lower_edges = ((16 + step) << segment) - 16
    table = np.empty((_MAX_ULAW_SHIFT + 1, 256), np.uint8)
    for shift, row in enumerate(table):
        multiples = np.arange(0, 4097, 1 << shift)
        reached = np.unique(np.searchsorted(lower_edges, multiples, "right") - 1)
        magnitudes = np.pad(reached, (0, 129 - len(reached)))
        negative = magnitudes[1:] if sample_type == _ULAW_1 else magnitudes[:128]
        row[:128], row[128:] = 255 - magnitudes[:128], 127 - negative[::-1]
    return table
