from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.oversampling import MAX_FACTOR, oversampled
from handsetlab.audio.signal import Audio
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class Clip(Step):
    """Cut off peaks at `limit_dbov`, where 0 is full scale.

    Like an analogue clipper ahead of a converter, it leaves a little overshoot. With `oversample`
    at 1 it is a digital clipper, which does not overshoot but aliases.
    """

    kind = "clip"
    limit_dbov: Annotated[Strength, Within(-100, 40)] = 0.0
    oversample: Annotated[int, Within(1, MAX_FACTOR)] = 8

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        limit = np.float32(10 ** (draw["limit_dbov"] / 20))
        draw["clipped_pct"] = 100 * float(np.mean(np.abs(audio.samples) > limit))
        if draw["clipped_pct"] == 0:
            return audio
        return oversampled(audio, self.oversample, lambda samples: samples.clip(-limit, limit))
