"""Which packets of a call are lost."""

import numpy as np
from numpy.typing import NDArray

from handsetlab.degrade.step import Draw

Mask = NDArray[np.bool_]


class Losses:
    """The losses that a `packet-loss` step drew, told for each unit of `unit_s` in turn.

    A unit is a codec's frame or a sample, and a packet is a whole number of them. `conceal` is
    the method, for the log.
    """

    def __init__(self, draw: Draw, unit_s: float, conceal: str) -> None:
        self.packet_units = max(1, round(draw["packet_ms"] / 1000 / unit_s))
        self._draw, self._bursts = draw, list[list[int]]()
        self._packets = self._lost_packets = 0
        self._last_lost: bool | None = None
        self._untold: Mask = np.empty(0, np.bool_)
        draw.values.update(
            packet_ms=round(1000 * self.packet_units * unit_s, 6),
            conceal=conceal,
            packets=0,
            achieved_loss_pct=0.0,
            bursts=self._bursts,
        )

    def take(self, units: int) -> Mask:
        """Whether each of the next units is lost."""
        if units > len(self._untold):
            lost = self._next_packets(-((len(self._untold) - units) // self.packet_units))
            self._untold = np.concatenate([self._untold, lost.repeat(self.packet_units)])
        told, self._untold = self._untold[:units], self._untold[units:]
        return told

    def _next_packets(self, count: int) -> Mask:
        draw = self._draw
        rate, mean_burst = draw["loss_pct"] / 100, draw.values.get("burst_packets")
        lost = lost_packets(draw.rng, count, rate, mean_burst, self._last_lost)
        for packet in (self._packets + np.flatnonzero(lost)).tolist():
            if self._bursts and sum(self._bursts[-1]) == packet:
                self._bursts[-1][1] += 1
            else:
                self._bursts.append([packet, 1])
            self._lost_packets += 1
        self._last_lost = bool(lost[-1])
        self._packets += count
        draw["packets"] = self._packets
        draw["achieved_loss_pct"] = 100 * self._lost_packets / self._packets
        return lost


def lost_packets(
    rng: np.random.Generator,
    count: int,
    rate: float,
    mean_burst: float | None,
    last_lost: bool | None = None,
) -> Mask:
    """Gilbert's two-state chain with that loss rate and mean burst, from the last packet's state
    or else from its steady state.

    One number is drawn for each packet, so that with one seed a higher rate loses more of the
    same packets. Bursts too short to reach the rate are lengthened.
    """
    chances = rng.random(count)
    if mean_burst is None or rate in (0, 1):
        return chances < rate
    recover = min(1 / mean_burst, (1 - rate) / rate)
    loss_after = {None: rate, False: recover * rate / (1 - rate), True: 1 - recover}
    states = []
    for chance in chances.tolist():
        last_lost = chance < loss_after[last_lost]
        states.append(last_lost)
    return np.array(states, np.bool_)
