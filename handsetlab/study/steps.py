"""The loss at each step: Table 1 of the 1995 paper."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from handsetlab.audio.signal import Audio, Band
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.recognize.recognizer import Recognizer
from handsetlab.runtime.errors import UsageError, concerning
from handsetlab.runtime.results import ATTACHED
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.comparison import REAL, Comparison
from handsetlab.study.intervals import Interval
from handsetlab.study.scores import StudyResult
from handsetlab.study.sources import CLEAN, Source

DEFAULT_CHAIN = "ntimit-carbon"
# Reynolds et al. 1995, Table 1: the 168 test speakers of TIMIT, and of NTIMIT itself.
PAPER_PCT = {
    "clean": 99.1,
    "band": 95.2,
    "band+noise": 93.8,
    "band+line": 89.9,
    "band+line+noise": 85.1,
}
PAPER_NTIMIT_PCT = 69.0
DEFAULT_CONDITIONS = (*PAPER_PCT, "band+line+noise+carbon")
_PAPER_KINDS = {"band": {"bandlimit"}, "line": {"fir", "response"}, "noise": {"noise"}}


@dataclass(frozen=True)
class Condition:
    """`loss_pts` is from the first condition. `paper_pct` is the 1995 paper's own figure."""

    name: str
    accuracy_pct: float
    interval_pct: Interval
    clean_trained_pct: float
    loss_pts: float
    loss_interval_pts: Interval
    band_hz: Band | None
    paper_pct: float | None


@dataclass(frozen=True, kw_only=True)
class StepsResult(StudyResult):
    command: str = "study steps"
    conditions: tuple[Condition, ...]
    examples: Sequence[tuple[str, Audio]] = field(
        default=(), metadata=ATTACHED, repr=False, compare=False
    )


def study_steps(
    corpus: StrPath | Corpus,
    chain: ChainLike | None = None,
    *,
    conditions: Sequence[str] | None = None,
    real: StrPath | Corpus | None = None,
    selection: Selection = EVERYONE,
    recognizer: Recognizer[Any, Any] | None = None,
    speech_db: float | None = None,
    rotate: bool = False,
    seed: int = 0,
    jobs: Jobs = None,
) -> StepsResult:
    """Identification accuracy in each condition, with models retrained there and trained clean.

    A condition is `clean`, or impairments joined by `+`. By default they are the paper's, or with
    a `chain`, its impairments added one at a time.
    """
    loaded = load_chain(DEFAULT_CHAIN if chain is None else chain, speech_db=speech_db)
    comparison = Comparison.open(corpus, real, loaded, selection, recognizer, rotate, seed)
    if conditions is None and chain is not None:
        added = [loaded.impairments[:count] for count in range(len(loaded.impairments) + 1)]
        sources = {"+".join(each) or "clean": comparison.simulated(each) for each in added}
    else:
        sources = _named_sources(
            comparison, DEFAULT_CONDITIONS if conditions is None else conditions
        )
    if real:
        sources["real"] = REAL

    wanted = {
        (name, train): comparison.experiment(source, train)
        for name, source in sources.items()
        for train in (source, CLEAN)
    }
    run = comparison.run(list(wanted.values()), jobs)
    tallies = {pair: run.tally(index) for index, pair in enumerate(wanted)}
    first = next(iter(tallies.values()))
    return StepsResult(
        **comparison.provenance(run, conditions=list(sources)),
        conditions=tuple(
            Condition(
                name,
                tallies[name, source].pct,
                tallies[name, source].interval_pct(seed),
                tallies[name, CLEAN].pct,
                *first.above(tallies[name, source], seed),
                comparison.band_hz(source),
                _paper_pct(source) if _is_papers(loaded) and recognizer is None else None,
            )
            for name, source in sources.items()
        ),
        experiments=tuple(
            name if train == sources[name] else f"{name}, trained clean" for name, train in wanted
        ),
        examples=comparison.examples(run, sources),
    )


def _named_sources(comparison: Comparison, conditions: Sequence[str]) -> dict[str, Source]:
    spelling = {name.lower(): name for name in comparison.chain.impairments}
    typed = conditions.split(",") if isinstance(conditions, str) else conditions
    sources = {}
    for name in filter(None, map(str.strip, typed)):
        parts = [part.strip().lower() for part in name.split("+")]
        if parts != ["real"] or not comparison.has_real:
            with concerning(f"--conditions {name}"):
                chosen = [spelling.get(part, part) for part in parts if part != "clean"]
                sources[name] = comparison.simulated(chosen)
    if not sources:
        raise UsageError("--conditions names none. Try: clean,band,band+noise")
    return sources


def _is_papers(chain: Chain) -> bool:
    kinds = {step.label: step.kind for step in chain.steps}
    return all(kinds.get(name) in allowed for name, allowed in _PAPER_KINDS.items())


def _paper_pct(source: Source) -> float | None:
    if source == REAL:
        return PAPER_NTIMIT_PCT
    return PAPER_PCT.get("+".join(sorted(source.impairments or ["clean"])))
