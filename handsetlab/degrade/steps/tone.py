import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.gaussian import Sound
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.parts.adding import AddedSound
from handsetlab.degrade.parts.modulation import angle
from handsetlab.degrade.parts.tones import TimedSound, Times, burst, require_below_nyquist
from handsetlab.degrade.step import Draw
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.limits import MAX_DURATION_S, MAX_RATE_HZ


@dataclass(frozen=True, kw_only=True)
class Tone(AddedSound):
    """Add a sine at a random phase, either steadily or as beeps.

    A beep's level is that while it sounds. The log's `achieved_dbov` is the mean over the whole
    file.
    """

    kind = "tone"
    frequency_hz: Annotated[Strength, Within(1, MAX_RATE_HZ)]
    """The frequency of the sine."""
    start_s: Annotated[Strength, Within(0, MAX_DURATION_S)] | None = None
    """When it starts."""
    duration_s: Annotated[float, Within(0.001, MAX_DURATION_S)] | None = None
    """How long a beep lasts. Without it, the sine is steady."""
    every_s: Annotated[float, Within(0.001, MAX_DURATION_S)] | None = None
    """The time from the start of one beep to the start of the next."""

    def validate(self) -> None:
        super().validate()
        if self.every_s and not 0 < (self.duration_s or 0) < self.every_s:
            raise UsageError("beeps that come every_s need a duration_s shorter than that.")

    def sound(self, incoming: Incoming, draw: Draw) -> tuple[Sound, float]:
        sine, power = _harmonics([1.0], incoming.rate_hz, draw)
        if self.start_s is None and self.duration_s is None:
            return TimedSound(sine, incoming.rate_hz), power

        def beeps(times_s: Times) -> Times:
            since_s = times_s - draw.values.get("start_s", 0)
            if self.every_s:
                since_s = np.fmod(since_s, self.every_s)
            return sine(times_s) * burst(since_s, self.duration_s or math.inf)

        return TimedSound(beeps, incoming.rate_hz), power


@dataclass(frozen=True, kw_only=True)
class Hum(AddedSound):
    """Add mains hum, in which harmonic k has the amplitude 1/k."""

    kind = "hum"
    frequency_hz: Annotated[Strength, Within(10, 1000)] = 50.0
    """The frequency of the mains."""
    harmonics: Annotated[int, Within(1, 100)] = 15
    """How many harmonics there are, counting the fundamental."""
    even_db: Annotated[Strength, Within(-120, 20)] = -12.0
    """A further gain for the even harmonics."""

    def sound(self, incoming: Incoming, draw: Draw) -> tuple[Sound, float]:
        even = 10 ** (draw["even_db"] / 20)
        amplitudes = [(1 if k % 2 else even) / k for k in range(1, self.harmonics + 1)]
        hum, power = _harmonics(amplitudes, incoming.rate_hz, draw)
        return TimedSound(hum, incoming.rate_hz), power


def _harmonics(
    amplitudes: Sequence[float], rate_hz: int, draw: Draw
) -> tuple[Callable[[Times], Samples], float]:
    """The harmonics of the drawn frequency that lie under the Nyquist one, and their power."""
    frequency_hz = draw["frequency_hz"]
    require_below_nyquist(frequency_hz, rate_hz, "Lower frequency_hz.")
    kept = amplitudes[: math.ceil(rate_hz / 2 / frequency_hz) - 1]
    phases = draw["phases_rad"] = draw.rng.uniform(0, 2 * np.pi, len(kept)).tolist()

    def total(times_s: Times) -> Samples:
        turn = angle(frequency_hz * times_s)
        lines = enumerate(zip(kept, phases, strict=True), start=1)
        return sum((size * np.sin(k * turn + phase) for k, (size, phase) in lines), 0 * turn)

    return total, sum(size**2 for size in kept) / 2
