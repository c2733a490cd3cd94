"""Users' own functions and objects, as recognisers."""

import multiprocessing
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio
from handsetlab.recognize.archive import is_plain, numbers_in, sealed
from handsetlab.recognize.catalogue import built_in
from handsetlab.recognize.interface import Embedder, Recognizer, Scores, SpeakerRecognizer, Vector
from handsetlab.recognize.user_code import Reference, UserObject, reporting_faults
from handsetlab.recognize.weight_files import OpenedFiles
from handsetlab.recognize.words import Phrase, Transcriber, Word
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning
from handsetlab.runtime.hashing import content_hash, file_hash

FORMS = (
    "Give a function from Audio to an embedding, a function from Audio to text, or an object with "
    "enrol(audios) and score(model, audio)."
)
BATCH_SIZE = 16
# These use every core or a GPU by themselves, and may hang in a forked process.
_MODEL_RUNTIMES = {"torch", "tensorflow", "jax", "onnxruntime", "ctranslate2", "openvino", "mlx"}


# Enough to tell one model from another, and little to send to each worker.
_NUMBERS_KEPT = 10_000


class Answers(NamedTuple):
    """The `hash` of all that a plug-in gave for some speech, and the first of its `numbers`."""

    hash: str
    numbers: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class PlugIn(Recognizer[Any]):
    """A user's `code`. It hears audio whole, in any band.

    `made_of` is a hash of the code, and of the `files` that it had read once it was tried out. The
    cache keeps track of any that it reads later. `tried` is what it gave then.
    """

    code: Reference | UserObject
    made_of: str | None = None
    tried: Answers | None = None
    files: frozenset[Path] = frozenset()

    @property
    def name(self) -> str:
        return self.code.text

    @property
    def target(self) -> Any:
        return self.code.load()

    @property
    def batch_size(self) -> int:
        return getattr(self.target, "batch_size", BATCH_SIZE) if self._takes_batches else 1

    @property
    def is_large(self) -> bool:
        """An object that has no name stays too, since it may not pickle."""
        return isinstance(self.code, UserObject) or self._takes_batches or _has_model_runtime()

    def fingerprint(self) -> str | None:
        return self.tried and f"{self.made_of} {self.tried.hash}"

    @contextmanager
    def _running(self, doing: str) -> Iterator[None]:
        with reporting_faults(doing), self.code.opened.watching():
            yield

    @property
    def _takes_batches(self) -> bool:
        return callable(getattr(self.target, "batch", None))

    def answers(self, audios: Sequence[Audio]) -> list[Any]:
        """What the user's code gives for each."""
        # Conditions share their audio, and a user's code may write into what it is given.
        copies = [audio.with_samples(audio.samples.copy()) for audio in audios]
        with self._running("the recogniser"):
            if not self._takes_batches:
                return list(map(self._of_one(), copies))
            answers = list(self.target.batch(copies))
        if len(answers) != len(audios):
            raise UsageError(f"batch(audios) gave {len(answers)} answers for {len(audios)} audios.")
        return answers

    def _of_one(self) -> Callable[[Audio], Any]:
        return self.target

    def features(self, audios: Sequence[Audio]) -> list[Any]:
        return self.checked(self.answers(audios))

    def checked(self, answers: list[Any]) -> list[Any]:
        return answers


class TextPlugIn(PlugIn, Transcriber):
    """A function from audio to text. Its attribute `normalise`, if any, tidies both texts."""

    def checked(self, answers: list[Any]) -> list[str]:
        for text in answers:
            if not isinstance(text, str):
                raise HandsetlabError(f"the recogniser returned {type(text).__name__}, not text.")
        return [text.strip() for text in answers]

    def phrases(self, text: str) -> list[Phrase]:
        normalise = getattr(self.target, "normalise", None)
        if normalise is None:
            return super().phrases(text)
        with reporting_faults("normalise(text)"):
            return [Phrase((Word(word),)) for word in normalise(text).split()]


class EmbeddingPlugIn(PlugIn, Embedder):
    """A function from audio to one vector."""

    def checked(self, answers: list[Any]) -> list[Vector]:
        return list(map(_embedding, answers))


class SpeakerPlugIn(PlugIn, SpeakerRecognizer[Any, Any]):
    """An object with `enrol(audios)` and `score(model, audio)`. If it has `features(audio)`, that
    is called once for each utterance, and they get its results in place of audio."""

    @property
    def feature_type(self) -> Any:
        return Any if self._takes_batches or hasattr(self.target, "features") else Audio

    def _of_one(self) -> Callable[[Audio], Any]:
        return getattr(self.target, "features", lambda audio: audio)

    def frames(self, features: Any) -> int:
        return 1

    def enrol(self, speaker: str, features: Sequence[Any], seed: int) -> Any:
        with concerning(f"speaker {speaker}"), self._running("enrol(audios)"):
            model = _enrol_method(self.target)(list(features))
        if multiprocessing.parent_process():
            _require_portable(model)
        return model

    def score(self, models: Sequence[Any], tests: Sequence[Any]) -> Scores:
        score = self.target.score
        with self._running("score(model, audio)"):
            scores = np.array([[float(score(model, test)) for model in models] for test in tests])
        if not np.isfinite(scores).all():
            raise HandsetlabError("score(model, audio) returned NaN or infinity.")
        return scores


