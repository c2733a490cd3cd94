"""Mel filters, and the energy that each frame of speech has in them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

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
# The 1995 paper has 24 filters and does not list them. Five to the octave above 1 kHz gives 24.
_MEL24_GRID_HZ = np.concatenate([np.arange(0.0, 1000, 100), 1000 * 2 ** (np.arange(16) / 5)])
_BLOCK_SAMPLES = 1 << 18


class Filters(NamedTuple):
    """The triangles that are centred in `band_hz`.

    Ours are 31 in all, and are cut off at the edges of the band. With `mel24` they are the 1995
    paper's 24, which stay whole, so that the choice of filters alone limits the band.
    """

    band_hz: Band
    mel24: bool = False

    @property
    def grid_hz(self) -> NDArray[np.float64]:
        return _MEL24_GRID_HZ if self.mel24 else _GRID_HZ


def full_band(rate_hz: int) -> Band:
    """All that the filters can analyse at a sample rate."""
    return 0.0, min(rate_hz / 2, TOP_HZ)


def centres_hz(band_hz: Band, mel24: bool = False) -> NDArray[np.float64]:
    """The centres of the filters that a band keeps."""
    low_hz, high_hz = band_hz
    centres = Filters(band_hz, mel24).grid_hz[1:-1]
    kept = centres[(centres >= low_hz) & (centres <= high_hz)]
    if len(kept) < MIN_FILTERS:
        raise UsageError(
            f"the band {low_hz:g}-{high_hz:g} Hz holds {len(kept)} mel filters, and cepstra need "
            f"{MIN_FILTERS} or more. Give a wider band, low edge first, such as 300-3400."
        )
    return kept


def mel_powers(audio: Audio, band_hz: Band) -> Features:
    """The mean square in each filter of 25 ms frames, 10 ms apart, whatever the sample rate."""
    return mel_powers_in(audio, [Filters(band_hz)])[Filters(band_hz)]


def mel_powers_in(audio: Audio, banks: Iterable[Filters]) -> dict[Filters, Features]:
    """`mel_powers` in several banks of filters, which share their spectra."""
    weights, powers = {}, {}
    for bank in banks:
        framed, window, weights[bank] = analysis(audio, *bank)
        powers[bank] = np.empty((len(framed), weights[bank].shape[1]), np.float32)
    if not weights:
        return {}
    block, reach = max(1, _BLOCK_SAMPLES // len(window)), max(map(len, weights.values()))
    for first in range(0, len(framed), block):
        rows = slice(first, first + block)
        squares = np.square(rfft(framed[rows] * window).view(np.float32)[:, :reach])
        for bank, own in weights.items():
            np.matmul(squares[:, : len(own)], own, out=powers[bank][rows])
    return powers


def analysis(
    audio: Audio, band_hz: Band, mel24: bool = False
) -> tuple[Features, Features, Features]:
    """The frames, their window, and the filters' weights on each bin's two squared parts."""
    if min(band_hz[1], TOP_HZ) > audio.rate_hz / 2:
        raise HandsetlabError(
            f"sampled at {audio.rate_hz} Hz, so it has nothing above {audio.rate_hz / 2:g} Hz, but "
            f"the features reach {band_hz[1]:g} Hz. Enrol and test in a narrower --band."
        )
    window, weights = _design(audio.rate_hz, Filters(band_hz, mel24))
    framed = frames(audio.mono().samples, len(window), round(HOP_S * audio.rate_hz))
    return framed, window, weights


@lru_cache(maxsize=32)
def _design(rate_hz: int, bank: Filters) -> tuple[Features, Features]:
    length = round(WINDOW_S * rate_hz)
    window = np.hanning(length + 1)[:-1]
    low_hz, high_hz = (0, TOP_HZ) if bank.mel24 else bank.band_hz
    bins_hz, grid_hz = np.fft.rfftfreq(length, 1 / rate_hz), bank.grid_hz
    bins_hz = bins_hz[bins_hz <= min(high_hz, TOP_HZ)]
    triangles = [np.interp(bins_hz, grid_hz, centre == grid_hz) for centre in centres_hz(*bank)]
    weights = np.transpose(triangles) * (bins_hz >= low_hz)[:, None] * 2 / np.sum(window**2)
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
