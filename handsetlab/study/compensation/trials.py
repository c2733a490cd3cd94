"""A protocol run on the engine, and each system's identifications and claims."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.interface import Scores, SpeakerRecognizer
from handsetlab.recognize.mixtures import MixtureRecognizer, UbmRecognizer
from handsetlab.recognize.normalisation import (
    Cohort,
    Indices,
    Mask,
    Normalisation,
    background_set,
    speaker_distances,
)
from handsetlab.runtime.errors import because, concerning
from handsetlab.runtime.sequences import spread
from handsetlab.study.compensation.protocol import MIN_GROUP, Enrolment, Protocol
from handsetlab.study.compensation.systems import System
from handsetlab.study.core.engine import Array, Engine, Gallery
from handsetlab.study.core.features import View
from handsetlab.study.core.sources import CLEAN, Remarks, Source
from handsetlab.study.core.takes import Take

STRANGER = -1
# Of each speaker's training speech, for the distances between speakers.
_OWN_UTTERANCES = 4
# An hour at 8 kHz.
_REMEMBERED_SAMPLES = 28_800_000

Galleries = Mapping[Any, Sequence[Gallery]]
"""For each recogniser, the gallery of everybody and then, if it matters, that of each group."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """One system's decisions, by (enrolment, test), and its claims, by (enrolment, test, claimant).

    A tie is a wrong identification. A claim that is no trial is NaN.
    """

    identified: Indices
    right: Mask
    claims: Array


@dataclass(frozen=True, eq=False)
class Trials:
    """The speakers and tests that remain once those that failed are left out."""

    speakers: Sequence[str]
    group_of: Indices
    trained_on: Sequence[Mapping[str, Sequence[Take]]]
    tests: Sequence[Take]

    @cached_property
    def truth(self) -> Indices:
        """The column of each test's own speaker, or STRANGER."""
        return _owners(self.tests, self.speakers)

    @cached_property
    def matched(self) -> Mask:
        """For each enrolment and test, whether the test's speaker trained on its handset."""
        heard = [
            {(take.speaker, take.handset) for takes in enrolment.values() for take in takes}
            for enrolment in self.trained_on
        ]
        return np.array(
            [[(take.speaker, take.handset) in pairs for take in self.tests] for pairs in heard]
        )

    @cached_property
    def is_target(self) -> Mask:
        return self.truth[:, None] == np.arange(len(self.speakers))

    @cached_property
    def is_impostor(self) -> Mask:
        """For each test and claimant, whether the test's speaker is from outside the group."""
        own_group = np.where(self.truth == STRANGER, STRANGER, self.group_of[self.truth])
        return own_group[:, None] != self.group_of


@dataclass(frozen=True, eq=False)
class _Scored:
    """The `takes` that could be used, and each recogniser's scores of them.

    Those are shaped (2, enrolments, takes, speakers): first by models that know everybody, and
    then by models that know only their group. Where there is no difference, there is only one.
    """

    takes: Sequence[Take]
    is_carbon: Mask
    scores: Mapping[Any, Array]


