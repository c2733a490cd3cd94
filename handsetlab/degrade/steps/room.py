"""Reverberation, from a measured impulse response or a statistical one."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filters import Filter
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import fast_size, irfft, rfft
from handsetlab.degrade.parts.sources import audio_files, drawn_file, read_once
from handsetlab.degrade.step import Draw, LinearStep
from handsetlab.degrade.steps.fir import at_rate, read_response, speech_gain
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import UsageError

_USUAL = {"rt60_s": 0.4, "direct_db": 5.0}
# Far from the talker, reflections that arrive together can be louder than the direct sound.
_DIRECT_SHARE = 0.25
_DIRECT_WIDTH_S = 0.001
_LEAD_IN_S = 0.0025
_CHECKED_FILES = 16

# Our choices, for a furnished room. Air and soft surfaces absorb the highs sooner. The shares of
# rt60_s straddle 1, so that the whole band decays within a tenth of it at any sample rate.
_BANDS_HZ = (500, 2000, 4000, 8000)
_DECAY_SHARES = (1.06, 1.0, 0.92, 0.89)
_FIRST_REFLECTION_S = (0.005, 0.008)  # a path about 2 to 3 m longer than the direct one
_FIRST_DENSITY_PER_S = 700
_DOUBLED_DENSITY_S = 0.015
_ENDS_AFTER_DB = 75  # which lets Schroeder's integral follow the decay for all of 60 dB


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


def room_response(
    rt60_s: float, direct_db: float, rate_hz: int, rng: np.random.Generator
) -> Samples:
    """The direct sound as 1 in the first tap, then reverberation with `direct_db` less energy.

    It follows Polack's model (1988), noise under the envelope 10^(-3 t / rt60_s), with the sparse
    early reflections of a real room: their density grows with the square of time until they merge.
    """
    gap = math.ceil(rng.uniform(*_FIRST_REFLECTION_S) * rate_hz)
    length = math.ceil(_ENDS_AFTER_DB / 60 * rt60_s * rate_hz)
    size = fast_size(length)
    spectrum = rfft(_reflections(size, rate_hz, rng))
    bands = irfft(spectrum * _band_weights(size, rate_hz), size)[:, :length]
    nepers = -3 * math.log(10) / (rt60_s * rate_hz * np.array(_DECAY_SHARES))
    bands *= np.exp(np.outer(nepers.astype(np.float32), np.arange(length, dtype=np.float32)))
    tail = bands.sum(axis=0)
    tail *= math.sqrt(10 ** (-direct_db / 10) / float(tail.dot(tail)))
    response = np.zeros(gap + length, np.float32)
    response[0], response[gap:] = 1, tail
    return response


@lru_cache(maxsize=32)
def _band_weights(size: int, rate_hz: int) -> Samples:
    """Triangles that add up to 1, so that each reflection starts as one click."""
    hz = np.fft.rfftfreq(size, 1 / rate_hz)
    return np.array([np.interp(hz, _BANDS_HZ, peak) for peak in np.eye(len(_BANDS_HZ))], np.float32)


def _reflections(size: int, rate_hz: int, rng: np.random.Generator) -> Samples:
    """Clicks of random sign, one at a random place in each of a row of ever shorter slots.

    As in velvet noise, each carries its slot's energy, so the decay is as smooth where they are
    sparse as where every sample has one.
    """
    starts, widths = _slots(size, rate_hz)
    places, signs = rng.random((2, len(starts)), np.float32)
    clicks = np.zeros(size, np.float32)
    clicks[starts + (places * widths).astype(np.intp)] = np.copysign(np.sqrt(widths), signs - 0.5)
    return clicks


@lru_cache(maxsize=32)
def _slots(size: int, rate_hz: int) -> tuple[NDArray[np.intp], Samples]:
    times_s = np.arange(size) / rate_hz
    density = np.minimum(_FIRST_DENSITY_PER_S * (1 + (times_s / _DOUBLED_DENSITY_S) ** 2), rate_hz)
    starts = np.flatnonzero(np.diff((np.cumsum(density) // rate_hz), prepend=-1))
    return starts, np.diff(starts, append=size).astype(np.float32)
