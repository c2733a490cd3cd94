"""Each impairment's fair share of a recogniser's loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from handsetlab.audio.signal import Band, common_band
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning, refuse_unused
from handsetlab.runtime.workers import Jobs
from handsetlab.study.core.comparison import REAL, Comparison
from handsetlab.study.core.engine import Experiment
from handsetlab.study.core.idle import idle_impairments
from handsetlab.study.core.intervals import Interval
from handsetlab.study.core.scores import HeardResult, error_kinds
from handsetlab.study.core.shapley import ORDERS, Apportioning, Interaction, Share, paired_loss
from handsetlab.study.core.sources import Source
from handsetlab.study.plug_ins.adapters import RecognizerLike
from handsetlab.study.steps import DEFAULT_CHAIN, require_free_names

UNEXPLAINED = "unexplained"
REAL_BAND = "real-band"


@dataclass(frozen=True)
class Measured:
    """A condition's accuracy and, for a recogniser of text, its errors by kind."""

    name: str
    accuracy_pct: float
    substitutions: int | None = None
    deletions: int | None = None
    insertions: int | None = None


@dataclass(frozen=True, kw_only=True)
class BlameResult(HeardResult):
    """The `shares` sum to `total_loss_pts`, which is `start_pct` less `end_pct`.

    `idle` names impairments that left every sentence as it was. `shared_band_hz` is set when the
    real corpus has a narrower band than the chain leaves. The share `real-band` is then the cost
    of analysing the chain's speech in that band.
    """

    command: str = "study blame"
    total_loss_pts: float
    total_interval_pts: Interval | None
    shares: tuple[Share, ...]
    interactions: tuple[Interaction, ...]
    start_pct: float
    end_pct: float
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
    speech_db: float | None = None,
    rotate: bool = False,
    seed: int = 0,
    jobs: Jobs = None,
) -> BlameResult:
    """Shapley shares of the accuracy that a chain costs, and with `real`, what it leaves over.

    Impairments named in `beyond` are on in every condition, and get no share. Past six
    impairments, shares are estimated from `orders` random orders.
    """
    loaded = load_chain(chain, speech_db=speech_db)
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
    comparison = Comparison.open(corpus, real, loaded, selection, recognizer, rotate, seed, jobs)

    idle = idle_impairments(comparison, names, jobs)
    source_of = {each: comparison.simulated(kept_on | each - idle) for each in sharing.conditions()}
    start, whole = source_of[frozenset()], source_of[frozenset(names)]
    end = REAL if real else whole
    # In this order, each condition starts from audio that the one before it has just made.
    sources = sorted(
        set(source_of.values()), key=lambda each: loaded.indices_of(each.impairments or ())
    )
    experiments = {source.name: comparison.experiment(source) for source in sources}
    # From the whole chain to the real corpus: each further condition, and the share that it ends.
    further = {}
    if shared_band := _narrower_real_band(comparison, whole):
        further[f"{whole.name}+{REAL_BAND}"] = REAL_BAND
        in_band = Experiment(whole, whole, comparison.recognizer.within(shared_band))
        experiments[f"{whole.name}+{REAL_BAND}"] = in_band
    if real:
        further[REAL.name], experiments[REAL.name] = UNEXPLAINED, comparison.experiment(REAL)
    outcome = comparison.outcome(list(experiments.values()), jobs)

    tallies = {name: outcome.tally(index) for index, name in enumerate(experiments)}
    trials = tallies[start.name].counts
    errors = {name: trials - tally.hits for name, tally in tallies.items()}
    by_condition = {each: errors[source.name] for each, source in source_of.items()}
    shares = sharing.shares(by_condition, trials) + [
        Share(further[after], *paired_loss(errors[after] - errors[before], trials))
        for before, after in pairwise([whole.name, *further])
    ]
    shares = [each if each.name in idle else each.doubted(trials) for each in shares]
    total = Share("total", *paired_loss(errors[end.name] - errors[start.name], trials))
    total = total if end == start else total.doubted(trials)
    alone = [comparison.simulated(kept_on | {name}) for name in names if name not in idle]
    return BlameResult(
        **comparison.provenance(outcome, beyond=sorted(kept_on), orders=orders),
        total_loss_pts=total.loss_pts,
        total_interval_pts=total.interval_pts,
        shares=tuple(shares),
        interactions=tuple(sharing.interactions(by_condition, trials)),
        start_pct=tallies[start.name].pct,
        end_pct=tallies[end.name].pct,
        exact=sharing.exact,
        idle=tuple(name for name in names if name in idle),
        shared_band_hz=shared_band,
        conditions=tuple(
            Measured(name, tally.pct, **error_kinds(outcome, index))
            for index, (name, tally) in enumerate(tallies.items())
        ),
        experiments=tuple(experiments),
        examples=comparison.examples(
            outcome, {source.name: source for source in (start, *alone, whole, end)}
        ),
    )


def _narrower_real_band(comparison: Comparison, whole: Source) -> Band | None:
    """What the real corpus leaves of the chain's band, if that is less than all of it."""
    if not comparison.has_real or comparison.has_plug_in:
        return None
    own = comparison.band_hz(whole)
    shared = common_band([own, comparison.band_hz(REAL)])
    return None if shared == own else shared
