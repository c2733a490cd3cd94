"""What a measurement finds. Levels are on the scale where 0 dBov is 114 dB."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handsetlab.measure.signals import SPEAKING_DB
from handsetlab.runtime.results import Result


@dataclass(frozen=True, kw_only=True)
class ToneReading:
    """One steady tone. Its lists run from the second harmonic to the tenth, or to 85% of the
    Nyquist frequency."""

    frequency_hz: float
    """The frequency that was played."""
    input_db: float
    """The level that was played."""
    fundamental_db: float
    """The level that came back. A tone that wavers, as with flutter or lost packets, is read
    together with its sidebands within 4% of its frequency."""
    harmonics_db: list[float]
    """The level of each harmonic."""
    at_floor: list[bool]
    """Whether each is no higher than `noise_floor_db`, or is not `resolved`."""
    noise_floor_db: float
    """The power over 300-3400 Hz, apart from the harmonics, while the tone sounds."""
    thd_pct: float
    """The total harmonic distortion, 100 sqrt((P2 + P3 + ...) / P1), over the resolved harmonics.
    """
    resolved: list[bool] | None = None
    """Whether each stands 12 dB over the noise at its own frequency. It is then a good reading,
    even under the floor."""
    rig_explains: list[bool] | None = None
    """Whether each is within 6 dB of the rig's own harmonic through the handset's response."""
    takes: int = 1
    """The number of repeats, whose readings are averaged."""
    spread_db: float | None = None
    """The fundamental's range over those repeats."""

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
    """The gain of the fundamental along a sweep at one level.

    The sweep is deconvolved, and its impulse response is windowed from 40 ms before the peak to 120
    ms after. Harmonics fall outside that window from about 150 Hz up.
    """

    input_db: float
    """The level that was played."""
    frequency_hz: list[float]
    """The frequencies of the two lists below."""
    gain_db: list[float]
    """The output level less the input level."""
    noise_db: list[float]
    """The gain that noise alone would show."""
    takes: int = 1
    """The number of repeats, whose readings are averaged."""
    spread_db: float | None = None
    """The median, over frequency, of the range of those repeats."""

    def gain_at(self, frequency_hz: ArrayLike) -> NDArray[np.float64]:
        """The gain in dB, joined by straight lines and held beyond the ends."""
        return np.interp(np.asarray(frequency_hz, float), self.frequency_hz, self.gain_db)

    def clear_of_noise(self, margin_db: float) -> NDArray[np.bool_]:
        """Where the gain stands more than `margin_db` over the noise."""
        return np.subtract(self.gain_db, self.noise_db) > margin_db


@dataclass(frozen=True, kw_only=True)
class HarmonicCurve:
    """One harmonic's level against the input's frequency, from the exponential sweep."""

    input_db: float
    """The level that was played."""
    order: int
    """Which harmonic it is, from 1 for the fundamental to 5."""
    frequency_hz: list[float]
    """The input's frequencies, at which the lists below are read."""
    level_db: list[float]
    """The harmonic's level."""
    at_floor: list[bool]
    """Where it is no higher than the whole band's noise, or is not `resolved`."""
    resolved: list[bool] | None = None
    """Where it stands 20 dB over the noise at its own frequency."""
    rig_explains: list[bool] | None = None
    """Where it is within 6 dB of what the rig alone would give."""

    @property
    def is_read(self) -> list[bool]:
        """Where the level is a good reading, over the floor or resolved under it."""
        return self.resolved or [not low for low in self.at_floor]


@dataclass(frozen=True, kw_only=True)
class Product:
    """A sum or difference tone. `at_floor`, `resolved` and `rig_explains` are as for a tone."""

    name: str
    """How it is made from the two tones, as in `f2-f1`."""
    frequency_hz: float
    """The frequency that this gives."""
    level_db: float
    """Its level."""
    at_floor: bool
    resolved: bool | None = None
    rig_explains: bool | None = None


@dataclass(frozen=True, kw_only=True)
class TwoTone:
    """Two tones at once, each sent 6 dB under `input_db`."""

    frequencies_hz: list[float]
    """The frequencies f1 and f2 that were played."""
    input_db: float
    fundamentals_db: list[float]
    """The levels at which they came back."""
    products: list[Product]
    """The tones of the second and third order that the device made of them."""
    noise_floor_db: float
    """The power over 300-3400 Hz, apart from all those tones."""


@dataclass(frozen=True, kw_only=True)
class Linearity:
    """How far the device is from linear, by three measures. Each is None where nothing shows it."""

    linear: bool | None
    """Whether gain and shape change by 1 dB at most, and every harmonic is 35 dB down. A harmonic
    under the floor counts if it moves with the level, as hum does not."""
    gain_change_db: float | None
    """The largest change of a tone's gain across levels."""
    shape_change_db: float | None
    """The largest RMS difference between two responses over 300-3400 Hz, once they are shifted onto
    each other."""
    harmonic_margin_db: float | None
    """The least distance from a fundamental down to a harmonic."""
    harmonic_order: int | None = None
    """Which harmonic that was, from 2."""
    harmonic_frequency_hz: float | None = None
    """The frequency of its tone."""
    harmonic_input_db: float | None = None
    """The level of its tone."""


@dataclass(frozen=True, kw_only=True)
class Recheck:
    """A tone of `frequency_hz` at `input_db`, played again after all the rest."""

    frequency_hz: float
    input_db: float
    change_db: float
    """How much louder it came back than at first."""


@dataclass(frozen=True, kw_only=True)
class Measurement(Result):
    """The result of `measure` and `analyse`. Levels are RMS, with 0 dBov at 114 dB."""

    name: str
    """What the report calls the device."""
    tones: list[ToneReading]
    """A reading for each tone at each level."""
    responses: list[MeasuredResponse]
    """The response at each level."""
    harmonic_curves: list[HarmonicCurve]
    """Each harmonic along the sweep at each level."""
    two_tones: list[TwoTone]
    """The sum and difference tones at each level."""
    linearity: Linearity
    """The verdict."""
    simulated: bool = False
    """Whether a chain stood in for the device."""
    calibrated: bool = False
    """Whether the levels were set against a sound level meter."""
    rig: str | None = None
    """The measurement that was divided out, at the nearest level. Responses are then relative to
    its microphone's."""
    notes: str = ""
    """Your notes on the set-up."""
    latency_s: float | None = None
    """The median delay of the recordings."""
    drift_ppm: float | None = None
    """How far the recorder's clock is off, which moves every tone by one ratio."""
    frequency_shift_hz: float | None = None
    """A shift of every tone by one amount, from 0.1 to 500 Hz, which is taken out of the sweeps.
    With tones of one frequency alone, an offset of under 0.1% counts as drift."""
    recheck: Recheck | None = None
    """Whether the gain held still during the run."""
    missing: list[str] = field(default_factory=list)
    """The signals that have no recording."""
    problems: list[str] = field(default_factory=list)
    """The recordings that could not be used, with the causes."""
    warnings: list[str] = field(default_factory=list)
    """Doubts about the others."""


def response_near(
    responses: Sequence[MeasuredResponse], input_db: float = SPEAKING_DB
) -> MeasuredResponse:
    return min(responses, key=lambda response: abs(response.input_db - input_db))


def rounded(values: ArrayLike) -> list[float]:
    """Plain numbers, to a thousandth: finer than any reading, and short in a file."""
    return np.round(np.asarray(values, float), 3).tolist()
