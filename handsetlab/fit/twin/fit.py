"""`fit twin`: a model of a real channel, from paired speech or from bench recordings."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from handsetlab.audio.signal import Audio, Band
from handsetlab.corpus.layouts import CorpusLike, open_corpus
from handsetlab.corpus.model import Corpus, with_left_out
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.voices import is_synthetic
from handsetlab.degrade.chain import Chain, checked_speech_db
from handsetlab.degrade.twin.line import Line
from handsetlab.fit.fitted import NOT_IN_RESULTS, Fit
from handsetlab.fit.twin import diagnostics
from handsetlab.fit.twin.bench import open_bench
from handsetlab.fit.twin.chains import (
    chain_files,
    saved_table,
    twin_chain,
    twin_of,
    with_twin_fields,
)
from handsetlab.fit.twin.diagnostics import ByLevel
from handsetlab.fit.twin.fitter import PARTS, Fitted, Fitter
from handsetlab.fit.twin.held_out import HeldOut, Passes, Verdict, judge
from handsetlab.fit.twin.paired import MINUTES, open_pairs
from handsetlab.fit.twin.pairs import Pair
from handsetlab.fit.twin.passages import Split, seconds_in
from handsetlab.fit.twin.selection import Candidate
from handsetlab.fit.twin.threads import threaded, threads
from handsetlab.measure.collect.collection import is_simulated
from handsetlab.measure.recordings import load_session, recordings_folder
from handsetlab.measure.results import ToneReading
from handsetlab.measure.rig import Rig, load_rig
from handsetlab.measure.signals import SPEAKING_DB, Signal, calibration_signals
from handsetlab.measure.tones import analyse_tone
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, UsageError, refuse_unused, unknown
from handsetlab.runtime.randomness import Seed, settled_seed
from handsetlab.runtime.results import attached
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath

MODELS = {"twin": PARTS, "linear": ()}


@dataclass(frozen=True)
class FittedLine:
    """One pair's line, relative to the handset that all the pairs share."""

    name: str
    """The name of the pair."""
    gain_db: float
    """Its gain."""
    tilt_db: float
    """How much higher the top of its band lies than the bottom."""
    noise_db: float
    """Its noise, relative to the twin's steady noise."""


@dataclass(frozen=True, kw_only=True)
class TwinFit(Fit):
    """The result of `fit twin`.

    `held_out`, `verdict` and `by_level` come from audio that had no part in the fit or in its
    `choices`. That audio decides only whether the linear model is saved in the twin's place.
    """

    command: str = "fit twin"
    model: str
    """The model that was asked for, `twin` or `linear`."""
    parts: tuple[str, ...]
    """Which of level dependence, distortion and modulated noise it has."""
    simulated: bool
    """Whether the real side is itself a simulation."""
    synthetic_voices: bool = False
    """Whether the clean side came from `voices`."""
    coherent: bool
    """Whether the channel keeps phase. If not, only magnitudes were fitted."""
    band_hz: Band
    """The band in which the real side carries sound."""
    seen_dbov: tuple[float, float]
    """The range of the loudest frames of the utterances that were fitted."""
    fitted_s: float
    """How much audio was fitted."""
    held_out_s: float
    """How much was held out to judge it."""
    held_out: tuple[HeldOut, ...]
    """The errors of the linear model, and last, of the chain that is saved."""
    verdict: Verdict | None = None
    """The grade, and what to do about it."""
    by_level: tuple[ByLevel, ...]
    """The gain and distortion at each level, for the real side and each model."""
    choices: tuple[Candidate, ...]
    """The parts that were tried, in order."""
    tones: tuple[ToneReading, ...]
    """The calibration tones through the twin."""
    real_tones: tuple[ToneReading, ...] = ()
    """The same tones through the device, for a fit to the bench."""
    left_out: tuple[str, ...]
    """The pairs that were not used, with the causes."""
    unreadable: tuple[str, ...]
    """Those of them that are damaged."""
    pairs: tuple[Pair, ...]
    """What was found of each pair."""
    lines: tuple[FittedLine, ...]
    """Each pair's line. Lines are kept only if four pairs or more differ by clearly more than the
    model's own error."""
    _fitted: Chain | None = attached(None)
    examples: Sequence[tuple[str, Audio]] = attached(())
    """One excerpt as it came, through the channel, and through each model."""

    @property
    def lines_differ(self) -> bool:
        """False if the pairs were all found to share one line, whose figures are then zeros."""
        return any(line.gain_db or line.tilt_db or line.noise_db for line in self.lines)

    @property
    def fitted(self) -> Chain:
        """The chain, ready to call."""
        if self._fitted is None:
            raise UsageError(NOT_IN_RESULTS)
        return self._fitted

    def files(self, folder: StrPath) -> dict[str, bytes]:
        return chain_files(self.fitted, Path(folder))


