"""Which of each speaker's sentences train, and which test."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from handsetlab.corpus.copies import find_copies
from handsetlab.corpus.model import Corpus, Utterance, parts_of
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.workers import Jobs

TESTS_PER_FOLD = 2
MIN_FILES = 3
PIECES = 10


@dataclass(frozen=True)
class Sentence:
    """A sentence, or a piece of one, and its recording in each corpus; None where it is missing."""

    name: str
    recordings: tuple[Utterance | None, ...]

    @property
    def key(self) -> str:
        """Its key in the first corpus that has it."""
        return next(recording.key for recording in self.recordings if recording)


@dataclass(frozen=True)
class Copy:
    """The utterance `key` is the same recording as the test `of`, and so does not train for it."""

    key: str
    of: str


@dataclass(frozen=True)
class SpeakerSplit:
    """One speaker's sentences in order of name. Each fold lists its tests; the rest train.

    `barred` lists, for each fold, the sentences that are `copies` of a test, and do not.
    """

    speaker: str
    sentences: tuple[Sentence, ...]
    folds: tuple[tuple[int, ...], ...]
    barred: Mapping[int, Set[int]] = field(default_factory=dict)
    copies: tuple[Copy, ...] = ()

    def training(self, fold: int) -> list[int]:
        held_out = {*self.folds[fold], *self.barred.get(fold, ())}
        return [index for index in range(len(self.sentences)) if index not in held_out]


def split_speakers(
    corpora: Sequence[Corpus], *, rotate: bool = False, jobs: Jobs = 1
) -> list[SpeakerSplit]:
    """One split for the speakers that all `corpora` have, made over all their sentences together.

    The last two sentences by name are the tests. With `rotate`, the two before them make the next
    fold, and so on. A speaker with under three files has them cut into ten pieces first. A copy
    of a test never trains for it, under any name and for any speaker.
    """
    speakers = [
        name for name in corpora[0].speakers if all(name in each.speakers for each in corpora)
    ]
    if not speakers:
        raise HandsetlabError(
            f"{' and '.join(str(each.root) for each in corpora)} have no speaker in common. Paired "
            "corpora need the same speaker names."
        )
    splits = [_split(speaker, corpora, rotate) for speaker in speakers]
    if len(corpora) == 2 and not any(all(each.recordings) for s in splits for each in s.sentences):
        raise HandsetlabError(
            f"{corpora[0].root} and {corpora[1].root} have no sentence in common. Paired corpora "
            "need the same file names."
        )
    return _with_copies_barred(splits, jobs)


def _with_copies_barred(splits: Sequence[SpeakerSplit], jobs: Jobs) -> list[SpeakerSplit]:
    places = {
        recording: (split.speaker, index)
        for split in splits
        for index, sentence in enumerate(split.sentences)
        for recording in sentence.recordings
        if recording
    }
    test_fold = {
        (split.speaker, index): fold
        for split in splits
        for fold, indices in enumerate(split.folds)
        for index in indices
    }
    folds = {split.speaker: len(split.folds) for split in splits}
    tests = [recording for recording, place in places.items() if place in test_fold]
    barred: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    copies: dict[str, dict[Copy, None]] = defaultdict(dict)
    for test, copy in find_copies(tests, list(places), jobs):
        speaker, index = places[copy]
        # A speaker with fewer folds meets this test with the models of an earlier one.
        fold = test_fold[places[test]] % folds[speaker]
        if test_fold.get(places[copy]) != fold:
            barred[speaker][fold].add(index)
            copies[speaker][Copy(copy.key, test.key)] = None
    return [
        replace(split, barred=dict(barred[split.speaker]), copies=tuple(copies[split.speaker]))
        for split in splits
    ]


def _split(speaker: str, corpora: Sequence[Corpus], rotate: bool) -> SpeakerSplit:
    # Where one corpus needs session folders to tell this speaker's files apart, all use them.
    sessions = {
        each.sentence for c in corpora for each in c.speakers[speaker] if "/" in each.sentence
    }
    named = [_by_sentence(corpus, speaker, sessions) for corpus in corpora]
    names = sorted({name for utterances in named for name in utterances})
    pieces = 1 if len(names) >= MIN_FILES else math.ceil(PIECES / len(names))
    sentences = tuple(
        Sentence(
            name if pieces == 1 else f"{name}#{piece + 1}",
            tuple(each[name].cut(piece, pieces) if name in each else None for each in named),
        )
        for name in names
        for piece in range(pieces)
    )
    ends = range(len(sentences), 0, -TESTS_PER_FOLD)[: None if rotate else 1]
    folds = tuple(tuple(range(max(0, end - TESTS_PER_FOLD), end)) for end in ends)
    return SpeakerSplit(speaker, sentences, folds)


def _by_sentence(corpus: Corpus, speaker: str, sessions: set[str]) -> dict[str, Utterance]:
    named: dict[str, Utterance] = {}
    for utterance in corpus.speakers[speaker]:
        parts = parts_of(utterance.key) if sessions else []
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        name = next((each for each in endings if each in sessions), utterance.sentence)
        if (first := named.setdefault(name, utterance)) is not utterance:
            raise HandsetlabError(
                f"{corpus.root}: {first.key} and {utterance.key} are the same speaker's same "
                "sentence. Name a folder that holds each once, such as one handset's."
            )
    return named
