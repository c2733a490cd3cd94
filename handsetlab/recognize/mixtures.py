"""The papers' recognisers: a Gaussian mixture for each speaker, trained alone or adapted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from handsetlab.audio.signal import Audio, Band
from handsetlab.recognize.background import (
    BACKGROUND_COMPONENTS,
    adapt,
    affordable,
    log_ratios,
    train_background,
)
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.front_end import FrontEnd, parse_front_end
from handsetlab.recognize.gmm import Gmm, require_components, train_gmm
from handsetlab.recognize.interface import M, Scores, SpeakerRecognizer
from handsetlab.recognize.likelihood import mean_log_likelihoods
from handsetlab.runtime.arguments import checked, checked_fields
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.randomness import generator
from handsetlab.runtime.workers import import_meanwhile

COMPONENTS = 32
# With tests of three seconds, numba earns back its import on this many densities a frame.
_WORTH_COMPILING = 6_000_000
# Over two hundred frames for each of the usual 256 Gaussians.
_BACKGROUND_FRAMES = 60_000
# A longer utterance is thinned for the background, which bounds the memory of its sample.
_FRAMES_PER_UTTERANCE = 3000
# A Gaussian that one short enrolment has to itself is already fitted to it, so adapting tells
# nothing. On lists of single AN4 sentences, five seconds for each Gaussian halved the EER.
_SHORT_ENROLMENT_FRAMES, _SHARED_FRAMES, _FEWEST_SHARED = 1500, 500, 8


@dataclass(frozen=True)
class MixtureRecognizer(SpeakerRecognizer[Features, M]):
    """Mixtures of `components` diagonal Gaussians, over the features of `front_end`."""

    feature_type = Features

    front_end: FrontEnd = field(default_factory=FrontEnd)
    components: int = COMPONENTS

    def __post_init__(self) -> None:
        require_components(self.components)

    @checked
    def features(self, audios: Sequence[Audio]) -> list[Features]:
        return [self.front_end.features(audio) for audio in audios]

    def features_in_parts(self, parts: Iterable[Audio]) -> Iterator[Features]:
        return self.front_end.features_in_parts(parts)

    def within(self, band_hz: Band | None) -> Self:
        return replace(self, front_end=self.front_end.within(band_hz))

    def settings(self) -> dict[str, Any]:
        return {"name": self.name, "front_end": self.front_end.name, "components": self.components}


@checked_fields
@dataclass(frozen=True)
class GmmRecognizer(MixtureRecognizer[Gmm]):
    """`gmm`: a mixture for each speaker, scored by the mean log-likelihood of a test's frames.

    Training starts from frames drawn evenly through the speech, and makes six passes of EM. Each
    variance is estimated as if 12 more frames had the overall variance, and is at least a tenth of
    that. Every Gaussian is scored on every frame.

    After Reynolds and Rose, IEEE Transactions on Speech and Audio Processing 3 (1995).
    """

    model_type = Gmm
    needs_cohort = True

    @property
    def name(self) -> str:
        return "gmm"

    @checked
    def enrol(self, speaker: str, features: Sequence[Features], seed: int) -> Gmm:
        with concerning(f"speaker {speaker}"):
            return train_gmm(pooled(features), self.components, generator(seed, "gmm", speaker))

    @checked
    def score(self, models: Sequence[Gmm], tests: Sequence[Features]) -> Scores:
        return mean_log_likelihoods(models, tests)

    def for_workload(self, scores: int) -> "GmmRecognizer":
        if scores * self.components < _WORTH_COMPILING:
            return self
        # Loaded in this process, it is inherited by the workers that are forked later.
        import_meanwhile("handsetlab.recognize.quick_exp")
        return _WithQuickExp(self.front_end, self.components)


class _WithQuickExp(GmmRecognizer):
    def score(self, models: Sequence[Gmm], tests: Sequence[Features]) -> Scores:
        try:
            from handsetlab.recognize.quick_exp import sum_powers
        except ImportError:
            # numba refuses a numpy that is newer than it knows, and a cluster's worker may lack it.
            return super().score(models, tests)
        return mean_log_likelihoods(models, tests, sum_powers)


@checked_fields
@dataclass(frozen=True)
class UbmRecognizer(MixtureRecognizer[Features]):
    """`ubm`: a speaker is the means of a universal `background` model, moved by MAP adaptation.

    The background has at most one Gaussian for each second of speech, or for each five seconds
    where every enrolment is one short sentence. The relevance factor is 16. A score is the mean
    log-likelihood ratio of a test's frames, of the speaker to the background, on the five Gaussians
    that suit each frame best.

    After Reynolds, Quatieri and Dunn, Digital Signal Processing 10 (2000).
    """

    model_type = Features
    background_utterances = 400

    components: int = BACKGROUND_COMPONENTS
    background: Gmm | None = None

    @property
    def name(self) -> str:
        return "ubm"

    def thinned(self, features: Features) -> Features:
        step = len(features) // _FRAMES_PER_UTTERANCE + 1
        return features if step == 1 else features[::step].copy()

    def fit(self, speakers: Mapping[str, Sequence[Features]], seed: int) -> Self:
        speech = [pooled([features for own in speakers.values() for features in own])]
        size, rng = affordable(self.components, speech), generator(seed, "background")
        is_one_each = all(len(own) == 1 for own in speakers.values())
        if is_one_each and len(speech[0]) < _SHORT_ENROLMENT_FRAMES * len(speakers):
            size = min(size, max(_FEWEST_SHARED, len(speech[0]) // _SHARED_FRAMES))
        mixture = train_background(speech, size, rng, max_frames=_BACKGROUND_FRAMES)
        return replace(self, background=mixture)

    def enrol(self, speaker: str, features: Sequence[Features], seed: int) -> Features:
        if not len(frames := pooled(features)):
            raise HandsetlabError(f"speaker {speaker}: no speech is left to enrol on.")
        return adapt(self._fitted, self._fitted.sums([frames])).means

    def score(self, models: Sequence[Features], tests: Sequence[Features]) -> Scores:
        return log_ratios(self._fitted, models, tests)

    @property
    def _fitted(self) -> Gmm:
        if self.background is None:
            raise HandsetlabError("ubm has no background model yet. Use what `fit` returns.")
        return self.background


FAMILIES: dict[str, type[GmmRecognizer | UbmRecognizer]] = {
    "gmm": GmmRecognizer,
    "ubm": UbmRecognizer,
}


@dataclass(frozen=True)
class MixtureOptions:
    """The choices that a user has made for `gmm` or `ubm`. A study makes the others."""

    family: str = "gmm"
    front_end: str | FrontEnd | None = None
    band: str | None = None
    components: int | None = None

    def over(self, default_front_end: str) -> GmmRecognizer | UbmRecognizer:
        front_end = parse_front_end(self.front_end or default_front_end, self.band)
        family = FAMILIES[self.family]
        return family(front_end) if self.components is None else family(front_end, self.components)


def pooled(utterances: Sequence[Features]) -> Features:
    """The frames of several utterances as one array."""
    if len({features.shape[1] for features in utterances}) > 1:
        raise HandsetlabError(
            "the files have different sample rates, and so different features. Give a --band that "
            "all of them have, such as 300-3400."
        )
    return np.concatenate(utterances) if len(utterances) else np.empty((0, 1), np.float32)
