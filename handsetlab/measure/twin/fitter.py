"""From material to twins: the linear one, the whole one, or one with only some of its parts."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from handsetlab.degrade.twin.handset import Handset
from handsetlab.degrade.twin.parts import Values
from handsetlab.measure.twin.distance import match_spectra
from handsetlab.measure.twin.growth import all_blocks, respanned, stages
from handsetlab.measure.twin.held_out import held_out, passes
from handsetlab.measure.twin.linear import linear_handset, refined_output
from handsetlab.measure.twin.loss import NEPER_DB
from handsetlab.measure.twin.material import Material
from handsetlab.measure.twin.model import DISTORTION, LEVEL, MODULATED, PARTS, Choice, Model
from handsetlab.measure.twin.noise import fit_noise
from handsetlab.measure.twin.solver import State, improve, start
from handsetlab.measure.twin.touches import Touches
from handsetlab.runtime.progress import tracked

WORTH_KEEPING = 0.01
"""The least fall in held-out loss, in nepers of error power, for which a part is kept."""
_NOISE_WORTH_DB = 0.03
_WORKING_S = 26.0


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
        self._steady: dict[tuple[bool, bool], tuple[Model, Values]] = {}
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
        wanted, material = (LEVEL in parts, DISTORTION in parts), self.material
        if wanted not in self._steady:
            handset, choices = self._grow(*wanted)
            state = start(handset, material.targets(material.speech)).centred()
            noise = fit_noise(state)
            matched = match_spectra(state, noise, self.seed)
            self._steady[wanted] = Model(state.handset, noise, choices, matched), state.lines
        steady, lines = self._steady[wanted]
        if MODULATED not in parts:
            return steady
        state = State(steady.handset, material.targets(material.speech), lines)
        noisy = Model(steady.handset, fit_noise(state, modulated=True))
        likelier = noisy.noise.surprise < steady.noise.surprise - WORTH_KEEPING
        gain_db = self._unlikeness_db(steady) - self._unlikeness_db(noisy) if likelier else 0.0
        choice = Choice(MODULATED, round(gain_db, 3), gain_db > _NOISE_WORTH_DB)
        return replace(noisy if choice.kept else steady, choices=(*steady.choices, choice))

    def _unlikeness_db(self, model: Model) -> float:
        """The error, charged extra where two passes are not as far apart as one is from the real.

        Error alone would always favour less noise.
        """
        takes = self.material.choose
        found = held_out(self.material, takes, passes(self.material, takes, model, self.seed))
        return found.error_db + 2 * abs(found.error_db - found.repeat_db)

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
