"""The models of `robust`: eigenchannels on a background model, fused with pitch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handsetlab.audio.signal import Audio, require_audio
from handsetlab.recognize.archive import Archived
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.likelihood import Scores
from handsetlab.recognize.robust.eigenchannels import Eigenchannels, train_eigenchannels
from handsetlab.recognize.robust.features import CEPSTRA, RobustFeatures, features_of
from handsetlab.recognize.robust.pitch_profile import BINS, pitch_profiles, pitch_scores
from handsetlab.recognize.robust.supervectors import Background, Sessions, train_guided_background
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning
from handsetlab.runtime.randomness import generator
from handsetlab.runtime.sequences import spread

PITCH_WEIGHT = 0.4
COHORT_SHARPNESS = 8.0
JAGGEDNESS = 0.7
"""How far a jagged response may move each cepstrum: 0.7 is 3 dB in every filter."""

_SUBSPACE_UTTERANCES = 6000
_TESTS_PER_BLOCK = 64


@dataclass(frozen=True, eq=False)
class EnrolmentSpeech:
    """One speaker's filter powers, as recorded and through other handsets, and their pitch."""

    utterances: Sequence[Features]
    pitch_counts: Features


@dataclass(frozen=True, eq=False)
class RobustModels(Archived):
    """The enrolled `speakers`, each of whom is judged against all the others."""

    kind = "robust-models"
    maker = "enrol_robust()"

    speakers: tuple[str, ...]
    background: Background
    channels: Eigenchannels
    offsets: Features
    pitch_profiles: Features

    def __post_init__(self) -> None:
        count, shape = len(self.speakers), self.background.means.shape
        if (
            count < 2
            or self.channels.directions.shape[:-1] != shape
            or self.offsets.shape != (count, *shape)
            or self.pitch_profiles.shape != (count, BINS)
        ):
            raise ValueError("the parts of the models do not fit together")

    def score(self, audio: Audio) -> dict[str, float]:
        """Each speaker's score for `audio`, best first. Above 0 favours them over the others."""
        heard = features_of(require_audio(audio))
        if not len(heard):
            raise HandsetlabError("no speech: the audio is silent or too short.")
        scores = self([heard])[0]
        return {self.speakers[at]: float(scores[at]) for at in np.argsort(-scores, kind="stable")}

    def identify(self, audio: Audio) -> str:
        """The enrolled speaker whom `audio` is most like."""
        return next(iter(self.score(audio)))

    def __call__(self, tests: Sequence[RobustFeatures]) -> Scores:
        """Scores shaped (tests, speakers). Each test is scored by itself; an empty one gets 0."""
        scores = np.empty((len(tests), len(self.speakers)))
        for first in range(0, len(tests), _TESTS_PER_BLOCK):
            block = tests[first : first + _TESTS_PER_BLOCK]
            spectral = self._spectral(self.background.sessions([test.powers for test in block]))
            pitch = np.array([pitch_scores(self.pitch_profiles, t.pitch_counts) for t in block])
            scores[first : first + len(block)] = spectral + PITCH_WEIGHT * pitch
        return against_the_rest(scores * COHORT_SHARPNESS) / COHORT_SHARPNESS

    def _spectral(self, tests: Sessions) -> Features:
        """Log-likelihoods a frame, with even odds that the handset's response is a jagged one."""
        ratios = (each.log_ratios(self.offsets, tests) for each in (self.channels, self._jagged))
        return np.logaddexp(*ratios) / np.maximum(1, tests.counts.sum(axis=1, keepdims=True))

    @cached_property
    def _jagged(self) -> Eigenchannels:
        """The learnt directions, and one for each cepstrum that shifts it in every Gaussian."""
        shifts = JAGGEDNESS * self.background.whiteners[:, 1:CEPSTRA].mT
        return Eigenchannels(np.concatenate([self.channels.directions, shifts], axis=2))


def against_the_rest(logs: Scores) -> Scores:
    """Each column less the log of the mean of the others' exponentials. Rows keep their order."""
    nothing = np.full((len(logs), 1), -np.inf)
    before = np.logaddexp.accumulate(np.hstack([nothing, logs[:, :-1]]), axis=1)
    after = np.logaddexp.accumulate(np.hstack([nothing, logs[:, :0:-1]]), axis=1)[:, ::-1]
    return logs - np.logaddexp(before, after) + np.log(logs.shape[1] - 1)


def require_cohort(speakers: int) -> None:
    if speakers < 2:
        raise UsageError(
            f"robust judges each speaker against the others, so it needs 2 or more, not {speakers}."
        )


def train_robust(speech: Mapping[str, EnrolmentSpeech], seed: int) -> RobustModels:
    """Everything is learnt from `speech`: the background, the eigenchannels and the speakers."""
    require_cohort(len(speech))
    for name, own in speech.items():
        with concerning(f"speaker {name}"):
            if not any(map(len, own.utterances)):
                raise HandsetlabError("no speech: every file is silent or too short.")
    everything = [powers for own in speech.values() for powers in own.utterances]
    background = train_guided_background(everything, generator(seed, "robust background"))

    teachers = spread(list(speech), len(speech) * _SUBSPACE_UTTERANCES // len(everything))
    known = {name: background.sessions(speech[name].utterances) for name in teachers}
    channels = train_eigenchannels(list(known.values()), generator(seed, "eigenchannels"))
    offsets = [
        channels.speaker(known.get(name) or background.sessions(own.utterances))[0]
        for name, own in speech.items()
    ]
    profiles = pitch_profiles(np.stack([own.pitch_counts for own in speech.values()]))
    return RobustModels(tuple(speech), background, channels, np.stack(offsets), profiles)
