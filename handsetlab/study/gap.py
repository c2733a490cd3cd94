"""How much of a real channel's loss each simulation explains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from handsetlab.audio.signal import Band, common_band
from handsetlab.corpus.copies import find_copies
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.split import divide_speakers
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.fit.twin.chains import chain_files, saved_table
from handsetlab.fit.twin.fitter import PARTS
from handsetlab.fit.twin.held_out import HeldOut
from handsetlab.fit.twin.paired import MINUTES, Variants, fit_variants, mismatched
from handsetlab.recognize.catalogue import RecognizerLike
from handsetlab.recognize.interface import Recognizer
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.results import attached
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.beside_real import GapModel, gap_row, plan_beside_real, real_trained
from handsetlab.study.core.comparison import REAL, Comparison, Procedure
from handsetlab.study.core.engine import Engine, Experiment
from handsetlab.study.core.intervals import Estimate, Interval
from handsetlab.study.core.protocols import Plan
from handsetlab.study.core.recognizers import require_speakers, side_by_side
from handsetlab.study.core.scores import HeardResult, Run
from handsetlab.study.core.shapley import Apportioning
from handsetlab.study.core.sources import CLEAN, Source

# Reynolds et al. 1995, section 4.2: models of NTIMIT, tested on the simulation of it.
PAPER_REAL_TRAINED_PCT = 39.0


@dataclass(frozen=True)
class PartShare:
    """The Shapley share of the part `name` in what the twin gains over the linear model.

    `gain_pts` is in accuracy with speakers enrolled on real speech, and has the 95% interval
    `interval_pts`. `error_db` is in held-out spectral error. A part that was not `found` in the
    channel has no share.
    """

    name: str
    found: bool
    gain_pts: float = 0.0
    interval_pts: Interval | None = None
    error_db: float = 0.0


@dataclass(frozen=True, kw_only=True)
class GapResult(HeardResult):
    """What `study_gap` finds."""

    command: str = "study gap"
    models: tuple[GapModel, ...]
    """The real channel, the linear model, the twin, and then any further chains."""
    clean_pct: float
    """The accuracy on clean speech."""
    clean_in_band_pct: float
    """The same, analysed in `band_hz`."""
    band_hz: Band | None
    """The band that the real and the simulated speech share."""
    parts: tuple[PartShare, ...]
    """What level dependence, distortion and modulated noise each add to the linear model."""
    unexplained_pts: float
    """The real accuracy less that of speakers enrolled on real speech and tested on the twin."""
    unexplained_interval_pts: Interval
    """The 95% interval of that."""
    held_out: tuple[HeldOut, ...]
    """Each fitted model's error on pairs that it was not fitted to."""
    coherent: bool
    """Whether the channel keeps phase. If not, magnitudes were fitted."""
    fitted_speakers: tuple[str, ...]
    """Those whose speech was fitted. None of them is scored."""
    mismatched: tuple[str, ...]
    """The pairs that do not belong together, and were left out."""
    fitted: Mapping[str, Chain] = attached({})
    """The chains `linear` and `twin`."""

    def files(self, folder: StrPath) -> dict[str, bytes]:
        """The twin's chain, as it is to stand in `folder`, and the linear one's below it."""
        linear = chain_files(self.fitted["linear"], Path(folder) / "linear")
        twin = chain_files(self.fitted["twin"], Path(folder))
        return twin | {f"linear/{name}": content for name, content in linear.items()}


@checked
def study_gap(
    clean: CorpusLike,
    real: CorpusLike,
    chains: Sequence[ChainLike] = (),
    *,
    selection: Selection = EVERYONE,
    recognizer: RecognizerLike = None,
    minutes: float = MINUTES,
    speech_db: float | None = None,
    rotate: bool = False,
    seed: int = 0,
    jobs: Jobs = None,
    cache: StrPath | None = None,
) -> GapResult:
    """Fit a linear model and a twin on some speakers, and score them beside the real on others.

    `selection` chooses who is scored. `chains` are scored too, each as a further row.
    `recognizer` and `cache` are as for `study_steps`.
    """
    further = _further(chains, speech_db)
    whole, heard = selection.with_channel(clean), selection.with_channel(real)
    fitted, scored = divide_speakers(whole, heard, selection)
    procedure, engine = Procedure(rotate), Engine(seed, jobs, cache)
    comparison = Comparison.open(
        scored, Chain(()), procedure, engine, real=heard, recognizer=recognizer
    )
    require_speakers(comparison.recognizers)
    # A scored sentence that is also filed under a fitted speaker would be fitted and then tested.
    copies = {copy for _, copy in find_copies(scored.utterances, fitted.utterances, jobs)}
    fitted = fitted.where(lambda utterance: utterance not in copies)
    variants = fit_variants(
        fitted, heard, minutes=minutes, speech_db=speech_db, seed=seed, jobs=jobs
    )
    wrong = mismatched(scored, heard, jobs)
    comparison = replace(
        comparison,
        corpora=[scored, heard.where(lambda utterance: utterance not in wrong)],
        chain=variants.twin,
        selection=selection,
    )
    return _score(comparison, variants, further, fitted, [*variants.left_out, *wrong.values()])


