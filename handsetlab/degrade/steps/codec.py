from dataclasses import dataclass
from functools import cache
from typing import Annotated

import numpy as np

from handsetlab.audio.signal import Audio, Band
from handsetlab.degrade.codecs.catalogue import find_coder
from handsetlab.degrade.codecs.coder import Coder
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Normal, Strength, Uniform, Within
from handsetlab.runtime.errors import UsageError, concerning


@dataclass(frozen=True, kw_only=True)
class Codec(Step):
    """Code and decode at the codec's own rate, and come back at the audio's with no delay."""

    kind = "codec"
    codec: str
    bitrate_kbps: Annotated[Strength, Within(4.75, 256)] | None = None

    def validate(self) -> None:
        with concerning("codec"):
            coder = find_coder(self.codec)
        if isinstance(self.bitrate_kbps, Normal | Uniform) and not coder.bitrate_range_kbps:
            raise UsageError(f"bitrate_kbps: {self.codec} takes a number or a list, not a range.")
        for kbps in self._bitrates():
            with concerning(f"bitrate_kbps: {self.codec}"):
                coder.require_bitrate(kbps)

    def _bitrates(self) -> tuple[float, ...]:
        match self.bitrate_kbps:
            case None:
                return find_coder(self.codec).bitrates_kbps[:1]
            case Normal(kbps, _) | float(kbps):
                return (kbps,)
            case Uniform(low, high):
                return low, high
        return tuple(self.bitrate_kbps)

    def check(self) -> None:
        with concerning(self.codec):
            for kbps in self._bitrates():
                _try_out(find_coder(self.codec), kbps)

    def passband_hz(self) -> Band | None:
        return find_coder(self.codec).passband_hz(min(self._bitrates()))

    def draw(self, draw: Draw) -> None:
        draw["codec"] = self.codec
        super().draw(draw)
        kbps = draw.values.setdefault("bitrate_kbps", self._bitrates()[0])
        if limits := find_coder(self.codec).bitrate_range_kbps:
            draw["bitrate_kbps"] = float(np.clip(kbps, *limits))

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        coder = find_coder(self.codec)
        draw["rate_hz"] = coder.rate_for(audio.rate_hz)
        return coder(draw["rate_hz"], draw["bitrate_kbps"])(audio, draw)


@cache
def _try_out(coder: type[Coder], bitrate_kbps: float) -> None:
    coder(coder.rates_hz[0], bitrate_kbps).transmit(np.zeros(480, np.int16))
