from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from handsetlab.audio.filter_design import from_gains, gain_grid_hz
from handsetlab.audio.filters import Filter
from handsetlab.audio.signal import Band
from handsetlab.degrade.step import Draw, LinearStep

# ITU-T V.56bis, as tabulated for spandsp's line models and thinned above 600 Hz.
# fmt: off
_HZ = (200, 300, 400, 500, 600, 800, 1000, 1200, 1400, 1600, 1800, 2000,
       2200, 2400, 2600, 2800, 3000, 3200, 3400, 3600, 3700, 3800, 3900)
_LOSS_DB = {
    "ad-1": (6.0, 1.3, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
             0.2, 0.4, 0.6, 0.7, 1.1, 1.3, 1.8, 3.0, 5.7, 13.5, 31.2),
    "ad-5": (3.2, 1.4, 0.4, -0.1, -0.1, 0.0, 0.0, 0.0, 0.2, 0.3, 0.3, 0.5,
             0.7, 1.1, 1.6, 2.3, 3.2, 4.1, 5.3, 6.6, 8.9, 15.7, 31.1),
    "ad-6": (3.0, 1.2, 0.3, 0.0, 0.0, 0.0, 0.0, 0.1, 0.3, 0.5, 0.5, 0.8,
             1.1, 1.5, 2.4, 3.5, 4.9, 6.7, 9.1, 12.1, 15.8, 24.4, 42.2),
    "ad-7": (2.9, 1.1, 0.3, 0.1, 0.1, -0.1, 0.0, 0.1, 0.4, 0.5, 0.6, 0.9,
             1.1, 1.6, 2.7, 4.3, 5.8, 8.0, 11.0, 13.9, 17.3, 25.7, 43.3),
    "ad-8": (11.6, 6.9, 4.0, 2.0, 1.2, 0.5, 0.0, -0.1, -0.1, -0.1, 0.0, 0.2,
             0.6, 0.9, 1.4, 2.0, 3.0, 3.9, 5.4, 7.8, 10.3, 16.2, 29.9),
    "ad-9": (23.3, 13.9, 7.9, 4.1, 2.4, 1.1, 0.0, -0.2, -0.3, -0.3, 0.0, 0.5,
             1.1, 1.8, 2.8, 4.0, 5.9, 7.7, 10.7, 15.5, 20.5, 32.4, 59.9),
}
_DELAY_MS = {
    "none": (0.0,) * len(_HZ),
    "edd-1": (3.98, 2.70, 1.69, 1.15, 0.80, 0.50, 0.30, 0.20, 0.05, 0.00, 0.00, 0.00,
              0.02, 0.02, 0.12, 0.20, 0.40, 0.83, 1.39, 1.39, 1.39, 1.39, 1.39),
    "edd-2": (3.76, 3.76, 2.20, 1.36, 0.91, 0.46, 0.24, 0.11, 0.05, 0.01, 0.00, 0.04,
              0.12, 0.20, 0.36, 0.60, 1.01, 1.78, 1.78, 1.78, 1.78, 1.78, 1.78),
    "edd-3": (8.00, 8.00, 6.90, 5.50, 4.40, 2.80, 1.50, 0.70, 0.30, 0.10, 0.00, 0.10,
              0.20, 0.30, 0.50, 1.10, 2.00, 3.20, 4.00, 4.00, 4.00, 4.00, 4.00),
}
# fmt: on

ON_TIME_HZ = 600
"""Near the middle of speech's power. It is given no delay, so that speech keeps its place."""


@dataclass(frozen=True, kw_only=True)
class V56bis(LinearStep):
    """An analogue line of ITU-T V.56bis.

    The figures are second-hand, from spandsp's line models. A delay curve leaves 600 Hz on time and
    moves other frequencies: 300 Hz comes 2 ms late for `edd-1`, and 4 ms for `edd-3`. The preset
    `landline` leaves it off, so that all speech stays within 1 ms of its place.
    """

    kind = "v56bis"
    attenuation: Literal["ad-1", "ad-5", "ad-6", "ad-7", "ad-8", "ad-9"] = "ad-1"
    """The curve of loss against frequency."""
    delay: Literal["edd-1", "edd-2", "edd-3", "none"] = "edd-1"
    """The curve of envelope delay against frequency."""

    def passband_hz(self) -> Band:
        return 200, 3600

    def design(self, rate_hz: int, draw: Draw) -> Filter:
        return _design(self.attenuation, self.delay, rate_hz)


@lru_cache(maxsize=32)
def _design(attenuation: str, delay: str, rate_hz: int) -> Filter:
    hz = gain_grid_hz(rate_hz)
    table_db = _LOSS_DB[attenuation]
    # Beyond the table, the line is taken to fall away on both sides.
    extended_db = (table_db[0] + 50, table_db[0] + 10, *table_db, 90)
    loss_db = np.interp(hz, (0, 100, *_HZ, 4100), extended_db)
    delay_ms = np.interp(hz, _HZ, _DELAY_MS[delay]) - np.interp(ON_TIME_HZ, _HZ, _DELAY_MS[delay])
    turns = (np.cumsum(delay_ms) - delay_ms / 2) * hz[1] / 1000
    turns -= np.interp(ON_TIME_HZ, hz, turns)
    return from_gains(10 ** (-loss_db / 20) * np.exp(-2j * np.pi * turns), rate_hz)
