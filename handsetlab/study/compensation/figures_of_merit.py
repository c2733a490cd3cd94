"""A system's error rates: combined, on matched handsets, and on mismatched ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Generic, TypeVar

import numpy as np

from handsetlab.recognize.metrics import DetCurve, bar_for, det_curve
from handsetlab.recognize.normalisation import Mask
from handsetlab.study.compensation.trials import STRANGER, Outcome, Trials
from handsetlab.study.core.intervals import Estimate, Interval, Tally
from handsetlab.study.core.scores import Difference

T = TypeVar("T")
U = TypeVar("U")

FALSE_ACCEPT_PCT = 3.0
FALSE_REJECT_PCT = 10.0
DET_FALSE_ACCEPT_PCT = tuple(np.geomspace(0.05, 60, 48).round(3).tolist())


@dataclass(frozen=True)
class ByMatch(Generic[T]):
    """A figure over all tests, and over each kind; None for a kind that has no tests."""

    combined: T | None
    matched: T | None
    mismatched: T | None


@dataclass(frozen=True)
class SystemFigures:
    """One system's figures, whose three kinds share their impostor trials.

    `fr_at_fa3_pct` gives each claimant a threshold and averages over them, as in 1996, so Z-norm
    cannot change it. The other rates of verification have one threshold for everybody. `det_fr_pct`
    is the DET curve, at the result's `det_fa_pct`.
    """

    name: str
    """The system, as `--systems` names it."""
    id_error_pct: ByMatch[float]
    """The error of closed-set identification."""
    id_interval_pct: ByMatch[Interval]
    """The 95% interval of that."""
    fr_at_fa3_pct: ByMatch[float]
    pooled_fr_at_fa3_pct: ByMatch[float]
    """False rejections at 3% false acceptances."""
    fa_at_fr10_pct: ByMatch[float]
    """False acceptances at 10% false rejections."""
    eer_pct: ByMatch[float]
    """The equal error rate."""
    min_dcf: ByMatch[float]
    """The least normalised cost, with a miss at 10, a false acceptance at 1, and 1% true claims."""
    det_fr_pct: ByMatch[tuple[float, ...]]


def figures_of(name: str, trials: Trials, outcome: Outcome) -> SystemFigures:
    owners = np.broadcast_to(trials.truth, trials.matched.shape)
    targets = np.take_along_axis(outcome.claims, owners[..., None], axis=2)[..., 0]
    impostors = np.sort(outcome.claims[:, trials.is_impostor], axis=None)
    bars = np.array(
        [
            [
                bar_for(claims[trials.is_impostor[:, at], at], FALSE_ACCEPT_PCT)
                for at in range(claims.shape[1])
            ]
            for claims in outcome.claims
        ]
    )
    rejected = targets <= bars[:, trials.truth]
    claimants = owners + bars.shape[1] * np.arange(len(bars))[:, None]

    def averaged(kind: Mask) -> float:
        tally = Tally.of(claimants[kind], rejected[kind])
        return 100 * float(np.mean(tally.hits / tally.counts))

    errors = _errors(trials, outcome)
    curves = _by_match(trials, lambda kind: det_curve(targets[kind], impostors))
    return SystemFigures(
        name,
        _mapped(errors, lambda error: error.value),
        _mapped(errors, lambda error: error.interval),
        _by_match(trials, averaged),
        _mapped(curves, lambda curve: curve.fr_pct_at(FALSE_ACCEPT_PCT)),
        _mapped(curves, lambda curve: curve.fa_pct_at(FALSE_REJECT_PCT)),
        _mapped(curves, lambda curve: curve.eer_pct),
        _mapped(curves, DetCurve.min_dcf),
        _mapped(curves, lambda curve: tuple(map(curve.fr_pct_at, DET_FALSE_ACCEPT_PCT))),
    )


def paired_differences(trials: Trials, outcomes: Mapping[str, Outcome]) -> tuple[Difference, ...]:
    """Each system's errors of identification less each earlier one's, for each kind of test."""
    errors = {name: vars(_errors(trials, outcome)) for name, outcome in outcomes.items()}
    differences = []
    for than, name in combinations(errors, 2):
        for kind, own in errors[name].items():
            if own:
                gap = own - (other := errors[than][kind])
                figures = own.value, other.value, gap.value, gap.interval
                differences.append(Difference(name, than, "error", kind, *figures))
    return tuple(differences)


def _errors(trials: Trials, outcome: Outcome) -> ByMatch[Estimate]:
    owners = np.broadcast_to(trials.truth, trials.matched.shape)
    return _by_match(trials, lambda kind: Tally.of(owners[kind], ~outcome.right[kind]).estimate)


def _by_match(trials: Trials, figure: Callable[[Mask], T]) -> ByMatch[T]:
    known = np.broadcast_to(trials.truth != STRANGER, trials.matched.shape)
    kinds = known, known & trials.matched, known & ~trials.matched
    return ByMatch(*(figure(kind) if kind.any() else None for kind in kinds))


def _mapped(values: ByMatch[T], figure: Callable[[T], U]) -> ByMatch[U]:
    return ByMatch(*(None if value is None else figure(value) for value in vars(values).values()))
