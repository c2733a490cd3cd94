"""The short-time spectra on which a fit works."""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.ndimage import convolve1d

from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.blocks import RATE_HZ, Values, hats
from handsetlab.degrade.twin.line import mel

Spectra = NDArray[np.complex64]
Mask = NDArray[np.bool_]

T = TypeVar("T")

FRAME = 512
HOP = FRAME // 2
BIN_HZ = np.fft.rfftfreq(FRAME, 1 / RATE_HZ)
# Scaled so that white noise reads its own mean square in every bin.
WINDOW = (np.sqrt(8 / 3) * np.sin(np.pi * (np.arange(FRAME) + 0.5) / FRAME) ** 2).astype(np.float32)


def mels_between(low_hz: float, high_hz: float, count: int) -> Values:
    low, high = mel(np.array([low_hz, high_hz]))
    return np.linspace(low, high, count)


BAND_MELS = np.append(0, mels_between(90, 7400, 31))
BANDS = hats(mel(BIN_HZ), BAND_MELS).T
"""Triangular mel bands, shaped (bins, bands). The lowest keeps offsets and rumble out of a twin."""
BAND_HZ = np.interp(BAND_MELS, mel(BIN_HZ), BIN_HZ)
NEPER_DB = 10 / np.log(10)
"""The decibels in a natural logarithm of power."""
_ONE_SIDED = np.pad(np.full(len(BIN_HZ) - 2, 0.5, np.float32), 1, constant_values=1).astype(
    np.complex64
)


def total(parts: Iterable[T]) -> T:
    return reduce(operator.add, parts)


def rfft(samples: Samples, size: int | None = None) -> Spectra:
    return fft.rfft(samples, size, norm="ortho")


def irfft(spectrum: Spectra, size: int | None = None) -> Samples:
    return fft.irfft(spectrum, size, norm="ortho")


def frame_count(length: int) -> int:
    return max(0, length // HOP - 1)


def spectra(samples: Samples) -> Spectra:
    """The short-time Fourier transform along the last axis, shaped (..., frames, bins)."""
    count = samples.shape[-1] // HOP
    halves = samples[..., : count * HOP].reshape(*samples.shape[:-1], count, HOP)
    framed = np.concatenate([halves[..., :-1, :], halves[..., 1:, :]], axis=-1)
    framed *= WINDOW
    return rfft(framed)


def spectra_adjoint(values: Spectra, before: int = 0, after: int = 0) -> Samples:
    """The transpose of `spectra`, with so many hops of zeros `before` and `after`."""
    framed = irfft(values * _ONE_SIDED)
    framed *= WINDOW
    return overlap_add(framed, before, after)


def overlap_add(framed: Samples, before: int = 0, after: int = 0) -> Samples:
    *rows, count, _ = framed.shape
    joined = np.zeros((*rows, before + count + 1 + after, HOP), np.float32)
    joined[..., before : before + count, :] = framed[..., :HOP]
    joined[..., before + 1 : before + count + 1, :] += framed[..., HOP:]
    return joined.reshape(*rows, -1)


def power(values: NDArray[np.inexact[Any]]) -> Samples:
    return np.square(np.abs(values)).astype(np.float32, copy=False)


def smoothed(values: NDArray[Any], bins: int, axis: int = -1) -> NDArray[Any]:
    """A running mean under a Hann window."""
    kernel = np.hanning(bins + 2)[1:-1]
    return convolve1d(values, kernel / kernel.sum(), axis, mode="nearest")
