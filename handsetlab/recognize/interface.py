"""What every recogniser is, whether it is built in or a user's.

A recogniser turns a batch of audio into features. A `SpeakerRecognizer` then enrols speakers and
scores tests against them, and a `Judge` marks each test by itself, with no enrolment. Recognisers
are frozen and hashable, and equal ones share their work. None of them reads files, starts workers
or normalises scores: the engine and `Normalisation` do that for all.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio, Band
from handsetlab.audio.spectra import FRAME_S
from handsetlab.runtime.errors import UsageError

F = TypeVar("F")
M = TypeVar("M")

Scores = NDArray[np.float64]
"""Shaped (tests, models); higher is more alike."""

Vector = NDArray[np.float32]


class Recognizer(ABC, Generic[F]):
    """Turns audio into features of type F."""

    @property
    def batch_size(self) -> int:
        """The most utterances that `features` is given at once."""
        return 1

    @property
    def name(self) -> str:
        """What reports call it: for a built-in one, what `--recognizer` takes."""
        return type(self).__name__

    @property
    def is_large(self) -> bool:
        """Whether it stays in the calling process, with every thread, while workers degrade for it.

        On a cluster it is pickled all the same, so it should load its model on first use.
        """
        return False

    @abstractmethod
    def features(self, audios: Sequence[Audio]) -> Sequence[F]:
        """All that later stages need of each utterance, whatever else is in the batch.

        Each is one channel at its own rate, and must not be written into. If `HandsetlabError` is
        raised, the batch is tried again one by one, and the culprit is named and left out.
        """

    def fingerprint(self) -> str | None:
        """A text that changes whenever its results might; None if features are too quick to keep.

        With one, its work is cached on disk by content, so that nothing is done twice and a study
        resumes. Only arrays, numbers and text are kept, and lists, tuples and dicts of those.
        """
        return None

    def within(self, band_hz: Band | None) -> Self:
        """The same recogniser, confined to a band. One that hears audio whole returns itself."""
        return self

    def settings(self) -> dict[str, Any]:
        """What a result records about it."""
        return {"name": self.name}


class SpeakerRecognizer(Recognizer[F], Generic[F, M]):
    """Makes a model of type M for each speaker, and scores tests against those models.

    The order is `fit`, once for each set of speakers; `enrol`, in workers; and `score`, in
    workers. A models file holds the fitted recogniser as a dataclass, with its models and a few
    features, which are read back as `model_type` and `feature_type`.
    """

    model_type: ClassVar[Any] = Any
    feature_type: ClassVar[Any] = Any
    background_utterances: ClassVar[int] = 0
    """How many training utterances `fit` wants at most. With 0, it is not called."""

    needs_cohort: ClassVar[bool] = False
    """Whether scores of different tests compare only once each is set against other speakers'."""

    sharpness: ClassVar[float] = 1.0
    """The factor that makes scores act as log-likelihoods when they are set against others."""

    def training_features(self, audios: Sequence[Audio], seed: int) -> Sequence[F]:
        """The features that `fit` and `enrol` get. They may hold more, such as altered copies."""
        return self.features(audios)

    def fit(self, speakers: Mapping[str, Sequence[F]], seed: int) -> Self:
        """The recogniser with its background learnt, from a sample of the training speech.

        The sample has several utterances of each of as many speakers as it can. `features` must
        give the same afterwards as before. It is called on a copy, which it may change and return,
        unless the recogniser `is_large`: then it must return a new one.
        """
        return self

    @abstractmethod
    def enrol(self, speaker: str, features: Sequence[F], seed: int) -> M:
        """One speaker's model, from all their training utterances."""

    @abstractmethod
    def score(self, models: Sequence[M], tests: Sequence[F]) -> Scores:
        """Finite scores shaped (tests, models). Each depends on its own test and model alone."""

    def thinned(self, features: F) -> F:
        """What `fit` needs of one training utterance: the same object, unless it is very long."""
        return features

    def frames(self, features: F) -> int:
        """How much speech they hold, by which the parts of a long file are weighted."""
        return len(features) if isinstance(features, Sized) else 1

    def features_in_parts(self, parts: Iterable[Audio]) -> Iterator[F]:
        """The features of each sounding part of a recording that is too long to hold."""
        for part in parts:
            if part.duration_s >= FRAME_S and part.samples.any():
                yield from self.features([part])

    def for_workload(self, scores: int) -> "SpeakerRecognizer[F, M]":
        """The recogniser as it should run in a job that works out about this many scores."""
        return self

    def stored(self) -> Self:
        """The recogniser as a models file holds it: without whatever only training needs."""
        return self


class Embedder(SpeakerRecognizer[Vector, Vector]):
    """Its `features` are embeddings. A speaker is the mean of theirs, each at unit length, and a
    score is the cosine between that mean and a test."""

    model_type = feature_type = Vector

    def enrol(self, speaker: str, features: Sequence[Vector], seed: int) -> Vector:
        return _unit_rows(features).mean(axis=0).astype(np.float32)

    def score(self, models: Sequence[Vector], tests: Sequence[Vector]) -> Scores:
        both = _unit_rows([*tests, *models])
        # Rounding makes equal embeddings tie, whatever the order in which a product was summed.
        return (both[: len(tests)] @ both[len(tests) :].T).astype(np.float32).astype(float)


class Judge(Recognizer[F]):
    """Marks each test by itself, against its transcript or the same utterance clean.

    A mark is a merit, a weight, and then one number for each of `details`. A condition's figure is
    the sum of the merits over the sum of the weights, and higher is better.
    """

    measure: ClassVar[str]
    """What the figure is, such as `words` or `stoi`. Judges of one measure can be compared."""

    details: ClassVar[tuple[str, ...]] = ()
    needs_text: ClassVar[bool] = False
    """Whether `mark` gets the transcript. The figure is then a percentage, as of words."""
    needs_clean: ClassVar[bool] = False
    """Whether `mark` gets the features of the same utterance clean."""

    @abstractmethod
    def mark(self, heard: F, clean: F | None, text: str | None) -> Sequence[float]:
        """One test's mark. `clean` and `text` are None unless the judge needs them."""


def _unit_rows(vectors: Sequence[Vector]) -> Scores:
    if len(sizes := sorted({len(vector) for vector in vectors})) > 1:
        raise UsageError(
            f"the embeddings have different lengths, such as {sizes[0]} and {sizes[-1]}. Return "
            "the same number of values whatever the audio's length and rate."
        )
    rows = np.array(vectors, float)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(float).tiny)
