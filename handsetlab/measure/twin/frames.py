"""The short-time spectra that fits compare."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import frames, rfft
from handsetlab.degrade.twin.parts import RATE_HZ

Spectra = NDArray[np.complex64]
FRAME = 512
BIN_HZ = np.fft.rfftfreq(FRAME, 1 / RATE_HZ)
# Scaled so that white noise reads its own mean square in every bin.
WINDOW = (np.sqrt(8 / 3) * np.sin(np.pi * (np.arange(FRAME) + 0.5) / FRAME) ** 2).astype(np.float32)
CELL_BINS = 8


def spectra(samples: Samples, hop: int = FRAME) -> Spectra:
    return rfft(frames(samples, FRAME, hop) * WINDOW)


def power(values: NDArray[np.complexfloating] | Samples) -> Samples:
    return np.square(np.abs(values)).astype(np.float32, copy=False)


def smoothed(values: NDArray[Any], bins: int) -> NDArray[Any]:
    """A running mean along the last axis."""
    kernel = np.hanning(bins + 2)[1:-1]
    return convolve1d(values, kernel / kernel.sum(), mode="nearest")
