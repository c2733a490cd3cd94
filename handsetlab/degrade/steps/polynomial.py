from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.oversampling import MAX_FACTOR, distortion_share, oversampling
from handsetlab.audio.processors import Parallel, Pointwise, Processor
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Within
from handsetlab.runtime.errors import UsageError

MAX_ORDER = 2 * MAX_FACTOR - 1


@dataclass(frozen=True, kw_only=True)
class Polynomial(Step):
    """Distort the waveform x by `c0 + c1 x + c2 x^2 + ...`.

    Like `carbon`, it keeps the whole band of the signal. The distortion that they add is flat to
    3400 Hz at a rate of 8 kHz, to 7400 Hz at 16 kHz, and to 95% of the Nyquist frequency from 24
    kHz up.
    """

    kind = "polynomial"
    coefficients: tuple[float, ...]
    """The coefficients, with the lowest power first."""
    oversample: Annotated[int, Within(1, MAX_FACTOR)] | None = None
    """The factor of oversampling. By default it is just enough that nothing aliases."""

    def validate(self) -> None:
        if not 2 <= len(self.coefficients) <= MAX_ORDER + 1:
            raise UsageError(
                f"coefficients needs 2 to {MAX_ORDER + 1} numbers, lowest power first, such as "
                "[0, 1, 0.1] for x + 0.1 x^2."
            )

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        offset, gain, *higher = self.coefficients
        straight = Pointwise(lambda samples: offset + gain * samples)
        if not any(higher):
            return straight
        # Only the bent part passes through the oversampler, so the linear part keeps its band.
        rate_hz, factor = incoming.rate_hz, self.oversample or (len(self.coefficients) + 1) // 2
        bent = oversampling(self._bend, rate_hz, factor, distortion_share(rate_hz))
        return Parallel(np.add, straight, bent)

    def _bend(self, samples: Samples) -> Samples:
        total = np.zeros_like(samples)
        for coefficient in reversed(self.coefficients[2:]):
            total += coefficient
            total *= samples
        return total * samples
