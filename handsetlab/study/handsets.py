"""Train on each handset and test on each: Table 2 of the 1997 paper."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Band
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.split import SpeakerSplit, group_notes, split_speakers
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import ChainLike
from handsetlab.degrade.steps.resample import Resample
from handsetlab.recognize.filterbank import centres_hz, frame_totals, mel_powers
from handsetlab.recognize.recognizer import GmmOptions, GmmRecognizer
from handsetlab.recognize.speech_detector import speech_mask
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.workers import Jobs
from handsetlab.study.core.engine import Experiment, run_experiments
from handsetlab.study.core.handset_corpus import (
    RATE_HZ,
    HandsetCorpus,
    analysed_band,
    open_handsets,
)
from handsetlab.study.core.intervals import Interval, Tally
from handsetlab.study.core.provenance import describe, findings
from handsetlab.study.core.scores import Run, StudyResult
from handsetlab.study.core.sources import Source, hear
from handsetlab.study.plug_ins.adapters import RecognizerLike, adopt

PAPER_FRONT_END = "1997"
_AT_8_KHZ = Chain([Resample(rate_hz=RATE_HZ)])
_SPECTRUM_SENTENCES = 10


@dataclass(frozen=True, kw_only=True)
class ClosedSet:
    """Errors among one set of speakers. Rows train and columns test; one handset has no cross."""

    error_pct: tuple[tuple[float, ...], ...]
    same_error_pct: float
    same_interval_pct: Interval
    cross_error_pct: float | None
    cross_interval_pct: Interval | None
    control_error_pct: float | None
    """On the clean speech at 8 kHz, where there is any."""


@dataclass(frozen=True, kw_only=True)
class SexSet(ClosedSet):
    sex: str
    speakers: int


@dataclass(frozen=True)
class Spectra:
    """One speaker's mean log mel spectrum through each handset, less its own mean."""

    speaker: str
    frequency_hz: tuple[float, ...]
    level_db: tuple[tuple[float, ...], ...]


@dataclass(frozen=True, kw_only=True)
class HandsetsResult(StudyResult, ClosedSet):
    """The errors among all the speakers, and `by_sex`, within each sex as a closed set."""

    command: str = "study handsets"
    handsets: tuple[str, ...]
    by_sex: tuple[SexSet, ...]
    spectra: Spectra


@checked
def study_handsets(
    corpus: CorpusLike,
    *,
    simulate: bool | Sequence[ChainLike] = False,
    handsets: Sequence[str] | None = None,
    clean: CorpusLike | None = None,
    selection: Selection = EVERYONE,
    recognizer: RecognizerLike = None,
    speech_db: float | None = None,
    rotate: bool = False,
    seed: int = 0,
    jobs: Jobs = None,
) -> HandsetsResult:
    """Identification error for every pair of a training and a test handset.

    `corpus` is `<handset>/<speaker>/<file>`; or clean speech, to `simulate` the ten stand-ins or
    the given chains on. The control runs on that clean speech, or on the paired corpus `clean`.
    """
    speech = open_handsets(
        corpus, simulate=simulate, handsets=handsets, selection=selection, speech_db=speech_db
    )
    corpora = [
        *speech.corpora,
        *([_same_sentences(selection.with_channel(clean), speech)] if clean else []),
    ]
    splits = split_speakers(corpora, rotate=rotate, jobs=jobs)
    system = adopt(recognizer, corpora[0], PAPER_FRONT_END)
    chains = list(speech.chains.values())
    band_hz = analysed_band(speech.corpora, chains)
    # Only a band that was asked for reaches above a telephone's.
    has_band = (isinstance(system, GmmRecognizer) and system.front_end.band_hz) or (
        isinstance(recognizer, GmmOptions) and recognizer.band
    )
    system = system.within(analysed_band(speech.corpora, chains, 16_000) if has_band else band_hz)

    experiments = {
        f"train {trained}, test {tested}": Experiment(train, test, system)
        for trained, train in speech.handsets.items()
        for tested, test in speech.handsets.items()
    }
    if clean or speech.chains:
        control = Source(len(corpora) - 1, _AT_8_KHZ)
        experiments["control"] = Experiment(control, control, system.within(band_hz))
    run = run_experiments(splits, list(experiments.values()), seed=seed, jobs=jobs)

    copies = [copy for split in splits for copy in split.copies]
    caveats = [*speech.caveats(splits), *group_notes(splits)]
    count, sexes = len(speech.handsets), speech.sexes
    of_sex = {sex: np.array([sexes.get(name) == sex for name in run.speakers]) for sex in "mf"}
    return HandsetsResult(
        **vars(_closed_set(run, count, np.ones(len(run.speakers), bool), seed)),
        handsets=tuple(speech.handsets),
        by_sex=tuple(
            SexSet(
                **vars(_closed_set(run, count, members, seed)), sex=sex, speakers=int(members.sum())
            )
            for sex, members in of_sex.items()
            if members.sum() >= 2 and members[run.truth].any()
        ),
        spectra=_spectra(
            next(each for each in splits if each.speaker in run.speakers), speech, band_hz, seed
        ),
        seed=seed,
        settings=speech.settings()
        | {
            "clean": str(corpora[-1].root) if clean else None,
            "selection": selection,
            "recognizer": describe(system),
            "rotate": rotate,
        },
        speakers=len(run.speakers),
        trials=len(run.trials),
        **findings(corpora, run.problems, copies, run.clipping, caveats),
        experiments=tuple(experiments),
        run=run,
    )


