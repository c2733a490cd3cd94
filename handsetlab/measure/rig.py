"""Dividing out the loudspeaker, from an earlier measurement of it alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handsetlab.audio.filter_design import gain_grid_hz, minimum_phase
from handsetlab.audio.filters import Filter
from handsetlab.measure.results import (
    HarmonicCurve,
    MeasuredResponse,
    Measurement,
    ToneReading,
    TwoTone,
    response_near,
    rounded,
)
from handsetlab.measure.signals import SPEAKING_DB
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.results import RESULTS_FILE, load_result
from handsetlab.runtime.writing import StrPath

# Two equal sources in phase add up to 6 dB.
EXPLAINS_WITHIN_DB = 6.0


@dataclass(frozen=True)
class Rig:
    """The loudspeaker and everything else that stands in each measurement but the handset.

    Every level that belongs to one input frequency moves by the rig's gain at that frequency, so
    harmonics and noise keep their distance from the fundamental. A reading of the rig that is at
    its floor still bounds its distortion, and counts like any other.
    """

    path: Path
    measured: Measurement

    def gain_db(
        self, frequency_hz: ArrayLike, input_db: float = SPEAKING_DB
    ) -> NDArray[np.float64]:
        """The rig's gain at the nearest level measured, held level beyond the sweep's ends."""
        return response_near(self.measured.responses, input_db).gain_at(frequency_hz)

    def filter(self, rate_hz: int) -> Filter:
        """The rig at 88 dB, with minimum phase: it turns a signal into what the handset heard."""
        gains = 10 ** (self.gain_db(gain_grid_hz(rate_hz, 4)) / 20)
        taps = np.fft.irfft(minimum_phase(gains))[: len(gains) - 1]
        return Filter(taps, int(np.argmax(np.abs(taps))), rate_hz)

    def divide_response(self, response: MeasuredResponse) -> MeasuredResponse:
        rig = response_near(self.measured.responses, response.input_db)
        count = np.searchsorted(response.frequency_hz, rig.frequency_hz[-1], "right")
        rig_db = rig.gain_at(response.frequency_hz[:count])
        return replace(
            response,
            frequency_hz=response.frequency_hz[:count],
            gain_db=rounded(response.gain_db[:count] - rig_db),
            noise_db=rounded(response.noise_db[:count] - rig_db),
        )

    def divide_tone(self, tone: ToneReading, handset: Sequence[MeasuredResponse]) -> ToneReading:
        """`handset` holds the divided responses, through which the rig's harmonics have passed."""
        own = _at_level(
            [t for t in self.measured.tones if t.frequency_hz == tone.frequency_hz], tone
        )
        rig_db = float(self.gain_db(tone.frequency_hz, tone.input_db))
        explains = [False] * len(tone.harmonics_db)
        if own:
            rig_db = own.fundamental_db - own.input_db
            for at in range(min(len(explains), len(own.harmonics_db))):
                passed_db = _gain(handset, (at + 2) * tone.frequency_hz, tone.input_db)
                passed_db -= _gain(handset, tone.frequency_hz, tone.input_db)
                expected_db = own.harmonics_db[at] - own.fundamental_db + passed_db
                found_db = tone.harmonics_db[at] - tone.fundamental_db
                explains[at] = tone.reading_db(at + 2) is not None and bool(
                    found_db <= expected_db + EXPLAINS_WITHIN_DB
                )
        return replace(
            tone,
            fundamental_db=round(tone.fundamental_db - rig_db, 3),
            harmonics_db=rounded(np.subtract(tone.harmonics_db, rig_db)),
            noise_floor_db=round(tone.noise_floor_db - rig_db, 3),
            rig_explains=explains,
        )

    def divide_curve(
        self, curve: HarmonicCurve, handset: Sequence[MeasuredResponse]
    ) -> HarmonicCurve:
        inputs_hz = np.array(curve.frequency_hz)
        own = _at_level([c for c in self.measured.harmonic_curves if c.order == curve.order], curve)
        explains = np.zeros(len(inputs_hz), bool)
        if own and curve.order > 1:
            expected_db = np.interp(inputs_hz, own.frequency_hz, own.level_db, right=-np.inf)
            expected_db += _gain(handset, curve.order * inputs_hz, curve.input_db)
            explains = expected_db + EXPLAINS_WITHIN_DB >= curve.level_db
        return replace(
            curve,
            level_db=rounded(curve.level_db - self.gain_db(inputs_hz, curve.input_db)),
            rig_explains=(explains & np.array(curve.is_read)).tolist(),
        )

    def divide_two_tone(self, pair: TwoTone, handset: Sequence[MeasuredResponse]) -> TwoTone:
        alike = [p for p in self.measured.two_tones if p.frequencies_hz == pair.frequencies_hz]
        own = _at_level(alike, pair)
        heard_db = {p.name: p.level_db for p in own.products} if own else {}
        rig_db = self.gain_db(pair.frequencies_hz, pair.input_db)
        products = []
        for product in pair.products:
            expected_db = heard_db.get(product.name, -np.inf)
            expected_db += float(_gain(handset, product.frequency_hz, pair.input_db))
            explains = product.resolved and product.level_db <= expected_db + EXPLAINS_WITHIN_DB
            level_db = round(product.level_db - float(rig_db.mean()), 3)
            products.append(replace(product, level_db=level_db, rig_explains=explains))
        return replace(
            pair,
            fundamentals_db=rounded(pair.fundamentals_db - rig_db),
            products=products,
            noise_floor_db=round(pair.noise_floor_db - float(rig_db.mean()), 3),
        )


def load_rig(path: StrPath) -> Rig:
    """The rig from the folder, or `results.json`, that `measure` or `analyse` wrote for it."""
    with concerning("--rig"):
        if Path(path).is_dir() and not (Path(path) / RESULTS_FILE).exists():
            raise HandsetlabError(f"{path}: holds no results. Run `analyse` on the rig's takes.")
        measured = load_result(path, Measurement)
        if not measured.responses:
            raise HandsetlabError(f"{path}: holds no sweeps. Measure the rig with its sweeps.")
        if measured.rig:
            raise HandsetlabError(
                f"{path}: already has a rig divided out. Give a measurement of the rig alone."
            )
    return Rig(Path(path), measured)


def _gain(
    responses: Sequence[MeasuredResponse], frequency_hz: ArrayLike, input_db: float
) -> NDArray[np.float64]:
    if not responses:
        return np.zeros(np.shape(frequency_hz))
    return response_near(responses, input_db).gain_at(frequency_hz)


AtLevel = TypeVar("AtLevel", ToneReading, HarmonicCurve, TwoTone)


def _at_level(readings: Sequence[AtLevel], like: AtLevel) -> AtLevel | None:
    """The rig's reading at the same level, since distortion at another says little."""
    return next((own for own in readings if abs(own.input_db - like.input_db) < 0.5), None)
