from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.oversampling import MAX_FACTOR, oversampled
from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Within
from handsetlab.runtime.errors import UsageError

MAX_ORDER = 2 * MAX_FACTOR - 1


@dataclass(frozen=True, kw_only=True)
class Polynomial(Step):
    """c0 + c1 x + c2 x^2 + ..., oversampled by default just enough that nothing aliases."""

    kind = "polynomial"
    coefficients: tuple[float, ...]
    oversample: Annotated[int, Within(1, MAX_FACTOR)] | None = None

    def validate(self) -> None:
        if not 2 <= len(self.coefficients) <= MAX_ORDER + 1:
            raise UsageError(
                f"coefficients needs 2 to {MAX_ORDER + 1} numbers, lowest power first, such as "
                "[0, 1, 0.1] for x + 0.1 x^2."
            )

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        offset, gain, *higher = self.coefficients
        out = offset + gain * audio.samples
        if any(higher):
            # Only the bent part passes through the oversampler, so the linear part keeps its band.
            factor = self.oversample or (len(self.coefficients) + 1) // 2
            out += oversampled(audio, factor, self._bend).samples
        return audio.with_samples(out)

    def _bend(self, samples: Samples) -> Samples:
        total = np.zeros_like(samples)
        for coefficient in reversed(self.coefficients[2:]):
            total += coefficient
            total *= samples
        return total * samples
