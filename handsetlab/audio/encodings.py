"""Samples to bytes and back."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio import g711
from handsetlab.audio.signal import Samples

Container = Literal["wav", "flac", "sph"]
Encoding = Literal["pcm16", "float", "ulaw", "alaw", "pcm8", "pcm24", "pcm32", "double"]

WIDTHS: dict[Encoding, int] = dict(zip(get_args(Encoding), (2, 4, 1, 1, 1, 3, 4, 8), strict=True))
HELD_BY: dict[Container, tuple[Encoding, ...]] = {
    "wav": get_args(Encoding),
    "flac": ("pcm16", "pcm8", "pcm24"),
    "sph": ("pcm16", "ulaw", "alaw", "pcm8", "pcm24", "pcm32"),
}


@dataclass(frozen=True)
class Storage:
    """How a file holds its audio. The container is None for those that we read but never write."""

    container: Container | None
    encoding: Encoding = "pcm16"
    big_endian: bool = False
    sphere_fields: tuple[str, ...] = ()
    """The header lines of a SPHERE file that describe its content, such as the speaker."""


def quantise(samples: Samples, bits: int) -> NDArray[np.signedinteger]:
    """Round to `bits`-bit integers, saturating at full scale."""
    top = 2 ** (bits - 1)
    scaled = samples * (np.float32(top) if bits <= 24 else np.float64(top))
    np.rint(scaled, out=scaled)
    return scaled.clip(-top, top - 1, out=scaled).astype(np.int16 if bits <= 16 else np.int32)


def count_clipped(samples: Samples, encoding: Encoding) -> int:
    """How many samples reach full scale or pass it, and so saturate in this encoding."""
    if (
        encoding in ("float", "double")
        or -1 <= samples.min(initial=0) <= samples.max(initial=0) < 1
    ):
        return 0
    return int(np.count_nonzero(samples >= 1) + np.count_nonzero(samples < -1))


def encode(samples: Samples, storage: Storage) -> bytes:
    encoding, width = storage.encoding, WIDTHS[storage.encoding]
    order = ">" if storage.big_endian else "<"
    if encoding in ("float", "double"):
        return samples.astype(f"{order}f{width}", copy=False).tobytes()
    if encoding in ("ulaw", "alaw"):
        return g711.compress(quantise(samples, 16).view(np.int16), encoding).tobytes()
    whole = quantise(samples, 8 * width)
    if encoding == "pcm8":
        return (whole + _pcm8_offset(storage)).astype(np.uint8).tobytes()
    if encoding == "pcm24":
        quads = whole.astype("<i4").reshape(-1, 1).view(np.uint8)
        return (quads[:, 2::-1] if storage.big_endian else quads[:, :3]).tobytes()
    return whole.astype(f"{order}i{width}", copy=False).tobytes()


def decode(data: memoryview, storage: Storage) -> Samples:
    encoding, width = storage.encoding, WIDTHS[storage.encoding]
    order = ">" if storage.big_endian else "<"
    if encoding in ("float", "double"):
        with np.errstate(over="ignore", invalid="ignore"):
            return np.frombuffer(data, f"{order}f{width}").astype(np.float32)
    whole: NDArray[np.signedinteger]
    if encoding in ("ulaw", "alaw"):
        whole = g711.expand(np.frombuffer(data, np.uint8), encoding)
    elif encoding == "pcm8":
        whole = (np.frombuffer(data, np.uint8) ^ _pcm8_offset(storage)).view(np.int8)
    elif encoding == "pcm24":
        triples = np.frombuffer(data, np.uint8).reshape(-1, 3)
        quads = np.zeros((len(triples), 4), np.uint8)
        quads[:, 1:] = triples[:, ::-1] if storage.big_endian else triples
        whole = quads.view("<i4").reshape(-1)
    else:
        whole = np.frombuffer(data, f"{order}i{width}")
    samples = whole.astype(np.float32)
    samples *= np.float32(2.0 ** (1 - 8 * whole.itemsize))
    return samples


def _pcm8_offset(storage: Storage) -> int:
    """Eight-bit WAV is unsigned, and eight-bit SPHERE signed."""
    return 128 if storage.container == "wav" else 0
