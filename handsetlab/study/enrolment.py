"""`enrol`: a corpus's speakers as models."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.model import Corpus, Utterance, speaker_named, with_left_out
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.split import Sentence
from handsetlab.recognize.catalogue import RecognizerLike, mixture_options
from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.front_end import FrontEnd
from handsetlab.recognize.gmm import Gmm
from handsetlab.recognize.interface import Scores, SpeakerRecognizer
from handsetlab.recognize.mixtures import GmmRecognizer, MixtureRecognizer, UbmRecognizer
from handsetlab.recognize.scorers import map_with
from handsetlab.recognize.speaker_models import (
    COHORT_UTTERANCES,
    CohortSample,
    SpeakerModels,
    Voice,
    probe_of,
)
from handsetlab.recognize.speech import shared_band
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, UsageError, because, refuse_unused
from handsetlab.runtime.sequences import spread, tapering
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.engine import TESTS_PER_BATCH, Engine
from handsetlab.study.core.features import View
from handsetlab.study.core.recognizers import follows_band, open_recognizers, require_speakers
from handsetlab.study.core.sources import CLEAN

DEFAULT_FRONT_END = "cep"
# About as long as a short test.
SAMPLE_S = 4.0


@checked
def enrol(
    corpus: CorpusLike,
    *,
    recognizer: RecognizerLike = None,
    front_end: str | FrontEnd | None = None,
    band: str | None = None,
    components: int | None = None,
    background: Sequence[CorpusLike] = (),
    background_components: int | None = None,
    detector: StrPath | Detector | None = None,
    selection: Selection = EVERYONE,
    seed: int = 0,
    jobs: Jobs = None,
) -> SpeakerModels:
    """Make a model of each speaker from all of their files. `save` stores the result.

    `recognizer` is `gmm`, `ubm`, `robust`, `hf:MODEL` or your own. `front_end`, `band` and
    `components` set the first two, and `background_components` sizes the universal model that goes
    beside `gmm`. `background` corpora hold other people, who stand for impostors in verification.
    A `detector` labels their handsets for H-norm.
    """
    chosen = {"front_end": front_end, "band": band, "components": components}
    given: dict[str, Any] = {name: value for name, value in chosen.items() if value is not None}
    if options := mixture_options(recognizer):
        recognizer = replace(options, **given)
    else:
        refuse_unused("only gmm and ubm have mixtures and a front end to set", **given)
    labeller = None if detector is None else Detector.load(detector)
    corpora = [selection.open(corpus), *map(selection.with_channel, background)]
    enrolled = _as_spelt(corpus, corpora[0].speakers)
    others = _background_speakers(corpora[1:], corpora[0].speakers)
    (system,) = systems = open_recognizers([recognizer], corpora[0], DEFAULT_FRONT_END)
    require_speakers(systems, "enrol")
    if follows_band(system):
        system = system.within(shared_band(own for one in corpora for own in one.utterances))
    if type(system) is GmmRecognizer:
        universal = UbmRecognizer(system.front_end)
        universal = replace(universal, components=background_components or universal.components)
        system = _WithUniversal(system.front_end, system.components, universal)
    else:
        reason = "only gmm has a universal model beside its own"
        refuse_unused(reason, background_components=background_components)

    engine, view = Engine(seed, jobs), View(CLEAN, system)
    (gallery,) = engine.enrol([view], [_sentences(enrolled | others)], _sentences(others))[view]
    left_out = with_left_out(list(dict.fromkeys(engine.remarks.problems)), corpora)
    if not (gallery.models.keys() & enrolled):
        raise because("no speaker could be enrolled.", left_out)
    if others and not (gallery.models.keys() & others):
        raise because("no background speaker could be enrolled.", left_out)

    fitted = gallery.recognizer
    count = min(10, max(2, math.ceil(COHORT_UTTERANCES / len(others or enrolled))))
    speech = [[item.recordings[0] for item in own] for own in gallery.trained_on.values()]
    task = partial(_samples, fitted, labeller, count)
    voices = [
        Voice(name, model, samples, sex=own[0].sex)
        for (name, model), own, samples in zip(
            gallery.models.items(),
            speech,
            map_with(fitted, task, speech, jobs=jobs, label="sampling"),
            strict=True,
        )
    ]
    mixture = None
    if isinstance(fitted, _WithUniversal):
        voices = [replace(one, model=one.model[0], adapted_means=one.model[1]) for one in voices]
        mixture, fitted = fitted.universal.background, fitted.own
    models = SpeakerModels(
        fitted,
        tuple(voice for voice in voices if voice.speaker in enrolled),
        tuple(voice for voice in voices if voice.speaker not in enrolled),
        mixture,
        labeller,
        seed,
        left_out,
        probe=probe_of(fitted),
    )
    return replace(models, cohort_scores=_cohort_scores(models, jobs))


@checked
def enrol_robust(
    speech: CorpusLike, *, selection: Selection = EVERYONE, seed: int = 0, jobs: Jobs = None
) -> SpeakerModels:
    """`enrol` with the recogniser `robust`, and with an error if any speech has to be left out."""
    models = enrol(speech, recognizer="robust", selection=selection, seed=seed, jobs=jobs)
    if models.left_out:
        raise because("some of the speech cannot be used.", models.left_out)
    return models


@dataclass(frozen=True)
class _WithUniversal(MixtureRecognizer[tuple[Gmm, Features]]):
    """`gmm` and `ubm` from one pass over the speech, so that `verify` can use either."""

    background_utterances = UbmRecognizer.background_utterances

    universal: UbmRecognizer = field(default_factory=UbmRecognizer)

    @property
    def own(self) -> GmmRecognizer:
        return GmmRecognizer(self.front_end, self.components)

    def thinned(self, features: Features) -> Features:
        return self.universal.thinned(features)

    def fit(self, speakers: Mapping[str, Sequence[Features]], seed: int) -> Self:
        return replace(self, universal=self.universal.fit(speakers, seed))

    def enrol(self, speaker: str, features: Sequence[Features], seed: int) -> tuple[Gmm, Features]:
        return self.own.enrol(speaker, features, seed), self.universal.enrol(
            speaker, features, seed
        )

    def score(self, models: Sequence[tuple[Gmm, Features]], tests: Sequence[Features]) -> Scores:
        return self.own.score([mixture for mixture, _ in models], tests)


def _as_spelt(
    given: CorpusLike, speakers: dict[str, list[Utterance]]
) -> dict[str, list[Utterance]]:
    """The names in a caller's own dict are the ones to answer with."""
    if not isinstance(given, Mapping):
        return speakers
    for name, own in given.items():
        if isinstance(own, Sized) and not len(own):
            raise HandsetlabError(f"speaker {name}: no speech. Give some, or leave them out.")
    spelt = {speaker_named(name): str(name) for name in given}
    return {spelt.get(name, name): own for name, own in speakers.items()}