def adapted(given: Any, speech: Callable[[], Sequence[Audio]] | None) -> Recognizer[Any]:
    """A user's object or `Reference` as the kind of recogniser that it shows itself to be.

    It is tried out on `speech`, so that a fault shows before any work. With none, a function is
    taken to give embeddings.
    """
    code = given if isinstance(given, Reference) else _user_object(given)
    naming = concerning(f"--recognizer {code.text}")
    with naming:
        target = code.load()
        if isinstance(target, Recognizer):
            return _subclass_tried_out(target, speech() if speech else ())
        plug_in: PlugIn
        if _enrol_method(target) and hasattr(target, "score"):
            plug_in = SpeakerPlugIn(code)
        elif callable(target) or hasattr(target, "batch"):
            plug_in = EmbeddingPlugIn(code)
        else:
            raise UsageError(f"it is not a function, and lacks enrol or score. {FORMS}")
    if speech is None:
        return plug_in
    audios = speech()
    with naming, reporting_faults("trying it out"):
        return tried_out(plug_in, audios)


def _subclass_tried_out(recognizer: Recognizer[Any], audios: Sequence[Audio]) -> Recognizer[Any]:
    # It may refuse an utterance, which a study then names and leaves out.
    with reporting_faults("features(audios)"), suppress(HandsetlabError):
        for audio in audios:
            recognizer.features([audio])
    return recognizer


def _user_object(given: Any) -> UserObject:
    name = getattr(given, "__name__", type(given).__name__)
    # A class of the user's named GMM must not pass for ours in a models file.
    name, opened = f"own {name}" if built_in(name) else name, OpenedFiles()
    faults = reporting_faults(f"{name}() with no arguments")
    with concerning(f"--recognizer {name}"), faults, opened.watching():
        return UserObject(name, given() if isinstance(given, type) else given, opened)


def tried_out(plug_in: PlugIn, audios: Sequence[Audio]) -> PlugIn:
    """The plug-in as the kind that its answers show, with its fingerprint."""
    try:
        answers = plug_in.answers(audios)
    except HandsetlabError as error:
        raise HandsetlabError(
            f"{error} A recogniser takes one Audio, whose fields are samples and rate_hz."
        ) from error.__cause__
    if isinstance(plug_in, EmbeddingPlugIn) and isinstance(answers[0], str):
        plug_in = TextPlugIn(plug_in.code)
        plug_in.phrases("a trial")
    features = plug_in.checked(answers)
    shown: list[Any] = [features]
    if isinstance(plug_in, SpeakerRecognizer):
        model = plug_in.enrol("on trial", features, 0)
        shown += [model, plug_in.score([model], features[:1])]
    # A module is read only the first time that a process imports it, so it cannot be counted here.
    files = {file for file in plug_in.code.opened.inputs() if file.suffix != ".py"}
    hashes = sorted({(file.name, file_hash(file)) for file in files if file.is_file()})
    made_of = content_hash(ascii([plug_in.code.sources(), hashes]).encode())
    shown = list(filter(is_plain, shown))
    tried = Answers(content_hash(sealed(shown)), numbers_in(shown)[:_NUMBERS_KEPT].copy())
    return replace(plug_in, made_of=made_of, tried=tried, files=frozenset(files))


def _has_model_runtime() -> bool:
    from threadpoolctl import threadpool_info

    has_openmp = any(pool["user_api"] == "openmp" for pool in threadpool_info())
    return has_openmp or not _MODEL_RUNTIMES.isdisjoint(sys.modules)


def _embedding(returned: Any) -> Vector:
    try:
        is_tensor = hasattr(returned, "tolist") and not isinstance(returned, np.ndarray)
        vector = np.array(returned.tolist() if is_tensor else returned, np.float32).squeeze()
    except (TypeError, ValueError):
        raise HandsetlabError(f"it returned {type(returned).__name__}. {FORMS}") from None
    if vector.ndim != 1 or len(vector) < 2:
        shape = f"an array shaped {vector.shape}" if vector.ndim else repr(returned)
        raise HandsetlabError(f"it returned {shape}, not one vector or text. {FORMS}")
    if not np.isfinite(vector).all() or not vector.any():
        raise HandsetlabError("the embedding is all zeros, or holds NaN or infinity.")
    return vector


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
