"""Model selection: a handset grows part by part, and keeps what lowers the validation loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from handsetlab.degrade.twin.blocks import Curve, LevelDetector
from handsetlab.degrade.twin.handset import Handset
from handsetlab.fit.twin import growth
from handsetlab.fit.twin.batches import Batch, memory_of
from handsetlab.fit.twin.frames import NEPER_DB
from handsetlab.fit.twin.growth import Probed
from handsetlab.fit.twin.optimiser import OUTPUT, loss_of, optimised, optimum
from handsetlab.fit.twin.passages import Split
from handsetlab.fit.twin.response import LONG, SHORT, with_fitted_output
from handsetlab.fit.twin.threads import threaded
from handsetlab.fit.twin.training import Training
from handsetlab.runtime.progress import tracked

WORTH_KEEPING = 0.015
"""The least fall in validation loss, in nepers of error power, for which a part is kept.

A part that removes under 1.5% of the error is not worth its time and its risk on other audio.
"""
# A short trial shows only part of a gain, so less is enough for a fit in earnest.
_PROMISING = 0.006
# Seconds of audio for a race, for fitting its winner, and for the last fit. Time grows with each.
_TRIAL_S, _SEARCH_S, _POLISH_S = 5.0, 12.0, 30.0

_LEVEL_HANDICAP = 0.6
"""On a few notes or talkers, what follows level can mimic a static part, and carries over worse."""
_SPECTRAL_SHARE = 0.7
"""Of the last loss. Waveforms alone would turn down whatever the model cannot keep in phase."""
# The best part is tried first, so after two have failed, the rest would too.
_MOST_FURTHER_PARTS, _MOST_MISSES = 5, 2

_GAIN = "gain by level"
_LEVEL_PARTS = {
    _GAIN: growth.with_detector,
    "response by level": growth.with_level_response,
    "bias by level": growth.with_bias,
}
_DISTORTION_PARTS = {
    "further stage": growth.with_further_curve,
    "backlash": growth.with_backlash,
    "parallel curve": growth.with_parallel_curve,
}


@dataclass(frozen=True)
class Candidate:
    """A part that was tried."""

    part: str
    """Its name."""
    gain_db: float
    """By how much it lowered the error on the validation frames."""
    kept: bool
    """Whether the twin has it."""


class _Rung(NamedTuple):
    runners: int
    iterations: int
    refits_output: bool


class Search:
    """Forward selection from the `linear` model, with one step of backward elimination."""

    def __init__(self, training: Training, linear: Handset, level: bool, distortion: bool) -> None:
        self.training, self.handset = training, linear
        self.choices: list[Candidate] = []
        self._linear, self._level, self._distortion = linear, level, distortion
        self._open = dict(_LEVEL_PARTS if level else {}) | dict(
            _DISTORTION_PARTS if distortion else {}
        )
        self._misses = 0

    def grow(self) -> None:
        plan = [
            self._first_part,
            self._first_curve,
            *[self._further_part] * _MOST_FURTHER_PARTS,
            self._prune,
            self._oversample,
        ]
        for step in tracked(plan, "fitting", len(plan)):
            step()

    def _first_part(self) -> None:
        """A gain and a curve can each stand in for the other, so they race for the first place."""
        starts = self._gain_starts() + self._curve_starts()
        if starts and self._settle(*self._race(starts, detail=True)[0]):
            self._split_bands(self._linear)
            self._refresh()

    def _first_curve(self) -> None:
        gained = self.handset
        if not gained.names(LevelDetector) or gained.names(Curve) or not self._distortion:
            return
        if self._settle(*self._race(self._curve_starts(), detail=True)[0]):
            self._split_bands(gained)
            self._refresh()

    def _gain_starts(self) -> list[tuple[str, Handset]]:
        starts = growth.with_detector(self._probed(self.handset)) if self._level else ()
        return [(_GAIN, start) for start in self._by_spectra(list(starts))]

    def _curve_starts(self) -> list[tuple[str, Handset]]:
        if not self._distortion:
            return []
        probed = self._probed(self.handset)
        driven = list(growth.with_overdrive(probed)) if self.training.coherent else []
        return [
            ("curve", start)
            for start in (*growth.with_first_curve(probed), *self._by_spectra(driven))
        ]

    def _by_spectra(self, starts: Sequence[Handset]) -> list[Handset]:
        """Far from the answer, log spectra show the way where waveforms do not."""
        trial = self._batch([self.handset], _TRIAL_S).by_spectra(0.9)
        return threaded(lambda start: optimised(start, trial, 2), starts)

    def _split_bands(self, uncurved: Handset) -> None:
        if not self.handset.names(Curve):
            return
        split = growth.with_two_bands(self._probed(uncurved))
        trial = self._batch([split, self.handset], _TRIAL_S)
        (split, loss), (_, rival_loss) = threaded(
            lambda handset, rounds: optimum(handset, trial, rounds), [split, self.handset], [3, 1]
        )
        self._settle("two bands instead", split, rival_loss - loss)

    def _further_part(self) -> None:
        """Race every kind of part that has not yet failed to promise anything."""
        if self.handset is self._linear or self._misses >= _MOST_MISSES or not self._open:
            return
        trial = self._batch([self.handset], _TRIAL_S)
        probed = self._probed(optimised(self.handset, trial, 2))
        starts = [(part, start) for part, grow in self._open.items() for start in grow(probed)]
        if not starts:
            return
        ranked = self._race(starts, rival=probed.handset)
        hopeless = {part for part, _, _ in ranked} - {
            part for part, _, gain in ranked if gain > _PROMISING / 2
        }
        part, start, gain = ranked[0]
        if not self._settle(part, start, gain):
            hopeless.add(part)
            self._misses += 1
        for other in sorted(hopeless):
            del self._open[other]
            if other != part:
                self._note(other, max(gain for name, _, gain in ranked if name == other), False)

    def _race(
        self,
        starts: Sequence[tuple[str, Handset]],
        rival: Handset | None = None,
        detail: bool = False,
    ) -> list[tuple[str, Handset, float]]:
        """Every start gets a few iterations, the best third some more, and the best two more again.

        That is successive halving, with rungs of our own (Jamieson and Talwalkar, "Non-stochastic
        best arm identification and hyperparameter optimization", 2016). With `detail`, starts that
        pass the first rung have their output filter refitted too. They come back best first, with
        their gains over the `rival` on the trial batch.
        """

        def advanced(rung: _Rung, handset: Handset) -> tuple[Handset, float]:
            if rung.refits_output and trial.in_phase and _output_length(handset) == SHORT:
                handset = with_fitted_output(handset, trial, SHORT, 1)
            return optimum(handset, trial, 1, iterations=rung.iterations)

        parts, handsets = [part for part, _ in starts], [handset for _, handset in starts]
        trial = self._batch([self.handset, *handsets], _TRIAL_S)
        favour = np.array([_LEVEL_HANDICAP if part in _LEVEL_PARTS else 1 for part in parts])
        rungs = (
            _Rung(len(starts), iterations=4, refits_output=False),
            _Rung(max(2, len(starts) // 3), iterations=8, refits_output=detail),
            _Rung(2, iterations=8, refits_output=detail),
        )
        rival, rival_loss = advanced(rungs[-1], rival or optimised(self.handset, trial, 1))
        gains, running = np.zeros(len(starts)), list(range(len(starts)))
        for rung in rungs:
            running = running[: rung.runners]
            outcomes = threaded(partial(advanced, rung), [handsets[at] for at in running])
            for at, (handset, loss) in zip(running, outcomes, strict=True):
                handsets[at], gains[at] = handset, rival_loss - loss
            running.sort(key=lambda at: -gains[at] * favour[at])
        return [
            (parts[at], handsets[at], float(gains[at]))
            for at in np.argsort(-gains * favour, kind="stable")
        ]

    def _settle(self, part: str, start: Handset, gain: float) -> bool:
        """Fit a race's winner in earnest, and keep it if it lowers the validation loss."""
        if gain > _PROMISING:
            grown = self._fitted(
                growth.with_both_gains(self._probed(start)), self._batch([start], _SEARCH_S), 3
            )
            before, after = self.training.validation_losses(self.handset, grown)
            gain = before - after
            if gain > WORTH_KEEPING:
                self.handset = grown
        self._note(part, gain, gain > WORTH_KEEPING)
        return gain > WORTH_KEEPING

    def _note(self, part: str, gain: float, kept: bool) -> None:
        self.choices.append(Candidate(part, round(float(NEPER_DB * gain), 3), kept))

    def _fitted(self, handset: Handset, batch: Batch, most_turns: int) -> Handset:
        """By turns, the output filter's detail and all the smooth parameters, while that pays."""
        loss = loss_of(handset, batch)
        for _ in range(most_turns):
            if batch.in_phase and _output_length(handset) == SHORT:
                detailed = with_fitted_output(handset, batch, SHORT, 2)
                handset = detailed if loss_of(detailed, batch) < loss else handset
            before, respanned = loss, growth.respanned(Probed(handset, batch))
            handset, loss = optimum(respanned, batch, 3, ballistics=True)
            if before - loss < 3 * WORTH_KEEPING:
                break
        return handset

    def _prune(self) -> None:
        """Gains that were added early may have nothing left to do."""
        if not (self.handset.names(LevelDetector) and self.handset.names(Curve)):
            return
        steady = growth.without_detectors(self._probed(self.handset))
        steady = self._fitted(steady, self._batch([steady], _SEARCH_S), 1)
        with_them, without = self.training.validation_losses(self.handset, steady)
        if without < with_them + WORTH_KEEPING:
            self.handset = steady
            self.choices = [
                replace(c, kept=False) if c.part in _LEVEL_PARTS else c for c in self.choices
            ]

    def _oversample(self) -> None:
        """Left to the end, since it doubles the cost of each curve."""
        trial = self._batch([self.handset], _TRIAL_S)
        for start in growth.oversampled(self._probed(self.handset)):
            (start, loss), (_, rival_loss) = threaded(
                lambda handset: optimum(handset, trial, 1), [start, self.handset]
            )
            self._settle("oversampling", start, rival_loss - loss)

    def polished(self) -> tuple[Handset, Training]:
        """The last fit. With the choices made, the validation frames join the training frames."""
        grown = self.handset is not self._linear
        training = self.training.against(self.handset, search=True) if grown else self.training
        training, handset = training.on_whole_samples(self.handset)
        handset = training.with_fitted_output(handset, _output_length(handset), Split.FITTED)
        if grown:
            batch = training.batch(memory_of(handset), _POLISH_S, Split.FITTED)
            respanned = growth.respanned(Probed(handset, batch))
            handset = optimised(respanned, batch.by_spectra(_SPECTRAL_SHARE), 6, ballistics=True)
        return handset, training

    def _refresh(self) -> None:
        """Let alignment, lines and a long output filter catch up with the handset."""
        self.training = self.training.against(self.handset, search=True)
        detailed = self.training.with_fitted_output(self.handset, _output_length(self.handset))
        before, after = self.training.validation_losses(self.handset, detailed)
        self.handset = self._fitted(
            detailed if after < before else self.handset, self._batch([detailed], _SEARCH_S), 1
        )

    def _probed(self, handset: Handset) -> Probed:
        return Probed(handset, self._batch([handset], _SEARCH_S))

    def _batch(self, handsets: Sequence[Handset], seconds: float) -> Batch:
        return self.training.batch(max(map(memory_of, handsets)), seconds)


def _output_length(handset: Handset) -> int:
    return LONG if len(handset.fir(OUTPUT).taps) > SHORT else SHORT
