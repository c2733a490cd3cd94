from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated

from handsetlab.audio.processors import Processor
from handsetlab.audio.signal import Band
from handsetlab.degrade.codecs.catalogue import find_coder
from handsetlab.degrade.codecs.coder import Coder, Settings
from handsetlab.degrade.codecs.transmission import transmission
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.steps.packet_loss import PacketLoss
from handsetlab.degrade.strength import Normal, Strength, Uniform, Within
from handsetlab.runtime.errors import UsageError, concerning


@dataclass(frozen=True, kw_only=True)
class Codec(Step):
    """Encode and decode the speech with a real codec.

    The step resamples to the codec's rate and back, and removes the codec's delay, so the output
    has the input's rate, length and timing. A `packet-loss` step straight after this one takes away
    the codec's own packets.
    """

    kind = "codec"
    codec: str
    """The codec's name, such as `ulaw`, `gsm`, `amr-nb` or `opus`."""
    bitrate_kbps: Annotated[Strength, Within(4.75, 320)] | None = None
    """The bit rate, by default the codec's usual one. For a codec with a list of rates, a range
    draws evenly from those inside it."""
    dtx: bool = False
    """Whether to send nothing in pauses, where the far end then hears comfort noise."""
    fec: bool = False
    """Whether Opus adds forward error correction, from which a lost frame is rebuilt."""

    @property
    def _coder(self) -> type[Coder]:
        return find_coder(self.codec)

    def validate(self) -> None:
        with concerning("codec"):
            coder = self._coder
        with concerning(f"bitrate_kbps: {self.codec}"):
            lowest_kbps = min(self._bitrates())
        if self.dtx and coder.stores:
            raise UsageError(f"dtx: {self.codec} stores recordings, and has no DTX. Leave it out.")
        if self.fec and coder.lowest_fec_kbps is None:
            raise UsageError(f"fec: {self.codec} has no forward error correction; only opus has.")
        if self.fec and lowest_kbps < (coder.lowest_fec_kbps or 0):
            raise UsageError(
                f"fec: at {lowest_kbps:g} kbit/s, {self.codec} has no room for error correction "
                f"and would leave it out. Raise bitrate_kbps to {coder.lowest_fec_kbps:g} or more."
            )

    def _bitrates(self) -> Sequence[float]:
        """The bit rates that may be drawn; for a codec that takes any, the ends of their span."""
        coder, asked = self._coder, self.bitrate_kbps
        offered = sorted(coder.bitrate_range_kbps or coder.bitrates_kbps)
        match asked:
            case None:
                return coder.bitrates_kbps[:1]
            case Normal() if not coder.bitrate_range_kbps:
                return offered
            case Normal(mean, _):
                bitrates = [mean]
            case Uniform(low, high) if not coder.bitrate_range_kbps:
                if inside := [kbps for kbps in offered if low <= kbps <= high]:
                    return inside
                raise UsageError(
                    f"runs at {_listed(offered)} kbit/s, none from {low:g} to {high:g}."
                )
            case Uniform(low, high):
                bitrates = [low, high]
            case _:
                bitrates = list(asked) if isinstance(asked, tuple) else [asked]
        for kbps in bitrates:
            _require_bitrate(coder, kbps)
        return bitrates

    def check(self) -> None:
        with concerning(self.codec):
            _try_out(self._coder)

    def passband_hz(self) -> Band | None:
        return self._coder.passband_hz(min(self._bitrates()), self.fec)

    def draw(self, draw: Draw) -> None:
        draw["codec"] = self.codec
        super().draw(draw)
        coder, bitrates = self._coder, self._bitrates()
        kbps = draw.values.get("bitrate_kbps", bitrates[0])
        if coder.bitrate_range_kbps:
            low, high = coder.bitrate_range_kbps
            kbps = min(max(kbps, low, (coder.lowest_fec_kbps or 0) if self.fec else 0), high)
        elif isinstance(self.bitrate_kbps, Uniform):
            kbps = bitrates[int(draw.stream("mode").integers(len(bitrates)))]
        else:
            kbps = _nearest(bitrates, kbps)
        draw["bitrate_kbps"] = float(kbps)

    def joins(self, following: Step) -> bool:
        return isinstance(following, PacketLoss)

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        return self.open_joined(incoming, draw, ())

    def open_joined(
        self, incoming: Incoming, draw: Draw, joined: Sequence[tuple[Step, Draw]]
    ) -> Processor:
        kbps = draw["bitrate_kbps"]
        draw["rate_hz"] = self._coder.rate_for(incoming.rate_hz, kbps)
        coder = self._coder(Settings(draw["rate_hz"], kbps, self.dtx, self.fec, incoming.live))
        losses = ((step, drawn) for step, drawn in joined if isinstance(step, PacketLoss))
        return transmission(coder, incoming.rate_hz, draw, next(losses, None))


def _require_bitrate(coder: type[Coder], kbps: float) -> None:
    if coder.bitrate_range_kbps:
        low, high = coder.bitrate_range_kbps
        if not low <= kbps <= high:
            raise UsageError(f"runs at {low:g} to {high:g} kbit/s, not {kbps:g}.")
    elif kbps not in coder.bitrates_kbps:
        raise UsageError(f"runs at {_listed(sorted(coder.bitrates_kbps))} kbit/s, not {kbps:g}.")


def _nearest(bitrates: Sequence[float], kbps: float) -> float:
    return min(bitrates, key=lambda offered: abs(offered - kbps))


def _listed(bitrates: Sequence[float]) -> str:
    return " or ".join(f"{kbps:g}" for kbps in bitrates)


@cache
def _try_out(coder: type[Coder]) -> None:
    """Opening a coder loads its libraries."""
    coder(Settings(coder.rates_hz[0], coder.bitrates_kbps[0]))
