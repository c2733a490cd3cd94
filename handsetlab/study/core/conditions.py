"""Accuracy in each of several named conditions, beside the first."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from handsetlab.audio.signal import Band
from handsetlab.recognize.interface import Judge, Recognizer
from handsetlab.study.core.comparison import Comparison
from handsetlab.study.core.intervals import Estimate, Interval
from handsetlab.study.core.protocols import Plan
from handsetlab.study.core.recognizers import follows_band
from handsetlab.study.core.scores import Run
from handsetlab.study.core.shapley import Share
from handsetlab.study.core.sources import CLEAN, Source

_TRAINED_CLEAN = ", trained clean"


@dataclass(frozen=True)
class Condition:
    """`loss_pts` is from the first condition. `paper_pct` is the 1995 paper's own figure.

    For a recogniser of text, accuracy is 100 less `wer_pct`, and nothing is trained. Its errors
    are then also counted by kind.
    """

    name: str
    accuracy_pct: float
    interval_pct: Interval
    clean_trained_pct: float | None
    loss_pts: float
    loss_interval_pts: Interval
    band_hz: Band | None
    paper_pct: float | None = None
    wer_pct: float | None = None
    substitutions: int | None = None
    deletions: int | None = None
    insertions: int | None = None


def measure_conditions(
    comparison: Comparison, sources: Mapping[str, Source], **settings: Any
) -> list[tuple[list[Condition], dict[str, Any]]]:
    """For each recogniser, its figures in each condition and the fields of a `HeardResult`."""

    def plan(recognizer: Recognizer[Any]) -> Plan:
        experiments = {}
        for name, source in sources.items():
            experiments[name] = comparison.experiment(recognizer, source)
            if (clean := comparison.experiment(recognizer, source, CLEAN)) != experiments[name]:
                experiments[name + _TRAINED_CLEAN] = clean
        return experiments

    return [
        (
            [_condition(comparison, recognizer, run, *named) for named in sources.items()],
            comparison.provenance(recognizer, run, **settings)
            | {"examples": comparison.examples(run, sources)},
        )
        for recognizer, run in comparison.run(plan)
    ]


def _condition(
    comparison: Comparison, recognizer: Recognizer[Any], run: Run, name: str, source: Source
) -> Condition:
    place = {name: at for at, name in enumerate(run.experiments)}
    tally, clean = run.tally(place[name]), run.tally(place.get(name + _TRAINED_CLEAN, place[name]))
    loss = run.errors[name] - run.errors[run.experiments[0]]
    return Condition(
        name,
        tally.pct,
        tally.estimate.interval,
        None if isinstance(recognizer, Judge) else clean.pct,
        loss.value,
        loss.interval,
        comparison.band_hz(source) if follows_band(recognizer) else None,
        wer_pct=None if run.words is None else 100 - tally.pct,
        **run.details(place[name]),
    )


def errors_and_losses(errors: Mapping[str, Estimate]) -> dict[str, list[Share]]:
    """The error in each experiment, and the loss to each later one from the first."""
    (_, first), *rest = errors.items()
    return {
        "error": [Share.of(name, error) for name, error in errors.items()],
        "loss": [Share.of(name, error - first) for name, error in rest],
    }
