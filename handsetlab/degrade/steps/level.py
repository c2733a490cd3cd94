from dataclasses import dataclass
from typing import Annotated

from handsetlab.audio.processors import Processor
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class Level(Step):
    """Set the active speech level of ITU-T P.56. Audio with no activity is left as it is."""

    kind = "level"
    active_dbov: Annotated[Strength, Within(-120, 20)] = -26.0
    """The level to set."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        gain = incoming.gain_to(draw["active_dbov"])
        draw["gain_db"] = gain.gain_db
        return gain
