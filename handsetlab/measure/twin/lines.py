"""Each utterance's own gain, spectral shape and noise level, and the twin that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.degrade.steps.twin import loudest_dbov
from handsetlab.degrade.twin.line import LINE_TERMS, Line
from handsetlab.degrade.twin.model import Twin
from handsetlab.degrade.twin.parts import RATE_HZ, Values
from handsetlab.measure.twin.loss import NEPER_DB
from handsetlab.measure.twin.material import Material
from handsetlab.measure.twin.model import Model
from handsetlab.measure.twin.noise import shaping, steady_levels_db
from handsetlab.measure.twin.solver import start
from handsetlab.measure.twin.takes import Take


@dataclass(frozen=True)
class MeasuredLine:
    line: Line
    peak_dbov: float


def measure_line(material: Material, model: Model, take: Take) -> MeasuredLine:
    """The line of a prepared take, from its first twenty seconds."""
    state = start(model.handset, material.targets([take.part(0, take.warm_up + 20 * RATE_HZ)]))
    shape_db = 2 * NEPER_DB * state.lines[0, :LINE_TERMS]
    [noise_db] = steady_levels_db(state, model.noise)
    line = Line(take.name, tuple(shape_db.round(3).tolist()), round(float(noise_db), 2))
    return MeasuredLine(line, _peak_dbov(material, take))


def _peak_dbov(material: Material, take: Take) -> float:
    return loudest_dbov(Audio(take.clean / material.input_gain, RATE_HZ))


def assemble(material: Material, model: Model, takes: Sequence[Take]) -> Twin:
    """The twin of a model that was fitted to these prepared takes, on one average line."""
    peaks = [_peak_dbov(material, take) for take in takes]
    handset, noise = model.matched or (model.handset, model.noise)
    return Twin(
        band_hz=material.setting.band_hz,
        seen_dbov=(round(min(peaks), 2), round(max(peaks), 2)),
        input_gain=material.input_gain,
        handset=handset,
        modulated=noise.modulated,
        steady=shaping(noise.steady),
    )


def with_lines(twin: Twin, measured: Sequence[MeasuredLine]) -> Twin:
    peaks = np.array([each.peak_dbov for each in measured])
    noises_db = np.array([each.line.noise_db for each in measured])
    twin = replace(twin, noise_slope=_sure_slope(peaks, noises_db))
    noises_db -= [twin.noise_shift_db(peak) for peak in peaks]
    shapes_db = np.array([each.line.shape_db for each in measured])
    lines = zip(measured, _shrunk(shapes_db, 0.25), _shrunk(noises_db, 0.4), strict=True)
    return replace(
        twin,
        lines=tuple(
            Line(each.line.name, tuple(shape.tolist()), float(noise))
            for each, shape, noise in lines
        ),
    )


def _shrunk(values_db: Values, error_db: float) -> Values:
    """Without the part of their spread that errors of measurement would give on a single line."""
    mean, spread = values_db.mean(axis=0), values_db.var(axis=0) + 1e-12
    return (mean + (values_db - mean) * np.sqrt(np.maximum(0, 1 - error_db**2 / spread))).round(3)


def _sure_slope(x: Values, y: Values) -> float:
    """The slope of y against x, from 0 to 1, if it is beyond chance."""
    if len(x) < 6 or x.std() < 0.5:
        return 0.0
    (slope, _), covariance = np.polyfit(x, y, 1, cov=True)
    return float(min(slope, 1)) if slope > max(0.3, 3 * np.sqrt(covariance[0, 0])) else 0.0
