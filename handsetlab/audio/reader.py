"""An open audio file of any format: what its header says, its blocks, and its faults."""

import mmap
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import BinaryIO

import numpy as np

from handsetlab.audio.encodings import WIDTHS, Storage, decode
from handsetlab.audio.signal import Audio, Samples, require_finite, require_size
from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError, UsageError

# How the formats begin whose decoders stop where the header says, whatever follows.
STARTS = {
    "flac": rb"fLaC[\0\x80]\0\0\x22",
    "aiff": rb"(?s)FORM....AIF[FC]",
    "au": rb"\.snd\0\0",
    "caf": rb"caff\0\x01\0\0",
    "mov": rb"\0\0\0[\x10-\x40]ftyp",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66",
    "tta": rb"TTA1\x01\0",
}

# A megabyte of float32: it stays in the processor's cache, and Python's share of the work is small.
READ_SAMPLES = 1 << 18

Decoder = Callable[[int, int | None], Iterator[Samples]]
"""Gives the frames from one index up to another, or to the end, in blocks."""


@dataclass(frozen=True)
class Header:
    storage: Storage
    rate_hz: int
    channels: int
    offset: int
    data_bytes: int
    compressed: bool = False
    checksum: int | None = None

    @property
    def frame_bytes(self) -> int:
        return self.channels * WIDTHS[self.storage.encoding]

    @property
    def frames(self) -> int:
        return self.data_bytes // self.frame_bytes


def damaged(cause: str) -> HandsetlabError:
    return HandsetlabError(f"damaged: {cause}. Copy it again from its source.")


def unsupported(cause: str) -> HandsetlabError:
    return HandsetlabError(f"unsupported: {cause}. Convert it to WAV, FLAC or SPHERE.")


def concatenated(kind: str) -> HandsetlabError:
    return HandsetlabError(
        f"several {kind} files are joined end to end in it. Join them with sox or ffmpeg."
    )


def require_no_other(kind: str, content: bytes | mmap.mmap, start: int = 0) -> None:
    """Refuse a file if another of its kind begins in `content`, which is from its end."""
    if kind in STARTS and re.compile(STARTS[kind]).search(content, start):
        raise concatenated({"mov": "MP4", "asf": "WMA"}.get(kind, kind.upper()))


def after_id3(start: bytes) -> int:
    """Where the audio begins in a file with these first ten bytes: after any ID3v2 tag."""
    if not start.startswith(b"ID3"):
        return 0
    # The size has 7 bits in each byte.
    return 10 + sum(byte << 7 * place for place, byte in enumerate(start[:5:-1]))


def require_whole(promised: int, found: int, unit: str) -> None:
    if found < promised:
        raise damaged(f"it is truncated, with {found:,} of the {promised:,} {unit} in its header")


@dataclass(frozen=True)
class AudioReader:
    """What `open_audio` gives. Blocks are float32, shaped (frames,) or (frames, channels)."""

    storage: Storage
    rate_hz: int
    channels: int
    frames: int | None
    """The exact length, or None where only decoding the whole file can tell."""
    decoder: Decoder
    codec: str = ""
    """What compresses the samples, such as `mp3`, where `storage` does not tell."""

    def __post_init__(self) -> None:
        require_size(0, self.channels, self.rate_hz)
        duration_s = (self.frames or 0) / self.rate_hz
        limits.require_at_most(duration_s, limits.MAX_DURATION_S, "seconds of audio")

    def blocks(self, start_s: float = 0.0, end_s: float | None = None) -> Iterator[Samples]:
        """The audio between two times, exact to the sample. Each call starts a new pass."""
        return self.blocks_between(*self.frames_between(start_s, end_s))

    def blocks_between(self, start: int, stop: int | None) -> Iterator[Samples]:
        """Like `blocks`, between two frames that lie within `frames`."""
        try:
            for block in self.decoder(start, stop):
                if self.storage.encoding in ("float", "double"):
                    require_finite(Audio.unchecked(block, self.rate_hz))
                yield block
        except OSError as error:
            raise unreadable(error) from None

    def read(self, start_s: float = 0.0, end_s: float | None = None) -> Audio:
        """The blocks between two times, joined."""
        start, stop = self.frames_between(start_s, end_s)
        expected = 0 if self.frames is None or stop is None else stop - start
        require_size(expected, self.channels, self.rate_hz)
        return join_blocks(self.blocks_between(start, stop), self.channels, self.rate_hz, expected)

    def frames_between(self, start_s: float, end_s: float | None) -> tuple[int, int | None]:
        """The first frame of a stretch, and the one after its last if that is known."""
        last_s = np.inf if end_s is None else end_s
        numbers = isinstance(start_s, float | Real) and isinstance(last_s, float | Real)
        if not (numbers and 0 <= start_s <= last_s and start_s < np.inf):
            raise UsageError(f"{start_s!r} to {end_s!r} s is not a stretch of the file.")
        start = round(start_s * self.rate_hz)
        if last_s == np.inf and self.frames is None:
            return start, None
        stop = round(min(last_s * self.rate_hz, np.inf if self.frames is None else self.frames))
        return min(start, stop), stop


def join_blocks(blocks: Iterable[Samples], channels: int, rate_hz: int, expected: int = 0) -> Audio:
    """Blocks end to end. One array grows in place, so two copies are never held.

    Growing costs more than reading a WAV file does, so it starts at the `expected` frames.
    """
    remaining = iter(blocks)
    samples = next(remaining, shaped(np.empty(0, np.float32), channels))
    length = len(samples)
    for count, block in enumerate(remaining):
        require_size(end := length + len(block), channels, rate_hz)
        if count == 0:
            first, samples = samples, np.empty((max(expected, end), *block.shape[1:]), np.float32)
            samples[:length] = first
        if end > len(samples):
            samples.resize((end, *block.shape[1:]), refcheck=False)
        samples[length:end], length = block, end
    return Audio(samples[:length], rate_hz)


def shaped(interleaved: Samples, channels: int) -> Samples:
    return interleaved.reshape(-1) if channels == 1 else interleaved.reshape(-1, channels)


def block_spans(start: int, stop: int, channels: int) -> Iterator[tuple[int, int]]:
    """The first frame and the length of each block of a stretch."""
    step = READ_SAMPLES // channels
    return ((first, min(step, stop - first)) for first in range(start, stop, step))


def unreadable(error: OSError) -> HandsetlabError:
    return HandsetlabError(f"cannot be read: {error.strerror or error}.")


def plain_reader(file: BinaryIO, header: Header) -> AudioReader:
    """For samples of a fixed width, whose place in the file follows from their number."""

    def decoder(start: int, stop: int | None) -> Iterator[Samples]:
        stop = header.frames if stop is None else stop
        for first, frames in block_spans(start, stop, header.channels):
            file.seek(header.offset + first * header.frame_bytes)
            content = file.read(frames * header.frame_bytes)
            if len(content) < frames * header.frame_bytes:
                require_whole(header.frames, first, "samples")
            yield shaped(decode(memoryview(content), header.storage), header.channels)

    return AudioReader(header.storage, header.rate_hz, header.channels, header.frames, decoder)
