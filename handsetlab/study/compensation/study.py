"""Each remedy on matched and mismatched handsets: Tables 1 and 2 of the 1996 paper, and more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from handsetlab.audio.signal import Band
from handsetlab.audio.spectra import HOP_S
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.degrade.chain_file import ChainLike
from handsetlab.recognize.catalogue import RecognizerLike
from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.filterbank import TOP_HZ
from handsetlab.recognize.mixtures import COMPONENTS
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, because, concerning, refuse_unused
from handsetlab.runtime.results import attached
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.compensation.figures_of_merit import (
    DET_FALSE_ACCEPT_PCT,
    SystemFigures,
    figures_of,
)
from handsetlab.study.compensation.judging import STRANGER, Outcome, Trials
from handsetlab.study.compensation.own_detector import own_detector
from handsetlab.study.compensation.protocol import MIN_GROUP, crossed, listed
from handsetlab.study.compensation.protocol_run import Amounts, run_protocol
from handsetlab.study.compensation.role_table import is_role_table, read_roles
from handsetlab.study.compensation.systems import (
    BEST_LINEAR,
    OneByOne,
    System,
    default_names,
    for_scale,
    parse_system,
)
from handsetlab.study.core.handset_corpus import HandsetCorpus, analysed_band, chosen, open_handsets
from handsetlab.study.core.provenance import findings
from handsetlab.study.core.recognizers import open_recognizers, require_speakers
from handsetlab.study.core.scores import StudyResult


@dataclass(frozen=True, kw_only=True)
class CompensationResult(StudyResult):
    """`trials` counts one system's identifications, which are also its true claims."""

    command: str = "study compensation"
    systems: tuple[SystemFigures, ...]
    handsets: tuple[str, ...]
    enrolments: tuple[str, ...]
    matched_trials: int
    impostor_trials: int
    det_fa_pct: tuple[float, ...] = DET_FALSE_ACCEPT_PCT
    design: Trials | None = attached(None)
    outcomes: Mapping[str, Outcome] = attached({})


