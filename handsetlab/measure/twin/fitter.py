"""From material to twins: the linear one, the whole one, or one with only some of its parts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.degrade.steps.twin import loudest_dbov
from handsetlab.degrade.steps.twin_handset import Handset
from handsetlab.degrade.steps.twin_line import LINE_TERMS, Line
from handsetlab.degrade.steps.twin_model import Twin
from handsetlab.degrade.steps.twin_parts import RATE_HZ
from handsetlab.measure.twin.distance import match_spectra
from handsetlab.measure.twin.growth import STAGES, all_blocks, respanned
from handsetlab.measure.twin.linear import linear_handset
from handsetlab.measure.twin.material import Material
from handsetlab.measure.twin.noise import Noise, fit_noise, shaping, steady_levels_db
from handsetlab.measure.twin.solver import State, improve, start
from handsetlab.measure.twin.takes import Take
from handsetlab.measure.twin.touches import Touches
from handsetlab.runtime.progress import tracked

LEVEL, DISTORTION, MODULATED = PARTS = ("level dependence", "distortion", "modulated noise")
WORTH_KEEPING = 0.01
"""The least fall in held-out loss, in nepers of error power, for which a part is kept."""
_WORKING_S = 32.0
_NEPER_DB = 10 / np.log(10)


@dataclass(frozen=True)
class Choice:
    """A part that was tried, and by how much it lowered the error on the takes held out."""

    part: str
    gain_db: float
    kept: bool


@dataclass(frozen=True, eq=False)
class Model:
    """All that the utterances of a channel share."""

    handset: Handset
    noise: Noise
    choices: tuple[Choice, ...] = ()

    @property
    def parts(self) -> tuple[str, ...]:
        handset = self.handset
        held = (handset.detectors or handset.touches, handset.curve, len(self.noise.colours))
        return tuple(part for part, present in zip(PARTS, held, strict=True) if present)


class _Chooser:
    """Judges handsets on the held-out takes, and remembers the best."""

    def __init__(self, material: Material, handset: Handset) -> None:
        self.best = start(handset, material.excerpts(material.choose, _WORKING_S))
        self.choices: list[Choice] = []

    def accepts(self, part: str, handset: Handset, margin: float = WORTH_KEEPING) -> bool:
        tried = self.best
        if handset is not tried.handset:
            tried = tried.with_handset(handset).with_lines_refitted(4)
        gain = self.best.loss - tried.loss
        self.choices.append(Choice(part, round(float(_NEPER_DB * gain), 3), gain > margin))
        if gain > margin:
            self.best = tried
        return gain > margin


class Fitter:
    def __init__(self, material: Material, seed: int = 0) -> None:
        self.material, self.seed = material, seed
        self._grown: dict[tuple[bool, bool], tuple[Handset, tuple[Choice, ...]]] = {}
        self._models: dict[frozenset[str], Model] = {}

    @cached_property
    def linear(self) -> State:
        material = self.material
        targets = material.excerpts(material.fit, _WORKING_S)
        return improve(start(linear_handset(material.response), targets), [], 3).centred()

    def model(self, parts: Collection[str] = PARTS) -> Model:
        if frozenset(parts) not in self._models:
            self._models[frozenset(parts)] = self._fit(parts)
        return self._models[frozenset(parts)]

    def _fit(self, parts: Collection[str]) -> Model:
        wanted = LEVEL in parts, DISTORTION in parts
        if wanted not in self._grown:
            self._grown[wanted] = self._grow(*wanted)
        handset, choices = self._grown[wanted]
        state = self._on_everything(handset).centred()
        noise = fit_noise(state, MODULATED in parts)
        if len(noise.colours):
            return Model(state.handset, noise, choices)
        return Model(*match_spectra(state, noise, self.seed), choices)

    def _on_everything(self, handset: Handset) -> State:
        return start(handset, self.material.targets([*self.material.fit, *self.material.choose]))

    def _grow(self, level: bool, distortion: bool) -> tuple[Handset, tuple[Choice, ...]]:
        state, material = self.linear, self.material
        if not (level or distortion):
            return state.handset, ()
        chooser = _Chooser(material, state.handset)
        stages = [stage for stage in STAGES if (distortion if stage.distorts else level)]
        for stage in tracked(stages, "fitting", len(stages)):
            if stage.applies(state.handset):
                grown = stage.grow(state)
                if grown is not state:
                    grown = grown.centred()
                if chooser.accepts(stage.name, grown.handset):
                    state = grown
        handset = state.handset
        if handset is self.linear.handset:
            return handset, tuple(chooser.choices)
        more = start(handset, material.excerpts(material.fit, 2.5 * _WORKING_S, turn=1))
        refined = improve(respanned(more), all_blocks(handset), 2).centred().handset
        if chooser.accepts("refinement on more speech", refined, 0):
            handset = refined
        touches = Touches(start(handset, material.targets(material.fit)))
        for name, bends in (("touches by level", False), ("bent touches", True)):
            if (bends and handset.curve) or (level and not bends):
                chooser.accepts(name, touches.solve(level, bends))
        handset = chooser.best.handset
        if handset.curve:
            peak = max(float(np.abs(take.clean).max()) for take in material.fit)
            handset = replace(handset, input_limit=2 * peak, oversample=2)
        return handset, tuple(chooser.choices)


@dataclass(frozen=True)
class MeasuredLine:
    line: Line
    peak_dbov: float


def measure_line(material: Material, model: Model, take: Take) -> MeasuredLine:
    """The line of a prepared take, from its first twenty seconds."""
    state = start(model.handset, material.targets([take.part(0, take.warm_up + 20 * RATE_HZ)]))
    shape_db = 2 * _NEPER_DB * state.lines[0, :LINE_TERMS]
    [noise_db] = steady_levels_db(state, model.noise)
    line = Line(take.name, tuple(shape_db.round(3).tolist()), round(float(noise_db), 2))
    return MeasuredLine(line, loudest_dbov(Audio(take.clean / material.input_gain, RATE_HZ)))


def assemble(material: Material, model: Model, measured: Sequence[MeasuredLine]) -> Twin:
    peaks = np.array([each.peak_dbov for each in measured])
    twin = Twin(
        band_hz=material.setting.band_hz,
        seen_dbov=(float(peaks.min()), float(peaks.max())),
        input_gain=material.input_gain,
        handset=model.handset,
        modulated=model.noise.modulated,
        steady=shaping(model.noise.steady),
    )
    if material.setting.one_line:
        return twin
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


def _shrunk(values_db: np.ndarray, error_db: float) -> np.ndarray:
    """Without the part of their spread that errors of measurement would give on a single line."""
    mean, spread = values_db.mean(axis=0), values_db.var(axis=0) + 1e-12
    return (mean + (values_db - mean) * np.sqrt(np.maximum(0, 1 - error_db**2 / spread))).round(3)


def _sure_slope(x: np.ndarray, y: np.ndarray) -> float:
    """The slope of y against x, from 0 to 1, if it is beyond chance."""
    if len(x) < 6 or x.std() < 0.5:
        return 0.0
    (slope, _), covariance = np.polyfit(x, y, 1, cov=True)
    return float(min(slope, 1)) if slope > max(0.3, 3 * np.sqrt(covariance[0, 0])) else 0.0
