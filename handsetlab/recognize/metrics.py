"""Error rates of verification. A trial is accepted when its score is at or above the threshold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handsetlab.runtime.errors import HandsetlabError

_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class DetCurve:
    """The error rates `false_accept_pct` and `false_reject_pct` at each of `thresholds`.

    Those are the distinct scores, and then infinity. Tied trials move together, so the order of
    the trials makes no difference.
    """

    thresholds: NDArray[np.float64]
    false_accept_pct: NDArray[np.float64]
    false_reject_pct: NDArray[np.float64]

    @property
    def eer_pct(self) -> float:
        """Where the straight lines between neighbouring points cross equal errors."""
        gaps = self.false_reject_pct - self.false_accept_pct
        after = int(np.argmax(gaps >= 0))
        pair = slice(after - 1, after + 1)
        return float(np.interp(0, gaps[pair], self.false_reject_pct[pair]))

    def min_dcf(
        self, miss_cost: float = 10, false_accept_cost: float = 1, target_prior: float = 0.01
    ) -> float:
        """The least detection cost, over that of the cheaper fixed answer.

        That is the minimum over thresholds of Cmiss P Pmiss + Cfa (1 - P) Pfa, divided by
        min(Cmiss P, Cfa (1 - P)). The default costs are those of NIST's evaluations up to 2008.
        """
        miss, accept = miss_cost * target_prior, false_accept_cost * (1 - target_prior)
        costs = (miss * self.false_reject_pct + accept * self.false_accept_pct) / 100
        return float(costs.min() / min(miss, accept))

    def fr_pct_at(self, false_accept_pct: float) -> float:
        """The fewest false rejections with no more than these false acceptances."""
        allowed = self.false_accept_pct <= false_accept_pct + _ROUNDING
        return float(self.false_reject_pct[allowed].min())

    def fa_pct_at(self, false_reject_pct: float) -> float:
        """The fewest false acceptances with no more than these false rejections."""
        allowed = self.false_reject_pct <= false_reject_pct + _ROUNDING
        return float(self.false_accept_pct[allowed].min())


def det_curve(targets: ArrayLike, impostors: ArrayLike) -> DetCurve:
    """The trade-off between the two errors, from the scores of true and of false claims."""
    try:
        true, false = (np.sort(np.asarray(side, float), axis=None) for side in (targets, impostors))
    except (TypeError, ValueError):
        raise HandsetlabError("det_curve: targets and impostors should be numbers.") from None
    if not (len(true) and len(false) and np.isfinite(true).all() and np.isfinite(false).all()):
        raise HandsetlabError("error rates need finite scores of both true and false claims.")
    thresholds = np.append(np.union1d(true, false), np.inf)
    return DetCurve(
        thresholds,
        100 * (len(false) - np.searchsorted(false, thresholds)) / len(false),
        100 * np.searchsorted(true, thresholds) / len(true),
    )


def bar_for(impostors: ArrayLike, false_accept_pct: float) -> float:
    """The score to beat, so that no more than this share of these impostors beats it."""
    ordered = np.sort(np.asarray(impostors, float), axis=None)[::-1]
    allowed = int(len(ordered) * false_accept_pct / 100 + _ROUNDING)
    return float(ordered[allowed]) if allowed < len(ordered) else -np.inf
