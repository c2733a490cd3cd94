"""Which of each speaker's sentences train, and which test."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import xxhash

from handsetlab.audio.files import read
from handsetlab.corpus.model import Corpus, Utterance, parts_of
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
        """All but the fold's tests, and any copy of one of them under another name."""
        tests = {self._contents[index] for index in self.folds[fold]}
        return [index for index, content in enumerate(self._contents) if content not in tests]

    @cached_property
    def _contents(self) -> list[object]:
        """What each sentence holds, told apart as cheaply as can be."""
        first = [next(filter(None, sentence.recordings)) for sentence in self.sentences]
        paths = {each.path for each in first}
        # In one format, files of different sizes are not copies. Across formats, any may be.
        one_format = len({path.suffix.lower() for path in paths}) == 1
        sizes = {path: path.stat().st_size if one_format and path.exists() else 0 for path in paths}
        counts = Counter(sizes.values())
        names = {
            path: _samples_hash(path) if counts[size] > 1 else "" for path, size in sizes.items()
        }
        return [
            (names[each.path] or each.path, each.channel, each.start_s, each.piece)
            for each in first
        ]


def _samples_hash(path: Path) -> str:
    try:
        return xxhash.xxh3_64_hexdigest(read(path).samples.data)
    except HandsetlabError:
        return ""  # It is reported when its turn comes.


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
    splits = [_split(speaker, corpora, rotate) for speaker in speakers]
    if len(corpora) == 2 and not any(all(each.recordings) for s in splits for each in s.sentences):
        raise HandsetlabError(
            f"{corpora[0].root} and {corpora[1].root} have no sentence in common. Paired corpora "
            "need the same file names."
        )
    return splits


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
