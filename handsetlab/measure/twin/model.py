"""What a fit makes, before it is joined with any lines."""

from dataclasses import dataclass

from handsetlab.degrade.twin.handset import Handset
from handsetlab.measure.twin.noise import FittedNoise

LEVEL, DISTORTION, MODULATED = PARTS = ("level dependence", "distortion", "modulated noise")


@dataclass(frozen=True)
class Choice:
    """A part that was tried, and by how much it lowered the error on the takes held out."""

    part: str
    gain_db: float
    kept: bool


@dataclass(frozen=True, eq=False)
class Model:
    """All that the utterances of a channel share.

    Lines are measured against `handset` and `noise`. What is played is `matched`, if there is one.
    """

    handset: Handset
    noise: FittedNoise
    choices: tuple[Choice, ...] = ()
    matched: tuple[Handset, FittedNoise] | None = None

    @property
    def parts(self) -> tuple[str, ...]:
        handset = self.handset
        held = (handset.detectors or handset.touches, handset.curve, len(self.noise.colours))
        return tuple(part for part, present in zip(PARTS, held, strict=True) if present)
