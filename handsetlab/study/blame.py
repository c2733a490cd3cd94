"""Each impairment's fair share of a recogniser's loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from handsetlab.audio.signal import Band, common_band
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.trials import TrialsLike
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.steps.choice import with_choices_split
from handsetlab.recognize.catalogue import RecognizerLike
from handsetlab.recognize.interface import Recognizer
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning, refuse_unused
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.comparison import REAL, Comparison
from handsetlab.study.core.idle import idle_impairments
from handsetlab.study.core.intervals import Estimate, Interval
from handsetlab.study.core.protocols import Plan
from handsetlab.study.core.recognizers import errors_alone, follows_band, side_by_side
from handsetlab.study.core.scores import HeardResult, Measured
from handsetlab.study.core.shapley import ORDERS, Apportioning, Interaction, Share
from handsetlab.study.core.sources import Source
from handsetlab.study.steps import DEFAULT_CHAIN, require_free_names

UNEXPLAINED = "unexplained"
REAL_BAND = "real-band"


@dataclass(frozen=True, kw_only=True)
class BlameResult(HeardResult):
    """The `shares` sum to `total_loss_pts`, the loss from the condition `start` to `end`.

    `start_pct` and `end_pct` are their accuracies, where there are any. On a trial list, losses are
    points of equal error rate, and `min_dcf_shares` sum to `min_dcf_total` in the same way. For a
    quality score, they are in its own unit.

    `idle` names impairments that left every sentence as it was. `shared_band_hz` is set when the
    real corpus has a narrower band than the chain leaves. The share `real-band` is then the cost
    of analysing the chain's speech in that band.
    """

    command: str = "study blame"
    total_loss_pts: float
    total_interval_pts: Interval | None
    shares: tuple[Share, ...]
    interactions: tuple[Interaction, ...]
    start: str | None = None
    end: str | None = None
    start_pct: float | None
    end_pct: float | None
    min_dcf_shares: tuple[Share, ...] = ()
    min_dcf_total: Share | None = None
    exact: bool
    idle: tuple[str, ...]
    shared_band_hz: Band | None
    conditions: tuple[Measured, ...]


@checked
def study_blame(
    corpus: CorpusLike,
    chain: ChainLike = DEFAULT_CHAIN,
    *,
    real: CorpusLike | None = None,
    beyond: Sequence[str] = (),
    orders: int = ORDERS,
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
) -> BlameResult:
    """Shapley shares of what a chain costs a recogniser, and with `real`, what it leaves over.

    Impairments named in `beyond` are on in every condition, and get no share. Past six
    impairments, shares are estimated from `orders` random orders. With `enrol` `clean`, speakers
    are enrolled on clean speech. `recognizer`, `trials`, `target_prior` and `cache` are as for
    `study_steps`.
    """
    loaded = with_choices_split(load_chain(chain, speech_db=speech_db))
    require_free_names(loaded)
    kept_on = frozenset(beyond)
    with concerning("--beyond"):
        loaded.indices_of(kept_on)
    names = [name for name in loaded.impairments if name not in kept_on]
    if not names and not real:
        raise UsageError("the chain has no impairment left to blame.")
    if real and (taken := {UNEXPLAINED, REAL_BAND}.intersection(names)):
        raise UsageError(f"the name {min(taken)} is kept for the remainder. Rename that step.")
    sharing = Apportioning(names, orders, seed)
    if sharing.exact:
        refuse_unused("with so few impairments every order is tried", orders=orders != ORDERS)
    comparison = Comparison.open(
        corpus,
        real,
        loaded,
        selection,
        recognizer,
        rotate,
        seed,
        jobs,
        enrol,
        cache,
        trials,
        target_prior,
    )

    idle = idle_impairments(comparison, names)
    source_of = {on: comparison.simulated(kept_on | on - idle) for on in sharing.conditions()}
    start, whole = source_of[frozenset()], source_of[frozenset(names)]
    end = REAL if real else whole
    # In this order, each condition starts from audio that the one before it has just made.
    sources = sorted(
        set(source_of.values()), key=lambda source: loaded.indices_of(source.impairments or ())
    )
    # From the whole chain to the real corpus: each further condition, and the share that it ends.
    further = {}
    if shared_band := _narrower_real_band(comparison, whole):
        further[f"{whole.name}+{REAL_BAND}"] = REAL_BAND
    if real:
        further[REAL.name] = UNEXPLAINED

    def plan(system: Recognizer[Any]) -> Plan:
        experiments = {source.name: comparison.experiment(system, source) for source in sources}
        if shared_band:
            in_band = replace(experiments[whole.name], recognizer=system.within(shared_band))
            experiments[f"{whole.name}+{REAL_BAND}"] = in_band
        if real:
            experiments[REAL.name] = comparison.experiment(system, REAL)
        return experiments

    def by_condition(errors: Mapping[str, Estimate]) -> dict[frozenset[str], Estimate]:
        return {on: errors[source.name] for on, source in source_of.items()}

    def shares_and_total(errors: Mapping[str, Estimate]) -> list[Share]:
        remainders = [
            Share.of(further[after], errors[after] - errors[before])
            for before, after in pairwise([whole.name, *further])
        ]
        total = Share.of("total", errors[end.name] - errors[start.name])
        return [*sharing.shares(by_condition(errors)), *remainders, total]

    alone = [comparison.simulated(kept_on | {name}) for name in names if name not in idle]
    heard = {source.name: source for source in (start, *alone, whole, end)}
    results = []
    for system, run in comparison.run(plan):
        *shares, total = shares_and_total(run.errors)
        of_cost = shares_and_total(run.costs) if run.costs else []
        conditions = {
            name: Measured(name=name, **run.figures(at)) for at, name in enumerate(run.experiments)
        }
        results.append(
            BlameResult(
                **comparison.provenance(system, run, beyond=sorted(kept_on), orders=orders),
                total_loss_pts=total.loss_pts,
                total_interval_pts=total.interval_pts,
                shares=tuple(shares),
                interactions=tuple(sharing.interactions(by_condition(run.errors))),
                start=start.name,
                end=end.name,
                min_dcf_shares=tuple(of_cost[:-1]),
                min_dcf_total=of_cost[-1] if of_cost else None,
                start_pct=conditions[start.name].accuracy_pct,
                end_pct=conditions[end.name].accuracy_pct,
                exact=sharing.exact,
                idle=tuple(name for name in names if name in idle),
                shared_band_hz=shared_band,
                conditions=tuple(conditions.values()),
                examples=comparison.examples(run, heard),
            )
        )
    return side_by_side(
        results, lambda errors: {"share": shares_and_total(errors)} | errors_alone(errors)
    )


def _narrower_real_band(comparison: Comparison, whole: Source) -> Band | None:
    """What the real corpus leaves of the chain's band, if that is less than all of it."""
    if not comparison.has_real or not any(map(follows_band, comparison.recognizers)):
        return None
    own = comparison.band_hz(whole)
    shared = common_band([own, comparison.band_hz(REAL)])
    return None if shared == own else shared