def _further(chains: Sequence[ChainLike], speech_db: float | None) -> dict[str, Chain]:
    named: dict[str, Chain] = {}
    for source in chains:
        chain = load_chain(source, speech_db=speech_db)
        taken = {"real", "clean", "linear", "twin", *named}
        names = [chain.name, *(f"{chain.name}-{count}" for count in range(2, len(taken) + 2))]
        named[next(name for name in names if name not in taken)] = chain
    return named


def _score(
    comparison: Comparison,
    variants: Variants,
    further: Mapping[str, Chain],
    fitted: Corpus,
    wrong: Sequence[str],
) -> GapResult:
    rows = {"linear": variants.linear, "twin": variants.twin, **further}
    partial_names = {parts: "+".join(["linear", *sorted(parts)]) for parts in variants.chains}
    partial_names |= {frozenset(variants.parts): "twin", frozenset(): "linear"}
    chains = {name: variants.chains[parts] for parts, name in partial_names.items()} | rows
    # A side of its own keeps each from sharing noise with a "real" corpus that `degrade` made.
    sources = {name: Source(0, chain, side=f"gap {name}") for name, chain in chains.items()}
    shown = {name: sources[name] for name in rows}
    band_hz = common_band([comparison.band_hz(source) for source in (REAL, *sources.values())])

    def plan(system: Recognizer[Any]) -> Plan:
        in_band = system.within(band_hz)
        return {
            "clean": comparison.experiment(system, CLEAN),
            "clean, in band": Experiment(CLEAN, CLEAN, in_band),
            **plan_beside_real(in_band, shown, sources),
        }

    def result(system: Recognizer[Any], run: Run) -> GapResult:
        unexplained = run.accuracies["real"] - real_trained(run, "twin")
        by_parts = {parts: real_trained(run, name) for parts, name in partial_names.items()}
        tables = {name: chain.to_table() for name, chain in further.items()}
        provenance = comparison.provenance(system, run, chains=tables, **variants.settings)
        provenance["chain"] = saved_table(variants.twin)
        return GapResult(
            **provenance,
            models=tuple(gap_row(run, name) for name in ("real", *rows)),
            clean_pct=run.accuracies["clean"].value,
            clean_in_band_pct=run.accuracies["clean, in band"].value,
            band_hz=band_hz,
            parts=_shares(variants, by_parts),
            unexplained_pts=unexplained.value,
            unexplained_interval_pts=unexplained.interval,
            held_out=tuple(
                replace(variants.held_out[parts], name=name)
                for parts, name in partial_names.items()
            ),
            coherent=variants.coherent,
            fitted_speakers=tuple(fitted.speakers),
            mismatched=tuple(wrong),
            fitted={"linear": variants.linear, "twin": variants.twin},
            examples=comparison.examples(run, {"clean": CLEAN, "real": REAL, **shown}),
        )

    return side_by_side([result(*ran) for ran in comparison.run(plan)])


def _shares(variants: Variants, right: Mapping[frozenset[str], Estimate]) -> tuple[PartShare, ...]:
    apportioning = Apportioning(variants.parts)
    gains = apportioning.shares(right)
    # Shares come as percentages of the trials, so a hundred trials give them back in dB.
    falls = {parts: [-(fit.own_line_error_db or 0)] for parts, fit in variants.held_out.items()}
    found = {
        gain.name: PartShare(gain.name, True, gain.loss_pts, gain.interval_pts, fall.loss_pts)
        for gain, fall in zip(gains, apportioning.shares(falls, [100]), strict=True)
    }
    return tuple(found.get(name, PartShare(name, False)) for name in PARTS)
