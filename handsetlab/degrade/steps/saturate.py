from dataclasses import dataclass
from typing import Annotated

from handsetlab.audio.limiting import tanh
from handsetlab.audio.oversampling import MAX_FACTOR, oversampled
from handsetlab.audio.signal import Audio
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class Saturate(Step):
    """tanh of the signal raised by `drive_db`."""

    kind = "saturate"
    drive_db: Annotated[Strength, Within(-60, 100)]
    oversample: Annotated[int, Within(1, MAX_FACTOR)] = 8

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        drive = 10 ** (draw["drive_db"] / 20)
        return oversampled(audio, self.oversample, lambda samples: tanh(samples, drive))
