"""The calibration signals. A signal's name says all that is needed to make it again."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.files import wav_bytes
from handsetlab.audio.gaussian import gaussian_noise
from handsetlab.audio.levels import FULL_SCALE_DB, sine_amplitude
from handsetlab.audio.signal import Audio
from handsetlab.audio.spectra import fade
from handsetlab.runtime.arguments import checked, checked_fields
from handsetlab.runtime.errors import UsageError, unknown
from handsetlab.runtime.folders import hold
from handsetlab.runtime.randomness import generator
from handsetlab.runtime.writing import StrPath

Kind = Literal["marker", "tone", "twotone", "sweep", "expsweep", "sweep4s", "noise", "probe"]
KINDS: tuple[Kind, ...] = get_args(Kind)
SWEEPS = ("sweep", "expsweep", "sweep4s")

RATE_HZ = 16_000
# The 1995 paper's tones and levels, of which the middle one is that of speech.
FREQUENCIES_HZ = (400.0, 675.0, 1000.0)
LEVELS_DB = (68.0, 78.0, 88.0, 98.0, 108.0)
SPEAKING_DB = 88.0
# The 1997 paper's, and where every weighting of a sound level meter agrees.
MARKER_HZ = 1000.0
# Every product up to the third order lies apart from the others and from the harmonics.
PAIR_HZ = (700.0, 1900.0)
# From mains hum to where resampling from 16 kHz is still flat.
FREQUENCY_LIMITS_HZ = (50, 6800)
# From about one step of 16 bits to just under a full-scale sine, which is 111 dB.
LEVEL_LIMITS_DB = (20, 110)
# Over an hour of playing.
MAX_TONES = 2000

# The 1995 paper's.
SWEEP_HZ = (10.0, 4000.0)
EXPSWEEP_HZ = (50.0, 4000.0)
# The time in which the frequency grows by e. The sweep is synchronised (Novak, Lotton and Simon,
# 2015) because this is a whole number of periods of its first frequency.
EXPSWEEP_RISE_S = 0.68

_DURATIONS_S: dict[Kind, float] = {
    "marker": 0.5,
    "tone": 1.5,
    "twotone": 1.0,
    "sweep": 2.0,
    "expsweep": EXPSWEEP_RISE_S * math.log(EXPSWEEP_HZ[1] / EXPSWEEP_HZ[0]),
    "sweep4s": 4.0,
    "noise": 5.0,
}
_FREQUENCY_COUNTS = {"marker": 1, "tone": 1, "twotone": 2}
# Keeps the ends from clicking.
_FADE_S = 0.005
_NUMBER = r"\d+(?:\.\d+)?"
NAME = re.compile(rf"({'|'.join(KINDS)})((?:_{_NUMBER}hz)*)_({_NUMBER})db", re.IGNORECASE)


@checked_fields
@dataclass(frozen=True)
class Signal:
    """One calibration signal.

    `level_db` is the RMS level, with two exceptions. Each tone of a `twotone` is 6 dB under it, so
    that the pair peaks as one tone does. For the `probe` it is the level of the loudest passages.
    """

    kind: Kind
    """A `tone` of 1.5 s gives harmonics and the noise floor, and a linear `sweep` from 10 to 4000
    Hz in 2 s gives the response, as in the 1995 paper. An exponential `expsweep` from 50 to 4000 Hz
    in 3 s gives harmonics against frequency, and a `twotone` gives sum and difference tones. The
    speech-like `probe` is what a twin is fitted to. A `marker` of 0.5 s, a `sweep4s` of 1 kHz a
    second and 5 s of white `noise` are the 1997 paper's signals for collecting."""
    level_db: float
    frequencies_hz: tuple[float, ...] = ()
    """One for a `tone` or a `marker`, two for a `twotone`, and none for the others."""

    def __post_init__(self) -> None:
        count = _FREQUENCY_COUNTS.get(self.kind, 0)
        if len(self.frequencies_hz) != count:
            raise UsageError(
                f"Signal: a {self.kind} takes {count} frequencies_hz, not "
                f"{len(self.frequencies_hz)}."
            )

    @property
    def name(self) -> str:
        """Its file's name, as in `tone_1000hz_088db`, `twotone_0700hz_1900hz_088db`,
        `marker_1000hz_088db`, `expsweep_088db` or `probe_108db`. `analyse` finds this anywhere in a
        recording's name, and takes several files of one signal for its repeats."""
        frequencies = "".join(f"_{frequency:04g}hz" for frequency in self.frequencies_hz)
        return f"{self.kind}{frequencies}_{self.level_db:03g}db"

    @property
    def duration_s(self) -> float:
        """How long it lasts."""
        return _DURATIONS_S.get(self.kind) or self.audio().duration_s

    def audio(self) -> Audio:
        """The signal at 16 kHz, which is the same at every call."""
        if self.kind == "probe":
            from handsetlab.measure.probe import speech_probe

            return speech_probe(RATE_HZ).scaled(self.level_db - LEVELS_DB[-1])
        times_s = np.arange(round(_DURATIONS_S[self.kind] * RATE_HZ)) / RATE_HZ
        if self.kind == "noise":
            # Users' recordings are of these very samples, so they must always be drawn this way.
            rng = generator(0, "calibration noise")
            noise = np.concatenate([gaussian_noise(rng, 1 << 16) for _ in range(2)])
            return Audio(noise[: len(times_s)], RATE_HZ).scaled(self.level_db - FULL_SCALE_DB)
        wave = np.sin(2 * np.pi * self._cycles(times_s)).mean(axis=0)
        ends = fade(np.minimum(times_s, times_s[::-1]) / _FADE_S)
        return Audio(sine_amplitude(self.level_db) * ends * wave, RATE_HZ)

    def _cycles(self, times_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """The phase of each component, in cycles, shaped (components, samples)."""
        if self.frequencies_hz:
            return np.outer(self.frequencies_hz, times_s)
        if self.kind == "expsweep":
            return EXPSWEEP_HZ[0] * EXPSWEEP_RISE_S * np.exp(times_s[None] / EXPSWEEP_RISE_S)
        low_hz, high_hz = SWEEP_HZ if self.kind == "sweep" else (0, SWEEP_HZ[1])
        hz_per_s = (high_hz - low_hz) / _DURATIONS_S[self.kind]
        return (low_hz * times_s + hz_per_s * times_s**2 / 2)[None]


MARKER = Signal("marker", SPEAKING_DB, (MARKER_HZ,))
SLOW_SWEEP = Signal("sweep4s", SPEAKING_DB)
NOISE = Signal("noise", SPEAKING_DB)


def signal_named(name: str) -> Signal | None:
    """The signal whose name stands somewhere in `name`, in any letter case."""
    found = NAME.search(name.lower())
    if not found:
        return None
    kind = next(kind for kind in KINDS if kind == found[1])
    frequencies_hz = tuple(map(float, re.findall(_NUMBER, found[2])))
    level_db = float(found[3])
    valid = (
        len(set(frequencies_hz)) == len(frequencies_hz) == _FREQUENCY_COUNTS.get(kind, 0)
        and _within(frequencies_hz, FREQUENCY_LIMITS_HZ)
        and _within([level_db], LEVEL_LIMITS_DB)
    )
    return Signal(kind, level_db, frequencies_hz) if valid else None


@checked
def calibration_signals(
    frequencies_hz: Sequence[float] = FREQUENCIES_HZ,
    levels_db: Sequence[float] = LEVELS_DB,
    kinds: Sequence[str] = KINDS,
) -> list[Signal]:
    """The signals of the chosen kinds, from quiet to loud. None is above the highest level."""
    frequencies = _checked("--frequencies", frequencies_hz, FREQUENCY_LIMITS_HZ, "Hz")
    levels = _checked("--levels", levels_db, LEVEL_LIMITS_DB, "dB")
    if len(frequencies) * len(levels) > MAX_TONES:
        raise UsageError(f"more than {MAX_TONES} tones. Give fewer --frequencies or --levels.")
    for kind in kinds or [""]:
        if kind not in KINDS:
            raise unknown("kind of signal", kind, KINDS)
    speaking_db = min(SPEAKING_DB, levels[-1])
    signals = [
        *(Signal("tone", level, (frequency,)) for level in levels for frequency in frequencies),
        *(Signal("twotone", level, PAIR_HZ) for level in levels),
        *(Signal("sweep", level) for level in levels),
        *(Signal("expsweep", level) for level in levels),
        *(Signal(s.kind, speaking_db, s.frequencies_hz) for s in (MARKER, SLOW_SWEEP, NOISE)),
        Signal("probe", min(LEVELS_DB[-1], levels[-1])),
    ]
    return sorted((s for s in signals if s.kind in kinds), key=lambda signal: signal.level_db)


@checked
def write_signals(
    folder: StrPath, signals: Sequence[Signal] | None = None, *, overwrite: bool = False
) -> list[Path]:
    """Write the signals, by default all of them, as WAV files."""
    chosen = calibration_signals() if signals is None else signals
    names = [f"{signal.name}.wav" for signal in chosen]
    with hold(folder, "signals", overwrite=overwrite, ours=_is_signal) as held:
        held.refuse(list(filter(held.is_users, names)))
        for name, signal in zip(names, chosen, strict=True):
            held.write(name, _wav(signal))
    return [Path(folder, name) for name in names]


def _is_signal(path: Path) -> bool:
    """Recordings have the signals' names, so only the content tells which this is."""
    signal = signal_named(path.name)
    return bool(signal and path.is_file() and path.read_bytes() == _wav(signal))


def _wav(signal: Signal) -> bytes:
    # A tone's rounding error repeats with it, and at 16 bits would pass for its harmonics.
    return wav_bytes(signal.audio(), "pcm24" if signal.kind == "tone" else "pcm16")


def _within(values: Sequence[float], limits: tuple[int, int]) -> bool:
    return all(limits[0] <= value <= limits[1] for value in values)


def _checked(
    option: str, values: Sequence[float], limits: tuple[int, int], unit: str
) -> list[float]:
    if not len(values) or not _within(values, limits):
        raise UsageError(f"{option}: give one or more from {limits[0]} to {limits[1]} {unit}.")
    # A name holds six digits, and must give back the very signal that it stands for.
    return sorted({round(float(value), 2) for value in values})
