"""Running a protocol: every method's raw scores of every test, for every enrolment.

Workers first train, one enrolment at a time, and then score, a few utterances at a time. Each
utterance is read or simulated once for all the methods.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio
from handsetlab.audio.spectra import HOP_S
from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.normalisation import Mask
from handsetlab.recognize.speech import leading_speech
from handsetlab.runtime.errors import because, concerning
from handsetlab.runtime.sequences import spread
from handsetlab.runtime.workers import Jobs, parallel_map, worker_count
from handsetlab.study.compensation.protocol import MIN_GROUP, Protocol
from handsetlab.study.compensation.systems import Method, OneByOne, Scorer, System
from handsetlab.study.core.clipping import Clipping, summed_up
from handsetlab.study.core.sources import Remarks
from handsetlab.study.core.takes import Take, audible

Array = NDArray[np.float32]

_TAKES_PER_BATCH = 40
_OWN_SPEECH_UTTERANCES = 4


@dataclass(frozen=True)
class Amounts:
    """Seconds of detected speech: at most, to train and to test on; at least, to be enrolled."""

    train_s: float | None
    test_s: float | None
    least_s: float


@dataclass(frozen=True, eq=False)
class Scored:
    """Each method's scores, shaped (views, enrolments, takes, speakers).

    The first view is of models that know everybody, and the last, which may be the same one, is of
    models that know only their group.
    """

    takes: Sequence[Take]
    usable: Mask
    is_carbon: Mask
    scores: Mapping[Method, Array]


@dataclass(frozen=True, eq=False)
class ProtocolRun:
    """`own_speech` holds, for each enrolment, every speaker's training speech under every model."""

    enrolled: Mask
    trained_on: Sequence[Mapping[str, Sequence[Take]]]
    tests: Scored
    cohort: Scored
    own_speech: Sequence[Mapping[Method, Array]]
    problems: tuple[str, ...]
    clipping: tuple[Clipping, ...]


@dataclass(frozen=True, eq=False)
class _Trained:
    """Each method's scorers, with the view and the speakers' columns that each one fills."""

    trained_on: dict[str, list[Take]]
    remarks: Remarks
    scorers: dict[Method, list[tuple[int, list[int], Scorer]]] = field(default_factory=dict)
    own_speech: dict[Method, Array] = field(default_factory=dict)


def run_protocol(
    protocol: Protocol,
    systems: Sequence[System],
    detector: Detector | None,
    amounts: Amounts,
    seed: int,
    jobs: Jobs,
) -> ProtocolRun:
    methods = list(dict.fromkeys(system.method for system in systems))
    count = len(protocol.enrolments)
    # With few enrolments, reading the audio again for each method is the way to use every core.
    bundles = [methods] if count >= worker_count(jobs) else [[method] for method in methods]
    work = [(index, bundle) for index in range(count) for bundle in bundles]
    compared = {system.method for system in systems if system.against == "bkg"}
    task = partial(_train, protocol, compared, amounts, seed)
    trained: dict[int, _Trained] = {}
    for (index, bundle), part in zip(
        work, parallel_map(task, work, jobs=jobs, label="enrolling"), strict=True
    ):
        whole = trained.setdefault(index, _Trained(part.trained_on, part.remarks))
        # A user's recogniser may come back from a worker as a copy that is not equal to it.
        whole.scorers.update(zip(bundle, part.scorers.values(), strict=True))
        whole.own_speech.update(part.own_speech)
    models = list(trained.values())
    remarks = Remarks()
    for part in models:
        remarks.add(part.remarks)
    enrolled = np.array(
        [all(name in each.trained_on for each in models) for name in protocol.speakers]
    )

    def scored(takes: Sequence[Take], wanted: Sequence[Method], label: str) -> Scored:
        size = len(protocol.speakers)
        scores = {
            each: np.empty((_views(each), count, len(takes), size), np.float32) for each in wanted
        }
        result = Scored(takes, np.zeros(len(takes), bool), np.zeros(len(takes), bool), scores)
        task = partial(_score, takes, models, wanted, size, detector, amounts, seed)
        starts = range(0, len(takes) if wanted else 0, _TAKES_PER_BATCH)
        for rows, is_carbon, blocks, noted in parallel_map(task, starts, jobs=jobs, label=label):
            result.usable[rows], result.is_carbon[rows] = True, is_carbon
            for method, block in zip(wanted, blocks, strict=True):
                scores[method][:, :, rows] = block
            remarks.add(noted)
        return result

    normalised = list(dict.fromkeys(system.method for system in systems if system.needs_cohort))
    tests, cohort = (
        scored(protocol.tests, methods, "scoring"),
        scored(protocol.cohort, normalised, "cohort"),
    )
    return ProtocolRun(
        enrolled,
        [each.trained_on for each in models],
        tests,
        cohort,
        [each.own_speech for each in models],
        tuple(dict.fromkeys(remarks.problems)),
        summed_up(remarks.overloads),
    )


