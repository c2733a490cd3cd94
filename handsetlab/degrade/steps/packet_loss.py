from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio
from handsetlab.degrade.codecs.coder import stream_of
from handsetlab.degrade.parts.concealment import CONCEALERS
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import UsageError

USUAL_PACKET_MS = 20.0


@dataclass(frozen=True, kw_only=True)
class PacketLoss(Step):
    """Lose `loss_pct` of the packets, in bursts of `burst_packets` on average or else one by one.

    Straight after a codec that conceals losses itself, `conceal = "auto"` leaves that to its
    decoder, and packets hold whole frames. Anywhere else it continues the pitch.
    """

    kind = "packet-loss"
    loss_pct: Annotated[Strength, Within(0, 100)]
    burst_packets: Annotated[Strength, Within(1, 1000)] | None = None
    packet_ms: Annotated[Strength, Within(2.5, 1000)] = USUAL_PACKET_MS
    conceal: Literal["auto", "pitch", "repeat", "silence", True, False] = "auto"

    def validate(self) -> None:
        if isinstance(self.conceal, bool):
            object.__setattr__(self, "conceal", "auto" if self.conceal else "silence")
        loss_pct, burst = self.loss_pct, self.burst_packets
        if isinstance(loss_pct, float) and isinstance(burst, float) and loss_pct < 100:
            shortest = loss_pct / (100 - loss_pct)
            if burst < shortest - 1e-9:
                raise UsageError(
                    f"bursts of {burst:g} packets cannot add up to {loss_pct:g}% of them. Raise "
                    f"burst_packets to {shortest:.3g} or more."
                )

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        stream = stream_of(audio) if self.conceal == "auto" else None
        unit_s = stream.coder.frame_s if stream else 1 / audio.rate_hz
        units = max(1, round(draw["packet_ms"] / 1000 / unit_s))
        count = -(-(len(stream.packets) if stream else len(audio)) // units)
        lost = lost_packets(
            draw.rng, count, draw["loss_pct"] / 100, draw.values.get("burst_packets")
        )
        bursts = np.flatnonzero(np.diff(lost, prepend=False, append=False)).reshape(-1, 2).tolist()
        method = "pitch" if self.conceal == "auto" else str(self.conceal)
        draw.values.update(
            packet_ms=round(1000 * units * unit_s, 6),
            conceal="decoder" if stream else method,
            packets=count,
            achieved_loss_pct=100 * float(lost.mean()),
            bursts=[[first, stop - first] for first, stop in bursts],
        )
        if not bursts:
            return audio
        if stream:
            return stream.without(np.repeat(lost, units), audio)
        samples = audio.samples.copy()
        for first, stop in bursts:
            end = min(stop * units, len(samples))
            CONCEALERS[method](samples, first * units, end, audio.rate_hz, units)
        return audio.with_samples(samples)


def lost_packets(
    rng: np.random.Generator, count: int, rate: float, mean_burst: float | None
) -> NDArray[np.bool_]:
    """Gilbert's two-state chain, begun in its steady state, with that loss rate and mean burst.

    One number is drawn for each packet, so that with one seed a higher rate loses more of the
    same packets. Bursts too short to reach the rate are lengthened.
    """
    chances = rng.random(count)
    if mean_burst is None or rate in (0, 1):
        return chances < rate
    recover = min(1 / mean_burst, (1 - rate) / rate)
    loss_after = (recover * rate / (1 - rate), 1 - recover)
    first, *rest = chances.tolist()
    states = accumulate(rest, lambda lost, chance: chance < loss_after[lost], initial=first < rate)
    return np.fromiter(states, np.bool_, count)
