"""The line that one utterance took: its gain, its spectral shape and its noise level."""

from dataclasses import dataclass

import numpy as np

from handsetlab.audio.filter_design import from_gains, gain_grid_hz
from handsetlab.audio.filters import Filter
from handsetlab.audio.signal import Band
from handsetlab.degrade.twin.blocks import RATE_HZ, Values

LINE_TERMS = 10


def mel(hz: Values) -> Values:
    return np.log1p(hz / 500)


def line_shapes(hz: Values, band_hz: Band) -> Values:
    """Legendre polynomials over the band's mel scale, held beyond it: gain, tilt, bow and so on."""
    low, high = mel(np.array(band_hz))
    position = np.clip(2 * (mel(hz) - low) / (high - low) - 1, -1, 1)
    return np.polynomial.legendre.legvander(position, LINE_TERMS - 1).T


@dataclass(frozen=True)
class Line:
    """`shape_db` weighs `line_shapes`; `noise_db` is relative to the twin's steady noise."""

    name: str = ""
    shape_db: tuple[float, ...] = (0.0,) * LINE_TERMS
    noise_db: float = 0.0

    @property
    def gain_db(self) -> float:
        return self.shape_db[0]

    @property
    def tilt_db(self) -> float:
        """How much higher the top of the band lies than the bottom."""
        return 2 * self.shape_db[1]

    def gains(self, hz: Values, band_hz: Band) -> Values:
        return 10 ** (np.array(self.shape_db) @ line_shapes(hz, band_hz) / 20)

    def design(self, band_hz: Band) -> Filter:
        return from_gains(self.gains(gain_grid_hz(RATE_HZ, 31.25), band_hz), RATE_HZ)