def _views(method: Method) -> int:
    return 1 if isinstance(method, OneByOne) else 2


def _train(
    protocol: Protocol,
    compared: set[Method],
    amounts: Amounts,
    seed: int,
    work: tuple[int, Sequence[Method]],
) -> _Trained:
    enrolment, trained, speech = protocol.enrolments[work[0]], _Trained({}, Remarks()), {}
    for speaker, takes in enrolment.takes.items():
        heard, spoken_s = _training_speech(takes, amounts.train_s, seed, trained.remarks)
        if spoken_s >= amounts.least_s:
            trained.trained_on[speaker], speech[speaker] = list(heard), list(heard.values())
        else:
            trained.remarks.problems.append(
                f"speaker {speaker}: {spoken_s:.2f} s of speech in {enrolment.name} is too little "
                f"to enrol; {amounts.least_s:.2f} s is needed."
            )
    everyone = [name for name in protocol.speakers if name in speech]
    groups = [[name for name in group if name in speech] for group in protocol.groups]
    if min(map(len, groups)) < MIN_GROUP:
        raise because("too few speakers can be enrolled.", trained.remarks.problems)
    column = {name: at for at, name in enumerate(protocol.speakers)}
    for method in work[1]:
        sets = [everyone, *groups] if _views(method) == 2 and groups != [everyone] else [everyone]
        with concerning(f"enrolling on {enrolment.name}"):
            scorers = method.train(speech, sets, seed)
        trained.scorers[method] = [
            (min(at, 1), [column[name] for name in names], scorer)
            for at, (names, scorer) in enumerate(zip(sets, scorers, strict=True))
        ]
        if method in compared:
            _, columns, scorer = trained.scorers[method][0]
            trained.own_speech[method] = fits = np.full((len(column),) * 2, np.nan, np.float32)
            for name in everyone:
                sample = [
                    method.features(each) for each in spread(speech[name], _OWN_SPEECH_UTTERANCES)
                ]
                fits[column[name], columns] = scorer([each for each in sample if len(each)]).mean(
                    axis=0
                )
    return trained


def _training_speech(
    takes: Sequence[Take], limit_s: float | None, seed: int, remarks: Remarks
) -> tuple[dict[Take, Audio], float]:
    """The first seconds of speech, in equal shares from each of the speaker's handsets."""
    handsets = dict.fromkeys(take.handset for take in takes)
    heard, total_s = {}, 0.0
    for handset in handsets:
        left_s = (limit_s or math.inf) / len(handsets)
        for take, audio in audible(
            [each for each in takes if each.handset == handset], seed, remarks
        ):
            heard[take], spoken_s = leading_speech(audio, left_s)
            left_s, total_s = left_s - spoken_s, total_s + spoken_s
            if left_s < HOP_S:
                break
    return heard, total_s


def _score(
    takes: Sequence[Take],
    models: Sequence[_Trained],
    methods: Sequence[Method],
    speakers: int,
    detector: Detector | None,
    amounts: Amounts,
    seed: int,
    start: int,
) -> tuple[list[int], list[bool], list[Array], Remarks]:
    remarks = Remarks()
    batch = takes[start : start + _TAKES_PER_BATCH]
    heard = {
        take: leading_speech(audio, amounts.test_s)[0] if amounts.test_s else audio
        for take, audio in audible(batch, seed, remarks)
    }
    blocks = []
    for method in methods:
        features = [method.features(audio) for audio in heard.values()]
        block = np.full((_views(method), len(models), len(heard), speakers), np.nan, np.float32)
        for index, trained in enumerate(models if heard else ()):
            for first_view, columns, scorer in trained.scorers[method]:
                block[first_view:, index][:, :, columns] = scorer(features)
        blocks.append(block)
    rows = [start + at for at, take in enumerate(batch) if take in heard]
    is_carbon = [detector is not None and detector.is_carbon(audio) for audio in heard.values()]
    return rows, is_carbon, blocks, remarks
