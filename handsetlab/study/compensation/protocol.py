"""Who enrols on what, who is tested, and who may stand behind whom, in a study of remedies."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from handsetlab.audio.spectra import HOP_S
from handsetlab.corpus.copies import find_copies
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.split import Copy, split_caveats, split_speakers
from handsetlab.recognize.speech import leading_speech
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.randomness import derive_seed
from handsetlab.runtime.sequences import spread
from handsetlab.runtime.workers import Jobs
from handsetlab.study.core.handset_corpus import HandsetCorpus
from handsetlab.study.core.sources import Remarks
from handsetlab.study.core.takes import Take, audible

MIN_GROUP = 2
_COHORT_PER_SPEAKER = 10


@dataclass(frozen=True, eq=False)
class Enrolment:
    """One set of models, and each speaker's training speech for it, in the protocol's order."""

    name: str
    takes: dict[str, Sequence[Take]]


@dataclass(frozen=True, eq=False)
class Protocol:
    """A claimant's background and cohort come from its own one of the `groups`, and its impostors
    from outside it. `cohort` is training speech, through every handset, for normalising scores."""

    speakers: Sequence[str]
    sexes: Mapping[str, str]
    groups: Sequence[Sequence[str]]
    enrolments: Sequence[Enrolment]
    tests: Sequence[Take]
    cohort: Sequence[Take]
    copies: Sequence[Copy]
    notes: Sequence[str] = ()
    files_are_conversations: bool = False


def crossed(
    speech: HandsetCorpus, enrol_on: Sequence[str], per_enrolment: int, jobs: Jobs
) -> Protocol:
    """Enrol on each of these handsets, or on each with the next, and test on every handset.

    Two handsets share the training sentences between them, so the amount of speech is the same.
    """
    if per_enrolment > len(enrol_on):
        raise UsageError("--split 2 enrols on two handsets at once, and there is only one.")
    splits = split_speakers(speech.corpora, jobs=jobs)
    names = list(speech.handsets)

    def through(index: int, speaker: int, name: str) -> list[Take]:
        source = speech.handsets[name]
        utterance = splits[speaker].sentences[index].recordings[source.corpus]
        return [Take(utterance, name, source.chain)] if utterance else []

    sets = [
        [enrol_on[(first + step) % len(enrol_on)] for step in range(per_enrolment)]
        for first in range(1 if per_enrolment == len(enrol_on) else len(enrol_on))
    ]
    enrolments = [
        Enrolment(
            "+".join(handsets),
            {
                split.speaker: [
                    take
                    for index in split.training(0)
                    for take in through(index, at, handsets[index % per_enrolment])
                ]
                for at, split in enumerate(splits)
            },
        )
        for handsets in sets
    ]
    tests, cohort = [], []
    for at, split in enumerate(splits):
        training = split.training(0)
        for turn, name in enumerate(names):
            tests += [take for index in split.folds[0] for take in through(index, at, name)]
            if training:
                cohort += through(training[(at + turn) % len(training)], at, name)
    speakers = [split.speaker for split in splits]
    groups = _halves(speakers, speech.sexes)
    copies = [copy for split in splits for copy in split.copies]
    return Protocol(
        speakers, speech.sexes, groups, enrolments, tests, cohort, copies, split_caveats(splits)
    )


def listed(corpus: Corpus, roles: Mapping[str, tuple[str, str]], jobs: Jobs) -> Protocol:
    """One enrolment, from the handset and the role that a table gives each utterance's key.

    Speakers who only have tests are the impostors. Without any, the halves test each other.
    """
    training: dict[str, list[Take]] = defaultdict(list)
    tests: list[Take] = []
    for utterance in corpus.utterances:
        handset, role = roles[utterance.key]
        (training[utterance.speaker] if role == "train" else tests).append(Take(utterance, handset))
    copies = find_copies(
        [take.utterance for take in tests],
        [take.utterance for takes in training.values() for take in takes],
        jobs,
    )
    for _, copy in copies:
        training[copy.speaker] = [take for take in training[copy.speaker] if take.utterance != copy]
    speakers = sorted(training)
    if len(speakers) < MIN_GROUP or not any(take.speaker in training for take in tests):
        raise UsageError(
            "the table needs two or more speakers with the role train, and tests of some of them."
        )
    sexes = {spoken.speaker: spoken.sex for spoken in corpus.utterances if spoken.sex}
    has_impostors = any(take.speaker not in training for take in tests)
    return Protocol(
        speakers,
        sexes,
        [speakers] if has_impostors else _halves(speakers, sexes),
        [Enrolment("train", {name: training[name] for name in speakers})],
        tests,
        [take for name in speakers for take in spread(training[name], _COHORT_PER_SPEAKER)],
        [Copy(copy.key, test.key) for test, copy in copies],
        files_are_conversations=True,
    )


def limited(
    protocol: Protocol,
    train_s: float | None,
    test_s: float | None,
    seed: int,
    jobs: Jobs,
    remarks: Remarks,
) -> Protocol:
    """The protocol with at most these seconds of detected speech to train on, and in each test."""
    if test_s:
        tests, cohort = (
            [replace(take, limit_s=test_s) for take in takes]
            for takes in (protocol.tests, protocol.cohort)
        )
        protocol = replace(protocol, tests=tests, cohort=cohort)
    if not train_s:
        return protocol
    enrolments = [replace(one, takes=dict(one.takes)) for one in protocol.enrolments]
    speech = [takes for enrolment in enrolments for takes in enrolment.takes.values()]
    task = partial(_training_limits, train_s, protocol.files_are_conversations, seed)
    found = remarks.map(task, speech, jobs=jobs, label="finding speech")
    for (enrolment, name), takes, limits_s in zip(
        [(one, name) for one in enrolments for name in one.takes], speech, found, strict=True
    ):
        enrolment.takes[name] = [
            replace(takes[at], limit_s=limits_s[at]) for at in sorted(limits_s)
        ]
    return replace(protocol, enrolments=enrolments)


def _training_limits(
    total_s: float, by_file: bool, seed: int, takes: Sequence[Take], remarks: Remarks
) -> dict[int, float]:
    """The seconds to use of some of a speaker's takes: the start of each conversation, as in 1996.

    Conversations give equal shares, and what a short one lacks is shared among the others. Unless
    each file is one, a conversation is all that was recorded together on one handset.
    """
    conversations: dict[object, dict[int, float]] = defaultdict(dict)
    for take, audio in audible(takes, seed, remarks):
        together = take.utterance.path if by_file else take.utterance.group
        _, spoken_s = leading_speech(audio, math.inf)
        conversations[take.handset, together][takes.index(take)] = spoken_s
    limits_s = {}
    shortest_first = sorted(conversations.values(), key=lambda spoken: sum(spoken.values()))
    for done, spoken in enumerate(shortest_first):
        left_s = total_s / (len(shortest_first) - done)
        for at, spoken_s in spoken.items():
            if (used_s := min(spoken_s, left_s)) >= HOP_S / 2:
                limits_s[at] = used_s if used_s < spoken_s else math.inf
                left_s, total_s = left_s - used_s, total_s - used_s
    return limits_s


def _halves(speakers: Sequence[str], sexes: Mapping[str, str]) -> list[list[str]]:
    """Two arbitrary halves, alike in their shares of each sex."""
    if len(speakers) < 2 * MIN_GROUP:
        raise UsageError(
            f"verification needs {2 * MIN_GROUP} or more speakers, so that impostors stay apart "
            f"from background speakers, and there are {len(speakers)}."
        )
    ordered = sorted(speakers, key=lambda name: (sexes.get(name, ""), derive_seed(0, name)))
    return [sorted(ordered[first::2]) for first in (0, 1)]