def run_trials(
    protocol: Protocol,
    systems: Sequence[System],
    detector: Detector | None,
    every_frame: bool,
    engine: Engine,
) -> tuple[Trials, dict[str, Outcome]]:
    """Enrol and score every system, and give the outcome of each. Faults go to `engine.remarks`."""
    engine = replace(engine, hear=_Listener(0))
    galleries, distances = _enrol_all(protocol, systems, engine)
    first = [enrolled[systems[0].recognizer][0] for enrolled in galleries]
    speakers = [name for name in protocol.speakers if all(name in one.models for one in first)]
    group = {name: at for at, names in enumerate(protocol.groups) for name in names}
    group_of = np.array([group[name] for name in speakers], np.intp)
    if np.bincount(group_of, minlength=len(protocol.groups)).min() < MIN_GROUP:
        raise because("too few speakers can be enrolled.", engine.remarks.problems)

    # A speaker who could not be enrolled everywhere may be in some background all the same.
    dropped = set(protocol.speakers) - set(speakers)
    score = partial(_score, engine, galleries, speakers, dropped, detector, every_frame)
    tests = score(protocol.tests, systems)
    cohort = score(protocol.cohort, [system for system in systems if system.needs_cohort])
    trials = Trials(speakers, group_of, [gallery.trained_on for gallery in first], tests.takes)
    if not (trials.is_target.any() and trials.is_impostor.any(axis=0).all()):
        raise because("too few of the tests can be used.", engine.remarks.problems)
    sexes, owners = list(map(protocol.sexes.get, speakers)), _owners(cohort.takes, speakers)

    def normalised(system: System, enrolment: int, in_groups: bool) -> Scores:
        """The final scores, with each claimant helped by everybody or only by its own group."""
        recognizer, place = system.recognizer, (-1 if in_groups else 0, enrolment)
        peers = ~np.eye(len(speakers), dtype=bool)
        if in_groups:
            peers &= group_of[:, None] == group_of
        backgrounds = None if isinstance(recognizer, UbmRecognizer) else peers
        if system.selects_background:
            kept = np.isin(list(first[enrolment].models), speakers)
            backgrounds = _background_sets(distances[enrolment][recognizer][kept][:, kept], peers)
        impostors = None
        if system.needs_cohort:
            scores = cohort.scores[recognizer][place].astype(float)
            impostors = Cohort(scores, owners, cohort.is_carbon, sexes)
        normalise = Normalisation(
            np.arange(len(peers)), peers, backgrounds, system.norm, impostors, recognizer.sharpness
        )
        return normalise(tests.scores[recognizer][place].astype(float), tests.is_carbon)

    def outcome(system: System) -> Outcome:
        identified, right, claims = [], [], []
        for enrolment in range(len(galleries)):
            scores = normalised(system, enrolment, in_groups=False)
            rivals = np.where(trials.is_target, -np.inf, scores).max(axis=1)
            identified.append(scores.argmax(axis=1))
            right.append((trials.is_target & (scores > rivals[:, None])).any(axis=1))
            scores = normalised(system, enrolment, in_groups=True).astype(np.float32)
            claims.append(np.where(trials.is_target | trials.is_impostor, scores, np.nan))
        return Outcome(np.array(identified), np.array(right), np.array(claims))

    return trials, {system.name: outcome(system) for system in systems}


@dataclass(eq=False)
class _Listener:
    """Hears takes for the engine, and remembers as many samples of them as it has `room` for.

    The engine goes through the training speech again for each recogniser that learns a background,
    and simulating a handset costs more than all the features do.
    """

    room: int
    remembered: dict[Take, Audio] = field(default_factory=dict)

    def __call__(
        self, take: Take, sources: Sequence[Source], seed: int, remarks: Remarks
    ) -> Iterator[tuple[int, Audio]]:
        if (audio := self.remembered.get(take)) is None:
            audio = take.heard(seed, remarks)
            if len(audio) <= self.room:
                self.remembered[take], self.room = audio, self.room - len(audio)
        yield 0, audio


def _enrol_all(
    protocol: Protocol, systems: Sequence[System], engine: Engine
) -> tuple[Sequence[Galleries], Sequence[Mapping[Any, Scores]]]:
    recognizers = [system.recognizer for system in systems]
    task = partial(_enrol, protocol.groups, systems)
    done = engine.enrol_each(task, protocol.enrolments, recognizers)
    # A recogniser may come back from a worker as a copy that is not equal to it.
    return (
        [dict(zip(recognizers, galleries, strict=True)) for galleries, _ in done],
        [{recognizers[at]: apart for at, apart in distances.items()} for _, distances in done],
    )


def _enrol(
    groups: Sequence[Sequence[str]], systems: Sequence[System], engine: Engine, enrolment: Enrolment
) -> tuple[list[list[Gallery]], dict[int, Scores]]:
    """Each system's galleries, and the distances between speakers for those that need them."""
    room = _REMEMBERED_SAMPLES if engine.jobs == 1 else 0
    engine = replace(engine, hear=_Listener(room))
    sets = [enrolment.takes]
    if len(groups) > 1:
        sets += [{name: enrolment.takes[name] for name in group} for group in groups]
    views = [View(CLEAN, system.recognizer) for system in systems]
    with concerning(f"enrolling on {enrolment.name}"):
        found = engine.enrol(views, sets)
    galleries = [
        found[view][: None if view.recognizer.background_utterances else 1] for view in views
    ]
    distances = {
        at: _distances(engine, galleries[at][0])
        for at, system in enumerate(systems)
        if system.selects_background
    }
    return galleries, distances