def _same_sentences(clean: Corpus, speech: HandsetCorpus) -> Corpus:
    """Only what the handsets recorded, so that the clean corpus has no say in the split."""
    recorded = {(each.speaker, each.sentence) for one in speech.corpora for each in one.utterances}
    kept = clean.where(lambda each: (each.speaker, each.sentence) in recorded)
    lacking = {speaker for speaker, _ in recorded}.difference(kept.speakers)
    if lacking:
        raise HandsetlabError(
            f"--clean {clean.root}: it has no sentence of {len(lacking)} of the speakers, such as "
            f"{min(lacking)}. It needs the same speaker folders and file names as the handsets."
        )
    return kept


def _closed_set(run: Run, handsets: int, members: NDArray[np.bool_], seed: int) -> ClosedSet:
    trials = members[run.truth]
    wrong = np.array(
        [run.beaten_by(index)[trials][:, members].any(axis=1) for index in range(len(run.scores))]
    )
    pairs = wrong[: handsets**2].reshape(handsets, handsets, -1)
    same = np.eye(handsets, dtype=bool)

    def mean(cells: NDArray[np.bool_]) -> tuple[float, Interval]:
        tally = Tally.of(run.truth[trials], pairs[cells].sum(axis=0), cells.sum())
        return tally.pct, tally.interval_pct(seed)

    same_pct, same_interval = mean(same)
    cross_pct, cross_interval = mean(~same) if handsets > 1 else (None, None)
    return ClosedSet(
        error_pct=tuple(map(tuple, (100 * pairs.mean(axis=2)).tolist())),
        same_error_pct=same_pct,
        same_interval_pct=same_interval,
        cross_error_pct=cross_pct,
        cross_interval_pct=cross_interval,
        control_error_pct=100 * float(wrong[-1].mean()) if len(wrong) > handsets**2 else None,
    )


def _spectra(split: SpeakerSplit, speech: HandsetCorpus, band_hz: Band, seed: int) -> Spectra:
    sources = list(speech.handsets.values())
    sentences = []
    for sentence in split.sentences:
        # The study has already reported any file that fails here.
        with suppress(HandsetlabError):
            heard = dict(hear(sentence, sources, seed))
            sentences.append([mel_powers(heard[at], band_hz) for at in range(len(sources))])
        if len(sentences) == _SPECTRUM_SENTENCES:
            break
    curves = []
    for powers in map(np.concatenate, zip(*sentences, strict=True)):
        powers = powers[powers.min(axis=1) > 0]
        spoken = powers[speech_mask(10 * np.log10(frame_totals(powers)))]
        level_db = 10 * np.log10(spoken).mean(axis=0, dtype=float)
        curves.append(tuple((level_db - level_db.mean()).tolist()))
    return Spectra(split.speaker, tuple(centres_hz(band_hz).tolist()), tuple(curves))
