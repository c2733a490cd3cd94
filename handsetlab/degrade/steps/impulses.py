import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.gaussian import gaussian_noise
from handsetlab.audio.levels import peak_power
from handsetlab.audio.signal import Audio
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within

_DECAY_DB = 40


@dataclass(frozen=True, kw_only=True)
class Impulses(Step):
    """Add clicks at random times, `per_second` on average.

    Each is noise that dies away by 40 dB over `duration_ms`. Its highest sample is `peak_db` above
    the RMS of the input's loudest 20 ms.
    """

    kind = "impulses"
    per_second: Annotated[Strength, Within(0, 200)] = 1.0
    peak_db: Annotated[Strength, Within(-100, 40)] = 0.0
    duration_ms: Annotated[Strength, Within(0, 100)] = 3.0

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        count = draw.rng.poisson(draw["per_second"] * audio.duration_s)
        starts = np.sort(draw.rng.integers(len(audio), size=count))
        draw["times_s"] = (starts / audio.rate_hz).tolist()
        length = max(1, round(draw["duration_ms"] / 1000 * audio.rate_hz))
        decay = 10 ** (-_DECAY_DB / 20 * np.arange(length) / length)
        peak = math.sqrt(peak_power(audio)) * 10 ** (draw["peak_db"] / 20)
        samples = audio.samples.copy()
        for start in starts:
            click = gaussian_noise(draw.rng, length) * decay
            struck = samples[start : start + length]
            struck += (click * (peak / np.abs(click).max()))[: len(struck)]
        return audio.with_samples(samples)
