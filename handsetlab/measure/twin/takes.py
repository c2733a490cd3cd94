"""Aligned audio from before and after a channel."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.parts import RATE_HZ
from handsetlab.measure.twin.frames import FRAME


@dataclass(frozen=True, eq=False)
class Take:
    """One stretch of audio at the twin's rate, as it went in and as it came out.

    The first `warm_up` samples only bring the detectors to the state that the device was in.
    """

    name: str
    clean: Samples
    real: Samples
    warm_up: int = 0
    in_phase: bool = True

    @property
    def duration_s(self) -> float:
        return (len(self.clean) - self.warm_up) / RATE_HZ

    def scaled(self, clean_gain: float, real_gain: float) -> "Take":
        clean, real = self.clean * np.float32(clean_gain), self.real * np.float32(real_gain)
        return replace(self, clean=clean, real=real)

    def pieces(self, longest_s: float) -> list["Take"]:
        count = math.ceil(self.duration_s / longest_s)
        edges = np.linspace(self.warm_up, len(self.clean), count + 1).astype(int).tolist()
        return [self.part(start, stop) for start, stop in pairwise(edges)]

    def part(self, start: int, stop: int, warm_up: int = RATE_HZ) -> "Take":
        first = max(0, start - warm_up)
        settled = max(start, self.warm_up) - first
        return replace(
            self, clean=self.clean[first:stop], real=self.real[first:stop], warm_up=settled
        )

    def rows(self, hop: int = FRAME) -> NDArray[np.intp]:
        """The frames that count. The last is left out, since filters reach past the end."""
        return np.arange(-(-self.warm_up // hop), (len(self.clean) - FRAME - 128) // hop + 1)
