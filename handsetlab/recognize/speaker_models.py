"""The models file: all that `identify` and `verify` need, whatever the recogniser."""

from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Generic, Self

import msgspec
import numpy as np

from handsetlab.audio.signal import Audio, require_audio
from handsetlab.recognize.archive import Archived, decode, is_plain, numbers_in, untyped
from handsetlab.recognize.catalogue import RecognizerLike, built_in, open_recognizer
from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.front_end import FrontEnd
from handsetlab.recognize.gmm import Gmm
from handsetlab.recognize.interface import F, M, SpeakerRecognizer
from handsetlab.recognize.mixtures import GmmRecognizer, UbmRecognizer
from handsetlab.recognize.normalisation import Normalisation
from handsetlab.recognize.pretrained import HubEmbedder
from handsetlab.recognize.scorers import Scorer, score_audio
from handsetlab.recognize.telephone_speech import in_telephone_band, shortfall_for
from handsetlab.runtime.errors import HandsetlabError, UsageError, unknown
from handsetlab.runtime.sequences import spread
from handsetlab.runtime.writing import StrPath

# Six of these lie above the default threshold of `verify`, which is about the fewest that place it.
COHORT_UTTERANCES = 200
# Room for the rounding of half precision or of another device; new weights move a model far more.
_SAME_MODEL = 0.03


@dataclass(frozen=True, eq=False)
class CohortSample(Generic[F]):
    """The features of a few seconds of a speaker, with which they stand in for an impostor."""

    features: F
    is_carbon: bool = False


@dataclass(frozen=True, eq=False)
class Voice(Generic[M, F]):
    """One speaker's model. Beside a `gmm` go their `adapted_means` of the universal model."""

    speaker: str
    model: M
    samples: tuple[CohortSample[F], ...] = ()
    adapted_means: Features | None = None
    sex: str | None = None


@dataclass(frozen=True, eq=False)
class SpeakerModels(Archived):
    """The `voices` that a `recognizer` has enrolled.

    Claims are judged against `background`, or else each other. `cohort_scores` are those of the
    `cohort` against each of the `impostors`, which would be most of the work of every `verify`.
    `left_out` names each file or speaker that could not be used, with the cause. `probe` is the
    model that a user's recogniser made of a fixed sound, by which it is known again: the two
    must agree within 3%.
    """

    kind = "models"
    earlier_kinds = ("robust-models",)
    maker = "`handsetlab enrol`"

    recognizer: Any
    voices: tuple[Voice[Any, Any], ...]
    background: tuple[Voice[Any, Any], ...] = ()
    universal: Gmm | None = None
    """The universal background model that goes beside `gmm`."""
    detector: Detector | None = None
    """What labels handsets for H-norm, if `enrol` was given one."""
    seed: int = 0
    """The seed that `enrol` was given."""
    left_out: tuple[str, ...] = ()
    cohort_scores: Features | None = field(default=None, repr=False)
    probe: Features | None = field(default=None, repr=False)

    @property
    def speakers(self) -> list[str]:
        """The names of those who are enrolled."""
        return [voice.speaker for voice in self.voices]

    @property
    def models(self) -> list[Any]:
        """Their models, in the same order."""
        return [voice.model for voice in self.voices]

    @cached_property
    def scorer(self) -> Scorer:
        recognizer, models = self.recognizer, self.models
        score = partial(recognizer.score, models)
        return Scorer(recognizer, score, recognizer.frames, shortfall_for(recognizer, models))

    @property
    def impostors(self) -> tuple[Voice[Any, Any], ...]:
        return self.background or self.voices

    @cached_property
    def cohort(self) -> list[tuple[int, CohortSample[Any]]]:
        """Samples spread over the `impostors`, each with its speaker's place among them."""
        owned = [(at, one) for at, voice in enumerate(self.impostors) for one in voice.samples]
        return spread(owned, COHORT_UTTERANCES)

    def voice_of(self, speaker: str) -> Voice[Any, Any]:
        """An enrolled speaker's model, by their name in any letter case."""
        for voice in self.voices:
            if voice.speaker.lower() == speaker.lower():
                return voice
        raise unknown("speaker", speaker, self.speakers)

    def score(self, audio: Audio) -> dict[str, float]:
        """Each speaker's score for `audio`, best first. Above 0 favours them over the others.

        As in `identify`, wideband models score telephone speech in its own band.
        """
        audio = require_audio(audio).mono()
        scores, _, lacks_band = score_audio(audio, self.scorer)
        if lacks_band:
            scores = score_audio(audio, in_telephone_band(self.recognizer, self.models)).row
        if len(self.voices) > 1:
            others, sharpness = ~np.eye(len(self.voices), dtype=bool), self.recognizer.sharpness
            everyone = np.arange(len(others))
            scores = Normalisation(everyone, others, others, sharpness=sharpness)(scores)
        ranked = np.argsort(-scores[0], kind="stable")
        return {self.voices[at].speaker: float(scores[0, at]) for at in ranked}

    def identify(self, audio: Audio) -> str:
        """The enrolled speaker whom `audio` is most like."""
        return next(iter(self.score(audio)))

    def as_ubm(self) -> Self:
        """The same speakers as adapted from the universal background model."""
        if isinstance(self.recognizer, UbmRecognizer):
            return self
        if self.universal is None:
            raise UsageError(
                f"--against ubm needs models of gmm or ubm, and these are of "
                f"{self.recognizer.name}. Use --against others."
            )
        voices, background = (
            tuple(replace(voice, model=voice.adapted_means) for voice in group)
            for group in (self.voices, self.background)
        )
        ubm = UbmRecognizer(self.recognizer.front_end, background=self.universal)
        return replace(
            self, recognizer=ubm, voices=voices, background=background, cohort_scores=None
        )

    def _stored(self) -> object:
        system = self.recognizer

        def storable(value: Any, kind: Any) -> Any:
            if kind is Any and not is_plain(value):
                raise UsageError(
                    f"{system.name}: a models file never holds code, so the models and features "
                    "must be arrays, tensors, numbers and text, or lists, tuples and dicts of "
                    f"those. It gave a {type(value).__name__}."
                )
            return untyped(value) if kind is Any else value

        def stored(voice: Voice[Any, Any]) -> Voice[Any, Any]:
            samples = tuple(
                replace(sample, features=storable(sample.features, system.feature_type))
                for sample in voice.samples
            )
            return replace(voice, model=storable(voice.model, system.model_type), samples=samples)

        has_state = system.background_utterances or built_in(system.name)
        return {entry.name: getattr(self, entry.name) for entry in fields(self)} | {
            "name": system.name,
            "recognizer": system.stored() if has_state else None,
            "voices": list(map(stored, self.voices)),
            "background": list(map(stored, self.background)),
        }

    @classmethod
    def load(cls, path: StrPath | Self, recognizer: RecognizerLike = None) -> Self:
        """Read a models file. That never runs code, so a `recognizer` of yours is given again."""
        if isinstance(path, cls):
            return path
        with cls._opened(path) as (kind, version, content):
            if kind == "robust-models":
                from handsetlab.recognize.robust.format_1 import from_format_1

                robust, models = from_format_1(content)
                return cls(robust, tuple(Voice(name, model) for name, model in models.items()))
            parts = decode(content, dict[str, msgspec.Raw])
            system: SpeakerRecognizer[Any, Any]
            if version == 1:
                system = GmmRecognizer(decode(parts["front_end"], FrontEnd))
            else:
                system = _reopened(decode(parts["name"], str), parts["recognizer"], recognizer)
            voices = tuple[Voice[system.model_type, system.feature_type], ...]  # type: ignore[name-defined]
            kinds = {entry.name: entry.type for entry in fields(cls)[1:] if entry.name in parts}
            kinds |= {"voices": voices, "background": voices}
            loaded = cls(system, **{name: decode(parts[name], kinds[name]) for name in kinds})
            if loaded.probe is not None and not _agree(loaded.probe, _probe_model(system)):
                raise UsageError(
                    f"{system.name} no longer gives what it gave when these speakers were "
                    "enrolled: its code or its weights differ. Enrol again, or name the one that "
                    "made them."
                )
            loaded._require_sound()
            return loaded

    def _require_sound(self) -> None:
        """Parts that do not fit together fail here, and not in the middle of the work."""
        models = [voice.model for voice in (self.voices[0], self.impostors[-1])]
        tests = [sample.features for _, sample in self.cohort[:1]]
        if tests and not np.isfinite(self.recognizer.score(models, tests)).all():
            raise ValueError("its models give no scores")
        shape = len(self.cohort), len(self.impostors)
        if self.cohort_scores is not None and self.cohort_scores.shape != shape:
            raise ValueError("its scores do not fit its speakers")


