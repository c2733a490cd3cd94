"""`fit twin`: a model of a real channel, from paired speech or from bench recordings."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from handsetlab.audio.signal import Audio, Band
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.voices import is_synthetic
from handsetlab.degrade.chain import Chain, checked_speech_db
from handsetlab.measure.collect.collection import is_simulated
from handsetlab.measure.fitted import NOT_IN_RESULTS, Fit
from handsetlab.measure.recordings import load_session, recordings_folder
from handsetlab.measure.results import Tone
from handsetlab.measure.rig import Rig, load_rig
from handsetlab.measure.signals import SPEAKING_DB, Signal, calibration_signals
from handsetlab.measure.tones import analyse_tone
from handsetlab.measure.twin import checks
from handsetlab.measure.twin.bench import open_bench
from handsetlab.measure.twin.chains import chain_files, twin_chain, twin_of, with_twin_fields
from handsetlab.measure.twin.checks import ByLevel
from handsetlab.measure.twin.fitter import Fitter
from handsetlab.measure.twin.held_out import HeldOut, held_out, passes
from handsetlab.measure.twin.model import PARTS, Choice, Model
from handsetlab.measure.twin.paired import MINUTES, open_pairs, threads_for
from handsetlab.measure.twin.pairs import Pair
from handsetlab.runtime.errors import HandsetlabError, UsageError, unknown
from handsetlab.runtime.results import attached
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath

MODELS = {"twin": PARTS, "linear": ()}


@dataclass(frozen=True)
class FittedLine:
    name: str
    gain_db: float
    tilt_db: float
    noise_db: float


@dataclass(frozen=True, kw_only=True)
class TwinFit(Fit):
    """A fitted channel. `fitted` is the chain, ready to call; `save` writes it for the commands.

    `held_out` and `by_level` come from audio that had no part in the fit or in its `choices`.
    `left_out` names what did not belong, and `unreadable` is the part of it that is damaged.
    """

    command: str = "fit twin"
    model: str
    parts: tuple[str, ...]
    simulated: bool
    synthetic_voices: bool = False
    coherent: bool
    band_hz: Band
    seen_dbov: tuple[float, float]
    fitted_s: float
    held_out_s: float
    held_out: tuple[HeldOut, ...]
    by_level: tuple[ByLevel, ...]
    choices: tuple[Choice, ...]
    tones: tuple[Tone, ...]
    real_tones: tuple[Tone, ...] = ()
    left_out: tuple[str, ...]
    unreadable: tuple[str, ...]
    pairs: tuple[Pair, ...]
    lines: tuple[FittedLine, ...]
    _fitted: Chain | None = attached(None)
    examples: Sequence[tuple[str, Audio]] = attached(())

    @property
    def fitted(self) -> Chain:
        if self._fitted is None:
            raise UsageError(NOT_IN_RESULTS)
        return self._fitted

    def files(self, folder: StrPath) -> dict[str, bytes]:
        return chain_files(self.fitted, Path(folder))


def fit_twin(
    clean: StrPath | Corpus | None = None,
    real: StrPath | Corpus | None = None,
    *,
    recordings: StrPath | None = None,
    model: str = "twin",
    rig: StrPath | None = None,
    selection: Selection = EVERYONE,
    minutes: float = MINUTES,
    speech_db: float | None = None,
    seed: int = 0,
    jobs: Jobs = None,
) -> TwinFit:
    """Fit the channel that turned `clean` into `real`, or the one behind bench `recordings`.

    The shared handset is fitted to about `minutes` of the pairs, and every pair gets its own line.
    `model="linear"` fits a filter and steady noise only. `speech_db` says that the speech was
    brought to that level on its way in.
    """
    model = model.strip().lower()
    if model not in MODELS:
        raise unknown("--model", model, MODELS)
    speech_db = checked_speech_db(speech_db)
    settings = {"model": model, "selection": selection, "speech_db": speech_db}
    with threadpool_limits(1):
        if recordings is not None and clean is real is None:
            fit = _from_bench(recordings, model, rig, selection.channel, speech_db, seed, jobs)
            settings |= {"recordings": str(recordings), "rig": rig and str(rig)}
        elif recordings is not None or clean is None or real is None:
            raise UsageError("give --clean and --real together, or else --recordings.")
        elif rig is not None:
            raise UsageError("--rig goes with --recordings. Pairs are fitted as they were made.")
        else:
            corpora = selection.open(clean), selection.with_channel(real)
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
    model = speech.fitter.model(MODELS[name])
    further, lines = speech.further_lines(model, jobs)
    chain = speech.chain(name, model, lines)
    simulated = is_simulated(real.root)
    tones = calibration_signals(kinds=["tone"])
    fit = _checked(speech.fitter, model, chain, [*speech.pairs, *further], tones, None, simulated)
    return replace(fit, synthetic_voices=is_synthetic(clean.root))


def _from_bench(
    folder: StrPath,
    name: str,
    rig_path: StrPath | None,
    channel: int | None,
    speech_db: float | None,
    seed: int,
    jobs: Jobs,
) -> TwinFit:
    rig = None if rig_path is None else load_rig(rig_path)
    bench = open_bench(folder, rig, channel=channel, seed=seed, threads=threads_for(jobs))
    fitter = Fitter(bench.material, seed)
    model = fitter.model(MODELS[name])
    about = f"A model of {Path(folder).resolve().name}, fitted to bench recordings"
    chain = twin_chain(bench.twin(model), name, about, bench.rate_hz, speech_db or SPEAKING_DB)
    session = load_session(recordings_folder(folder))
    signals = [each.take.signal for each in bench.tones] or calibration_signals(kinds=["tone"])
    fit = _checked(
        fitter, model, chain, bench.pairs, signals, rig, bool(session and session.simulated)
    )
    real_tones = []
    for each in bench.tones:
        # A tone that cannot be read only leaves a gap in one figure.
        with suppress(HandsetlabError):
            real_tones.append(analyse_tone(each.read(channel), each.take.signal))
    return replace(fit, real_tones=tuple(real_tones))


def _checked(
    fitter: Fitter,
    model: Model,
    chain: Chain,
    pairs: Sequence[Pair],
    signals: Sequence[Signal],
    rig: Rig | None,
    simulated: bool,
) -> TwinFit:
    material, twin = fitter.material, twin_of(chain)
    models = {"linear": fitter.model(()), chain.name: model}
    outputs = {
        name: passes(material, material.check, each, fitter.seed) for name, each in models.items()
    }
    heard = {"real": [take.real for take in material.check]}
    heard |= {name: list(each[0]) for name, each in outputs.items()}
    typical = with_twin_fields(chain, lines="mean")
    pairs = sorted(pairs, key=lambda each: each.name)
    return TwinFit(
        seed=fitter.seed,
        chain=chain.to_table(Path.cwd()),
        model=chain.name,
        parts=model.parts,
        simulated=simulated,
        coherent=material.setting.coherent,
        band_hz=twin.band_hz,
        seen_dbov=twin.seen_dbov,
        fitted_s=sum(take.duration_s for take in (*material.fit, *material.choose)),
        held_out_s=sum(take.duration_s for take in material.check),
        held_out=tuple(
            held_out(material, material.check, each, name) for name, each in outputs.items()
        ),
        by_level=tuple(checks.by_level(fitter, name, each) for name, each in heard.items()),
        choices=model.choices,
        tones=tuple(checks.tone_through(typical, each, rig, fitter.seed) for each in signals),
        left_out=tuple(each.left_out for each in pairs if each.left_out),
        unreadable=tuple(each.left_out for each in pairs if each.left_out and not each.readable),
        pairs=tuple(pairs),
        lines=tuple(
            FittedLine(x.name, x.gain_db, x.tilt_db, x.noise_db) for x in twin.lines if x.name
        ),
        _fitted=chain,
        examples=checks.example(fitter, heard),
    )
