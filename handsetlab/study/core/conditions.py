"""Accuracy in each of several named conditions, beside the first."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from handsetlab.audio.signal import Band
from handsetlab.runtime.workers import Jobs
from handsetlab.study.core.comparison import Comparison
from handsetlab.study.core.intervals import Interval
from handsetlab.study.core.scores import error_kinds
from handsetlab.study.core.sources import CLEAN, Source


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
    comparison: Comparison, sources: Mapping[str, Source], jobs: Jobs, **settings: Any
) -> tuple[list[Condition], dict[str, Any]]:
    """Each condition's figures, and the fields of a StudyResult with one sentence as `examples`."""
    of_text, seed = comparison.of_text, comparison.seed
    wanted = {
        (name, train): comparison.experiment(source, train)
        for name, source in sources.items()
        for train in ((source,) if of_text else (source, CLEAN))
    }
    outcome = comparison.outcome(list(wanted.values()), jobs)
    tallies = {pair: outcome.tally(index) for index, pair in enumerate(wanted)}
    first = next(iter(tallies.values()))
    conditions = [
        Condition(
            name,
            tallies[name, source].pct,
            tallies[name, source].interval_pct(seed),
            None if of_text else tallies[name, CLEAN].pct,
            *first.above(tallies[name, source], seed),
            None if comparison.has_plug_in else comparison.band_hz(source),
            wer_pct=100 - tallies[name, source].pct if of_text else None,
            **error_kinds(outcome, list(wanted).index((name, source))),
        )
        for name, source in sources.items()
    ]
    return conditions, comparison.provenance(outcome, **settings) | {
        "experiments": tuple(
            name if train == sources[name] else f"{name}, trained clean" for name, train in wanted
        ),
        "examples": comparison.examples(outcome, sources),
    }
