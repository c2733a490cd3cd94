"""The front end of `robust`.

A test of a few seconds loses much of its speaker to mean subtraction. So normalised features only
choose each frame's Gaussian, and the features that are compared keep their long-term spectrum.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filter_design import resample
from handsetlab.audio.signal import Audio, require_finite
from handsetlab.audio.spectra import HOP_S, frames, power_spectra
from handsetlab.recognize.compensation import deltas, mean_frame
from handsetlab.recognize.filterbank import SILENT_POWER, WINDOW_S, Features, cepstra, frame_totals
from handsetlab.recognize.pitch import log_pitch
from handsetlab.recognize.robust.pitch_profile import pitch_counts
from handsetlab.runtime.errors import UsageError

RATE_HZ = 8000
BAND_HZ = (200.0, 3550.0)
FILTERS = 30
CEPSTRA = 22
DELTAS = 16
ACCELERATIONS = 10
GUIDE_CEPSTRA = 12
GUIDE_DELTAS = 8
WIDTH = CEPSTRA + DELTAS + ACCELERATIONS
GUIDE_WIDTH = GUIDE_CEPSTRA + GUIDE_DELTAS

_KNEE_HZ = 1400
_WINDOW = round(WINDOW_S * RATE_HZ)
_TRANSFORM = 256
_BLOCK_FRAMES = 4096
_FLOOR = 1e-4
_SPEECH_RANGE = 10**-4.5
_ABOVE_PAUSES = 2.5
_VOICED_RANGE = 1 / 40
_LOUD_RANGE = 1 / 100


@dataclass(frozen=True, eq=False)
class RobustFeatures:
    """All that `robust` needs of one utterance. Its length is its number of frames."""

    powers: Features
    pitch_counts: Features

    def __len__(self) -> int:
        return len(self.powers)


def narrowband(audio: Audio) -> Audio:
    if not isinstance(audio, Audio):
        raise UsageError("robust takes Audio. Use read(path), or Audio(samples, rate_hz=...).")
    require_finite(audio)
    return resample(audio.mono(), RATE_HZ)


def band_powers(audio: Audio) -> Features:
    """The filter powers of narrowband audio, without its frames of digital silence."""
    return _sounding(_powers(audio))


def features_of(audio: Audio) -> RobustFeatures:
    audio = narrowband(audio)
    powers = _powers(audio)
    totals = frame_totals(powers)
    loud = totals > _VOICED_RANGE * totals.max(initial=0) + SILENT_POWER
    track = log_pitch(audio, len(powers))[loud] if loud.any() else totals[:0]
    return RobustFeatures(_sounding(powers), pitch_counts(track))


def _powers(audio: Audio) -> Features:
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


def _sounding(powers: Features) -> Features:
    return powers[frame_totals(powers) > SILENT_POWER]


def streams(powers: Features) -> tuple[Features, Features]:
    """For each frame of speech, the guide that chooses its Gaussian and the features compared."""
    if not len(powers):
        return np.empty((0, GUIDE_WIDTH), np.float32), np.empty((0, WIDTH), np.float32)
    spoken = _spoken(frame_totals(powers))
    average = mean_frame(powers[spoken])
    floored = (powers + _FLOOR * average) / average.mean() + np.float32(1e-10)
    level = np.log(floored) @ np.full((FILTERS, 1), FILTERS**-0.5, np.float32)
    statics = np.hstack([level, cepstra(floored)[:, : CEPSTRA - 1]])
    slopes = deltas(statics[:, :DELTAS])
    compared = np.hstack([statics, slopes, deltas(slopes[:, :ACCELERATIONS])])[spoken]
    guide = np.hstack([statics[:, :GUIDE_CEPSTRA], slopes[:, :GUIDE_DELTAS]])[spoken]
    guide -= mean_frame(guide)
    return guide / (np.sqrt(mean_frame(guide**2)) + np.float32(1e-3)), compared


def _spoken(totals: Features) -> NDArray[np.bool_]:
    """Frames just clear of the pauses. Faint sounds say more of the speaker than of the handset."""
    ordered = np.sort(totals)
    pauses, peak = ordered[len(ordered) // 10], ordered[-1]
    return totals > min(max(_ABOVE_PAUSES * pauses, _SPEECH_RANGE * peak), peak / 10)
