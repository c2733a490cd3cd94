from dataclasses import dataclass
from typing import Annotated

from handsetlab.audio.filter_design import FLAT_SHARE, resampler
from handsetlab.audio.filters import Filter
from handsetlab.audio.signal import Band
from handsetlab.degrade.step import Draw, LinearStep
from handsetlab.degrade.strength import Within
from handsetlab.runtime.limits import MAX_RATE_HZ, MIN_RATE_HZ


@dataclass(frozen=True, kw_only=True)
class Resample(LinearStep):
    """Change the sample rate. No other step does that.

    The gain is flat to 85% of the lower Nyquist frequency, and aliases and images are 80 dB down.
    """

    kind = "resample"
    rate_hz: Annotated[int, Within(MIN_RATE_HZ, MAX_RATE_HZ)]
    """The new rate."""

    def design(self, rate_hz: int, draw: Draw) -> Filter:
        return resampler(rate_hz, self.rate_hz)

    def passband_hz(self) -> Band | None:
        # From 16 kHz up, all that the recogniser listens to is kept.
        return (0, FLAT_SHARE * self.rate_hz / 2) if self.rate_hz < 16_000 else None
