"""The loss at each step: Table 1 of the 1995 paper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.recognize.recognizer import GmmRecognizer
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning
from handsetlab.runtime.workers import Jobs
from handsetlab.study.core.comparison import REAL, Comparison
from handsetlab.study.core.conditions import Condition, measure_conditions
from handsetlab.study.core.scores import HeardResult
from handsetlab.study.core.sources import Source
from handsetlab.study.plug_ins.adapters import RecognizerLike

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


@dataclass(frozen=True, kw_only=True)
class StepsResult(HeardResult):
    command: str = "study steps"
    conditions: tuple[Condition, ...]


@checked
def study_steps(
    corpus: CorpusLike,
    chain: ChainLike | None = None,
    *,
    conditions: Sequence[str] | None = None,
    real: CorpusLike | None = None,
    selection: Selection = EVERYONE,
    recognizer: RecognizerLike = None,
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
    require_free_names(loaded)
    comparison = Comparison.open(corpus, real, loaded, selection, recognizer, rotate, seed, jobs)
    if conditions is None and chain is not None:
        added = [loaded.impairments[:count] for count in range(len(loaded.impairments) + 1)]
        sources = {"+".join(each) or "clean": comparison.simulated(each) for each in added}
    else:
        sources = _named_sources(
            comparison, DEFAULT_CONDITIONS if conditions is None else conditions
        )
    if real:
        sources["real"] = REAL

    measured, common = measure_conditions(comparison, sources, jobs, conditions=list(sources))
    if _is_papers(loaded) and comparison.recognizer == GmmRecognizer():
        measured = [replace(each, paper_pct=_paper_pct(sources[each.name])) for each in measured]
    return StepsResult(**common, conditions=tuple(measured))


def require_free_names(chain: Chain) -> None:
    """Refuse names of steps that would make two conditions' names the same."""
    for name in chain.impairments:
        joins_others = "+" in name and set(name.split("+")) <= set(chain.impairments)
        if name.lower() in ("clean", "real") or joins_others:
            raise UsageError(
                f"{chain.name}: a step is named {name}, which is also the name of a "
                "condition. Rename that step."
            )


def _named_sources(comparison: Comparison, conditions: Sequence[str]) -> dict[str, Source]:
    spelling = {name.lower(): name for name in comparison.chain.impairments}
    typed = ",".join(conditions).split(",")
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
