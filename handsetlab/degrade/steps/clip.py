import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.envelopes import recent_maximum
from handsetlab.audio.oversampling import MAX_FACTOR, oversampling, raised_rate_hz
from handsetlab.audio.processors import Pointwise, Processor, Series, Timed, Windowed
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class Clip(Step):
    """Cut off the peaks of the waveform.

    Like an analogue clipper ahead of a converter, it leaves a little overshoot. It keeps the whole
    band of the signal, and the distortion that it adds is flat to 95% of the Nyquist frequency.
    """

    kind = "clip"
    limit_dbov: Annotated[Strength, Within(-100, 40)] = 0.0
    """The height at which peaks are cut, where 0 is full scale."""
    oversample: Annotated[int, Within(1, MAX_FACTOR)] = 8
    """With 1 it is a digital clipper, which does not overshoot but aliases."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        limit = np.float32(10 ** (draw["limit_dbov"] / 20))
        clipped, draw["clipped_pct"] = 0, 0.0

        def counted(block: Samples, start: int) -> Samples:
            nonlocal clipped
            clipped += int(np.count_nonzero(np.abs(block) > limit))
            draw["clipped_pct"] = 100 * clipped / max(1, start + len(block))
            return block

        return Series(Timed(counted), _clipper(limit, incoming.rate_hz, self.oversample))


def _clipper(limit: np.float32, rate_hz: int, factor: int) -> Processor:
    """Audio is left exactly as it is, except near a sample that is past the limit."""
    if raised_rate_hz(rate_hz, factor) == rate_hz:
        return Pointwise(lambda samples: samples.clip(-limit, limit))

    def cutting() -> Processor:
        return oversampling(lambda samples: samples.clip(-limit, limit) - samples, rate_hz, factor)

    reach = math.ceil(cutting().latency_s * rate_hz)

    def near_peaks(span: Samples) -> Samples:
        over = np.abs(span) > limit
        if not over.any():
            return span
        near = recent_maximum(np.pad(over, (0, reach)), 2 * reach + 1)[reach:]
        return span + near * cutting().process(span, last=True)

    return Windowed(near_peaks, rate_hz, reach, reach)