def _distances(engine: Engine, gallery: Gallery) -> Scores:
    samples = [spread(takes, _OWN_UTTERANCES) for takes in gallery.trained_on.values()]
    (scores,) = engine.score([(gallery, CLEAN)], [take for own in samples for take in own])
    by_speaker = np.split(scores, np.cumsum(list(map(len, samples))))[:-1]
    means = [own.mean(axis=0, dtype=float) for own in by_speaker]
    return speaker_distances(np.reshape(means, (len(samples), len(samples))))


def _background_sets(distances: Scores, peers: Mask) -> Mask:
    sets = np.zeros_like(peers)
    for claimant, candidates in enumerate(peers):
        sets[claimant, background_set(distances, claimant, np.flatnonzero(candidates))] = True
    return sets


@dataclass(frozen=True)
class _Labeller(SpeakerRecognizer[bool, None]):
    """The detector as a recogniser with one model, so that it hears the audio with the others."""

    detector: Detector

    def features(self, audios: Sequence[Audio]) -> list[bool]:
        return list(map(self.detector.is_carbon, audios))

    def enrol(self, speaker: str, features: Sequence[bool], seed: int) -> None:
        return None

    def score(self, models: Sequence[None], tests: Sequence[bool]) -> Scores:
        return np.array(tests, float)[:, None]


@dataclass(frozen=True)
class _AlternateFrames:
    """Scores every other frame, which halves most of the study's work.

    Frames overlap, so the errors stay within their sampling error (McLaughlin, Reynolds and
    Gleason, "A study of computation speed-ups of the GMM-UBM speaker recognition system", 1999).
    """

    mixtures: SpeakerRecognizer[Features, Any]

    def for_workload(self, scores: int) -> "_AlternateFrames":
        return _AlternateFrames(self.mixtures.for_workload(scores))

    def score(self, models: Sequence[Any], tests: Sequence[Features]) -> Scores:
        return self.mixtures.score(models, [frames[::2] for frames in tests])


def _quicker(gallery: Gallery) -> Gallery:
    if not isinstance(gallery.view.recognizer, MixtureRecognizer):
        return gallery
    return replace(gallery, recognizer=_AlternateFrames(gallery.recognizer))  # type: ignore[arg-type]


def _score(
    engine: Engine,
    galleries: Sequence[Galleries],
    speakers: Sequence[str],
    dropped: set[str],
    detector: Detector | None,
    every_frame: bool,
    takes: Sequence[Take],
    systems: Sequence[System],
) -> _Scored:
    if not systems:
        return _Scored([], np.zeros(0, bool), {})
    recognizers = dict.fromkeys(system.recognizer for system in systems)
    places = [
        (recognizer, enrolment, min(number, 1), replace(gallery, view=View(CLEAN, recognizer)))
        for recognizer in recognizers
        for enrolment, enrolled in enumerate(galleries)
        for number, gallery in enumerate(enrolled[recognizer])
    ]
    experiments = [(one if every_frame else _quicker(one), CLEAN) for *_, one in places]
    if detector:
        labeller = _Labeller(detector)
        experiments.append((Gallery(View(CLEAN, labeller), labeller, {"carbon": None}, {}), CLEAN))
    blocks = engine.score(experiments, takes)

    rows = np.flatnonzero(
        ~np.isnan(blocks[0][:, 0]) & [take.speaker not in dropped for take in takes]
    )
    is_carbon = blocks.pop()[rows, 0] > 0 if detector else np.zeros(len(rows), bool)
    shape = len(galleries), len(rows), len(speakers)
    scores = {
        recognizer: np.empty((min(len(galleries[0][recognizer]), 2), *shape), np.float32)
        for recognizer in recognizers
    }
    for recognizer, enrolment, in_groups, gallery in reversed(places):
        names = list(gallery.models)
        block = blocks.pop()[rows][:, np.isin(names, speakers)]
        scores[recognizer][in_groups, enrolment][:, np.isin(speakers, names)] = block
    return _Scored([takes[row] for row in rows.tolist()], is_carbon, scores)


def _owners(takes: Sequence[Take], speakers: Sequence[str]) -> Indices:
    column = {name: at for at, name in enumerate(speakers)}
    return np.array([column.get(take.speaker, STRANGER) for take in takes], np.intp)