@checked
def fit_twin(
    clean: CorpusLike | None = None,
    real: CorpusLike | None = None,
    *,
    recordings: StrPath | None = None,
    model: str = "twin",
    rig: StrPath | None = None,
    selection: Selection = EVERYONE,
    minutes: float = MINUTES,
    speech_db: float | None = None,
    seed: Seed = 0,
    jobs: Jobs = None,
) -> TwinFit:
    """Fit the channel that turned `clean` into `real`, or the one behind bench `recordings`.

    The shared handset is fitted to about `minutes` of the pairs. Whatever the input cannot explain
    becomes each pair's own line. `model="linear"` fits a filter and steady noise only. `speech_db`
    says that the speech was brought to that level on its way in.

    The model is a generalised Wiener-Hammerstein system, with filters and static curves in turn:

        gain -> (filter -> bias -> backlash -> curve) x 1 to 3 -> gain -> filter -> line

    - Gains that follow the level stand for compression, automatic gain and gates, over up to 70 dB.
    - Curves stand for distortion. A second band or a parallel curve may overload by itself.
    - A bias that follows the level is an operating point that moves, and backlash is hysteresis.
    - A filter may change with the level, or last half a second for a room.
    - Noise is steady, or follows the signal as that of granules and companders does.

    The fit starts from the best filter and adds one part at a time, if that lowers the loss on
    validation audio. So a linear channel gets a linear twin. The loss is the mean log power of the
    error in each frame and mel band. It counts the valleys between formants as much as the peaks,
    which serves a recogniser better than least squares. L-BFGS minimises it, and the pairs are
    aligned again as the model improves. The latency is kept within 100 ms.
    """
    model = model.strip().lower()
    if model not in MODELS:
        raise unknown("--model", model, MODELS)
    speech_db, seed = checked_speech_db(speech_db), settled_seed(seed)
    settings = {"model": model, "selection": selection, "speech_db": speech_db}
    with threads(jobs):
        if recordings is not None and clean is real is None:
            chosen = replace(selection, channel=None) != EVERYONE
            refuse_unused("--recordings are all used", minutes=minutes != MINUTES, speakers=chosen)
            fit = _from_bench(recordings, model, rig, selection.channel, speech_db, seed)
            settings |= {"recordings": str(recordings), "rig": rig and str(rig)}
        elif recordings is not None or clean is None or real is None:
            raise UsageError("give --clean and --real together, or else --recordings.")
        elif rig is not None:
            raise UsageError("--rig goes with --recordings. Pairs are fitted as they were made.")
        else:
            heard = open_corpus(real, anonymous=True)
            corpora = selection.open(clean, anonymous=True), selection.with_channel(heard)
            fit = _from_pairs(*corpora, model, minutes, speech_db, seed, jobs)
            settings |= {"clean": str(corpora[0].root), "real": str(corpora[1].root)}
            settings["minutes"] = minutes
    return replace(fit, settings=settings)


def _from_pairs(
    clean: Corpus,
    real: Corpus,
    name: str,
    minutes: float,
    speech_db: float | None,
    seed: int,
    jobs: Jobs,
) -> TwinFit:
    speech = open_pairs(clean, real, minutes=minutes, speech_db=speech_db, seed=seed, jobs=jobs)
    best = _best(speech.fitter, name, speech.chain)
    further, lines = speech.further_lines(best.fitted, jobs)
    if lines:
        chain = speech.chain(name, best.fitted, lines)
        best = replace(best, own=_Scored.of(best.fitted, chain, seed))
    fit = _result(
        speech.fitter, best, [*speech.pairs, *further], calibration_signals(kinds=["tone"]), None
    )
    return replace(
        fit,
        simulated=is_simulated(real.root),
        synthetic_voices=is_synthetic(clean.root),
        left_out=tuple(with_left_out(fit.left_out, [clean, real])),
        unreadable=tuple(with_left_out(fit.unreadable, [clean, real])),
    )


