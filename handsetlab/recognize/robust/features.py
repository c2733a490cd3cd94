"""The front end of `robust`: cepstra in which any fixed response is one constant shift."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filter_design import resample
from handsetlab.audio.signal import Audio, require_finite
from handsetlab.audio.spectra import HOP_S, frames, power_spectra
from handsetlab.recognize.compensation import deltas, mean_frame
from handsetlab.recognize.filterbank import SILENT_POWER, WINDOW_S, Features, cosines, frame_totals

RATE_HZ = 8000
BAND_HZ = (200.0, 3550.0)
FILTERS = 30
CEPSTRA = 22
DELTAS = 16
ACCELERATIONS = 10
WIDTH = CEPSTRA + DELTAS + ACCELERATIONS
GUIDE = np.r_[:16, CEPSTRA : CEPSTRA + 12]
"""The columns that choose a frame's Gaussian. The finer cepstra vary too much with the handset."""

PIECE_S = 3.0
"""Speech is cut into pieces about as long as a short test, so that training resembles testing."""

_KNEE_HZ = 1400
_WINDOW = round(WINDOW_S * RATE_HZ)
_TRANSFORM = 256
_BLOCK_FRAMES = 4096
# Each filter's power is floored 40 dB under its mean, where some handset's noise would hide it.
_FLOOR = 1e-4
# A piece whose power is 30 dB under the loudest piece's is a pause.
_PAUSE_POWER = 1e-3
# The long-term spectrum is that of the frames within 20 dB of the loudest.
_LOUD_RANGE = 1e-2


@dataclass(frozen=True, eq=False)
class RobustFeatures:
    """One utterance. Each of its `pieces` has its frames as recorded, and then those of any copies.

    Its length is its number of frames as recorded.
    """

    pieces: tuple[tuple[Features, ...], ...]
    pitch_counts: Features

    def __len__(self) -> int:
        return sum(len(versions[0]) for versions in self.pieces)


def narrowband(audio: Audio) -> Audio:
    require_finite(audio)
    return resample(audio.mono(), RATE_HZ)


def pieces_of(audio: Audio) -> list[Audio]:
    """Narrowband audio in pieces of about `PIECE_S`, less long pauses and silent ends."""
    samples = np.trim_zeros(audio.samples)
    parts = np.array_split(samples, max(1, round(len(samples) / RATE_HZ / PIECE_S)))
    energies = np.array([part @ part for part in parts])
    return [
        audio.with_samples(part)
        for part, energy in zip(parts, energies, strict=True)
        if energy > _PAUSE_POWER * energies.max() and len(part) >= _WINDOW
    ]


def normalised_frames(piece: Audio) -> Features:
    """The `speech_frames` of a piece, with the mean of each cepstrum taken off."""
    # Faint sounds say more of the speaker than of the handset, so little but the pauses goes.
    found = speech_frames(band_powers(piece), above_pauses=1.3, below_peak=1e-6)
    if len(found):
        found[:, :CEPSTRA] -= mean_frame(found[:, :CEPSTRA])
    return found


def band_powers(audio: Audio) -> Features:
    """The power of each frame of narrowband audio in each filter."""
    framed = frames(audio.samples, _WINDOW, round(HOP_S * RATE_HZ))
    if not len(framed):
        return np.empty((0, FILTERS), np.float32)
    blocks = np.array_split(framed, 1 + len(framed) // _BLOCK_FRAMES)
    return np.concatenate([_filtered(power_spectra(block, _TRANSFORM)) for block in blocks])


def _filtered(spectra: Features) -> Features:
    """Each filter's power, after the long-term spectrum is levelled within that filter.

    However jagged a handset's response, it is then one constant gain for each filter.
    """
    totals = frame_totals(spectra)
    loud = spectra[totals >= _LOUD_RANGE * totals.max()]
    usual = mean_frame(np.log(loud + np.float32(1e-9 * totals.max() + 1e-30)))
    filters = _filters()
    return spectra @ (filters * np.exp(usual @ filters / filters.sum(axis=0) - usual[:, None]))


@cache
def _filters() -> Features:
    """Triangles, narrower than the papers' above 1 kHz."""
    low_hz, high_hz = BAND_HZ
    grid_hz = np.geomspace(low_hz + _KNEE_HZ, high_hz + _KNEE_HZ, FILTERS + 2) - _KNEE_HZ
    bins_hz = np.fft.rfftfreq(_TRANSFORM, 1 / RATE_HZ)
    triangles = [np.interp(bins_hz, grid_hz, centre == grid_hz) for centre in grid_hz[1:-1]]
    return np.array(triangles, np.float32).T


def speech_frames(powers: Features, above_pauses: float, below_peak: float) -> Features:
    """Cepstra from c0 on, their deltas and their accelerations, for each frame of speech.

    A frame of speech has `above_pauses` times the power of the pauses, and `below_peak` times that
    of the loudest frame; or else, as in heavy noise, a tenth of the loudest frame's.
    """
    powers = powers[frame_totals(powers) > SILENT_POWER]
    if not len(powers):
        return np.empty((0, WIDTH), np.float32)
    spoken = _spoken(frame_totals(powers), above_pauses, below_peak)
    average = mean_frame(powers[spoken])
    statics = np.log((powers + _FLOOR * average) / average.mean() + np.float32(1e-10)) @ _cosines()
    slopes = deltas(statics[:, :DELTAS])
    return np.hstack([statics, slopes, deltas(slopes[:, :ACCELERATIONS])])[spoken]


@cache
def _cosines() -> Features:
    level = np.full((FILTERS, 1), FILTERS**-0.5, np.float32)
    return np.hstack([level, cosines(FILTERS)[:, : CEPSTRA - 1]])


def _spoken(totals: Features, above_pauses: float, below_peak: float) -> NDArray[np.bool_]:
    ordered = np.sort(totals)
    pauses, peak = ordered[len(ordered) // 10], ordered[-1]
    return totals > min(max(above_pauses * pauses, below_peak * peak), peak / 10)
