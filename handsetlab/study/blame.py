"""Each impairment's fair share of a recogniser's loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from handsetlab.audio.signal import Band, common_band
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.comparison import REAL, Comparison
from handsetlab.study.core.engine import Experiment
from handsetlab.study.core.idle import idle_impairments
from handsetlab.study.core.intervals import Interval
from handsetlab.study.core.scores import HeardResult
from handsetlab.study.core.shapley import ORDERS, Apportioning, Interaction, Share, paired_loss
from handsetlab.study.core.sources import Source
from handsetlab.study.plug_ins.adapters import RecognizerLike
from handsetlab.study.steps import DEFAULT_CHAIN

UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Measured:
    name: str
    accuracy_pct: float


@dataclass(frozen=True, kw_only=True)
class BlameResult(HeardResult):
    """The `shares` sum to `total_loss_pts`, which is `start_pct` less `end_pct`.

    `idle` names impairments that left every sentence as it was. `shared_band_hz` is set when all
    conditions had to be analysed in the real corpus's band.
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
    corpus: StrPath | Corpus,
    chain: ChainLike = DEFAULT_CHAIN,
    *,
    real: StrPath | Corpus | None = None,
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
    kept_on = frozenset(beyond)
    with concerning("--beyond"):
        loaded.indices_of(kept_on)
    names = [name for name in loaded.impairments if name not in kept_on]
    if not names and not real:
        raise UsageError("the chain has no impairment left to blame.")
    if UNEXPLAINED in names and real:
        raise UsageError(f"the name {UNEXPLAINED} is kept for the remainder. Rename that step.")
    sharing = Apportioning(names, orders, seed)
    comparison = Comparison.open(corpus, real, loaded, selection, recognizer, rotate, seed)

    idle = idle_impairments(comparison, names, jobs)
    source_of = {each: comparison.simulated(kept_on | each - idle) for each in sharing.conditions()}
    start, whole = source_of[frozenset()], source_of[frozenset(names)]
    end = REAL if real else whole
    # In this order, each condition starts from audio that the one before it has just made.
    sources = sorted(
        set(source_of.values()), key=lambda each: loaded.indices_of(each.impairments or ())
    ) + [REAL] * bool(real)
    shared_band = _shared_band(comparison, whole)
    outcome = comparison.outcome([_experiment(comparison, s, shared_band) for s in sources], jobs)

    tallies = {source: outcome.tally(index) for index, source in enumerate(sources)}
    trials = tallies[start].counts
    errors = {source: trials - tally.hits for source, tally in tallies.items()}
    by_condition = {each: errors[source] for each, source in source_of.items()}
    shares = sharing.shares(by_condition, trials)
    if real:
        shares.append(Share(UNEXPLAINED, *paired_loss(errors[REAL] - errors[whole], trials)))
    shares = [each if each.name in idle else each.doubted(trials) for each in shares]
    total_pts, total_interval = paired_loss(errors[end] - errors[start], trials)
    name_of = partial(_name, loaded.impairments)
    alone = [comparison.simulated(kept_on | {name}) for name in names if name not in idle]
    return BlameResult(
        **comparison.provenance(outcome, beyond=sorted(kept_on), orders=orders),
        total_loss_pts=total_pts,
        total_interval_pts=total_interval,
        shares=tuple(shares),
        interactions=tuple(sharing.interactions(by_condition, trials)),
        start_pct=tallies[start].pct,
        end_pct=tallies[end].pct,
        exact=sharing.exact,
        idle=tuple(name for name in names if name in idle),
        shared_band_hz=shared_band,
        conditions=tuple(Measured(name_of(each), tally.pct) for each, tally in tallies.items()),
        experiments=tuple(map(name_of, sources)),
        examples=comparison.examples(
            outcome, {name_of(each): each for each in (start, *alone, whole, end)}
        ),
    )


def _name(in_order: Sequence[str], source: Source) -> str:
    if source == REAL:
        return "real"
    return "+".join(name for name in in_order if name in (source.impairments or ())) or "clean"


def _shared_band(comparison: Comparison, whole: Source) -> Band | None:
    """The real corpus's band, if the chain does not narrow speech that far by itself.

    The simulation must share that band to be compared with the real thing. Every condition then
    gets it, clean too, so that no impairment is blamed for it.
    """
    if not comparison.has_real or comparison.has_plug_in:
        return None
    real_band = comparison.band_hz(REAL)
    return None if comparison.own_band_hz(whole) == real_band else real_band


def _experiment(comparison: Comparison, source: Source, shared_band: Band | None) -> Experiment:
    own = comparison.band_hz(REAL) if source == REAL else comparison.own_band_hz(source)
    return Experiment(source, source, comparison.recognizer.within(common_band([own, shared_band])))
