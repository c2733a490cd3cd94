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
    """Lose packets of speech, and conceal the gaps as a receiver does.

    Straight after a codec that conceals losses itself, `auto` takes the packets away before the
    decoder. The codec bridges the gap, and its state suffers afterwards as in a real call. Anywhere
    else `auto` is `pitch`, which loops the last one to three pitch periods and fades them from 10
    ms to silence at 60 ms. That follows G.711 Appendix I at any rate, but is not bit-exact with it.

    Short bursts cannot add up to a very high rate of loss. Fixed numbers that ask for that are
    refused, and drawn ones get longer bursts. The log has the method that was used,
    `achieved_loss_pct`, and `bursts` as first packet and length.
    """

    kind = "packet-loss"
    loss_pct: Annotated[Strength, Within(0, 100)]
    """The share of packets that is lost in the long run."""
    burst_packets: Annotated[Strength, Within(1, 1000)] | None = None
    """The mean length of a burst, by Gilbert's two-state model. Without it, losses are
    independent."""
    packet_ms: Annotated[Strength, Within(2.5, 1000)] = USUAL_PACKET_MS
    """The length of a packet. It is rounded to whole frames when a decoder conceals."""
    conceal: Literal["auto", "pitch", "repeat", "silence", True, False] = "auto"
    """How a gap is filled. `repeat` plays the last packet again; true is `auto`, and false is
    `silence`."""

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
