"""The options of the commands that use a sound card or the calibration signals."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from handsetlab.commands.options import numbers, option, words
from handsetlab.runtime.errors import UsageError, refuse_unused

if TYPE_CHECKING:
    from handsetlab.measure.card.soundcard import SoundCard
    from handsetlab.measure.signals import Signal

Device = Annotated[str | None, option("The sound card, by name or number: see `devices`.", "D")]
Through = Annotated[str | None, option("A chain to simulate, in place of a sound card.", "C")]
InputDevice = Annotated[str | None, option("Record on this card.  [default: --device]", "D")]
OutputDevice = Annotated[str | None, option("Play on this card.  [default: --device]", "D")]
InputChannel = Annotated[int, option("The card's input, from 1.", "N", min=1)]
OutputChannel = Annotated[int, option("The card's output, from 1.", "N", min=1)]
CardRate = Annotated[
    int | None, option("The card's sample rate.  [default: one that it takes]", "HZ", min=8000)
]
Buffer = Annotated[
    float | None, option("The card's buffer; more cures dropouts.  [default: the driver's]", "MS")
]
Calibrate = Annotated[
    bool, typer.Option("--calibrate", help="First set the level against a sound level meter.")
]
MeterDb = Annotated[float | None, option("What your meter read for the 88 dB tone.", "DB")]

FREQUENCIES, LEVELS = "400,675,1000", "68,78,88,98,108"
Frequencies = Annotated[str, option("The tones, in Hz.", "HZ,...")]
Levels = Annotated[str, option("The levels, in dB SPL.", "DB,...")]
Only = Annotated[
    str | None,
    option("Some of: tone, twotone, sweep, expsweep, marker, sweep4s, noise, probe.", "KIND,..."),
]
Rig = Annotated[Path | None, option("A measurement of the rig alone, to divide out.", "DIR")]
Notes = Annotated[str | None, option("Your notes on the set-up, kept with the results.", "TEXT")]


def chosen_signals(frequencies: str, levels: str, only: str | None) -> "list[Signal]":
    from handsetlab.measure.signals import FREQUENCIES_HZ, KINDS, calibration_signals

    kinds = (
        KINDS if only is None else [w if w in KINDS else w.removesuffix("s") for w in words(only)]
    )
    tones_hz = numbers("--frequencies", frequencies)
    signals = calibration_signals(tones_hz, numbers("--levels", levels), kinds)
    if "tone" not in kinds:
        refuse_unused("--only has no tone", frequencies=set(tones_hz) != set(FREQUENCIES_HZ))
    return signals


def sides(
    device: str | None, input_device: str | None, output_device: str | None
) -> tuple[str | None, str | None]:
    """The devices to record on and to play on."""
    if input_device and output_device:
        refuse_unused("--input-device and --output-device name both sides", device=device)
    return input_device or device, output_device or device


def channel_opener(
    *,
    device: str | None,
    through: str | None,
    input_device: str | None,
    output_device: str | None,
    input_channel: int,
    output_channel: int,
    card_rate_hz: int | None,
    buffer_ms: float | None,
    calibrate: bool,
    meter_db: float | None,
) -> "Callable[[int], SoundCard | str]":
    """A function of the command's seed that opens the sound card, or gives the chain's name.

    A command calls it after its other checks, so that nobody calibrates only to be refused.
    """
    source, sink = sides(device, input_device, output_device)
    if through is not None:
        if source or sink or calibrate or meter_db is not None:
            raise UsageError("--through simulates, so it takes no device and no calibration.")
        refuse_unused(
            "--through uses no sound card",
            input_channel=input_channel != 1,
            output_channel=output_channel != 1,
            card_rate_hz=card_rate_hz,
            buffer_ms=buffer_ms is not None,
        )
        return lambda _: through
    if calibrate:
        refuse_unused("--calibrate asks for the meter's reading", meter_db=meter_db is not None)
    if not (source and sink):
        raise UsageError(
            "give --device for a sound card (or both --input-device and --output-device), or "
            "--through for a chain."
        )

    def opened(seed: int) -> "SoundCard":
        from handsetlab.measure.card import soundcard

        refuse_unused("only a chain draws random values", seed=seed)
        card = soundcard.SoundCard.open(
            source,
            sink,
            input_channel=input_channel,
            output_channel=output_channel,
            rate_hz=card_rate_hz,
            meter_db=meter_db,
            buffer_ms=buffer_ms,
        )
        return soundcard.calibrate(card, _ask) if calibrate else card

    return opened


def _ask(text: str) -> str:
    try:
        return input(f"{text} ")
    except EOFError:
        raise UsageError("--calibrate asks questions. In a script, give --meter-db.") from None
