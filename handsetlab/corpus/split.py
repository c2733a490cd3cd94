"""Which of each speaker's sentences train, and which test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from handsetlab.corpus.model import Corpus, Utterance
from handsetlab.runtime.errors import HandsetlabError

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
class SpeakerSplit:
    """One speaker's sentences in order of name. Each fold lists its tests; the rest train."""

    speaker: str
    sentences: tuple[Sentence, ...]
    folds: tuple[tuple[int, ...], ...]

    def training(self, fold: int) -> list[int]:
        return [index for index in range(len(self.sentences)) if index not in self.folds[fold]]


def split_speakers(corpora: Sequence[Corpus], *, rotate: bool = False) -> list[SpeakerSplit]:
    """One split for the speakers that all `corpora` have, made over all their sentences together.

    The last two sentences by name are the tests. With `rotate`, the two before them make the next
    fold, and so on. A speaker with under three files has them cut into ten pieces first.
    """
    speakers = [
        name for name in corpora[0].speakers if all(name in each.speakers for each in corpora)
    ]
    if not speakers:
        raise HandsetlabError(
            f"{' and '.join(str(each.root) for each in corpora)} have no speaker in common. Paired "
            "corpora need the same speaker names."
        )
    return [_split(speaker, corpora, rotate) for speaker in speakers]


def _split(speaker: str, corpora: Sequence[Corpus], rotate: bool) -> SpeakerSplit:
    named = [_by_sentence(corpus, speaker) for corpus in corpora]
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


def _by_sentence(corpus: Corpus, speaker: str) -> dict[str, Utterance]:
    named: dict[str, Utterance] = {}
    for utterance in corpus.speakers[speaker]:
        if (first := named.setdefault(utterance.sentence, utterance)) is not utterance:
            raise HandsetlabError(
                f"{corpus.root}: {first.key} and {utterance.key} are the same speaker's same "
                "sentence. Name a folder that holds each once, such as one handset's."
            )
    return named
