"""The equal error rate and the least detection cost of a trial list, with their intervals.

Near its threshold, either figure is a weighted sum of the two error rates, so a speaker's pull on
it is the same sum of their pulls on those rates. Leaving a speaker out removes every trial in which
they take part, on either side.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from handsetlab.recognize.metrics import DetCurve, det_curve
from handsetlab.study.core.intervals import Estimate, Floats, percentage, ratio_pulls

Mask = NDArray[np.bool_]
Scores = NDArray[np.floating]
# The cost is cross-validated in this many parts; fewer would overstate how much a threshold errs.
_FOLDS = 10
# As in Kaldi's and VoxCeleb's scoring.
TARGET_PRIOR = 0.01
DET_FALSE_ACCEPT_PCT = tuple(np.geomspace(0.01, 80, 72).round(4).tolist())


@dataclass(frozen=True, eq=False)
class Design:
    """Which trials are true claims, and the two speakers of each, numbered from 0."""

    is_target: Mask
    claimed: NDArray[np.intp]
    speaking: NDArray[np.intp]

    @cached_property
    def speakers(self) -> int:
        return int(max(self.claimed.max(), self.speaking.max())) + 1

    @cached_property
    def _of_two(self) -> Mask:
        return self.claimed != self.speaking

    @cached_property
    def _pairs(self) -> NDArray[np.intp]:
        """For each trial of two speakers, the number of that pair, whichever of them claims."""
        both = np.sort([self.claimed[self._of_two], self.speaking[self._of_two]], axis=0)
        return np.unique(both[0] * self.speakers + both[1], return_inverse=True)[1]

    def _by_speaker(self, marked: Mask) -> Floats:
        sides = np.concatenate([self.claimed[marked], self.speaking[marked & self._of_two]])
        return np.bincount(sides, minlength=self.speakers).astype(float)

    def _by_pair(self, marked: Mask) -> Floats:
        return np.bincount(self._pairs, marked[self._of_two]).astype(float)

    def _rate(self, wrong: Mask, among: Mask) -> Estimate:
        total = int(among.sum())
        rate = float(np.sum(wrong & among) / total)
        of_speakers, of_pairs = (
            ratio_pulls(count(wrong & among), count(among), rate, total)
            for count in (self._by_speaker, self._by_pair)
        )
        return Estimate(rate, of_speakers, pair_pulls=of_pairs)

    def cost(self, accepted: Mask, miss_weight: float, accept_weight: float) -> Estimate:
        """A weighted sum of the shares of true claims rejected and of false claims accepted."""
        misses = self._rate(~accepted, self.is_target)
        return miss_weight * misses + accept_weight * self._rate(accepted, ~self.is_target)

    def curve(self, scores: Scores, among: Mask | bool = True) -> DetCurve:
        return det_curve(scores[self.is_target & among], scores[~self.is_target & among])


def equal_error_rate(design: Design, scores: Scores) -> Estimate:
    """In percent. It moves by w times the misses and 1 - w times the false acceptances.

    w is the part that false acceptances have in the change of both rates around the threshold.
    """
    curve = design.curve(scores)
    targets, impostors = int(design.is_target.sum()), int(np.sum(~design.is_target))
    gaps = curve.false_reject_pct - curve.false_accept_pct
    # Over this stretch either rate changes by about half of itself: short enough to be straight.
    stretch = max(min(curve.eer_pct, 100 - curve.eer_pct), 100 / min(targets, impostors))
    ends = [-stretch, stretch]
    fall = -np.ptp(np.interp(ends, gaps, curve.false_accept_pct))
    rise = np.ptp(np.interp(ends, gaps, curve.false_reject_pct))
    weight = float(fall / (fall - rise))
    nearest = curve.thresholds[np.argmin(np.abs(gaps))]
    local = design.cost(scores >= nearest, 100 * weight, 100 * (1 - weight))
    worth = 1 / (weight**2 / targets + (1 - weight) ** 2 / impostors)
    return replace(percentage(curve.eer_pct, local.pulls, worth), pair_pulls=local.pair_pulls)


def least_cost(design: Design, scores: Scores, target_prior: float) -> Estimate:
    """The normalised minimum of the detection cost function, with both errors costing the same.

    A threshold chosen on the very trials that it is judged on flatters the cost, and one chosen on
    other speakers' trials does the opposite. The truth lies three quarters of the way from the
    first to the second, since a minimum of smooth cost plus random walk errs in those proportions.

    On a short list the threshold hangs on the top impostor. Where two conditions have the same one,
    their pulls cancel, though each threshold's luck does not. So a deviation of a quarter of the
    bias stays unpaired, with which differences were covered 92 to 98% of the time in simulation.
    """
    weights = np.array([target_prior, 1 - target_prior]) / min(target_prior, 1 - target_prior)

    def cheapest(curve: DetCurve) -> np.float64:
        costs = weights[0] * curve.false_reject_pct + weights[1] * curve.false_accept_pct
        best = int(np.argmin(costs))
        # Halfway to the score below, since any threshold between them serves as well.
        return curve.thresholds[max(0, best - 1) : best + 1].mean()

    curve = design.curve(scores)
    thresholds = np.full(_FOLDS, cheapest(curve))
    apparent = design.cost(scores >= thresholds[0], *weights)
    folds = design.claimed % _FOLDS
    for fold in range(_FOLDS):
        others = folds != fold
        if 0 < design.is_target[others].sum() < others.sum():
            thresholds[fold] = cheapest(design.curve(scores, others))
    validated = design.cost(scores >= thresholds[folds], *weights)
    least = curve.min_dcf(1, 1, target_prior)
    # Alone, the first's pulls covered about 80% in simulation and the second's about 99%.
    spread = 0.4 * apparent + 0.6 * validated
    unseen = percentage(0, spread.pulls, float(design.is_target.sum())).unseen / 100
    bias = min(0, least - min(1, 0.25 * least + 0.75 * validated.value))
    unpaired = (bias / 4) ** 2
    return replace(spread, value=least, bounds=(0, 1), bias=bias, unseen=unseen, unpaired=unpaired)
