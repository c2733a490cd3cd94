import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.parts.adding import AddedSound
from handsetlab.degrade.parts.modulation import angle, sampled
from handsetlab.degrade.step import Draw
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.limits import MAX_RATE_HZ


@dataclass(frozen=True, kw_only=True)
class Tone(AddedSound):
    """Add a steady sine at a random phase."""

    kind = "tone"
    frequency_hz: Annotated[Strength, Within(1, MAX_RATE_HZ)]

    def sound(self, audio: Audio, draw: Draw) -> Samples:
        return _sines(audio, draw, draw["frequency_hz"], [1.0])


@dataclass(frozen=True, kw_only=True)
class Hum(AddedSound):
    """Add mains hum: `harmonics` lines, with line k at 1/k and even ones `even_db` from that."""

    kind = "hum"
    frequency_hz: Annotated[Strength, Within(10, 1000)] = 50.0
    harmonics: Annotated[int, Within(1, 100)] = 15
    even_db: Annotated[Strength, Within(-120, 20)] = -12.0

    def sound(self, audio: Audio, draw: Draw) -> Samples:
        even = 10 ** (draw["even_db"] / 20)
        amplitudes = [(1 if k % 2 else even) / k for k in range(1, self.harmonics + 1)]
        return _sines(audio, draw, draw["frequency_hz"], amplitudes)


def _sines(audio: Audio, draw: Draw, frequency_hz: float, amplitudes: list[float]) -> Samples:
    """The harmonics of `frequency_hz` that lie under the Nyquist frequency."""
    kept = amplitudes[: math.ceil(audio.rate_hz / 2 / frequency_hz) - 1]
    if not kept:
        raise HandsetlabError(
            f"audio at {audio.rate_hz} Hz cannot hold {frequency_hz:g} Hz. Lower frequency_hz."
        )
    phases = draw["phases_rad"] = draw.rng.uniform(0, 2 * np.pi, len(kept)).tolist()

    def total(times_s: np.ndarray) -> Samples:
        turn = angle(frequency_hz * times_s)
        lines = enumerate(zip(kept, phases, strict=True), start=1)
        return sum((size * np.sin(k * turn + phase) for k, (size, phase) in lines), 0 * turn)

    return sampled(total, audio)
