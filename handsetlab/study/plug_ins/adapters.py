"""Users' own recognisers, in the form that studies run."""

import multiprocessing
import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio, Band, common_band
from handsetlab.corpus.model import Corpus
from handsetlab.recognize.likelihood import Scores
from handsetlab.recognize.recognizer import GmmOptions
from handsetlab.runtime.errors import HandsetlabError, UsageError, because, concerning
from handsetlab.runtime.workers import Jobs
from handsetlab.study.core.sources import hear_alone
from handsetlab.study.plug_ins.user_code import Reference, reporting_faults
from handsetlab.study.plug_ins.words import Phrase, Word, phrases_of

RecognizerLike = Any
"""A `Recognizer`; a function from `Audio` to an embedding or to text; an object with `enrol` and
`score`; or the `module:name` of one of those."""

FORMS = (
    "Give a function from Audio to an embedding, a function from Audio to text, or an object with "
    "enrol(audios) and score(model, audio)."
)
NOT_FOR_TEXT = (
    "the recogniser returns text, and this study identifies speakers. Word error rates come from "
    "study steps, study blame and study sweep."
)
_TRIED_SENTENCES = 10


@dataclass(frozen=True, eq=False)
class PlugIn:
    """`given` is the user's object, or a reference to it. It hears audio whole, in any band."""

    name: str
    given: Any

    def __str__(self) -> str:
        return self.name

    def within(self, band_hz: Band | None) -> Self:
        return self

    @property
    def target(self) -> Any:
        return self.given.load() if isinstance(self.given, Reference) else self.given

    def call(self, audio: Audio) -> Any:
        with reporting_faults("the recogniser"):
            return self.target(_copy(audio))


class TextPlugIn(PlugIn):
    """A function from audio to text. Its attribute `normalise`, if any, tidies both texts."""

    def transcribe(self, audio: Audio) -> str:
        text = self.call(audio)
        if not isinstance(text, str):
            raise HandsetlabError(f"the recogniser returned {type(text).__name__}, not text.")
        return text

    def phrases(self, text: str) -> list[Phrase]:
        normalise = getattr(self.target, "normalise", None)
        if normalise is None:
            return phrases_of(text)
        with reporting_faults("normalise(text)"):
            return [Phrase((Word(word),)) for word in normalise(text).split()]


class EmbeddingPlugIn(PlugIn):
    """A speaker is the mean of their unit-length embeddings, and scores are cosines."""

    def features(self, audio: Audio) -> NDArray[np.float64]:
        returned = self.call(audio)
        try:
            plain = returned.tolist() if hasattr(returned, "tolist") else returned
            vector = np.asarray(plain, np.float64).squeeze()
        except (TypeError, ValueError):
            raise HandsetlabError(f"it returned {type(returned).__name__}. {FORMS}") from None
        if vector.ndim != 1 or len(vector) < 2:
            shape = f"an array shaped {vector.shape}" if vector.ndim else repr(returned)
            raise HandsetlabError(f"it returned {shape}, not one vector or text. {FORMS}")
        if not np.isfinite(vector).all() or not vector.any():
            raise HandsetlabError("the embedding is all zeros, or holds NaN or infinity.")
        return vector / np.linalg.norm(vector)

    def enrol(self, speaker: str, features: Sequence[Any], seed: int) -> NDArray[np.float64]:
        mean = _stacked(features).mean(axis=0)
        return mean / (np.linalg.norm(mean) or 1)

    def score(self, models: Sequence[Any], tests: Sequence[Any]) -> Scores:
        both = _stacked([*tests, *models])
        return (both[: len(tests)] @ both[len(tests) :].T).astype(np.float32)


class SpeakerPlugIn(PlugIn):
    """An object with `enrol(audios)` and `score(model, audio)`. If it has `features(audio)`, that
    is called once for each utterance, and they get its results in place of audio."""

    def features(self, audio: Audio) -> Any:
        with reporting_faults("features(audio)"):
            return getattr(self.target, "features", lambda same: same)(_copy(audio))

    def enrol(self, speaker: str, features: Sequence[Any], seed: int) -> Any:
        with concerning(f"speaker {speaker}"), reporting_faults("enrol(audios)"):
            model = _enrol_method(self.target)(list(features))
        if multiprocessing.parent_process():
            _require_portable(model)
        return model

    def score(self, models: Sequence[Any], tests: Sequence[Any]) -> Scores:
        score = self.target.score
        with reporting_faults("score(model, audio)"):
            scores = np.array([[float(score(model, test)) for model in models] for test in tests])
        if not np.isfinite(scores).all():
            raise HandsetlabError("score(model, audio) returned NaN or infinity.")
        return scores.astype(np.float32)


