"""Added sines: steady tones, beeps, mains hum and touch tones."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.gaussian import Sound
from handsetlab.audio.processors import Processor, Series, Timed
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import fade
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.parts.adding import AddedSound
from handsetlab.degrade.step import Draw
from handsetlab.degrade.steps.carrier import angle
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.limits import MAX_DURATION_S, MAX_RATE_HZ

# The keypad of ITU-T Q.23, row by row.
_KEYS = "123A456B789C*0#D"
KEYPAD_ROWS_HZ = np.array([697, 770, 852, 941])
KEYPAD_COLUMNS_HZ = np.array([1209, 1336, 1477, 1633])
_PUNCTUATION = re.compile(r"[-\s().]")
_USUAL_DBOV = -16.0  # -10 dBm0 on a G.711 line

Times = NDArray[np.float64]

# Long enough that a burst does not click, and short beside the 40 ms of the briefest key press.
_EDGE_S = 0.002
# A product of this size is too small for BLAS to start threads.
_ROW_SAMPLES, _ROWS_AT_ONCE = 256, 8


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
        (phase,) = _drawn_phases(1, incoming.rate_hz, draw)
        power = 0.5

        def sine(times_s: Times) -> Samples:
            return np.sin(angle(draw["frequency_hz"] * times_s) + phase)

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
        phases = _drawn_phases(self.harmonics, incoming.rate_hz, draw)
        amplitudes = np.array([(1 if k % 2 else even) / k for k in range(1, len(phases) + 1)])
        hum = _Harmonics(amplitudes, phases, draw["frequency_hz"] / incoming.rate_hz)
        return hum, float(amplitudes @ amplitudes) / 2


def _drawn_phases(harmonics: int, rate_hz: int, draw: Draw) -> list[float]:
    """A phase for each harmonic of the drawn frequency that lies under the Nyquist frequency."""
    require_below_nyquist(draw["frequency_hz"], rate_hz, "Lower frequency_hz.")
    count = min(harmonics, math.ceil(rate_hz / 2 / draw["frequency_hz"]) - 1)
    draw["phases_rad"] = draw.rng.uniform(0, 2 * np.pi, count).tolist()
    return draw["phases_rad"]


class _Harmonics(Sound):
    """The sum over k of a[k] sin(2 pi k f n + phase[k]), with f in cycles a sample.

    By sin(u + v) = sin u cos v + cos u sin v, with u at the start of a row of samples and v along
    it, this is a matrix product, which takes a tenth of the time of the sines themselves.
    """

    def __init__(self, amplitudes: Times, phases: Sequence[float], frequency: float) -> None:
        super().__init__()
        self._amplitudes = np.tile(amplitudes, 2).astype(np.float32)
        self._phases, self._rows = np.array(phases, np.float32), 0
        self._frequencies = frequency * np.arange(1, len(phases) + 1)
        along = angle(np.outer(self._frequencies, np.arange(_ROW_SAMPLES)))
        self._along = np.vstack([np.cos(along), np.sin(along)])

    def make(self, count: int) -> Samples:
        first = self._rows
        self._rows += _ROWS_AT_ONCE * math.ceil(count / (_ROWS_AT_ONCE * _ROW_SAMPLES))
        starts = _ROW_SAMPLES * np.arange(first, self._rows)
        at_start = angle(np.outer(starts, self._frequencies)) + self._phases
        weights = np.hstack([np.sin(at_start), np.cos(at_start)]) * self._amplitudes
        return (weights.reshape(-1, _ROWS_AT_ONCE, len(self._along)) @ self._along).ravel()


@dataclass(frozen=True, kw_only=True)
class Dtmf(AddedSound):
    """Add the touch tones of ITU-T Q.23.

    The level, by default -16 dBov, is that of a pair of tones while it sounds. The audio is never
    made longer, so the log's `digits` has only the keys that fit in it.

    Decoders refuse a pair that is far from level, so the default twist allows for the send curve of
    a handset that follows, which favours the higher tone. A real keypad bypasses the microphone.
    For that, put this step after the handset, with `twist_db = 2`.
    """

    kind = "dtmf"
    digits: str
    """The keys to dial, such as `"0800 123#"`."""
    start_s: Annotated[Strength, Within(0, MAX_DURATION_S)] = 0.0
    """When the first key is pressed."""
    duration_s: Annotated[Strength, Within(0.01, 60)] = 0.1
    """How long each key sounds."""
    gap_s: Annotated[Strength, Within(0, 60)] = 0.1
    """The silence between two keys."""
    twist_db: Annotated[Strength, Within(-20, 20)] = -3.0
    """The level of a key's higher tone over its lower one."""

    def __post_init__(self) -> None:
        if self.snr_db is None and self.level_dbov is None:
            object.__setattr__(self, "level_dbov", _USUAL_DBOV)
        super().__post_init__()

    @property
    def _dialled(self) -> str:
        return _PUNCTUATION.sub("", self.digits).upper()

    def validate(self) -> None:
        super().validate()
        if not self._dialled or not set(self._dialled) <= set(_KEYS):
            raise UsageError(f"digits: a keypad has 0 to 9, *, # and A to D, not '{self.digits}'.")

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        starts_s = np.arange(len(self._dialled)) * (draw["duration_s"] + draw["gap_s"])
        ends = np.rint((draw["start_s"] + starts_s + draw["duration_s"]) * incoming.rate_hz)
        draw["digits"] = ""

        def log_keys(block: Samples, start: int) -> Samples:
            """The log is a label, so it has only the keys that end before the audio does."""
            draw["digits"] = self._dialled[: np.searchsorted(ends, start + len(block), "right")]
            return block

        return Series(super().open(incoming, draw), Timed(log_keys))

    def sound(self, incoming: Incoming, draw: Draw) -> tuple[Sound, float]:
        rows, columns = np.divmod([_KEYS.index(key) for key in self._dialled], 4)
        low_hz, high_hz = KEYPAD_ROWS_HZ[rows], KEYPAD_COLUMNS_HZ[columns]
        require_below_nyquist(high_hz.max(), incoming.rate_hz, "Resample it to 8 kHz first.")
        period_s, twist = draw["duration_s"] + draw["gap_s"], 10 ** (draw["twist_db"] / 20)

        def dialling(times_s: Times) -> Times:
            elapsed_s = times_s - draw["start_s"]
            key = np.clip(elapsed_s // period_s, 0, len(rows) - 1).astype(np.intp)
            since_s = elapsed_s - key * period_s
            low, high = (np.sin(angle(hz[key] * since_s)) for hz in (low_hz, high_hz))
            return (low + twist * high) * burst(since_s, draw["duration_s"])

        return TimedSound(dialling, incoming.rate_hz), (1 + twist**2) / 2


class TimedSound(Sound):
    """A function of the time in seconds."""

    def __init__(self, function: Callable[[Times], NDArray[np.floating]], rate_hz: int) -> None:
        super().__init__()
        self._function, self._rate_hz, self._start = function, rate_hz, 0

    def make(self, count: int) -> Samples:
        start, self._start = self._start, self._start + count
        times_s = np.arange(start, self._start) / self._rate_hz
        return self._function(times_s).astype(np.float32, copy=False)


def burst(since_s: Times, duration_s: float) -> Times:
    """1 from 0 to `duration_s` and 0 outside, with soft edges inside, so that it does not click."""
    return fade(np.minimum(since_s, duration_s - since_s) / min(_EDGE_S, duration_s / 4))


def require_below_nyquist(frequency_hz: float, rate_hz: int, advice: str) -> None:
    if frequency_hz >= rate_hz / 2:
        raise HandsetlabError(f"audio at {rate_hz} Hz cannot hold {frequency_hz:g} Hz. {advice}")
