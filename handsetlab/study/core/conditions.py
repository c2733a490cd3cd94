"""The figures in each of several named conditions, beside the first."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from handsetlab.audio.signal import Band
from handsetlab.recognize.interface import Recognizer
from handsetlab.study.core.comparison import Comparison
from handsetlab.study.core.intervals import Estimate, Interval
from handsetlab.study.core.protocols import Plan
from handsetlab.study.core.recognizers import errors_alone, follows_band
from handsetlab.study.core.scores import Measured, Run
from handsetlab.study.core.shapley import Share
from handsetlab.study.core.sources import CLEAN, Source

_ENROLLED_CLEAN = ", enrolled clean"


@dataclass(frozen=True, kw_only=True)
class Condition(Measured):
    """The figures in one condition."""

    loss_pts: float
    """How much worse it is than the first condition."""
    loss_interval_pts: Interval
    """The 95% interval of that, paired by speaker."""
    band_hz: Band | None
    """The band that the recogniser analysed, or None for all of it. A `fir` or `response` step
    leaves the band that is within 30 dB of its peak. A real corpus loses an edge of the chain's or
    a telephone's band if, on 16 paired sentences, its speech beyond that edge is 15 dB down."""
    clean_trained_pct: float | None = None
    """In identification, the accuracy with speakers enrolled on clean speech."""
    clean_trained_interval_pct: Interval | None = None
    """The 95% interval of that."""
    clean_trained_loss_interval_pts: Interval | None = None
    """The 95% interval of how far that lies under the first condition's own accuracy."""
    paper_pct: float | None = None
    """The 1995 paper's own figure, where it has this condition."""


def measure_conditions(
    comparison: Comparison, sources: Mapping[str, Source], **settings: Any
) -> list[tuple[list[Condition], dict[str, Any]]]:
    """For each recogniser, its figures in each condition and the fields of a `HeardResult`."""

    def plan(recognizer: Recognizer[Any]) -> Plan:
        experiments = {}
        for name, source in sources.items():
            experiments[name] = comparison.experiment(recognizer, source)
            clean = comparison.experiment(recognizer, source, CLEAN)
            # A trial list may be long, so it is enrolled only in the way that was asked for.
            if clean != experiments[name] and comparison.trials is None:
                experiments[name + _ENROLLED_CLEAN] = clean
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
    first, figures = run.errors[run.experiments[0]], run.figures(name)
    if run.measure == "identification":
        clean = name + _ENROLLED_CLEAN if name + _ENROLLED_CLEAN in run.experiments else name
        figures |= {
            "clean_trained_pct": run.accuracies[clean].value,
            "clean_trained_interval_pct": run.accuracies[clean].interval,
            "clean_trained_loss_interval_pts": (run.errors[clean] - first).interval,
        }
    loss = run.errors[name] - first
    return Condition(
        name=name,
        loss_pts=loss.value,
        loss_interval_pts=loss.interval,
        band_hz=comparison.band_hz(source) if follows_band(recognizer) else None,
        **figures,
    )


def errors_and_losses(errors: Mapping[str, Estimate]) -> dict[str, list[Share]]:
    """The error in each experiment, and the loss to each later one from the first."""
    (_, first), *rest = errors.items()
    return {
        **errors_alone(errors),
        "loss": [Share.of(name, error - first) for name, error in rest],
    }
