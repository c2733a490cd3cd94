"""The loss at each step: Table 1 of the 1995 paper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.trials import TrialsLike
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.steps.choice import with_choices_split
from handsetlab.recognize.catalogue import RecognizerLike
from handsetlab.recognize.mixtures import GmmRecognizer
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.comparison import REAL, Comparison, Procedure
from handsetlab.study.core.conditions import Condition, errors_and_losses, measure_conditions
from handsetlab.study.core.engine import Engine
from handsetlab.study.core.recognizers import side_by_side
from handsetlab.study.core.scores import HeardResult
from handsetlab.study.core.sources import Source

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
    """What `study_steps` finds: the figures in each of its `conditions`, in order."""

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
    enrol: str = "matched",
    trials: TrialsLike | None = None,
    target_prior: float | None = None,
    speech_db: float | None = None,
    rotate: bool = False,
    seed: int = 0,
    jobs: Jobs = None,
    cache: StrPath | None = None,
) -> StepsResult:
    """Identification accuracy in each condition, with speakers enrolled there and enrolled clean.

    A condition is `clean`, or impairments joined by `+`. By default they are the paper's, or with
    a `chain`, its impairments added one at a time. `recognizer` may be a list, and a slow one's
    work is kept in the folder `cache`, so that a rerun does only what is new.

    With `trials`, a VoxCeleb or Kaldi trial list or its rows, each condition gets an equal error
    rate and a minimum detection cost instead. That cost takes the share `target_prior` of claims
    to be true, which is 0.01 by default, and `enrol` says which speech enrols.
    """
    loaded = chain_of_impairments(DEFAULT_CHAIN if chain is None else chain, speech_db)
    procedure, engine = Procedure(rotate, enrol, trials, target_prior), Engine(seed, jobs, cache)
    comparison = Comparison.open(
        corpus, loaded, procedure, engine, real=real, selection=selection, recognizer=recognizer
    )
    if conditions is None and chain is not None:
        added = [loaded.impairments[:count] for count in range(len(loaded.impairments) + 1)]
        sources = {"+".join(names) or "clean": comparison.simulated(names) for names in added}
    else:
        named = DEFAULT_CONDITIONS if conditions is None else conditions
        sources = _named_sources(comparison, named)
    if real:
        sources["real"] = REAL

    results = []
    is_papers = _is_papers(loaded) and procedure.enrol == "matched" and trials is None
    for measured, common in measure_conditions(comparison, sources, conditions=list(sources)):
        if is_papers and common["settings"]["recognizer"] == GmmRecognizer().settings():
            measured = [replace(row, paper_pct=_paper_pct(sources[row.name])) for row in measured]
        results.append(StepsResult(**common, conditions=tuple(measured)))
    return side_by_side(results, errors_and_losses)


def chain_of_impairments(given: ChainLike, speech_db: float | None) -> Chain:
    """The chain with its choices split, unless its steps would give two conditions one name."""
    chain = with_choices_split(load_chain(given, speech_db=speech_db))
    for name in chain.impairments:
        joins_others = "+" in name and set(name.split("+")) <= set(chain.impairments)
        if name.lower() in ("clean", "real") or joins_others:
            raise UsageError(
                f"{chain.name}: a step is named {name}, which is also the name of a "
                "condition. Rename that step."
            )
    return chain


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
        raise UsageError("--conditions names no clean or simulated one. Try: clean,band,band+noise")
    return sources


def _is_papers(chain: Chain) -> bool:
    kinds = {step.label: step.kind for step in chain.steps}
    return all(kinds.get(name) in allowed for name, allowed in _PAPER_KINDS.items())


def _paper_pct(source: Source) -> float | None:
    if source == REAL:
        return PAPER_NTIMIT_PCT
    return PAPER_PCT.get("+".join(sorted(source.impairments or ["clean"])))
