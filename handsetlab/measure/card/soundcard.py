"""The sound card, with whatever is wired between its output and its input, as a channel."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from handsetlab.audio.filter_design import WIDE_SHARE, resample
from handsetlab.audio.signal import Audio, Samples
from handsetlab.measure.card.devices import Device, pairs_for
from handsetlab.measure.card.portaudio import (
    Side,
    Watchdog,
    first_that_works,
    found_among_devices,
    require_buffer,
    streaming,
)
from handsetlab.measure.signals import MARKER_HZ, SPEAKING_DB, Signal
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, UsageError

# About as finely as an amplifier's knob can be set. The rest is trimmed digitally.
METER_TOLERANCE_DB = 0.5
# The loudest signals leave no room to raise the output by more than the tolerance.
METER_LIMITS_DB = (SPEAKING_DB - METER_TOLERANCE_DB, 108.0)
_POLL_S = 0.01
# Cards flag the first few buffers while they settle, and only silence is played then.
SETTLING_S = 0.1


@dataclass(frozen=True, kw_only=True)
class SoundCard:
    """Plays audio and returns what came back meanwhile, at the card's rate and with its latency.

    Make one with `SoundCard.open("usb")`.
    """

    input: Device
    """The device that records."""
    output: Device
    """The device that plays."""
    input_channel: int
    """The channel that records, from 1."""
    output_channel: int
    """The channel that plays, from 1."""
    rate_hz: int
    """The rate of both sides."""
    meter_db: float | None = None
    """What a sound level meter at the handset read for the 88 dB tone. With it, the output is
    trimmed to make levels true, and without it they are nominal."""
    buffer_ms: float | None = None
    """The buffer to ask the driver for, in place of its own long one."""

    def __post_init__(self) -> None:
        require_buffer(self.buffer_ms)
        low_db, high_db = METER_LIMITS_DB
        if self.meter_db is not None and not low_db <= self.meter_db <= high_db:
            raise UsageError(
                f"--meter-db {self.meter_db:g}: only readings from {low_db:g} to {high_db:g} can "
                f"be trimmed. Set the amplifier so that the meter reads near {SPEAKING_DB:g}."
            )

    @classmethod
    @checked
    def open(
        cls,
        device: str | int,
        output_device: str | int | None = None,
        *,
        input_channel: int = 1,
        output_channel: int = 1,
        rate_hz: int | None = None,
        meter_db: float | None = None,
        buffer_ms: float | None = None,
    ) -> "SoundCard":
        """Find a card by name, or by the number of its input or its output.

        It also plays, unless `output_device` is given.
        """
        played = device if output_device is None else output_device
        pairs = found_among_devices(lambda devices: pairs_for(devices, device, played))
        (source, sink), rate_hz = first_that_works(
            [
                [(source, "input", input_channel), (sink, "output", output_channel)]
                for source, sink in pairs
            ],
            rate_hz,
        )
        return cls(
            input=source,
            output=sink,
            input_channel=input_channel,
            output_channel=output_channel,
            rate_hz=rate_hz,
            meter_db=meter_db,
            buffer_ms=buffer_ms,
        )

    @property
    def sides(self) -> list[Side]:
        """The device, direction and channel of the input, and then of the output."""
        return [
            (self.input, "input", self.input_channel),
            (self.output, "output", self.output_channel),
        ]

    @property
    def trim_db(self) -> float:
        """The gain that `meter_db` calls for."""
        return 0.0 if self.meter_db is None else SPEAKING_DB - self.meter_db

    def wiring(self) -> dict[str, Any]:
        """What takes must share to belong to one measurement."""
        return {
            "input": f"{self.input}, channel {self.input_channel}",
            "output": f"{self.output}, channel {self.output_channel}",
            "meter_db": self.meter_db,
        }

    def __call__(self, audio: Audio) -> Audio:
        """The recording is as long as `audio`, so end that with silence to allow for latency."""
        return self.play(audio)[0]

    def play(self, audio: Audio) -> tuple[Audio, bool]:
        """The recording, and whether the driver said that it lost samples."""
        samples = resample(audio.mono(), self.rate_hz, WIDE_SHARE).scaled(self.trim_db).samples
        if (peak := float(np.abs(samples).max(initial=0))) > 1:
            raise HandsetlabError(
                f"it would clip the card's output by {20 * np.log10(peak):.1f} dB. Choose a lower "
                "level, or turn the amplifier up and calibrate again."
            )
        transfer = _Transfer(self, samples)
        with streaming(self.sides, self.rate_hz, self.buffer_ms, transfer):
            watchdog = Watchdog()
            while transfer.position < len(samples):
                watchdog.check(transfer.position)
                time.sleep(_POLL_S)
        return Audio(transfer.recorded, self.rate_hz), transfer.flagged


class _Transfer:
    """The stream's callback. It runs on PortAudio's thread, where an exception would be lost."""

    def __init__(self, card: SoundCard, samples: Samples) -> None:
        self._card, self._samples = card, samples
        self.recorded = np.zeros_like(samples)
        self.position = 0
        self.flagged = False

    def __call__(self, heard: Samples, to_play: Samples, count: int, _: Any, status: Any) -> None:
        part = self._samples[self.position : self.position + count]
        to_play.fill(0)
        to_play[: len(part), self._card.output_channel - 1] = part
        self.recorded[self.position : self.position + count] = heard[
            : len(part), self._card.input_channel - 1
        ]
        if status and len(part) and self.position > SETTLING_S * self._card.rate_hz:
            self.flagged = True
        self.position += len(part)


def calibrate(card: SoundCard, ask: Callable[[str], str]) -> SoundCard:
    """Guide the user in setting the amplifier against a sound level meter.

    `ask` shows a text and returns the line that the user types.
    """
    tone = Signal("tone", SPEAKING_DB, (MARKER_HZ,)).audio()
    advice = "Turn the amplifier down, and put the meter where the handset's mouthpiece will be."
    while True:
        ask(f"{advice} Press Enter to play a {MARKER_HZ:g} Hz tone for a few seconds.")
        replace(card, meter_db=None)(tone.with_samples(np.tile(tone.samples, 3)))
        typed = re.search(r"\d+([.,]\d+)?", ask("What did the meter read, in dB?"))
        if not typed:
            advice = "That is not a number."
            continue
        reading_db = float(typed[0].replace(",", "."))
        off_db = SPEAKING_DB - reading_db
        if abs(off_db) <= METER_TOLERANCE_DB:
            ask("Calibrated. Put the handset in the meter's place, and press Enter.")
            return replace(card, meter_db=reading_db)
        advice = f"Turn the amplifier {'up' if off_db > 0 else 'down'} by {abs(off_db):.1f} dB."
