from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.oversampling import MAX_FACTOR, oversampling
from handsetlab.audio.processors import Processor
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class Saturate(Step):
    """Round off the peaks of the waveform x, by `tanh(10^(drive_db/20) x)`.

    When it is oversampled, it is flat to 95% of the Nyquist frequency.
    """

    kind = "saturate"
    drive_db: Annotated[Strength, Within(-60, 100)]
    """How far the signal is raised before the curve."""
    oversample: Annotated[int, Within(1, MAX_FACTOR)] = 8
    """The factor of oversampling. With 1 the step is quicker, but aliases."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        drive = np.float32(10 ** (draw["drive_db"] / 20))

        def saturated(samples: Samples) -> Samples:
            driven = samples * drive
            return np.tanh(driven, out=driven)

        return oversampling(saturated, incoming.rate_hz, self.oversample)
