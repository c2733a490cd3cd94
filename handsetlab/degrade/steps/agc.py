import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated

import numpy as np

from handsetlab.audio.levels import decibels
from handsetlab.audio.processors import Framed, Processor
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import HOP_S
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class AutomaticGain(Step):
    """Automatic gain control, which steers the level of the speech towards a target.

    The gain starts at 0 dB. It falls quickly on loud speech, and rises slowly on quiet speech.
    """

    kind = "agc"
    target_dbov: Annotated[Strength, Within(-80, 0)] = -20.0
    """The level to steer towards."""
    max_gain_db: Annotated[Strength, Within(0, 80)] = 12.0
    """The most that the gain may rise or fall."""
    attack_ms: Annotated[Strength, Within(1, 60_000)] = 50.0
    """The time constant with which the gain falls."""
    release_ms: Annotated[Strength, Within(1, 60_000)] = 1000.0
    """The time constant with which the gain rises."""
    gate_dbov: Annotated[Strength, Within(-200, 0)] = -50.0
    """While the input is under this level, the gain holds still."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        hop = round(HOP_S * incoming.rate_hz)
        return Framed(_GainControl(hop, draw), hop, incoming.rate_hz)


class _GainControl:
    """Takes whole hops. A frame is two of them, and its gain is reached as it ends."""

    def __init__(self, hop: int, draw: Draw) -> None:
        self._hop, self._ramp = hop, np.arange(hop, dtype=np.float32) / hop
        self._attack, self._release = (
            -math.expm1(-1000 * HOP_S / draw[name]) for name in ("attack_ms", "release_ms")
        )
        self._target_dbov, self._gate_dbov = draw["target_dbov"], draw["gate_dbov"]
        self._limit_db: float = draw["max_gain_db"]
        self._gain_db, self._last_hop = 0.0, np.zeros((2, 0))
        self._range_db = draw["gain_range_db"] = [0.0, 0.0]

    def __call__(self, samples: Samples) -> Samples:
        hops = samples.reshape(-1, self._hop)
        gains_db = list(accumulate(self._levels_dbov(hops), self._follow, initial=self._gain_db))
        # The very first hop ends no frame.
        gains_db = gains_db[:1] * (len(hops) + 1 - len(gains_db)) + gains_db
        self._gain_db = gains_db[-1]
        self._range_db[:] = min(self._range_db + gains_db), max(self._range_db + gains_db)
        gains = (10 ** (np.array(gains_db)[:, None] / 20)).astype(np.float32)
        out: Samples = (gains[1:] - gains[:-1]) * self._ramp
        out += gains[:-1]
        out *= hops
        return out.ravel()

    def _levels_dbov(self, hops: Samples) -> list[float]:
        """Each frame's variance, so that a DC offset neither opens the gate nor sets the gain."""
        sums = np.hstack([self._last_hop, [hops.sum(axis=1), np.vecdot(hops, hops)]])
        self._last_hop = sums[:, -1:]
        mean, power = (sums[:, 1:] + sums[:, :-1]) / (2 * self._hop)
        return list(decibels(power - mean**2).tolist())

    def _follow(self, gain_db: float, level_dbov: float) -> float:
        if level_dbov < self._gate_dbov:
            return gain_db
        wanted_db = min(max(self._target_dbov - level_dbov, -self._limit_db), self._limit_db)
        short_db = wanted_db - gain_db
        return float(gain_db + short_db * (self._release if short_db > 0 else self._attack))