RobustModels = SpeakerModels
"""The name that release 0.1.0 gave to the models of `robust`."""


def probe_of(system: SpeakerRecognizer[Any, Any]) -> Features | None:
    """What a user's recogniser makes of a fixed sound, if that is numbers and alike each time."""
    if built_in(system.name) or (first := _probe_model(system)) is None:
        return None
    return first if _agree(first, _probe_model(system)) else None


def _probe_model(system: SpeakerRecognizer[Any, Any]) -> Features | None:
    # A rising buzz that swells four times a second, as syllables do.
    time_s = np.arange(32_000) / 16_000
    buzz = (100 * time_s + 20 * time_s**2) % 1 - 0.5
    sound = Audio(0.2 * buzz * np.sin(4 * np.pi * time_s) ** 2, 16_000)
    with suppress(HandsetlabError, TypeError, ValueError):
        values = numbers_in(system.enrol("probe", system.features([sound]), 0)).astype(np.float32)
        if np.isfinite(values).all():
            return values
    return None


def _agree(first: Features, second: Features | None) -> bool:
    if second is None or first.shape != second.shape:
        return False
    return bool(np.linalg.norm(first - second) <= _SAME_MODEL * np.linalg.norm(first))


def _reopened(name: str, fitted: msgspec.Raw, given: RecognizerLike) -> SpeakerRecognizer[Any, Any]:
    if given is None and not built_in(name):
        raise UsageError(
            f"these models were made by your own recogniser, and loading a file never runs code. "
            f"Name it again, as in --recognizer {name}."
        )
    if given is None and name.startswith("hf:"):
        return decode(fitted, HubEmbedder)
    system = open_recognizer(name if given is None else given)
    # A module or a model's folder may have moved since, so only the last word is compared.
    ends = {text.replace(":", "/").rstrip("/").rpartition("/")[2] for text in (name, system.name)}
    if len(ends) > 1 or not isinstance(system, SpeakerRecognizer):
        raise UsageError(f"these models were made by {name}, and not by {system.name}.")
    if isinstance(system, HubEmbedder) and decode(fitted, HubEmbedder).version != system.version:
        raise UsageError(f"{system.name} has changed since these were enrolled. Enrol again.")
    has_state = system.background_utterances or isinstance(system, GmmRecognizer)
    return decode(fitted, type(system)) if has_state else system
