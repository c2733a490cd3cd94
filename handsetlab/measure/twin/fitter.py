"""From material to twins: the linear one, the whole one, or one with only some of its parts."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from handsetlab.degrade.steps.twin_handset import Handset
from handsetlab.measure.twin.distance import match_spectra
from handsetlab.measure.twin.growth import all_blocks, respanned, stages
from handsetlab.measure.twin.linear import linear_handset, refined_output
from handsetlab.measure.twin.loss import NEPER_DB
from handsetlab.measure.twin.material import Material
from handsetlab.measure.twin.noise import Noise, fit_noise
from handsetlab.measure.twin.solver import State, improve, start
from handsetlab.measure.twin.touches import Touches
from handsetlab.runtime.progress import tracked

LEVEL, DISTORTION, MODULATED = PARTS = ("level dependence", "distortion", "modulated noise")
WORTH_KEEPING = 0.01
"""The least fall in held-out loss, in nepers of error power, for which a part is kept."""
_WORKING_S = 26.0


@dataclass(frozen=True)
class Choice:
    """A part that was tried, and by how much it lowered the error on the takes held out."""

    part: str
    gain_db: float
    kept: bool


@dataclass(frozen=True, eq=False)
class Model:
    """All that the utterances of a channel share.

    Lines are measured against `handset` and `noise`. What is played is `matched`, if there is one.
    """

    handset: Handset
    noise: Noise
    choices: tuple[Choice, ...] = ()
    matched: tuple[Handset, Noise] | None = None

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

    def prefers(self, handset: Handset, margin: float = 0.0) -> float:
        """The fall in loss with `handset`, which becomes the best if that is over `margin`."""
        if handset is self.best.handset:
            return 0.0
        tried = self.best.with_handset(handset).with_lines_refitted(4)
        gain = self.best.loss - tried.loss
        if gain > margin:
            self.best = tried
        return gain

    def accepts(self, part: str, handset: Handset) -> bool:
        gain = self.prefers(handset, WORTH_KEEPING)
        self.choices.append(Choice(part, round(float(NEPER_DB * gain), 3), gain > WORTH_KEEPING))
        return gain > WORTH_KEEPING


class Fitter:
    def __init__(self, material: Material, seed: int = 0) -> None:
        self.material, self.seed = material, seed
        self._grown: dict[tuple[bool, bool], tuple[Handset, tuple[Choice, ...]]] = {}
        self._models: dict[frozenset[str], Model] = {}

    @cached_property
    def linear(self) -> State:
        material = self.material
        targets = material.excerpts(material.fit, _WORKING_S)
        state = improve(start(linear_handset(material.response), targets), [], 2).centred()
        more = start(state.handset, material.excerpts(material.fit, 5 * _WORKING_S))
        return improve(state.with_handset(refined_output(more)), [], 2).centred()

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
        matched = None if len(noise.colours) else match_spectra(state, noise, self.seed)
        return Model(state.handset, noise, choices, matched)

    def _on_everything(self, handset: Handset) -> State:
        return start(handset, self.material.targets([*self.material.fit, *self.material.choose]))

    def _grow(self, level: bool, distortion: bool) -> tuple[Handset, tuple[Choice, ...]]:
        state = self.linear
        if not (level or distortion):
            return state.handset, ()
        chooser = _Chooser(self.material, state.handset)
        plan = stages(state, level, distortion)
        for stage in tracked(plan, "fitting", len(plan)):
            if stage.applies(state.handset):
                grown = stage.grow(state)
                if chooser.accepts(stage.name, grown.handset):
                    first = state is self.linear
                    state = grown.with_handset(self._refined(chooser)) if first else grown
        if state is not self.linear:
            self._finish(chooser, level)
        handset = chooser.best.handset
        if handset.curve:
            peak = max(float(np.abs(take.clean).max()) for take in self.material.fit)
            handset = replace(handset, input_limit=2 * peak, oversample=2)
        return handset, tuple(chooser.choices)

    def _refined(self, chooser: _Chooser) -> Handset:
        state = start(chooser.best.handset, self.material.targets(self.material.fit))
        chooser.prefers(refined_output(state))
        return chooser.best.handset

    def _finish(self, chooser: _Chooser, level: bool) -> None:
        """Go over the chosen parts with more of the speech, and try the touches."""
        material, handset = self.material, self._refined(chooser)
        more = start(handset, material.excerpts(material.fit, 2.5 * _WORKING_S, turn=1))
        chooser.prefers(improve(respanned(more), all_blocks(handset), 3).handset)
        touches = Touches(
            start(chooser.best.handset, material.excerpts(material.fit, 5 * _WORKING_S))
        )
        if level:
            chooser.accepts("touches by level", touches.solve(level, False))
        if handset.curve:
            chooser.accepts("bent touches", touches.solve(level, True))
