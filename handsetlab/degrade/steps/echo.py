from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.processors import Fifo, Pointwise, Processor
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class Echo(Step):
    """Add one late copy of the speech. The audio is not made longer."""

    kind = "echo"
    delay_ms: Annotated[Strength, Within(1, 5000)] = 60.0
    """How late the copy comes."""
    loss_db: Annotated[Strength, Within(0, 200)] = 25.0
    """How much weaker it is."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        gain, delay_line = np.float32(10 ** (-draw["loss_db"] / 20)), Fifo()
        delay_line.push(np.zeros(round(draw["delay_ms"] / 1000 * incoming.rate_hz), np.float32))

        def echoed(block: Samples) -> Samples:
            delay_line.push(block * gain)
            return block + delay_line.pop(len(block))

        return Pointwise(echoed)