def _from_bench(
    folder: StrPath,
    name: str,
    rig_path: StrPath | None,
    channel: int | None,
    speech_db: float | None,
    seed: int,
) -> TwinFit:
    rig = None if rig_path is None else load_rig(rig_path)
    bench = open_bench(folder, rig, channel=channel, seed=seed)
    about = f"A model of {Path(folder).resolve().name}, fitted to bench recordings"

    def chain_of(name: str, fitted: Fitted) -> Chain:
        return twin_chain(bench.twin(fitted), name, about, bench.rate_hz, speech_db or SPEAKING_DB)

    signals = [tone.take.signal for tone in bench.tones] or calibration_signals(kinds=["tone"])
    fit = _result(bench.fitter, _best(bench.fitter, name, chain_of), bench.pairs, signals, rig)
    real_tones = []
    for tone in bench.tones:
        # A tone that cannot be read only leaves a gap in one figure.
        with suppress(HandsetlabError):
            real_tones.append(analyse_tone(tone.read(channel), tone.take.signal))
    session = load_session(recordings_folder(folder))
    return replace(fit, real_tones=tuple(real_tones), simulated=bool(session and session.simulated))


@dataclass(frozen=True, eq=False)
class _Scored:
    fitted: Fitted
    chain: Chain
    passes: Passes
    errors: HeldOut

    @staticmethod
    def of(fitted: Fitted, chain: Chain, seed: int) -> "_Scored":
        # Calibration signals meet a chain at the level that they have.
        run = chain.unlevelled() if fitted.training.one_line else chain
        passes = Passes(run, fitted.training.passages, seed)
        return _Scored(fitted, chain, passes, passes.errors(chain.name))


@dataclass(frozen=True, eq=False)
class _Best:
    """The model to save as its `own`, the `linear` one, and the `choices` that were tried."""

    linear: _Scored
    own: _Scored
    choices: tuple[Candidate, ...]

    @property
    def fitted(self) -> Fitted:
        return self.own.fitted


def _best(fitter: Fitter, name: str, chain_of: Callable[[str, Fitted], Chain]) -> _Best:
    """The model asked for, unless the linear one is as good."""

    def scored(name: str, fitted: Fitted) -> _Scored:
        return _Scored.of(fitted, chain_of(name, fitted), fitter.seed)

    linear = scored("linear", fitter.fitted(())[0])
    if name == "linear":
        return _Best(linear, linear, ())
    whole, choices = fitter.fitted(MODELS[name])
    if whole.parts and (own := scored(name, whole)).errors.beats(linear.errors):
        return _Best(linear, own, choices)
    # The saved chain is the linear model under another name, which changes none of its errors.
    renamed = replace(
        linear, chain=chain_of(name, linear.fitted), errors=replace(linear.errors, name=name)
    )
    return _Best(linear, renamed, tuple(replace(choice, kept=False) for choice in choices))


def _result(
    fitter: Fitter, best: _Best, pairs: Sequence[Pair], signals: Sequence[Signal], rig: Rig | None
) -> TwinFit:
    own, training = best.own, best.fitted.training
    twin, tested = twin_of(own.chain), own.passes.passages
    models = {scored.chain.name: scored for scored in (best.linear, own)}
    heard = {"real": [passage.in_line for passage in tested]}
    heard |= {
        name: [one.made for one in scored.passes.own_line[0]] for name, scored in models.items()
    }
    typical = with_twin_fields(own.chain, lines="mean")
    tones = threaded(partial(diagnostics.tone_through, typical, rig, fitter.seed), signals)
    pairs = sorted(pairs, key=lambda pair: pair.name)
    own_lines = [line for line in twin.lines if line.name]
    lines = own_lines or [
        Line(pair.name) for pair in pairs if not pair.left_out and not training.one_line
    ]
    return TwinFit(
        seed=fitter.seed,
        chain=saved_table(own.chain),
        model=own.chain.name,
        parts=best.fitted.parts,
        simulated=False,
        coherent=training.coherent,
        band_hz=twin.band_hz,
        seen_dbov=twin.seen_dbov,
        fitted_s=seconds_in(training.passages, Split.FITTED),
        held_out_s=seconds_in(training.passages, Split.TEST),
        held_out=tuple(scored.errors for scored in models.values()),
        verdict=judge(
            own.errors,
            own.passes.own_line[0],
            training.passages,
            pairs,
            bool(own_lines),
            training.one_line,
        ),
        by_level=tuple(
            diagnostics.by_level(name, tested, outputs, best.linear.fitted.shared.handset)
            for name, outputs in heard.items()
        ),
        choices=best.choices,
        tones=tuple(filter(None, tones)),
        left_out=tuple(pair.left_out for pair in pairs if pair.left_out),
        unreadable=tuple(pair.left_out for pair in pairs if pair.left_out and not pair.readable),
        pairs=tuple(pairs),
        lines=tuple(FittedLine(x.name, x.gain_db, x.tilt_db, x.noise_db) for x in lines),
        _fitted=own.chain,
        examples=diagnostics.example(tested, heard),
    )
