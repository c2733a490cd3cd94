"""Writing WAV, SPHERE and FLAC in blocks. The same audio always gives the same bytes."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from handsetlab.audio import sphere, wav
from handsetlab.audio.encodings import WIDTHS, Storage, count_clipped, encode
from handsetlab.audio.signal import Samples

Encoder = Callable[[Samples], None]
_MOVE_BYTES = 1 << 22


@dataclass
class AudioWriter:
    """What `create_audio` gives. It counts the frames, and the samples that saturate."""

    storage: Storage
    encoder: Encoder
    frames: int = 0
    clipped: int = 0

    def write(self, block: Samples) -> None:
        """Add float32 samples, shaped (frames,) or (frames, channels)."""
        if len(block):
            self.encoder(block)
            self.frames += len(block)
            self.clipped += count_clipped(block, self.storage.encoding)


def encoder_into(
    file: BinaryIO, rate_hz: int, channels: int, storage: Storage
) -> AbstractContextManager[Encoder]:
    """A function that adds a block to a new file. The file is whole when the context ends."""
    if storage.container == "flac":
        from handsetlab.audio import libsndfile

        return libsndfile.flac_encoder(file, rate_hz, channels, storage.encoding)
    return _plain_encoder(file, rate_hz, channels, storage)


def plain_bytes(samples: Samples, rate_hz: int, storage: Storage) -> bytes:
    """A whole WAV or SPHERE file, as `encoder_into` would write it."""
    channels, extremes = 1 if samples.ndim == 1 else samples.shape[1], None
    if storage.container == "sph" and len(samples):
        extremes = float(samples.min()), float(samples.max())
    header = _header(storage, rate_hz, channels, len(samples), extremes)
    return b"".join((header, encode(samples, storage), _padding(storage, samples.size)))


def _header(
    storage: Storage, rate_hz: int, channels: int, frames: int, extremes: tuple[float, float] | None
) -> bytes:
    if storage.container == "sph":
        return sphere.make_header(storage, rate_hz, channels, frames, extremes)
    return wav.make_header(storage, rate_hz, channels, frames)


def _padding(storage: Storage, samples: int) -> bytes:
    """A RIFF chunk has an even length."""
    is_odd = storage.container == "wav" and samples * WIDTHS[storage.encoding] % 2
    return b"\0" if is_odd else b""


@contextmanager
def _plain_encoder(
    file: BinaryIO, rate_hz: int, channels: int, storage: Storage
) -> Iterator[Encoder]:
    frames, extremes = 0, None

    def write(block: Samples) -> None:
        nonlocal frames, extremes
        file.write(encode(block, storage))
        frames += len(block)
        if storage.container == "sph":
            both = (float(block.min()), float(block.max()), *(extremes or ()))
            extremes = min(both), max(both)

    reserved = file.write(_header(storage, rate_hz, channels, frames, extremes))
    yield write
    file.write(_padding(storage, frames * channels))
    final = _header(storage, rate_hz, channels, frames, extremes)
    if len(final) > reserved:
        file.flush()
        _move_up(file.name, len(final) - reserved)
    file.seek(0)
    file.write(final)


def _move_up(name: str, distance: int) -> None:
    """Make room for a header that has grown, as WAV's does past 4 GB.

    Reserving that room in every file would break the many programs that expect 44 bytes.
    """
    with open(name, "r+b") as file:  # noqa: PTH123
        for start in reversed(range(0, file.seek(0, os.SEEK_END), _MOVE_BYTES)):
            file.seek(start)
            content = file.read(_MOVE_BYTES)
            file.seek(start + distance)
            file.write(content)