@checked
def study_compensation(
    corpus: CorpusLike,
    *,
    simulate: bool | Sequence[ChainLike] = False,
    handsets: Sequence[str] | None = None,
    enrol_on: Sequence[str] | None = None,
    split: int = 1,
    systems: Sequence[str] | None = None,
    front_end: str = BEST_LINEAR,
    band: str | Band | None = None,
    components: int = COMPONENTS,
    recognizer: RecognizerLike = None,
    detector: StrPath | Detector | None = None,
    train_s: float | None = None,
    test_s: float | None = None,
    selection: Selection = EVERYONE,
    speech_db: float | None = None,
    seed: int = 0,
    jobs: Jobs = None,
) -> CompensationResult:
    """Identification and verification errors of each system, on matched and mismatched handsets.

    `corpus` is as for `study_handsets`, or a table of file, speaker, handset and role. Speakers
    enrol on each handset of `enrol_on` in turn, or with `split` 2, on each with the next. The
    default `systems` are the 1996 rows, each way of scoring on `front_end`, and `robust`. Your own
    `recognizer` adds a row. `train_s` and `test_s` limit the seconds of detected speech.
    """
    amounts = Amounts(train_s, test_s, least_s=2 * components * HOP_S)
    _check(amounts, split)
    names = list(dict.fromkeys(systems or default_names(front_end)))
    if systems:
        refuse_unused("--systems names each front end", front_end=front_end != BEST_LINEAR)
        _refuse_unused_by(names, components, band, detector)
    # Any other manifest is a corpus like a folder, and needs simulated handsets.
    if isinstance(corpus, str | PathLike) and is_role_table(Path(corpus), bool(simulate)):
        if simulate or handsets or enrol_on or split != 1 or speech_db is not None:
            raise UsageError(
                "a table says what trains and what tests, so --simulate, --chain, --handsets, "
                "--enrol-on, --split and --speech-db do not apply. Leave them out."
            )
        whole, roles = read_roles(Path(corpus))
        speech = HandsetCorpus(whole.root, [selection.open(whole)], {})
        with concerning(corpus):
            protocol = listed(speech.corpora[0], roles, jobs)
    else:
        speech = open_handsets(
            corpus, simulate=simulate, handsets=handsets, selection=selection, speech_db=speech_db
        )
        protocol = crossed(speech, chosen(speech.handsets, enrol_on), split, jobs)

    band_hz = analysed_band(speech.corpora, list(speech.chains.values()))
    compared = [parse_system(name, components, band, band_hz) for name in names]
    if recognizer is not None:
        require_speakers(added := open_recognizers(recognizer, speech.corpora[0]))
        compared += [System(own.name, OneByOne(own.within(band_hz)), "others") for own in added]  # type: ignore[arg-type]
        jobs = 1 if any(own.is_large for own in added) else jobs
    compared = for_scale(compared, protocol.size)
    notes = [*speech.caveats(), *protocol.notes]
    labeller = None if detector is None else Detector.load(detector)
    if labeller is None and any(system.norm == "hnorm" for system in compared):
        labeller = own_detector(protocol, speech, band_hz, notes, seed, jobs)

    trials = Trials(protocol, run_protocol(protocol, compared, labeller, amounts, seed, jobs))
    sizes = [int((trials.group_of == at).sum()) for at in range(len(protocol.groups))]
    if min(sizes) < MIN_GROUP:
        raise because("too few speakers can be enrolled.", trials.run.problems)
    usable = trials.is_target.any() and trials.is_impostor.any(axis=0).all()
    if not usable:
        raise because("too few of the tests can be used.", trials.run.problems)
    outcomes = {system.name: trials.outcome(system) for system in compared}
    return CompensationResult(
        systems=tuple(figures_of(name, trials, each, seed) for name, each in outcomes.items()),
        handsets=tuple(speech.handsets or sorted({take.handset for take in protocol.tests})),
        enrolments=tuple(each.name for each in protocol.enrolments),
        matched_trials=int(trials.matched.sum()),
        impostor_trials=len(protocol.enrolments) * int(trials.is_impostor.sum()),
        speakers=len(trials.speakers),
        trials=len(protocol.enrolments) * int((trials.truth != STRANGER).sum()),
        **findings(
            speech.corpora, trials.run.problems, protocol.copies, trials.run.clipping, notes
        ),
        seed=seed,
        settings=speech.settings()
        | {
            "selection": selection,
            "split": split,
            "band": band,
            "components": components,
            "detector": detector if isinstance(detector, str | Path) else detector and "given",
            "train_s": train_s,
            "test_s": test_s,
            "groups": protocol.groups,
        },
        design=trials,
        outcomes=outcomes,
    )


def _refuse_unused_by(
    names: Sequence[str], components: int, band: str | Band | None, detector: object
) -> None:
    def parsed(components: int, band: str | Band | None) -> list[System]:
        return [parse_system(name, components, band, (0, TOP_HZ)) for name in names]

    usual = parsed(COMPONENTS, None)
    if parsed(1, None) == usual:
        reason = "none of --systems has a mixture for each speaker"
        refuse_unused(reason, components=components != COMPONENTS)
    if parsed(COMPONENTS, "full") == usual:
        refuse_unused("none of --systems has a band, as cep-bl has", band=band)
    if not any(system.norm == "hnorm" for system in usual):
        refuse_unused("none of --systems has H-norm", detector=detector)


def _check(amounts: Amounts, split: int) -> None:
    if split not in (1, 2):
        raise UsageError(f"--split {split}: enrol on 1 handset or on 2.")
    if amounts.train_s is not None and not amounts.train_s >= amounts.least_s:
        raise UsageError(
            f"--train-s {amounts.train_s:g}: these models need {amounts.least_s:g} s or more. Give "
            "more seconds or fewer --components."
        )
    if amounts.test_s is not None and not amounts.test_s >= 0.1:
        raise UsageError(f"--test-s {amounts.test_s:g}: give 0.1 seconds or more.")
