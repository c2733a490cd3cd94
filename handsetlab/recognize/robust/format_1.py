"""The models that release 0.1.0 stored, which keep the front end and scoring they were made for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.recognize.archive import decode
from handsetlab.recognize.compensation import mean_frame
from handsetlab.recognize.filterbank import SILENT_POWER, Features, frame_totals
from handsetlab.recognize.interface import Scores
from handsetlab.recognize.pitch import log_pitch
from handsetlab.recognize.robust.background import Background, posteriors
from handsetlab.recognize.robust.eigenchannels import Eigenchannels, Sessions
from handsetlab.recognize.robust.features import (
    CEPSTRA,
    RobustFeatures,
    band_powers,
    narrowband,
    speech_frames,
)
from handsetlab.recognize.robust.pitch_profile import BINS, LOG_HZ, pitch_scores
from handsetlab.recognize.robust.recognizer import RobustModel, RobustRecognizer
from handsetlab.runtime.errors import UsageError

_GUIDE = np.r_[:12, CEPSTRA : CEPSTRA + 8]


@dataclass(frozen=True)
class _Stored:
    speakers: tuple[str, ...]
    background: Background
    channels: Eigenchannels
    offsets: Features
    pitch_profiles: Features


class _Format1Recognizer(RobustRecognizer):
    """Every number in it is release 0.1.0's, and must stay so."""

    sharpness = 8.0

    def features(self, audios: Sequence[Audio]) -> list[RobustFeatures]:
        return [_features(narrowband(audio)) for audio in audios]

    def score(self, models: Sequence[RobustModel], tests: Sequence[RobustFeatures]) -> Scores:
        background, channels = self._fitted()
        shifts = 0.7 * background.whiteners[:, 1:CEPSTRA].mT
        jagged = Eigenchannels(np.concatenate([channels.directions, shifts], axis=2))
        offsets = np.stack([model.offsets for model in models])
        profiles = np.stack([model.pitch_profile for model in models])
        scores = np.zeros((len(tests), len(models)))
        for row, test in enumerate(tests):
            if len(test):
                session = _session(background, test.pieces[0][0])
                ratios = (one.log_ratios(offsets, session) for one in (channels, jagged))
                pitch = pitch_scores(profiles, test.pitch_counts[None], prior_frames=5)
                scores[row] = np.logaddexp(*ratios) / max(1, session.counts.sum()) + 0.4 * pitch
        return scores

    def stored(self) -> Self:
        raise UsageError("these models are from release 0.1.0. Copy their file, or enrol again.")


def from_format_1(content: msgspec.Raw) -> tuple[RobustRecognizer, dict[str, RobustModel]]:
    stored = decode(content, _Stored)
    models = map(RobustModel, stored.offsets, stored.pitch_profiles)
    recognizer = _Format1Recognizer((), stored.background, stored.channels)
    return recognizer, dict(zip(stored.speakers, models, strict=True))


def _features(audio: Audio) -> RobustFeatures:
    powers = band_powers(audio)
    totals = frame_totals(powers)
    loud = totals > totals.max(initial=0) / 40 + SILENT_POWER
    track = log_pitch(audio, len(powers))[loud] if loud.any() else totals[:0]
    bins = np.rint(np.interp(track, LOG_HZ, np.arange(BINS))).astype(np.intp)
    frames = speech_frames(powers, above_pauses=2.5, below_peak=10**-4.5)
    return RobustFeatures(((frames,),), np.bincount(bins, minlength=BINS).astype(np.float32))


def _session(background: Background, frames: Features) -> Sessions:
    guides = frames[:, _GUIDE] - mean_frame(frames[:, _GUIDE])
    guides /= np.sqrt(mean_frame(guides**2)) + np.float32(1e-3)
    shares = 0.3 * posteriors(background.coefficients, guides)
    session = Sessions(shares.sum(axis=1)[None], (shares @ frames)[None])
    return session.less(background.means).whitened(background.whiteners)
