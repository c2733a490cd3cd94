from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from handsetlab.audio.filter_design import windowed_band
from handsetlab.audio.filters import Filter
from handsetlab.audio.signal import Band
from handsetlab.degrade.step import Draw, LinearStep
from handsetlab.degrade.strength import Within
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.limits import MAX_RATE_HZ

# A ripple of -56 dB and slopes this wide meet the step's promise with room to spare.
EDGE_HZ = 200.0
STOP_DB = 56.0


@dataclass(frozen=True, kw_only=True)
class Bandlimit(LinearStep):
    """Keep one band of frequencies, by default the telephone's.

    The gain is within 0.5 dB inside the band, and at least 40 dB down by 200 Hz outside it.
    """

    kind = "bandlimit"
    low_hz: Annotated[float, Within(0, MAX_RATE_HZ)] = 300.0
    """The lower edge of the band."""
    high_hz: Annotated[float, Within(1, MAX_RATE_HZ)] = 3400.0
    """The upper edge of the band."""

    def validate(self) -> None:
        if self.low_hz >= self.high_hz:
            raise UsageError(f"low_hz ({self.low_hz:g}) must be below high_hz ({self.high_hz:g}).")

    def design(self, rate_hz: int, draw: Draw) -> Filter:
        if self.low_hz >= rate_hz / 2:
            raise HandsetlabError(f"audio at {rate_hz} Hz has nothing above {self.low_hz:g} Hz.")
        return _design(self.low_hz, self.high_hz, rate_hz)

    def passband_hz(self) -> Band:
        return self.low_hz, self.high_hz


@lru_cache(maxsize=64)
def _design(low_hz: float, high_hz: float, rate_hz: int) -> Filter:
    # A low edge under 200 Hz needs a steeper slope, to fit above 0 Hz.
    edge_hz = min(EDGE_HZ, max(low_hz, 10)) if low_hz else EDGE_HZ
    return windowed_band(low_hz - edge_hz / 2, high_hz + edge_hz / 2, edge_hz, STOP_DB, rate_hz)
