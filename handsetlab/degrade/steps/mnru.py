from dataclasses import dataclass
from functools import cache
from typing import Annotated

import numpy as np

from handsetlab.audio.filter_design import windowed_band
from handsetlab.audio.filters import Filter
from handsetlab.audio.gaussian import GaussianNoise
from handsetlab.audio.oversampling import AtRate
from handsetlab.audio.processors import Pointwise, Processor
from handsetlab.audio.signal import Band, Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within

# That of the DC filter in the ITU's own program.
_DC_POLE = 0.985
_EDGE_HZ = 200


@dataclass(frozen=True, kw_only=True)
class Mnru(Step):
    """Add noise that follows the signal, by the modulated noise reference unit of ITU-T P.810.

    The output is `lowpass(x (1 + 10^(-Q/20) n))` for the input x and white noise n.
    """

    kind = "mnru"
    q_db: Annotated[Strength, Within(-20, 200)]
    """Q, the ratio of speech to noise at the output."""
    wideband: bool = False
    """Whether to work at 16 kHz and end at 7000 Hz, in place of 8 kHz and 3400 Hz."""

    def passband_hz(self) -> Band:
        return 0, 7000 if self.wideband else 3400

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        rate_hz = 16000 if self.wideband else 8000
        dc_blocker, low_pass = _filters(rate_hz, self.passband_hz()[1])
        noise = GaussianNoise(draw.rng)
        # As in the ITU's own program, the noise is raised by what the low-pass will take from it.
        depth = np.float32(10 ** (-draw["q_db"] / 20) / np.linalg.norm(low_pass.taps))

        def modulated(speech: Samples) -> Samples:
            return speech * (1 + depth * noise.take(len(speech)))

        return AtRate(
            Pointwise(modulated), incoming.rate_hz, rate_hz, before=(dc_blocker,), after=(low_pass,)
        )


@cache
def _filters(rate_hz: int, high_hz: float) -> tuple[Filter, Filter]:
    # The impulse response of (1 - 1/z) / (1 - pole/z), until it is 100 dB down.
    dc_taps = np.append(1, (_DC_POLE - 1) * _DC_POLE ** np.arange(768))
    low_pass = windowed_band(0, high_hz + _EDGE_HZ / 2, _EDGE_HZ, 60, rate_hz)
    return Filter(dc_taps, 0, rate_hz), low_pass
