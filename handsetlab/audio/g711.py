"""G.711 in both laws, as tables equal to the ITU's reference on every input."""

from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Law = Literal["ulaw", "alaw"]


def compress(pcm: NDArray[np.int16], law: Law) -> NDArray[np.uint8]:
    return _codes(law).take(pcm.view(np.uint16), mode="wrap")


def expand(codes: NDArray[np.uint8], law: Law) -> NDArray[np.int16]:
    return _values(law).take(codes)


@cache
def _codes(law: Law) -> NDArray[np.uint8]:
    """The code of each 16-bit pattern: a sign, a segment of three bits and a step of four.

    Each of the eight segments is twice as wide as the last, which approximates a logarithm
    (ITU-T G.711, tables 1 and 2).
    """
    magnitude = np.arange(32768, dtype=np.int32)
    if law == "ulaw":
        biased = np.minimum(magnitude // 4 + 33, 8191)
        segment = np.frexp(biased)[1] - 6
        positive = 255 - (16 * segment + (biased >> (segment + 1)) % 16)
    else:
        coarse = magnitude // 16
        segment = np.maximum(0, np.frexp(coarse)[1] - 4)
        positive = (128 + 16 * segment + (coarse >> np.maximum(0, segment - 1)) % 16) ^ 0x55
    # A negative sample x has the magnitude -x - 1, and its code lacks the top bit.
    return np.concatenate([positive, positive[::-1] - 128]).astype(np.uint8)


@cache
def _values(law: Law) -> NDArray[np.int16]:
    codes = np.arange(256)
    segment, step = np.divmod((codes ^ (0xFF if law == "ulaw" else 0x55)) % 128, 16)
    scaled = (2 * step + 33) << segment
    if law == "ulaw":
        magnitude = 4 * (scaled - 33)
    else:
        magnitude = np.where(segment == 0, 8 * (2 * step + 1), 4 * scaled)
    return np.where(codes >= 128, magnitude, -magnitude).astype(np.int16)
