"""Lining passages up again, against what a model predicts for them.

The prediction has the channel's own filtering and distortion, so it fixes delay and polarity far
better than the clean side can.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.blocks import Values, hats
from handsetlab.fit.twin.alignment import DelayTrack, fine_track
from handsetlab.fit.twin.frames import BIN_HZ, FRAME, power, smoothed, spectra
from handsetlab.fit.twin.passages import Passage, Split
from handsetlab.fit.twin.threads import threaded

_RADIANS = 2 * np.pi * np.arange(len(BIN_HZ)) / FRAME
_IN_PHASE = 0.35  # A heavily overdriven note correlates about 0.5 with its best linear model.
_TRUSTED = 0.85  # Under this, a model is too poor for its phase to correct a delay.
# Above this, a new search for the delay has nothing to gain.
_WELL_ALIGNED = 0.97


@dataclass(frozen=True, eq=False)
class _Agreement:
    """The cross-spectrum of a real side and its prediction, with each frame weighed alike."""

    cross: Values
    made: Values
    heard: Values

    @staticmethod
    def of(passage: Passage, predicted: Samples) -> "_Agreement":
        fitted = passage.frames_in(Split.FITTED)
        rows = fitted if fitted.any() else passage.frames_in(Split.ANY)
        made, heard = spectra(predicted)[rows], spectra(passage.aligned)[rows]
        loudness = power(made).sum(axis=1, keepdims=True)
        weights = (loudness / (loudness + 0.03 * loudness.mean() + 1e-30)) ** 0.5
        for side in (made, heard):
            side *= weights / np.sqrt(power(side).sum(axis=1, keepdims=True) + 1e-30)
        cross = (heard * made.conj()).sum(axis=0, dtype=complex)
        return _Agreement(
            cross, *(power(side).sum(axis=0, dtype=float) + 1e-20 for side in (made, heard))
        )

    def correlation(self, phase: Values | float = 0.0) -> float:
        turned = self.cross * np.exp(-1j * phase)
        return float(turned.real.sum() / np.sqrt(self.made * self.heard).sum())

    def _precision(self) -> Values:
        """Of the phase at each bin, but for a constant."""
        coherence = np.minimum(power(self.cross) / (self.made * self.heard), 0.9999)
        return coherence**2 / (1 - coherence) * self.made / (self.made + 1e-3 * self.made.max())

    def delay(self) -> float:
        """What is left of the delay, by weighted least squares on the phase."""
        weights, delay = self._precision(), 0.0
        for _ in range(4):
            sines = np.sin(np.angle(self.cross) + delay * _RADIANS)
            delay -= (weights * _RADIANS) @ sines / (weights @ _RADIANS**2 + 1e-20)
        return delay

    def phase(self) -> Values:
        """A smooth curve through the unwrapped phase: the group delay of the pair's own line."""
        weights = self._precision()
        weights = np.sqrt(weights / (weights.max() + 1e-20))
        angles = np.unwrap(np.angle(smoothed(weights * np.exp(1j * np.angle(self.cross)), 5)))
        knots = _phase_knots()
        bends = 0.03 * np.diff(np.eye(len(knots)), 2, axis=0)
        design = np.vstack([knots.T * weights[:, None], bends])
        return np.linalg.lstsq(design, np.pad(angles * weights, (0, len(bends))))[0] @ knots


@cache
def _phase_knots() -> Samples:
    return hats(BIN_HZ, np.array([*range(0, 4001, 250), 5000, 6000, 8000]))


def _retracked(passage: Passage, predicted: Samples, search: bool) -> tuple[Passage, _Agreement]:
    agreement = _Agreement.of(passage, predicted)
    if search and passage.like_speech and agreement.correlation(passage.phase) < _WELL_ALIGNED:
        other = replace(passage, track=fine_track(predicted, passage.recorded, passage.track)[0])
        its_agreement = _Agreement.of(other, predicted)
        found = its_agreement.correlation()
        # A freer track always fits a little better, and much better to a poor model. So it must
        # remove a tenth of what is left, or nearly half where the model is not trusted.
        if 1 - found < (0.9 if found > _TRUSTED else 0.55) * (1 - agreement.correlation()):
            passage, agreement = other, its_agreement
    return passage, agreement


def realigned(
    passages: Sequence[Passage], predictions: Sequence[Samples], *, search: bool, one_line: bool
) -> list[Passage]:
    """With `search`, tracks are found anew. Otherwise they move by a fraction of a sample.

    Unless they share `one_line`, each gets a phase of its own if that clearly helps most of them.
    """
    found = threaded(partial(_retracked, search=search), passages, predictions)
    delays = [agreement.delay() for _, agreement in found]
    delays = [
        d * (a.correlation(-d * _RADIANS) > _TRUSTED)
        for (_, a), d in zip(found, delays, strict=True)
    ]
    phases = [agreement.phase() for _, agreement in found]
    plain = np.array(
        [a.correlation(-d * _RADIANS) for (_, a), d in zip(found, delays, strict=True)]
    )
    turned = np.array([a.correlation(phase) for (_, a), phase in zip(found, phases, strict=True)])
    # A free phase always helps a little, so it must halve what is left.
    own_phase = (
        not one_line and len(found) > 3 and np.median((1 - turned) / (1 - plain + 1e-9)) < 0.5
    )
    in_phase = (turned > 2 * _IN_PHASE) if own_phase else (plain > _IN_PHASE)
    return [
        replace(passage, phase=phase, in_phase=True)
        if own_phase and kept
        else replace(passage.delayed(delay), phase=0 * phase, in_phase=bool(kept))
        for (passage, _), delay, phase, kept in zip(found, delays, phases, in_phase, strict=True)
    ]


def with_own_phase(passage: Passage, predicted: Samples) -> Passage:
    """A passage that no others stand beside, realigned."""
    passage, agreement = _retracked(passage, predicted, search=True)
    phase = agreement.phase()
    return replace(passage, phase=phase, in_phase=agreement.correlation(phase) > 2 * _IN_PHASE)


def common_fraction(passages: Sequence[Passage]) -> float:
    """The fraction of a sample by which all the delays exceed a whole number, if they agree on one.

    Such pairs were sampled on one clock, and the fraction is then part of the channel.
    """
    tracks: list[DelayTrack] = [passage.track for passage in passages]
    mean = np.mean(np.exp(2j * np.pi * np.concatenate([track.delays for track in tracks])))
    # They agree if they scatter by under a twentieth of a sample.
    return float(np.angle(mean) / (2 * np.pi)) if abs(mean) > 0.95 else 0.0
