from dataclasses import dataclass
from typing import Annotated, Literal

from handsetlab.audio.processors import Processor
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.parts.concealment import Concealing, Method
from handsetlab.degrade.parts.losses import Losses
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

    @property
    def waveform_method(self) -> Method:
        """How gaps are filled where no decoder does it."""
        return self.conceal if self.conceal in ("repeat", "silence") else "pitch"

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        losses = Losses(draw, 1 / incoming.rate_hz, self.waveform_method)
        return Concealing(losses.take, incoming.rate_hz, self.waveform_method, losses.packet_units)
