"""What a study needs of a recogniser, and the papers' own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from handsetlab.audio.signal import Audio, Band
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.front_end import FrontEnd, features_together, parse_front_end
from handsetlab.recognize.gmm import Gmm, require_components, train_gmm
from handsetlab.recognize.likelihood import Scores, mean_log_likelihoods
from handsetlab.runtime.arguments import checked, checked_fields
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.randomness import generator

F = TypeVar("F")
M = TypeVar("M")

COMPONENTS = 32
# With tests of three seconds, this many densities a frame take as long as compiling does.
_WORTH_COMPILING = 3_000_000


class Recognizer(Protocol[F, M]):
    """Turns audio into features F, and a speaker's features into a model M. All three pickle."""

    def within(self, band_hz: Band | None) -> Self:
        """The same recogniser, confined to a band; itself for None."""

    def features(self, audio: Audio) -> F:
        """All that enrolling and scoring need of one utterance."""

    def enrol(self, speaker: str, features: Sequence[F], seed: int) -> M:
        """One speaker's model, from their training utterances."""

    def score(self, models: Sequence[M], tests: Sequence[F]) -> Scores:
        """Finite scores shaped (tests, models); higher is more alike."""


@checked_fields
@dataclass(frozen=True)
class GmmRecognizer:
    """A Gaussian mixture for each speaker, scored by mean log-likelihood a frame."""

    front_end: FrontEnd = field(default_factory=FrontEnd)
    components: int = COMPONENTS

    def __post_init__(self) -> None:
        require_components(self.components)

    def within(self, band_hz: Band | None) -> Self:
        return replace(self, front_end=self.front_end.within(band_hz))

    def features(self, audio: Audio) -> Features:
        return self.front_end.features(audio)

    @checked
    def enrol(self, speaker: str, features: Sequence[Features], seed: int) -> Gmm:
        with concerning(f"speaker {speaker}"):
            return train_gmm(pooled(features), self.components, generator(seed, "gmm", speaker))

    @checked
    def score(self, models: Sequence[Gmm], tests: Sequence[Features]) -> Scores:
        return mean_log_likelihoods(models, tests)


@dataclass(frozen=True)
class GmmOptions:
    """The choices that a user has made for the papers' recogniser. A study makes the others."""

    front_end: str | None = None
    band: str | None = None
    components: int | None = None

    def over(self, default_front_end: str) -> GmmRecognizer:
        front_end = parse_front_end(self.front_end or default_front_end, self.band)
        return GmmRecognizer(front_end, self.components or COMPONENTS)


class _WithQuickExp(GmmRecognizer):
    def score(self, models: Sequence[Gmm], tests: Sequence[Features]) -> Scores:
        try:
            from handsetlab.recognize.quick_exp import exponentiate
        except ImportError:
            # numba refuses a numpy that is newer than it knows, and a cluster's worker may lack it.
            return super().score(models, tests)
        return mean_log_likelihoods(models, tests, exponentiate)


def for_workload(recognizer: Any, scores: int) -> Any:
    """The recogniser as it should run in a job that works out about this many scores in all."""
    if type(recognizer) is not GmmRecognizer or scores * recognizer.components < _WORTH_COMPILING:
        return recognizer
    # Compiled here, it is inherited by forked workers, which would otherwise each compile it.
    with suppress(ImportError):
        import handsetlab.recognize.quick_exp  # noqa: F401
    return _WithQuickExp(recognizer.front_end, recognizer.components)


def features_for(recognizers: Sequence[Any], audio: Audio) -> list[Any]:
    """Each one's features of the same audio. Those with one of our front ends share its spectra."""
    ours = {
        at: each.front_end
        for at, each in enumerate(recognizers)
        if type(each) in (GmmRecognizer, _WithQuickExp)
    }
    made = dict(zip(ours, features_together(list(ours.values()), audio), strict=True))
    return [made[at] if at in made else each.features(audio) for at, each in enumerate(recognizers)]


def pooled(utterances: Sequence[Features]) -> Features:
    """The frames of several utterances as one array."""
    if len({each.shape[1] for each in utterances}) > 1:
        raise HandsetlabError(
            "the files have different sample rates, and so different features. Give a --band that "
            "all of them have, such as 300-3400."
        )
    return np.concatenate(utterances) if len(utterances) else np.empty((0, 1), np.float32)
