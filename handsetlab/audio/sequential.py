"""Stretches of files that can only be decoded from their start, such as MP3 and shorten.

A codec's output depends on all that came before, and few containers can find a given sample. So
the first request for a later stretch starts a decoded copy in a temporary file, which the next
requests share. Every stretch is then exact, and a file's segments together cost one decoding.
"""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Generator, Hashable, Iterator
from itertools import count
from pathlib import Path

import numpy as np

from handsetlab.audio.reader import READ_SAMPLES, Decoder, shaped
from handsetlab.audio.signal import Samples
from handsetlab.runtime.errors import HandsetlabError

Blocks = Generator[Samples, None, None]

# Each copy holds two files open, and macOS allows a process 256.
_KEPT_FILES = 48
# Nine hours at 8 kHz. The copy in use is kept whatever its size.
_KEPT_BYTES = 1 << 30


class _DecodedCopy:
    """Float32 samples on disk, decoded as far as anyone has asked."""

    def __init__(self, blocks: Blocks) -> None:
        self.size = 0
        self._blocks = blocks
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # Unlike __del__, these run at exit while the decoder's modules are still there.
        weakref.finalize(self, self._file.close)
        weakref.finalize(self, blocks.close)

    def samples(self, first: int, length: int) -> Samples:
        """Interleaved samples: `length` of them, unless the audio ends before that."""
        while self.size < 4 * (first + length) and (block := next(self._blocks, None)) is not None:
            try:
                self._file.seek(self.size)
                block.tofile(self._file)
            except OSError:
                raise HandsetlabError(
                    f"there is no room to decode it in {tempfile.gettempdir()}. Set TMPDIR to a "
                    "larger folder."
                ) from None
            self.size += block.nbytes
        self._file.seek(4 * first)
        return np.fromfile(self._file, np.float32, max(0, min(length, self.size // 4 - first)))


class _Copies(threading.local):
    """One thread's copies, the most recently used last."""

    def __init__(self) -> None:
        self.kept: dict[Hashable, _DecodedCopy] = {}


_copies = _Copies()


def version_of(path: Path) -> Hashable:
    """What changes when a file does. On Windows, ctime is when it was made."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def seeking(path: Path, form: Hashable, channels: int, blocks: Callable[[], Blocks]) -> Decoder:
    """A decoder of any stretch, from one that gives the whole of `path`, read as `form`."""

    def decoder(start: int, stop: int | None) -> Iterator[Samples]:
        if start == 0:
            return _up_to(stop, blocks())
        return from_copy(start, stop)

    def from_copy(start: int, stop: int | None) -> Iterator[Samples]:
        # A forked worker must not share the position in its parent's files.
        key = (os.getpid(), path, version_of(path), form)
        step = READ_SAMPLES // channels
        for first in count(start, step) if stop is None else range(start, stop, step):
            frames = step if stop is None else min(step, stop - first)
            # It is taken out while in use, so one whose decoder fails never goes back.
            copy = _copies.kept.pop(key, None) or _DecodedCopy(blocks())
            samples = copy.samples(first * channels, frames * channels)
            _keep(key, copy)
            if len(samples) == 0:
                break
            yield shaped(samples, channels)

    return decoder


def _up_to(stop: int | None, blocks: Iterator[Samples]) -> Iterator[Samples]:
    for block in blocks:
        if stop is not None and stop < len(block):
            if stop:
                yield block[:stop]
            return
        yield block
        stop = None if stop is None else stop - len(block)


def _keep(key: Hashable, copy: _DecodedCopy) -> None:
    kept = _copies.kept
    while len(kept) >= _KEPT_FILES or sum(other.size for other in kept.values()) > _KEPT_BYTES:
        del kept[next(iter(kept))]
    kept[key] = copy