@dataclass(frozen=True)
class NamedRecognizer:
    """A user's whole `Recognizer`, which reaches workers by name as other plug-ins do."""

    plug_in: PlugIn
    band_hz: Band | None = None

    def __str__(self) -> str:
        return self.plug_in.name

    def within(self, band_hz: Band | None) -> Self:
        return replace(self, band_hz=common_band([self.band_hz, band_hz]))

    def features(self, audio: Audio) -> Any:
        return self.plug_in.target.within(self.band_hz).features(audio)

    def enrol(self, speaker: str, features: Sequence[Any], seed: int) -> Any:
        return self.plug_in.target.within(self.band_hz).enrol(speaker, features, seed)

    def score(self, models: Sequence[Any], tests: Sequence[Any]) -> Scores:
        return self.plug_in.target.within(self.band_hz).score(models, tests)


def adopt(given: RecognizerLike, corpus: Corpus, front_end: str = "plain") -> Any:
    """The `Recognizer` or `TextPlugIn` that `given` stands for, tried out on the first speaker.

    `front_end` is the study's own choice for the built-in recogniser.
    """
    if given is None or isinstance(given, GmmOptions):
        return (given or GmmOptions()).over(front_end)
    if isinstance(given, PlugIn):
        return given
    name = given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
    with concerning(f"--recognizer {name}"):
        if isinstance(given, type):
            with reporting_faults(f"{name}() with no arguments"):
                given = given()
        plug_in = PlugIn(name, Reference.parse(given) if isinstance(given, str) else given)
        target = plug_in.target
    is_native = all(hasattr(target, each) for each in ("within", "features", "enrol", "score"))
    if is_native and not isinstance(given, str):
        return target
    speaker, audios = _first_speech(corpus)
    with concerning(f"--recognizer {name}"), reporting_faults("trying it out"):
        adopted: Any = NamedRecognizer(plug_in) if is_native else _adapted(plug_in, audios[0])
        if isinstance(adopted, TextPlugIn):
            adopted.phrases("a trial")
        else:
            features = [adopted.features(audio) for audio in audios]
            adopted.score([adopted.enrol(speaker, features, 0)], features[:1])
    return adopted


def _adapted(plug_in: PlugIn, audio: Audio) -> PlugIn:
    """The plug-in as the kind that its methods, or its answer for `audio`, show it to be."""
    target = plug_in.target
    if _enrol_method(target) and hasattr(target, "score"):
        return SpeakerPlugIn(plug_in.name, plug_in.given)
    if not callable(target):
        raise UsageError(f"it is not a function, and lacks enrol or score. {FORMS}")
    try:
        kind = TextPlugIn if isinstance(plug_in.call(audio), str) else EmbeddingPlugIn
    except HandsetlabError as error:
        raise HandsetlabError(
            f"{error} A recogniser takes one Audio, whose fields are samples and rate_hz."
        ) from error.__cause__
    return kind(plug_in.name, plug_in.given)


def safe_jobs(recognizers: Iterable[Any], jobs: Jobs) -> Jobs:
    """By default a plug-in stays in this process.

    A function typed into a notebook does not pickle, and many model runtimes hang after a fork.
    """
    has_plug_in = any(isinstance(recognizer, PlugIn) for recognizer in recognizers)
    return 1 if jobs is None and has_plug_in else jobs


def _first_speech(corpus: Corpus) -> tuple[str, list[Audio]]:
    problems = []
    for speaker, utterances in corpus.speakers.items():
        audios = []
        for utterance in utterances[:_TRIED_SENTENCES]:
            try:
                audios.append(hear_alone(utterance))
            except HandsetlabError as error:
                problems.append(str(error))
        if audios:
            return speaker, audios
    raise because("no sentence can be used.", problems)


def _enrol_method(target: Any) -> Any:
    return getattr(target, "enrol", None) or getattr(target, "enroll", None)


def _require_portable(model: Any) -> None:
    try:
        pickle.dumps(model)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(
            f"the model from enrol(audios) cannot be sent between workers ({error}). Return plain "
            "data, such as arrays, or give --jobs 1."
        ) from None


def _copy(audio: Audio) -> Audio:
    """Conditions share their audio, and a user's code may write into what it is given."""
    return audio.with_samples(audio.samples.copy())


def _stacked(vectors: Sequence[Any]) -> NDArray[np.float64]:
    if len(sizes := sorted({len(vector) for vector in vectors})) > 1:
        raise UsageError(
            f"the embeddings have different lengths, such as {sizes[0]} and {sizes[-1]}. Return "
            "the same number of values whatever the audio's length and rate."
        )
    return np.array(vectors)
