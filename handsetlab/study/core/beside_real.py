"""A simulation's accuracy beside that of the channel that it imitates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from handsetlab.recognize.interface import Recognizer
from handsetlab.study.core.comparison import REAL
from handsetlab.study.core.engine import Experiment
from handsetlab.study.core.intervals import Estimate, Interval
from handsetlab.study.core.scores import Run
from handsetlab.study.core.sources import Source


@dataclass(frozen=True)
class GapModel:
    """The accuracy on the speech `name`, which is the real channel's or a simulation of it.

    `accuracy_pct` is with speakers enrolled on the same kind of speech, and `real_trained_pct` with
    speakers enrolled on real speech. `above_real_pts` and `real_trained_above_real_pts` are those
    less the real accuracy. The four have the 95% intervals `interval_pct`,
    `real_trained_interval_pct`, `above_real_interval_pts` and
    `real_trained_above_real_interval_pts`.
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


def plan_beside_real(
    recognizer: Recognizer[Any], matched: Mapping[str, Source], crossed: Mapping[str, Source]
) -> dict[str, Experiment]:
    """The real speech and the `matched` enrol for themselves, and the real for the `crossed`."""
    own = {REAL.name: REAL, **matched}
    return {name: Experiment(source, source, recognizer) for name, source in own.items()} | {
        _crossed(name): Experiment(REAL, source, recognizer) for name, source in crossed.items()
    }


def real_trained(run: Run, name: str) -> Estimate:
    return run.accuracies[name if name == REAL.name else _crossed(name)]


def gap_row(run: Run, name: str) -> GapModel:
    real, matched, crossed = (
        run.accuracies[REAL.name],
        run.accuracies[name],
        real_trained(run, name),
    )
    figures: list[Any] = []
    for estimate in (matched, matched - real, crossed, crossed - real):
        figures += estimate.value, estimate.interval
    return GapModel(name, *figures)


def _crossed(name: str) -> str:
    return f"{name}, trained on real"