def _background_speakers(
    corpora: Sequence[Corpus], enrolled: dict[str, list[Utterance]]
) -> dict[str, list[Utterance]]:
    merged: dict[str, list[Utterance]] = defaultdict(list)
    for corpus in corpora:
        for speaker, utterances in corpus.speakers.items():
            if speaker in enrolled:
                raise UsageError(
                    f"--background {corpus.root}: speaker {speaker} is also being enrolled. The "
                    "background must be other people: take that speaker out of one of the two."
                )
            merged[speaker] += utterances
    return dict(merged)


def _sentences(speakers: Mapping[str, Sequence[Utterance]]) -> dict[str, list[Sentence]]:
    return {
        name: [Sentence(spoken.sentence, (spoken,)) for spoken in own]
        for name, own in speakers.items()
    }


def _samples(
    recognizer: SpeakerRecognizer[Any, Any],
    detector: Detector | None,
    count: int,
    utterances: Sequence[Utterance],
) -> tuple[CohortSample[Any], ...]:
    """About `count` stretches of a speaker. The loudest are taken, so that none is just a pause."""
    samples, chosen = [], spread(utterances, count)
    for utterance in chosen:
        # A stretch may be too short for a user's recogniser, and the others are enough.
        with suppress(HandsetlabError):
            audio = utterance.read()
            is_carbon = detector is not None and detector.is_carbon(audio)
            stretches = np.array_split(audio.samples, max(1, round(audio.duration_s / SAMPLE_S)))
            stretches.sort(key=lambda stretch: -stretch.var())
            loudest = [audio.with_samples(part) for part in stretches[: count // len(chosen)]]
            found = filter(recognizer.frames, recognizer.features_in_parts(loudest))
            samples += [CohortSample(features, is_carbon) for features in found]
    return tuple(samples)


def _cohort_scores(models: SpeakerModels, jobs: Jobs) -> Features | None:
    batches = list(tapering([sample.features for _, sample in models.cohort], TESTS_PER_BATCH, 4))
    scorer = models.recognizer.for_workload(len(models.cohort) * len(models.impostors))
    score = partial(scorer.score, [voice.model for voice in models.impostors])
    blocks = list(map_with(scorer, score, batches, jobs=jobs, label="scoring impostors"))
    return np.concatenate(blocks).astype(np.float32) if blocks else None
