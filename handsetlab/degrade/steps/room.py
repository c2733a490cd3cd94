from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.filters import Filter
from handsetlab.degrade.parts.reverberation import room_response
from handsetlab.degrade.step import Draw, LinearStep
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class Room(LinearStep):
    """Reverberation, made anew for each utterance. Speech keeps its level and its timing."""

    kind = "room"
    rt60_s: Annotated[Strength, Within(0.05, 5)] = 0.4
    direct_db: Annotated[Strength, Within(-20, 40)] = 5.0

    def design(self, rate_hz: int, draw: Draw) -> Filter:
        taps = room_response(draw["rt60_s"], draw["direct_db"], rate_hz, draw.rng)
        return Filter(taps / np.linalg.norm(taps), 0, rate_hz)
