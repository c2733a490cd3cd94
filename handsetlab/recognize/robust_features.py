"""The front end of `robust`.

A test of a few seconds loses much of its speaker to mean subtraction. So normalised features only
choose each frame's Gaussian, and the features that are compared keep their long-term spectrum.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filters import resample
from handsetlab.audio.signal import Audio, require_finite
from handsetlab.recognize.compensation import deltas, mean_frame
from handsetlab.recognize.filterbank import Features, centres_hz, cepstra, frame_totals, mel_powers
from handsetlab.recognize.pitch import log_pitch
from handsetlab.recognize.pitch_profile import pitch_counts
from handsetlab.runtime.errors import UsageError

RATE_HZ = 8000
BAND_HZ = (200.0, 3500.0)
FILTERS = len(centres_hz(BAND_HZ))
DELTAS = 16
ACCELERATIONS = 10
GUIDE_CEPSTRA = 12
GUIDE_DELTAS = 8
WIDTH = FILTERS + DELTAS + ACCELERATIONS
GUIDE_WIDTH = GUIDE_CEPSTRA + GUIDE_DELTAS

_SILENT_POWER = 1e-20
_FLOOR = 1e-4
_SPEECH_RANGE = 10**-4.5
_ABOVE_PAUSES = 2.5
_VOICED_RANGE = 1 / 40


@dataclass(frozen=True, eq=False)
class Heard:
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
    """The mel powers of narrowband audio, without its frames of digital silence."""
    return _sounding(mel_powers(audio, BAND_HZ))


def hear(audio: Audio) -> Heard:
    audio = narrowband(audio)
    powers = mel_powers(audio, BAND_HZ)
    totals = frame_totals(powers)
    loud = totals > _VOICED_RANGE * totals.max(initial=0) + _SILENT_POWER
    track = log_pitch(audio, len(powers))[loud] if loud.any() else totals[:0]
    return Heard(_sounding(powers), pitch_counts(track))


def _sounding(powers: Features) -> Features:
    return powers[frame_totals(powers) > _SILENT_POWER]


def streams(powers: Features) -> tuple[Features, Features]:
    """For each frame of speech, the guide that chooses its Gaussian and the features compared."""
    if not len(powers):
        return np.empty((0, GUIDE_WIDTH), np.float32), np.empty((0, WIDTH), np.float32)
    spoken = _spoken(frame_totals(powers))
    average = mean_frame(powers[spoken])
    floored = (powers + _FLOOR * average) / average.mean() + np.float32(1e-10)
    level = np.log(floored) @ np.full((FILTERS, 1), FILTERS**-0.5, np.float32)
    statics = np.hstack([level, cepstra(floored)])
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
