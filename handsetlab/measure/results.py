"""What a measurement finds. Levels are on the scale where 0 dBov is 114 dB."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handsetlab.measure.signals import SPEAKING_DB
from handsetlab.runtime.results import Result


@dataclass(frozen=True, kw_only=True)
class ToneReading:
    """One steady tone. The lists run from the second harmonic to the last that was recorded.

    A harmonic `at_floor` is no higher than the whole band's noise. It is still a good reading if it
    is `resolved`: well clear of the noise at its own frequency. One that `rig_explains` is within
    6 dB of what the loudspeaker alone would give. `spread_db` is the fundamental's range over
    repeats.
    """

    frequency_hz: float
    input_db: float
    fundamental_db: float
    harmonics_db: list[float]
    at_floor: list[bool]
    noise_floor_db: float
    thd_pct: float
    resolved: list[bool] | None = None
    rig_explains: list[bool] | None = None
    takes: int = 1
    spread_db: float | None = None

    def level_db(self, order: int) -> float | None:
        """A harmonic's level, with the fundamental as 1; None if at the floor or out of band."""
        if order == 1:
            return self.fundamental_db
        heard = self.at_floor[order - 2 : order - 1] == [False]
        return self.harmonics_db[order - 2] if heard else None

    def reading_db(self, order: int) -> float | None:
        """Like `level_db`, but also for a harmonic that is resolved under the floor."""
        faint = order > 1 and (self.resolved or [])[order - 2 : order - 1] == [True]
        return self.harmonics_db[order - 2] if faint else self.level_db(order)


@dataclass(frozen=True, kw_only=True)
class MeasuredResponse:
    """The gain of the fundamental along a sweep, and the gain that noise alone would show."""

    input_db: float
    frequency_hz: list[float]
    gain_db: list[float]
    noise_db: list[float]
    takes: int = 1
    spread_db: float | None = None

    def gain_at(self, frequency_hz: ArrayLike) -> NDArray[np.float64]:
        return np.interp(np.asarray(frequency_hz, float), self.frequency_hz, self.gain_db)

    def clear_of_noise(self, margin_db: float) -> NDArray[np.bool_]:
        return np.subtract(self.gain_db, self.noise_db) > margin_db


@dataclass(frozen=True, kw_only=True)
class HarmonicCurve:
    """One harmonic's level against the input's frequency. Order 1 is the fundamental."""

    input_db: float
    order: int
    frequency_hz: list[float]
    level_db: list[float]
    at_floor: list[bool]
    resolved: list[bool] | None = None
    rig_explains: list[bool] | None = None

    @property
    def is_read(self) -> list[bool]:
        """Where the level is a good reading, over the floor or resolved under it."""
        return self.resolved or [not low for low in self.at_floor]


@dataclass(frozen=True, kw_only=True)
class Product:
    """A sum or difference tone, named like `f2-f1`."""

    name: str
    frequency_hz: float
    level_db: float
    at_floor: bool
    resolved: bool | None = None
    rig_explains: bool | None = None


@dataclass(frozen=True, kw_only=True)
class TwoTone:
    """Two tones at once, each sent 6 dB under `input_db`."""

    frequencies_hz: list[float]
    input_db: float
    fundamentals_db: list[float]
    products: list[Product]
    noise_floor_db: float


@dataclass(frozen=True, kw_only=True)
class Linearity:
    """How far the device is from linear, by three measures. Each is None where nothing shows it.

    `gain_change_db` is the largest change of a tone's gain across levels. `shape_change_db` is the
    largest RMS difference between two responses over 300-3400 Hz, once shifted onto each other.
    `harmonic_margin_db` is the least distance from a fundamental down to a harmonic.
    """

    linear: bool | None
    gain_change_db: float | None
    shape_change_db: float | None
    harmonic_margin_db: float | None
    harmonic_order: int | None = None
    harmonic_frequency_hz: float | None = None
    harmonic_input_db: float | None = None


@dataclass(frozen=True, kw_only=True)
class Recheck:
    """A tone played again after all the rest, and how much its level had changed by then."""

    frequency_hz: float
    input_db: float
    change_db: float


@dataclass(frozen=True, kw_only=True)
class Measurement(Result):
    """The result of `measure` and `analyse`.

    `problems` are recordings that could not be used, and `warnings` are doubts about the others.
    """

    name: str
    tones: list[ToneReading]
    responses: list[MeasuredResponse]
    harmonic_curves: list[HarmonicCurve]
    two_tones: list[TwoTone]
    linearity: Linearity
    simulated: bool = False
    calibrated: bool = False
    rig: str | None = None
    notes: str = ""
    latency_s: float | None = None
    drift_ppm: float | None = None
    frequency_shift_hz: float | None = None
    recheck: Recheck | None = None
    missing: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def response_near(
    responses: Sequence[MeasuredResponse], input_db: float = SPEAKING_DB
) -> MeasuredResponse:
    return min(responses, key=lambda response: abs(response.input_db - input_db))


def rounded(values: ArrayLike) -> list[float]:
    """Plain numbers, to a thousandth: finer than any reading, and short in a file."""
    return np.round(np.asarray(values, float), 3).tolist()
