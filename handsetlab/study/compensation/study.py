"""Each remedy on matched and mismatched handsets: Tables 1 and 2 of the 1996 paper, and more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from handsetlab.audio.signal import Band
from handsetlab.audio.spectra import HOP_S
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.degrade.chain_file import ChainLike
from handsetlab.recognize.catalogue import RecognizerLike, mixture_options
from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.filterbank import TOP_HZ
from handsetlab.recognize.mixtures import COMPONENTS, GmmRecognizer, MixtureRecognizer
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning, refuse_unused
from handsetlab.runtime.results import attached
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.compensation.figures_of_merit import (
    DET_FALSE_ACCEPT_PCT,
    SystemFigures,
    figures_of,
    paired_differences,
)
from handsetlab.study.compensation.own_detector import own_detector
from handsetlab.study.compensation.protocol import crossed, limited, listed
from handsetlab.study.compensation.role_table import is_role_table, read_roles
from handsetlab.study.compensation.systems import BEST_LINEAR, System, default_names, parse_system
from handsetlab.study.compensation.trials import STRANGER, Outcome, Trials, run_trials
from handsetlab.study.core.engine import Engine
from handsetlab.study.core.handset_corpus import HandsetCorpus, analysed_band, chosen, open_handsets
from handsetlab.study.core.provenance import findings
from handsetlab.study.core.recognizers import open_recognizers, recognizer_list, require_speakers
from handsetlab.study.core.scores import StudyResult


@dataclass(frozen=True, kw_only=True)
class CompensationResult(StudyResult):
    """`trials` counts one system's identifications, which are also its true claims."""

    command: str = "study compensation"
    systems: tuple[SystemFigures, ...]
    """Each system's error rates, in the order of the table."""
    handsets: tuple[str, ...]
    """The handsets that the tests went through."""
    enrolments: tuple[str, ...]
    """The handset, or the pair of handsets, of each enrolment."""
    matched_trials: int
    """Those of the `trials` whose speaker had enrolled on the test's handset."""
    impostor_trials: int
    """The false claims that each system was given."""
    det_fa_pct: tuple[float, ...] = DET_FALSE_ACCEPT_PCT
    """The rates of false acceptance at which each system's DET curve is given."""
    design: Trials | None = attached(None)
    """The speakers, the tests, and what each enrolment was trained on."""
    outcomes: Mapping[str, Outcome] = attached({})
    """Each system's decision on every test, and its score for every claim."""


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
    every_frame: bool = False,
    selection: Selection = EVERYONE,
    speech_db: float | None = None,
    seed: int = 0,
    jobs: Jobs = None,
    cache: StrPath | None = None,
) -> CompensationResult:
    """Identification and verification errors of each system, on matched and mismatched handsets.

    `corpus` is as for `study_handsets`, or a table of file, speaker, handset and role. Speakers
    enrol on each handset of `enrol_on` in turn, or with `split` 2, on each with the next. The
    default `systems` are the 1996 rows, each way of scoring on `front_end`, and `robust`. Each
    `recognizer` adds a row, and a slow one's work is kept in the folder `cache`. `train_s` and
    `test_s` limit the seconds of detected speech, and conversations share `train_s` equally.
    Mixtures score every other frame of a test, unless `every_frame` asks for the paper's way.
    """
    _check(split, test_s)
    names = list(dict.fromkeys(systems or default_names(front_end)))
    if systems:
        unused = front_end != BEST_LINEAR and not recognizer
        refuse_unused("--systems names each front end", front_end=unused)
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
    if recognizer:
        # The rows of gmm and ubm have the study's front end, as its other ways of scoring do.
        given = [_sized(one, components) for one in recognizer_list(recognizer)]
        require_speakers(added := open_recognizers(given, speech.corpora[0], front_end, cache))
        compared += [System(own.name, own.within(band_hz)) for own in added]  # type: ignore[arg-type]
    compared = _told_apart(compared)
    _require_enough(train_s, compared)
    if not any(isinstance(system.recognizer, MixtureRecognizer) for system in compared):
        refuse_unused("only gmm and ubm skip frames", every_frame=every_frame)
    notes = [*speech.caveats(), *protocol.notes]
    labeller = None if detector is None else Detector.load(detector)
    if labeller is None and any(system.norm == "hnorm" for system in compared):
        labeller = own_detector(protocol, speech, band_hz, notes, seed, jobs)

    engine = Engine(seed, jobs, cache)
    protocol = limited(protocol, train_s, test_s, seed, jobs, engine.remarks)
    trials, outcomes = run_trials(protocol, compared, labeller, every_frame, engine)
    return CompensationResult(
        systems=tuple(figures_of(name, trials, outcome) for name, outcome in outcomes.items()),
        handsets=tuple(speech.handsets or sorted({take.handset for take in protocol.tests})),
        enrolments=tuple(enrolment.name for enrolment in protocol.enrolments),
        matched_trials=int(trials.matched.sum()),
        impostor_trials=len(protocol.enrolments) * int(trials.is_impostor.sum()),
        speakers=len(trials.speakers),
        trials=len(protocol.enrolments) * int((trials.truth != STRANGER).sum()),
        **findings(speech.corpora, engine.remarks, protocol.copies, notes),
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
            "every_frame": every_frame,
            "groups": protocol.groups,
        },
        differences=paired_differences(trials, outcomes),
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


def _told_apart(systems: Sequence[System]) -> list[System]:
    """Each system once. One that has an earlier one's name is given its place as well."""
    named: dict[str, System] = {}
    for place, system in enumerate(dict.fromkeys(systems), start=1):
        name = f"{system.name} ({place})" if system.name in named else system.name
        named[name] = replace(system, name=name)
    return list(named.values())


def _sized(given: RecognizerLike, components: int) -> RecognizerLike:
    """`gmm` by name has the study's number of Gaussians, as the study's own rows do."""
    options = mixture_options(given)
    if options and options.family == "gmm" and options.components is None:
        return replace(options, components=components)
    return given


def _require_enough(train_s: float | None, systems: Sequence[System]) -> None:
    sizes = [one.recognizer.components for one in systems if type(one.recognizer) is GmmRecognizer]
    least_s = max(0.1, 2 * max(sizes, default=0) * HOP_S)
    if train_s is not None and not train_s >= least_s:
        advice = "Give more seconds or fewer --components." if sizes else "Give more seconds."
        raise UsageError(
            f"--train-s {train_s:g}: these models need {least_s:g} s or more. {advice}"
        )


def _check(split: int, test_s: float | None) -> None:
    if split not in (1, 2):
        raise UsageError(f"--split {split}: enrol on 1 handset or on 2.")
    if test_s is not None and not test_s >= 0.1:
        raise UsageError(f"--test-s {test_s:g}: give 0.1 seconds or more.")
