from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np

from handsetlab.audio.envelopes import glide, recent_maximum
from handsetlab.audio.levels import decibels
from handsetlab.audio.processors import Processor, Series, Windowed
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within

_TICK_S = 0.01
# The gain moves over 30 ms, so that it does not click. The gate opens that much ahead of a sound.
_EASING = np.array([0.25, 0.5, 0.25])


@dataclass(frozen=True, kw_only=True)
class Gate(Step):
    """A noise gate, or downward expander, which turns the pauses down and leaves speech alone.

    Where the level is d dB under the threshold, the gain is -(ratio - 1) d dB, down to `range_db`
    at most. The level is the highest of the 10 ms stretches within the last `hold_ms` and the next
    10 ms. Audio with no speech in it is left as it is.
    """

    kind = "gate"
    threshold_db: Annotated[Strength, Within(-100, 20)] = -20.0
    """The level at which it starts to close, relative to the active level of the speech. Above 0,
    it widens the range of the speech itself."""
    ratio: Annotated[Strength, Within(1, 100)] = 3.0
    """How many dB the output falls for each dB that the input falls under the threshold."""
    range_db: Annotated[Strength, Within(0, 200)] = 40.0
    """The most that it takes away."""
    hold_ms: Annotated[Strength, Within(0, 2000)] = 40.0
    """How long it stays open after a sound."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        if (active_dbov := incoming.active_dbov) is None:
            return Series()
        draw["threshold_dbov"] = active_dbov + draw["threshold_db"]
        tick, held = round(_TICK_S * incoming.rate_hz), round(draw["hold_ms"] / 1000 / _TICK_S)
        gating = partial(_gated, tick, held, draw)
        return Windowed(gating, incoming.rate_hz, (held + 3) * tick, 3 * tick, tick)


def _gated(tick: int, held: int, draw: Draw, samples: Samples) -> Samples:
    # The variance leaves out a DC offset, which would hold the gate open.
    powers = np.append(samples.reshape(-1, tick).var(axis=1), 0)
    levels_dbov = decibels(recent_maximum(powers, held + 3)[1:])
    losses_db = (draw["ratio"] - 1) * (draw["threshold_dbov"] - levels_dbov)
    gains = 10 ** (-losses_db.clip(0, draw["range_db"]) / 20)
    return samples * glide(np.convolve(gains, _EASING, "same"), tick, len(samples))
