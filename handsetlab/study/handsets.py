"""Enrol on each handset and test on each: Table 2 of the 1997 paper."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Band
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.split import SpeakerSplit, split_caveats, split_speakers
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import ChainLike
from handsetlab.degrade.steps.resample import Resample
from handsetlab.recognize.catalogue import RecognizerLike, mixture_options
from handsetlab.recognize.filterbank import centres_hz, frame_totals, mel_powers
from handsetlab.recognize.mixtures import MixtureRecognizer
from handsetlab.recognize.speech_detector import speech_mask
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.engine import Engine, Experiment
from handsetlab.study.core.handset_corpus import (
    RATE_HZ,
    HandsetCorpus,
    analysed_band,
    open_handsets,
)
from handsetlab.study.core.intervals import Estimate, Interval, Tally
from handsetlab.study.core.protocols import identification
from handsetlab.study.core.provenance import findings
from handsetlab.study.core.recognizers import (
    open_recognizers,
    recognizer_list,
    require_speakers,
    side_by_side,
)
from handsetlab.study.core.scores import Run, StudyResult
from handsetlab.study.core.shapley import Share
from handsetlab.study.core.sources import Source, hear

PAPER_FRONT_END = "1997"
_AT_8_KHZ = Chain([Resample(rate_hz=RATE_HZ)])
_SPECTRUM_SENTENCES = 10


@dataclass(frozen=True, kw_only=True)
class ClosedSet:
    """Errors of identification among one set of speakers."""

    error_pct: tuple[tuple[float, ...], ...]
    """A row for each handset that enrols, and a column for each that tests."""
    same_error_pct: float
    """The mean where the two are the same."""
    same_interval_pct: Interval
    """The 95% interval of that."""
    cross_error_pct: float | None
    """The mean where they differ. It is None with only one handset."""
    cross_interval_pct: Interval | None
    """The 95% interval of that."""
    control_error_pct: float | None
    """On the clean speech at 8 kHz, where there is any."""


@dataclass(frozen=True, kw_only=True)
class SexSet(ClosedSet):
    """The errors among the `speakers` of one `sex`, `f` or `m`, as a closed set."""

    sex: str
    speakers: int


@dataclass(frozen=True)
class Spectra:
    """One `speaker`'s mean log mel spectrum, at the filters' centres `frequency_hz`."""

    speaker: str
    frequency_hz: tuple[float, ...]
    level_db: tuple[tuple[float, ...], ...]
    """A curve for each handset, less its own mean."""


@dataclass(frozen=True, kw_only=True)
class HandsetsResult(StudyResult, ClosedSet):
    """The errors among all the speakers, and `by_sex`, within each sex as a closed set."""

    command: str = "study handsets"
    handsets: tuple[str, ...]
    """The names of the rows and the columns of `error_pct`."""
    by_sex: tuple[SexSet, ...]
    spectra: Spectra
    """One voice through each handset."""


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
    cache: StrPath | None = None,
) -> HandsetsResult:
    """Identification error for every pair of an enrolment and a test handset.

    `corpus` is `<handset>/<speaker>/<file>`; or clean speech, to `simulate` the ten stand-ins or
    the given chains on. The control runs on that clean speech, or on the paired corpus `clean`.
    `recognizer` and `cache` are as for `study_steps`.
    """
    speech = open_handsets(
        corpus, simulate=simulate, handsets=handsets, selection=selection, speech_db=speech_db
    )
    corpora = [
        *speech.corpora,
        *([_same_sentences(selection.with_channel(clean), speech)] if clean else []),
    ]
    systems = open_recognizers(recognizer, corpora[0], PAPER_FRONT_END, cache)
    require_speakers(systems)
    splits = split_speakers(corpora, rotate=rotate, jobs=jobs)
    chains = list(speech.chains.values())
    band_hz = analysed_band(speech.corpora, chains)
    widest_hz = analysed_band(speech.corpora, chains, 16_000)
    plans = []
    for at, given in enumerate(recognizer_list(recognizer)):
        # Only a band that was asked for reaches above a telephone's.
        system, options = systems[at], mixture_options(given)
        has_band = isinstance(system, MixtureRecognizer) and system.front_end.band_hz
        systems[at] = system.within(
            widest_hz if has_band or (options and options.band) else band_hz
        )
        experiments = {
            f"train {trained}, test {tested}": Experiment(train, test, systems[at])
            for trained, train in speech.handsets.items()
            for tested, test in speech.handsets.items()
        }
        if clean or speech.chains:
            control = Source(len(corpora) - 1, _AT_8_KHZ)
            experiments["control"] = Experiment(control, control, systems[at].within(band_hz))
        plans.append(experiments)
    engine = Engine(seed, jobs, cache)
    runs = identification(engine, splits, plans)

    copies = [copy for split in splits for copy in split.copies]
    caveats = [*speech.caveats(splits), *split_caveats(splits)]
    count, sexes, speakers = len(speech.handsets), speech.sexes, runs[0].speakers
    of_sex = {sex: np.array([sexes.get(name) == sex for name in speakers]) for sex in "mf"}
    shown = next(split for split in splits if split.speaker in speakers)
    spectra = _spectra(shown, speech, band_hz, seed)
    results = [
        HandsetsResult(
            **vars(_closed_set(run, count, np.ones(len(speakers), bool))),
            handsets=tuple(speech.handsets),
            by_sex=tuple(
                SexSet(
                    **vars(_closed_set(run, count, members)), sex=sex, speakers=int(members.sum())
                )
                for sex, members in of_sex.items()
                if members.sum() >= 2 and members[run.truth].any()
            ),
            spectra=spectra,
            seed=seed,
            settings=speech.settings()
            | {
                "clean": str(corpora[-1].root) if clean else None,
                "selection": selection,
                "recognizer": system.settings(),
                "rotate": rotate,
            },
            speakers=len(speakers),
            trials=len(run.trials),
            **findings(corpora, run.remarks, copies, caveats),
            experiments=run.experiments,
            run=run,
        )
        for system, run in zip(systems, runs, strict=True)
    ]
    return side_by_side(results, partial(_same_and_cross, count))


def _same_and_cross(handsets: int, errors: Mapping[str, Estimate]) -> dict[str, list[Share]]:
    cells = list(errors.values())[: handsets**2]
    same = cells[:: handsets + 1]
    kinds = {"same handset": same, "another handset": [cell for cell in cells if cell not in same]}
    means = {name: (1 / len(own)) * sum(own[1:], own[0]) for name, own in kinds.items() if own}
    return {"error": [Share.of(name, mean) for name, mean in means.items()]}


def _same_sentences(clean: Corpus, speech: HandsetCorpus) -> Corpus:
    """Only what the handsets recorded, so that the clean corpus has no say in the split."""
    heard = (spoken for corpus in speech.corpora for spoken in corpus.utterances)
    recorded = {(spoken.speaker, spoken.sentence) for spoken in heard}
    kept = clean.where(lambda spoken: (spoken.speaker, spoken.sentence) in recorded)
    lacking = {speaker for speaker, _ in recorded}.difference(kept.speakers)
    if lacking:
        raise HandsetlabError(
            f"--clean {clean.root}: it has no sentence of {len(lacking)} of the speakers, such as "
            f"{min(lacking)}. It needs the same speaker folders and file names as the handsets."
        )
    return kept


def _closed_set(run: Run, handsets: int, members: NDArray[np.bool_]) -> ClosedSet:
    trials = members[run.truth]
    wrong = np.array(
        [run.beaten_by(index)[trials][:, members].any(axis=1) for index in range(len(run.scores))]
    )
    pairs = wrong[: handsets**2].reshape(handsets, handsets, -1)
    same = np.eye(handsets, dtype=bool)

    def mean(cells: NDArray[np.bool_]) -> tuple[float, Interval]:
        tally = Tally.of(run.truth[trials], pairs[cells].sum(axis=0), cells.sum())
        return tally.pct, tally.estimate.interval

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
