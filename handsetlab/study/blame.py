"""Each impairment's fair share of a recogniser's loss."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from handsetlab.audio.signal import Audio, Band, common_band
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.split import Sentence
from handsetlab.corpus.trials import TrialsLike
from handsetlab.degrade.chain_file import ChainLike
from handsetlab.recognize.catalogue import RecognizerLike
from handsetlab.recognize.interface import Recognizer
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning, refuse_unused
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.comparison import REAL, Comparison, Procedure
from handsetlab.study.core.engine import Engine
from handsetlab.study.core.intervals import Estimate, Interval
from handsetlab.study.core.protocols import Plan
from handsetlab.study.core.recognizers import errors_alone, follows_band, side_by_side
from handsetlab.study.core.scores import HeardResult, Measured
from handsetlab.study.core.shapley import ORDERS, Apportioning, Interaction, Share
from handsetlab.study.core.sources import Source, hear
from handsetlab.study.steps import DEFAULT_CHAIN, chain_of_impairments

UNEXPLAINED = "unexplained"
REAL_BAND = "real-band"
# Of the peak: far above the rounding of float32, and under one step of 16 bits.
_ROUNDING = 1e-5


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
    """The 95% interval of the total."""
    shares: tuple[Share, ...]
    interactions: tuple[Interaction, ...]
    """One for each pair of impairments."""
    start: str | None = None
    end: str | None = None
    start_pct: float | None
    end_pct: float | None
    min_dcf_shares: tuple[Share, ...] = ()
    min_dcf_total: Share | None = None
    exact: bool
    """Whether every order of the impairments was tried, and not a random few."""
    idle: tuple[str, ...]
    shared_band_hz: Band | None
    conditions: tuple[Measured, ...]
    """Every set of impairments that was measured."""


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
    loaded, kept_on = chain_of_impairments(chain, speech_db), frozenset(beyond)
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
    procedure, engine = Procedure(rotate, enrol, trials, target_prior), Engine(seed, jobs, cache)
    comparison = Comparison.open(
        corpus, loaded, procedure, engine, real=real, selection=selection, recognizer=recognizer
    )

    idle = _idle_impairments(comparison, names)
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
        conditions = {name: Measured(name=name, **run.figures(name)) for name in run.experiments}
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


def _idle_impairments(comparison: Comparison, names: Sequence[str]) -> frozenset[str]:
    """The impairments that change no sentence, either alone or in their place in the chain.

    Running with them would differ from running without only by rounding, which a codec or a
    model's training can blow up into a different decision.
    """
    order, engine = comparison.chain.impairments, comparison.engine
    pairs = {
        name: [
            comparison.simulated(condition)
            for before in ((), order[: order.index(name)])
            for condition in (before, (*before, name))
        ]
        for name in names
    }
    sentences = [sentence for split in comparison.splits for sentence in split.sentences]
    # The first sentence usually clears them all, with no need to start workers.
    for batch in (sentences[:1], sentences[1:]):
        task = partial(_changing, dict(pairs), engine.seed)
        with closing(
            parallel_map(task, batch, jobs=engine.jobs, label="checking steps")
        ) as results:
            while pairs and (changing := next(results, None)) is not None:
                pairs = {name: pairs[name] for name in pairs if name not in changing}
    return frozenset(pairs)


def _changing(pairs: dict[str, list[Source]], seed: int, sentence: Sentence) -> Collection[str]:
    changing = []
    for name, sources in pairs.items():
        with suppress(HandsetlabError):  # The study itself reports it.
            heard = dict(hear(sentence, sources, seed))
            if not (_same(heard[0], heard[1]) and _same(heard[2], heard[3])):
                changing.append(name)
    return changing


def _same(first: Audio, second: Audio) -> bool:
    if (first.rate_hz, len(first)) != (second.rate_hz, len(second)):
        return False
    return np.abs(first.samples - second.samples).max() <= _ROUNDING * np.abs(first.samples).max()
