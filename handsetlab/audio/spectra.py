"""Frames, their energies and their spectra."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio, Samples

# The frames of the papers' front end, over which speech is about steady.
FRAME_S = 0.02
HOP_S = 0.01


def frames(samples: Samples, length: int, hop: int) -> Samples:
    """A read-only view of every whole frame, shaped (frames, length)."""
    samples = np.ascontiguousarray(samples)
    count = max(0, (len(samples) - length) // hop + 1)
    size = samples.itemsize
    view: Samples = np.ndarray((count, length), samples.dtype, samples, 0, (hop * size, size))
    view.setflags(write=False)
    return view


def speech_frames(audio: Audio) -> Samples:
    """Rectangular 20 ms frames, 10 ms apart. Audio shorter than that is one frame."""
    length = min(round(FRAME_S * audio.rate_hz), max(1, len(audio.samples)))
    return frames(audio.samples, length, round(HOP_S * audio.rate_hz))


def frame_powers(audio: Audio) -> Samples:
    """The mean square of each speech frame."""
    framed = speech_frames(audio)
    return np.vecdot(framed, framed) / np.float32(framed.shape[1])


def rfft(
    samples: Samples, size: int | None = None, out: NDArray[Any] | None = None
) -> NDArray[np.complex64]:
    """The unitary transform along the last axis.

    numpy keeps float32 in single precision, several times faster, only under this scaling.
    """
    samples = _widened(samples, size or 0)
    return np.fft.rfft(samples, size, norm="ortho", out=out).astype(np.complex64, copy=False)


def irfft(spectrum: NDArray[np.complex64], size: int, out: NDArray[Any] | None = None) -> Samples:
    spectrum = _widened(spectrum, size // 2 + 1)
    return np.fft.irfft(spectrum, size, norm="ortho", out=out).astype(np.float32, copy=False)


def _widened(rows: NDArray[Any], width: int) -> NDArray[Any]:
    """With zeros up to `width`. Left to pad rows itself, numpy takes them singly, at half speed."""
    if rows.ndim == 1 or rows.shape[-1] >= width:
        return rows
    padded = np.zeros((*rows.shape[:-1], width), rows.dtype)
    padded[..., : rows.shape[-1]] = rows
    return padded


def power_spectra(framed: Samples, size: int | None = None) -> Samples:
    """Hann-windowed power in each bin of each frame. White noise reads its own mean square."""
    magnitudes = np.abs(rfft(framed * _hann(framed.shape[-1], size), size))
    return np.square(magnitudes, out=magnitudes)


@lru_cache(maxsize=32)
def _hann(length: int, size: int | None) -> Samples:
    window = np.hanning(length + 2)[1:-1]
    return (window * np.sqrt((size or length) / np.sum(window**2))).astype(np.float32)


def fade(progress: NDArray[np.floating]) -> NDArray[np.float64]:
    """A raised cosine: 0 up to a `progress` of 0, and 1 from a progress of 1."""
    return np.sin(np.pi / 2 * np.clip(progress, 0, 1)) ** 2


def fast_size(length: int) -> int:
    """The next length that is a power of two times 4, 5, 6 or 7."""
    step = 1 << max(1, length.bit_length() - 3)
    return -(-length // step) * step


def vertex(left: float, middle: float, right: float) -> float:
    """Where the parabola through three evenly spaced values peaks, in steps from the middle.

    That is (left - right) / (2 (left - 2 middle + right)), held within one step.
    """
    bend = left - 2 * middle + right
    return float(np.clip(0.5 * (left - right) / bend, -1, 1)) if bend < 0 else 0.0
