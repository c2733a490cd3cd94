"""What `enrol` stores: all that `identify` and `verify` need of each speaker."""

from dataclasses import dataclass

from handsetlab.recognize.archive import Archived
from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.front_end import FrontEnd
from handsetlab.recognize.gmm import Gmm

COHORT_UTTERANCES = 200


@dataclass(frozen=True, eq=False)
class Sample:
    """A few seconds of a speaker's features, with which they stand in for an impostor."""

    features: Features
    is_carbon: bool = False


@dataclass(frozen=True, eq=False)
class Voice:
    """One speaker's own mixture, and their means of the universal background model."""

    speaker: str
    model: Gmm
    adapted_means: Features
    samples: tuple[Sample, ...]


@dataclass(frozen=True, eq=False)
class SpeakerModels(Archived):
    """The enrolled `voices`. Claims are judged against `background`, or else each other.

    `left_out` names each file or speaker that could not be used, with the cause.
    """

    kind = "models"
    maker = "`handsetlab enrol`"

    front_end: FrontEnd
    voices: tuple[Voice, ...]
    background: tuple[Voice, ...]
    universal: Gmm
    detector: Detector | None
    seed: int
    left_out: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        width = self.front_end.width
        self.universal.require_sound(width)
        if not self.voices:
            raise ValueError("no speakers")
        for voice in (*self.voices, *self.background):
            voice.model.require_sound(width)
            if (
                voice.model.means.shape != self.voices[0].model.means.shape
                or voice.adapted_means.shape != self.universal.means.shape
                or {sample.features.shape[1:] for sample in voice.samples} != {(width,)}
            ):
                raise ValueError(f"the parts of speaker {voice.speaker} do not fit together")

    @property
    def speakers(self) -> list[str]:
        return [voice.speaker for voice in self.voices]
