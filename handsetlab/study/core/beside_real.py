"""A simulation's accuracy beside that of the channel that it imitates."""

from dataclasses import dataclass

from handsetlab.study.core.intervals import Interval, Tally


@dataclass(frozen=True)
class GapModel:
    """Accuracy with models trained on the same kind of speech, and with models of real speech.

    Each `above_real` is that accuracy less the real one, with its paired interval.
    """

    name: str
    accuracy_pct: float
    interval_pct: Interval
    above_real_pts: float
    above_real_interval_pts: Interval
    real_trained_pct: float
    real_trained_interval_pct: Interval
    real_trained_above_real_pts: float
    real_trained_above_real_interval_pts: Interval


def gap_row(name: str, matched: Tally, crossed: Tally, real: Tally) -> GapModel:
    return GapModel(
        name,
        matched.pct,
        matched.interval_pct(),
        *matched.above(real),
        crossed.pct,
        crossed.interval_pct(),
        *crossed.above(real),
    )
