from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from handsetlab.audio.filters import Filter
from handsetlab.degrade.parts.measured_response import at_rate, read_response, speech_gain
from handsetlab.degrade.parts.reverberation import room_response
from handsetlab.degrade.parts.sources import audio_files, drawn_file, read_once
from handsetlab.degrade.step import Draw, LinearStep
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import UsageError

_USUAL = {"rt60_s": 0.4, "direct_db": 5.0}
# Far from the talker, reflections that arrive together can be louder than the direct sound.
_DIRECT_SHARE = 0.25
_DIRECT_WIDTH_S = 0.001
_LEAD_IN_S = 0.0025
_CHECKED_FILES = 16


@dataclass(frozen=True, kw_only=True)
class Room(LinearStep):
    """Add the reverberation of a room.

    A room is made for each utterance from statistics, and not from geometry. The first reflection
    comes 5 to 8 ms after the direct sound, and the reflections thicken into noise. The decay lasts
    6% longer than `rt60_s` below 500 Hz, and 11% less from 8 kHz up. Of a measured response the
    first channel is used, and its first strong peak is taken as the direct sound.

    Either way, speech keeps its timing and, within about 1.5 dB, its level. The tail past the end
    of the file is cut off.
    """

    kind = "room"
    rt60_s: Annotated[Strength, Within(0.05, 5)] | None = None
    """The time in which sound dies away by 60 dB, by default 0.4 s."""
    direct_db: Annotated[Strength, Within(-20, 40)] | None = None
    """The energy of the direct sound over that of all the rest, by default 5 dB."""
    file: Path | None = None
    """In place of both, a measured impulse response, or a folder of them to draw from."""

    def validate(self) -> None:
        if self.file and (self.rt60_s is not None or self.direct_db is not None):
            raise UsageError(
                "a measured room has its own decay. Give file or rt60_s and direct_db."
            )

    def check(self) -> None:
        # Collections run to 60,000 responses. A bad one past these is named when it is drawn.
        for path in audio_files(self.file)[:_CHECKED_FILES] if self.file else ():
            _from_direct_sound(path)

    def design(self, rate_hz: int, draw: Draw) -> Filter:
        if self.file:
            path, draw["file"] = drawn_file(self.file, draw.rng.integers)
            return _measured_room(path, rate_hz)
        rt60_s, direct_db = (draw.values.setdefault(*usual) for usual in _USUAL.items())
        taps = room_response(rt60_s, direct_db, rate_hz, draw.rng)
        return Filter(taps / np.linalg.norm(taps), 0, rate_hz)


def _from_direct_sound(path: Path) -> Filter:
    """The response with time zero at its first strong peak, and without the silence before it."""
    stored = read_response(path)
    sizes = np.abs(stored.taps)
    onset = int(np.argmax(sizes >= _DIRECT_SHARE * sizes.max()))
    direct = onset + int(sizes[onset : onset + 1 + int(_DIRECT_WIDTH_S * stored.rate_hz)].argmax())
    first = max(0, direct - round(_LEAD_IN_S * stored.rate_hz))
    return Filter(stored.taps[first:], direct - first, stored.rate_hz)


@read_once
def _measured_room(path: Path, rate_hz: int) -> Filter:
    response = at_rate(_from_direct_sound(path), rate_hz)
    taps = (response.taps / speech_gain(response)).astype(np.float32)
    return Filter(taps, response.delay, rate_hz)
