from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class Echo(Step):
    """Add one copy of the speech, `delay_ms` late and `loss_db` down. The end is not extended."""

    kind = "echo"
    delay_ms: Annotated[Strength, Within(1, 5000)] = 60.0
    loss_db: Annotated[Strength, Within(0, 200)] = 25.0

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        delay = round(draw["delay_ms"] / 1000 * audio.rate_hz)
        samples = audio.samples.copy()
        samples[delay:] += audio.samples[:-delay] * np.float32(10 ** (-draw["loss_db"] / 20))
        return audio.with_samples(samples)
