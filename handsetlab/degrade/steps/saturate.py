from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.oversampling import MAX_FACTOR, oversampled
from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class Saturate(Step):
    """tanh of the signal raised by `drive_db`."""

    kind = "saturate"
    drive_db: Annotated[Strength, Within(-60, 100)]
    oversample: Annotated[int, Within(1, MAX_FACTOR)] = 8

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        drive = np.float32(10 ** (draw["drive_db"] / 20))

        def bend(samples: Samples) -> Samples:
            driven = samples * drive
            return np.tanh(driven, out=driven)

        return oversampled(audio, self.oversample, bend)
