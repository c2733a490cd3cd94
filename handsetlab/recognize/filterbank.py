"""Mel filters, and the energy that each frame of speech has in them."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio, Band
from handsetlab.audio.spectra import HOP_S, frames, rfft
from handsetlab.runtime.errors import HandsetlabError, UsageError

Features = NDArray[np.float32]
"""One row a frame."""

WINDOW_S = 0.025
TOP_HZ = 8000.0
MIN_FILTERS = 3
SILENT_POWER = 1e-20
# Every 100 Hz up to 1 kHz and 10% apart above, with one more at each end to anchor the slopes.
_GRID_HZ = np.concatenate([np.arange(0.0, 1000, 100), 1000 * 1.1 ** np.arange(23)])
_BLOCK_SAMPLES = 1 << 18


def full_band(rate_hz: int) -> Band:
    """All that the filters can analyse at a sample rate."""
    return 0.0, min(rate_hz / 2, TOP_HZ)


def centres_hz(band_hz: Band) -> NDArray[np.float64]:
    """The centres of the filters that a band keeps."""
    low_hz, high_hz = band_hz
    centres = _GRID_HZ[1:-1]
    kept = centres[(centres >= low_hz) & (centres <= high_hz)]
    if len(kept) < MIN_FILTERS:
        raise UsageError(
            f"the band {low_hz:g}-{high_hz:g} Hz holds {len(kept)} mel filters, and cepstra need "
            f"{MIN_FILTERS} or more. Give a wider band, low edge first, such as 300-3400."
        )
    return kept


def mel_powers(audio: Audio, band_hz: Band) -> Features:
    """The mean square in each filter of 25 ms frames, 10 ms apart, whatever the sample rate."""
    return mel_powers_in(audio, [band_hz])[band_hz]


def mel_powers_in(audio: Audio, bands_hz: Iterable[Band]) -> dict[Band, Features]:
    """`mel_powers` in several bands, which share their spectra."""
    weights, powers = {}, {}
    for band_hz in bands_hz:
        framed, window, weights[band_hz] = analysis(audio, band_hz)
        powers[band_hz] = np.empty((len(framed), weights[band_hz].shape[1]), np.float32)
    if not weights:
        return {}
    block, reach = max(1, _BLOCK_SAMPLES // len(window)), max(map(len, weights.values()))
    for first in range(0, len(framed), block):
        rows = slice(first, first + block)
        squares = np.square(rfft(framed[rows] * window).view(np.float32)[:, :reach])
        for band_hz, each in weights.items():
            np.matmul(squares[:, : len(each)], each, out=powers[band_hz][rows])
    return powers


def analysis(audio: Audio, band_hz: Band) -> tuple[Features, Features, Features]:
    """The frames, their window, and the filters' weights on each bin's two squared parts."""
    if min(band_hz[1], TOP_HZ) > audio.rate_hz / 2:
        raise HandsetlabError(
            f"sampled at {audio.rate_hz} Hz, so it has nothing above {audio.rate_hz / 2:g} Hz, but "
            f"the features reach {band_hz[1]:g} Hz. Enrol and test in a narrower --band."
        )
    window, weights = _design(audio.rate_hz, band_hz)
    framed = frames(audio.mono().samples, len(window), round(HOP_S * audio.rate_hz))
    return framed, window, weights


@lru_cache(maxsize=32)
def _design(rate_hz: int, band_hz: Band) -> tuple[Features, Features]:
    length = round(WINDOW_S * rate_hz)
    window = np.hanning(length + 1)[:-1]
    bins_hz = np.fft.rfftfreq(length, 1 / rate_hz)
    bins_hz = bins_hz[bins_hz <= min(band_hz[1], TOP_HZ)]
    triangles = [np.interp(bins_hz, _GRID_HZ, centre == _GRID_HZ) for centre in centres_hz(band_hz)]
    weights = np.transpose(triangles) * (bins_hz >= band_hz[0])[:, None] * 2 / np.sum(window**2)
    return window.astype(np.float32), np.repeat(weights, 2, axis=0).astype(np.float32)


def cepstra(powers: Features) -> Features:
    """The orthonormal cosine transform of the log powers, without c0."""
    # A floor 100 dB under the frame's own power leaves the cepstra free of the level.
    floor = frame_totals(powers)[:, None] * np.float32(1e-10) + np.float32(1e-30)
    return np.log(powers + floor) @ cosines(powers.shape[1])


def frame_totals(powers: Features) -> Features:
    """Each frame's power over the whole band."""
    return powers @ _ones(powers.shape[1])


@lru_cache(maxsize=32)
def _ones(filters: int) -> Features:
    return np.ones(filters, np.float32)


@lru_cache(maxsize=32)
def cosines(filters: int) -> Features:
    """The transform from log powers to cepstra, shaped (filters, filters - 1)."""
    angles = np.pi / filters * np.outer(np.arange(filters) + 0.5, np.arange(1, filters))
    return (np.sqrt(2 / filters) * np.cos(angles)).astype(np.float32)
