from dataclasses import dataclass
from typing import Annotated

from handsetlab.audio.levels import gain_to_active_db
from handsetlab.audio.signal import Audio
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class Level(Step):
    """Set the active speech level of ITU-T P.56. Audio with no activity is left as it is."""

    kind = "level"
    active_dbov: Annotated[Strength, Within(-120, 20)] = -26.0

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        draw["gain_db"] = gain_to_active_db(audio, draw["active_dbov"])
        return audio.scaled(draw["gain_db"])
