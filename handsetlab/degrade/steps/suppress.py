from dataclasses import dataclass
from types import ModuleType
from typing import Annotated

import numpy as np

from handsetlab.audio.encodings import count_clipped
from handsetlab.audio.oversampling import AtRate
from handsetlab.audio.processors import Framed, Processor
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Within
from handsetlab.runtime.errors import import_extra

# The rates at which it works, and its delay in samples: 6 ms of overlap between frames, and above
# 16 kHz that of the filters which split the band.
_DELAYS = {16000: 96, 32000: 196, 48000: 334}


@dataclass(frozen=True, kw_only=True)
class Suppress(Step):
    """Lower steady noise with WebRTC's noise suppressor, which needs the `suppress` extra.

    It works at 16, 32 or 48 kHz. Audio at another rate is resampled, and keeps 85% of its band.
    Samples past full scale saturate, and the log counts them in `clipped_samples`.
    """

    kind = "suppress"
    strength: Annotated[int, Within(0, 3)] = 1
    """0, 1, 2 and 3 lower the noise by up to 6, 12, 18 and 21 dB."""

    def check(self) -> None:
        _webrtc()

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        rate_hz = next((rate for rate in _DELAYS if rate >= incoming.rate_hz), max(_DELAYS))
        suppressor = _webrtc().NoiseSuppressor(rate_hz, 1, self.strength)
        draw.values.update(strength=self.strength, clipped_samples=0)

        def suppressed(samples: Samples) -> Samples:
            draw["clipped_samples"] += count_clipped(samples, "pcm16")
            return suppressor.process(np.clip(samples, -1, 1))

        framed = Framed(suppressed, rate_hz // 100, rate_hz, _DELAYS[rate_hz])
        return AtRate(framed, incoming.rate_hz, rate_hz)


def _webrtc() -> ModuleType:
    return import_extra("pywebrtc_audio", "suppress", "noise suppression")
