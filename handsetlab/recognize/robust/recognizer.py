"""`robust` as a recogniser: eigenchannels on a background model, fused with pitch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from handsetlab.audio.levels import gain_to_active_db
from handsetlab.audio.signal import Audio
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.interface import Scores, SpeakerRecognizer
from handsetlab.recognize.robust.background import Background, train_robust_background
from handsetlab.recognize.robust.eigenchannels import Eigenchannels
from handsetlab.recognize.robust.features import (
    RobustFeatures,
    narrowband,
    normalised_frames,
    pieces_of,
)
from handsetlab.recognize.robust.pitch_profile import (
    BINS,
    pitch_counts,
    pitch_profile,
    pitch_scores,
)
from handsetlab.recognize.robust.random_handsets import random_handset
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning
from handsetlab.runtime.hashing import content_hash
from handsetlab.runtime.randomness import derive_seed, generator
from handsetlab.runtime.sequences import spread

PITCH_WEIGHT = 0.3
"""The weight of pitch beside the spectrum. The development speakers did alike from 0.3 to 0.45, and
pitch drifts from day to day more than their one sitting shows."""

# Two minutes of a recording fill every Gaussian that its speaker uses.
_MOST_PIECES = 40
# A background learns how a voice varies from four pieces of it, and gains little past 330 in all.
_BACKGROUND_PIECES = 330
_LEAST_PIECES_EACH = 4
# The level that a chain expects speech to have.
_SPEECH_DBOV = -26.0
# Statistics take 50 kB a session, and this bounds those of long tests.
_PIECES_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class RobustModel:
    """A speaker's whitened `offsets` from each Gaussian, and log probability of each pitch."""

    offsets: Features
    pitch_profile: Features


@dataclass(frozen=True)
class RobustRecognizer(SpeakerRecognizer[RobustFeatures, RobustModel]):
    """Enrols speakers from one handset, and recognises them on others.

    Each piece of training speech is copied through each of `through`: a chain, or any function
    from 8 kHz `Audio` and a seed to `Audio`. By default these are two random handsets. `fit` learns
    the `background` and the eigenchannels, `channels`, from the speech and its copies.
    """

    model_type = RobustModel
    feature_type = RobustFeatures
    background_utterances = 1000
    needs_cohort = True
    sharpness = 12.0

    through: tuple[Any, ...] = (random_handset, random_handset)
    background: Background | None = None
    channels: Eigenchannels | None = None

    @property
    def name(self) -> str:
        return "robust"

    def features(self, audios: Sequence[Audio]) -> list[RobustFeatures]:
        return [self._features(pieces_of(narrowband(audio))) for audio in audios]

    def training_features(self, audios: Sequence[Audio], seed: int) -> list[RobustFeatures]:
        return [
            self._features(spread(pieces_of(narrowband(audio)), _MOST_PIECES), self.through, seed)
            for audio in audios
        ]

    def _features(
        self, pieces: Sequence[Audio], through: Sequence[Any] = (), seed: int = 0
    ) -> RobustFeatures:
        found, counts = [], np.zeros(BINS, np.float32)
        for piece in pieces:
            if len(frames := normalised_frames(piece)):
                found.append((frames, *map(normalised_frames, _copies(piece, through, seed))))
                counts += pitch_counts(piece)
        return RobustFeatures(tuple(found), counts)

    def thinned(self, features: RobustFeatures) -> RobustFeatures:
        if len(features.pieces) <= 2:
            return features
        return replace(features, pieces=tuple(spread(features.pieces, 2)))

    def stored(self) -> Self:
        return replace(self, through=())

    def fit(self, speakers: Mapping[str, Sequence[RobustFeatures]], seed: int) -> Self:
        speech = [pieces for own in speakers.values() if (pieces := _pieces(own))]
        if not speech:
            raise HandsetlabError("no speech: every file is silent or too short.")
        share = max(_LEAST_PIECES_EACH, _BACKGROUND_PIECES // len(speech))
        speech = [spread(pieces, share) for pieces in speech]
        speech = spread(speech, len(speech) * _BACKGROUND_PIECES // sum(map(len, speech)))
        background, channels = train_robust_background(speech, generator(seed, "robust background"))
        return replace(self, background=background, channels=channels)

    def enrol(self, speaker: str, features: Sequence[RobustFeatures], seed: int) -> RobustModel:
        background, channels = self._fitted()
        with concerning(f"speaker {speaker}"):
            if not (pieces := _pieces(features)):
                raise HandsetlabError("no speech: every file is silent or too short.")
        offsets = channels.speaker_offsets(background.sessions(spread(pieces, _PIECES_AT_ONCE)))
        counts = np.sum([utterance.pitch_counts for utterance in features], axis=0)
        return RobustModel(offsets, pitch_profile(counts))

    def score(self, models: Sequence[RobustModel], tests: Sequence[RobustFeatures]) -> Scores:
        """The log-likelihood ratio for each observation, plus `PITCH_WEIGHT` times pitch's."""
        background, channels = self._fitted()
        offsets = np.stack([model.offsets for model in models])
        owners = np.repeat(np.arange(len(tests)), [len(test.pieces) for test in tests])
        pieces = [versions[:1] for versions in _pieces(tests)]
        ratios, counts = np.zeros((len(tests), len(models))), np.zeros(len(tests))
        for first in range(0, len(pieces), _PIECES_AT_ONCE):
            block = slice(first, first + _PIECES_AT_ONCE)
            sessions = background.sessions(pieces[block]).flat()
            np.add.at(ratios, owners[block], channels.log_ratios(offsets, sessions))
            np.add.at(counts, owners[block], sessions.counts.sum(axis=1))
        pitch = pitch_scores(
            np.stack([model.pitch_profile for model in models]),
            np.reshape([test.pitch_counts for test in tests], (-1, BINS)),
        )
        return ratios / np.maximum(1, counts)[:, None] + PITCH_WEIGHT * pitch

    def _fitted(self) -> tuple[Background, Eigenchannels]:
        if self.background is None or self.channels is None:
            raise UsageError("robust has no background yet. Call fit first, and use its result.")
        return self.background, self.channels


def _pieces(utterances: Sequence[RobustFeatures]) -> list[tuple[Features, ...]]:
    return [versions for utterance in utterances for versions in utterance.pieces]


def _copies(piece: Audio, through: Sequence[Any], seed: int) -> list[Audio]:
    """The draws are keyed by the sound itself, so they do not depend on what else is enrolled."""
    if not through:
        return []
    key = content_hash(piece.samples.tobytes())
    if any(channel is not random_handset for channel in through):
        piece = piece.scaled(gain_to_active_db(piece, _SPEECH_DBOV))
    return [
        narrowband(channel(piece, derive_seed(seed, "robust copy", key, number)))
        for number, channel in enumerate(through)
    ]
