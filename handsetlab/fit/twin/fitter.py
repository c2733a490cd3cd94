"""From passages to twins: the linear one, the whole one, or one with only some of its parts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from handsetlab.audio.signal import Band
from handsetlab.degrade.twin.blocks import Curve, LevelDetector
from handsetlab.degrade.twin.handset import Handset
from handsetlab.degrade.twin.line import Line
from handsetlab.degrade.twin.model import Twin
from handsetlab.fit.twin.held_out import SignalPair, spectrum_db
from handsetlab.fit.twin.lines import MeasuredLine, measure_line
from handsetlab.fit.twin.matching import matched
from handsetlab.fit.twin.noise import (
    NoiseModel,
    Residuals,
    fit_noise,
    metered_signals,
    residuals,
    steady_level_db,
)
from handsetlab.fit.twin.optimiser import OUTPUT
from handsetlab.fit.twin.passages import Passage, Split, by_pair, having, seconds_in, split_up
from handsetlab.fit.twin.selection import WORTH_KEEPING, Candidate, Search
from handsetlab.fit.twin.threads import threaded
from handsetlab.fit.twin.training import Training, linear_fit
from handsetlab.runtime.randomness import generator

LEVEL, DISTORTION, MODULATED = PARTS = ("level dependence", "distortion", "modulated noise")
# Enough to fill the tables of noise by level. The time grows with it.
_NOISE_S = 80.0
_MID_BAND_BIN = 48  # 1.5 kHz, where a line's gain is read to undo it in the noise.
_INAUDIBLE = 1e-8  # Of the loudest frame's power.
# A smaller fall in spectral error is within the luck of one pass of noise.
_WORTH_DB = 0.02
_MUCH_LIKELIER = 0.15  # Nepers for each bin.
_ALL_BUT_EXACT_DB = 1.0  # Under this, what is left is more likely rounding than noise.
_RANGE_DB = 65.0  # Deep enough to take in the pauses, which a recogniser hears too.


@dataclass(frozen=True, eq=False)
class SharedModel:
    """What the pairs of a channel have in common, against which each one's line is measured."""

    handset: Handset
    noise: NoiseModel
    band_hz: Band

    def line_of(self, passages: Sequence[Passage]) -> MeasuredLine:
        """From the passages of one pair."""
        first, *others = passages
        signals = metered_signals(self.handset, first.clean)
        predictions = [signals[OUTPUT][: len(first.clean)]]
        predictions += [self.handset(passage.clean) for passage in others]
        line = measure_line(passages, predictions, self.band_hz)
        heard = replace(first, gain_db=line.gains_db(self.band_hz))
        split = Split.FITTED if having([heard], Split.FITTED) else Split.ANY
        data = residuals(self.handset, heard, split, signals)
        noise_db = steady_level_db(data, self.noise, self.band_hz, heard.in_phase)
        # Pauses of digital silence, or all but, have no level to speak of.
        loudest = self.noise.steady.sum() * 10 ** (max(noise_db, 0) / 10)
        audible = loudest > _INAUDIBLE * data.predicted.sum(axis=1).max()
        return replace(line, noise_db=noise_db if audible else 0.0)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A `twin` on one average line, with the `training` passages as they stand against it."""

    twin: Twin
    shared: SharedModel
    training: Training

    @property
    def parts(self) -> tuple[str, ...]:
        handset, noise = self.shared.handset, self.shared.noise
        held = (handset.names(LevelDetector), handset.names(Curve), len(noise.colours))
        return tuple(part for part, present in zip(PARTS, held, strict=True) if present)

    @cached_property
    def lines(self) -> list[MeasuredLine]:
        return threaded(self.shared.line_of, by_pair(self.training.passages))


class Fitter:
    """With `one_line`, the passages are known to share a line, as on a bench."""

    def __init__(self, passages: Sequence[Passage], seed: int, one_line: bool = False) -> None:
        self.seed = seed
        self.training, self.linear = linear_fit(split_up(passages, seed), one_line)
        self._searches: dict[tuple[bool, bool], Search] = {}
        self._noise_fits: dict[Handset, _NoiseFit] = {}

    def fitted(self, parts: Collection[str] = PARTS) -> tuple[Fitted, tuple[Candidate, ...]]:
        """The best twin that has no other parts than these, and the parts that were tried.

        Sets of parts that come to the same model share all its work, and give the same object.
        """
        search = self._search(LEVEL in parts, DISTORTION in parts)
        if search.handset not in self._noise_fits:
            self._noise_fits[search.handset] = _NoiseFit(*search.polished(), self.seed)
        noises, choices = self._noise_fits[search.handset], tuple(search.choices)
        steady, steady_db = noises.steady
        if MODULATED not in parts:
            return steady, choices
        noisy, noisy_db = noises.modulated
        likelier = steady.shared.noise.loss - noisy.shared.noise.loss
        gain_db = steady_db - noisy_db
        # Spectra hardly tell when noise comes, so a clear likelihood settles a tie between them.
        tie = gain_db > -_WORTH_DB and likelier > _MUCH_LIKELIER and steady_db > _ALL_BUT_EXACT_DB
        kept = tie or (likelier > WORTH_KEEPING and gain_db > _WORTH_DB)
        choice = Candidate(MODULATED, round(gain_db, 3), kept)
        return noisy if kept else steady, (*choices, choice)

    def _search(self, level: bool, distortion: bool) -> Search:
        """The whole search serves for a narrower one, if it kept nothing that is now barred."""
        if (level or distortion) and (whole := self._searches.get((True, True))):
            has_level, has_distortion = (
                whole.handset.names(kind) for kind in (LevelDetector, Curve)
            )
            if (level or not has_level) and (distortion or not has_distortion):
                return whole
        if (level, distortion) not in self._searches:
            search = Search(self.training, self.linear, level, distortion)
            search.grow()
            self._searches[level, distortion] = search
        return self._searches[level, distortion]


class _NoiseFit:
    def __init__(self, handset: Handset, training: Training, seed: int) -> None:
        self._handset, self._training, self._seed = handset, training, seed
        speech = [p for p in having(training.passages, Split.FITTED) if p.like_speech]
        self._passages = _thinned([p for p in speech if p.in_phase == training.coherent] or speech)
        self._residuals = threaded(partial(residuals, handset, split=Split.FITTED), self._passages)

    @cached_property
    def steady(self) -> tuple[Fitted, float]:
        return self._best(modulated=False)

    @cached_property
    def modulated(self) -> tuple[Fitted, float]:
        return self._best(modulated=True)

    def _best(self, modulated: bool) -> tuple[Fitted, float]:
        """The twin, with its spectra matched if that helps, and its spectral error."""
        training, in_phase = self._training, self._passages[0].in_phase
        band_hz = training.band_hz
        noise = fit_noise(Residuals.joined(self._residuals), band_hz, in_phase, modulated)
        noises_db = [
            0.0 if training.one_line else steady_level_db(data, noise, band_hz, in_phase)
            for data in self._residuals
        ]
        plain = self._twin(self._handset, noise)
        tuned = self._twin(*matched(self._handset, noise, self._passages, noises_db, self._seed))
        plain_db, tuned_db = (self._spectral_error_db(twin, noises_db) for twin in (plain, tuned))
        twin, error_db = (tuned, tuned_db) if tuned_db < plain_db - _WORTH_DB else (plain, plain_db)
        return Fitted(twin, SharedModel(self._handset, noise, band_hz), training), error_db

    def _twin(self, handset: Handset, noise: NoiseModel) -> Twin:
        peaks = [passage.peak_dbov for passage in having(self._training.passages, Split.FITTED)]
        return Twin(
            band_hz=self._training.band_hz,
            seen_dbov=(round(min(peaks), 2), round(max(peaks), 2)),
            handset=noise.added_to(handset),
            steady=noise.steady_filter,
        )

    def _spectral_error_db(self, twin: Twin, noises_db: Sequence[float]) -> float:
        """The spectral error, charged extra where two passes are not as far apart as one is from
        the real side. Error alone would always favour less noise."""

        def comparisons(at: int, passage: Passage) -> tuple[SignalPair, SignalPair]:
            line = Line(noise_db=noises_db[at] - float(passage.gain_db[_MID_BAND_BIN]))
            first, second = (
                twin.open(line, partial(generator, self._seed, at, turn)).process(
                    passage.clean, True
                )
                for turn in (1, 2)
            )
            rows = passage.frames_in(Split.FITTED)
            return SignalPair(passage.real, first, rows), SignalPair(second, first, rows)

        chosen = range(0, len(self._passages), 1 + len(self._passages) // 12)
        sides = zip(
            *threaded(comparisons, chosen, [self._passages[at] for at in chosen]), strict=True
        )
        error_db, repeat_db = (spectrum_db(side, _RANGE_DB) for side in sides)
        return error_db + 0.3 * abs(error_db - repeat_db)


def _thinned(passages: Sequence[Passage]) -> list[Passage]:
    """About `_NOISE_S` of them, evenly by level."""
    ranked = sorted(passages, key=lambda passage: passage.peak_dbov)
    count = min(
        len(ranked), max(2, round(len(ranked) * _NOISE_S / seconds_in(ranked, Split.FITTED)))
    )
    return [ranked[round(at)] for at in np.linspace(0, len(ranked) - 1, count)]
