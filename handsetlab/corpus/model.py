"""A corpus as the rest of the product sees it, whatever its layout on disk."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from handsetlab.audio.files import AUDIO_SUFFIXES, read
from handsetlab.audio.signal import Audio
from handsetlab.runtime.errors import HandsetlabError, concerning

# Kaldi allows a segment to pass the end of its recording by this much.
_MAX_OVERSHOOT_S = 0.5


@dataclass(frozen=True, slots=True)
class Utterance:
    """One stretch of one speaker's speech.

    `key` is its path in the corpus without the suffix, and keys its random draws. `speaker` and
    `sentence` are in lower case, and pair it with its counterpart in another corpus.
    """

    path: Path
    key: str
    speaker: str
    sentence: str
    sex: str | None = None
    subset: str | None = None
    channel: int | None = None
    start_s: float = 0.0
    end_s: float | None = None
    piece: tuple[int, int] = (0, 1)
    """Which of how many equal parts of the stretch this is."""

    def read(self) -> Audio:
        """The speech as one channel."""
        audio = read(self.path, self.start_s, self.end_s)
        with concerning(self.path):
            if self.end_s and self.end_s - self.start_s - audio.duration_s > _MAX_OVERSHOOT_S:
                raise HandsetlabError(f"it ends before its segment {self.key} does. Mend the list.")
            audio = audio.mono(self.channel)
        index, count = self.piece
        size = len(audio) / count
        return audio.with_samples(audio.samples[round(index * size) : round((index + 1) * size)])

    def cut(self, index: int, count: int) -> "Utterance":
        """One of `count` equal parts, with a key, and so with draws, of its own."""
        if count == 1:
            return self
        return replace(self, key=f"{self.key}#{index + 1}", piece=(index, count))


@dataclass(frozen=True, eq=False)
class Corpus:
    """The sentences in a folder. Sweeps, noise and second copies of a file are not among them.

    `broken_links` lead to nothing. Each may have been a sentence or a speaker, so work names them.
    """

    root: Path
    layout: str
    utterances: tuple[Utterance, ...]
    broken_links: tuple[Path, ...] = ()

    @cached_property
    def speakers(self) -> dict[str, list[Utterance]]:
        """Each speaker's utterances, with speakers and sentences in order of name."""
        grouped = defaultdict(list)
        for utterance in sorted(self.utterances, key=lambda each: (each.speaker, each.sentence)):
            grouped[utterance.speaker].append(utterance)
        return dict(grouped)

    @cached_property
    def _by_name(self) -> dict[str, list[Utterance]]:
        grouped = defaultdict(list)
        for utterance in self.utterances:
            grouped[utterance.sentence.rpartition("/")[2]].append(utterance)
        return dict(grouped)

    def where(self, keep: Callable[[Utterance], object]) -> "Corpus":
        return replace(self, utterances=tuple(filter(keep, self.utterances)))

    def of_speakers(self, names: Iterable[str]) -> "Corpus":
        wanted = set(names)
        return self.where(lambda each: each.speaker in wanted)

    def counterpart(self, key: str) -> Utterance | None:
        """The same speaker's same sentence as a key from another corpus, or None.

        Depth, letter case and suffix make no difference.
        """
        *folders, name = parts = parts_of(key)
        named = self._by_name.get(name, [])
        found = [each for each in named if each.speaker in folders]
        if not found and (not folders or self.layout == "kaldi"):
            found = named
        if len(found) > 1:
            found = [each for each in found if "/".join(["", *parts]).endswith(f"/{each.sentence}")]
        if len(found) > 1:
            raise HandsetlabError(
                f"{self.root}: both {found[0].key} and {found[1].key} could be the counterpart of "
                f"{key}. Name a folder that holds each sentence once."
            )
        return found[0] if found else None


def pair(first: Corpus, second: Corpus) -> list[tuple[Utterance, Utterance]]:
    """Every utterance of `first` that `second` has too, with its counterpart."""
    pairs = [
        (utterance, other)
        for utterances in first.speakers.values()
        for utterance in utterances
        if (other := second.counterpart(utterance.key))
    ]
    if not pairs:
        raise HandsetlabError(
            f"{first.root} and {second.root} have no sentence in common. Paired corpora need the "
            "same speaker folders and file names."
        )
    return pairs


def with_broken_links(problems: Sequence[str], corpora: Iterable[Corpus]) -> tuple[str, ...]:
    """`problems`, and one more for each broken link of these corpora that they do not name."""
    named = {problem.partition(": ")[0] for problem in problems}
    links = dict.fromkeys(str(link) for corpus in corpora for link in corpus.broken_links)
    cause = "a link that leads to nothing. Mend or remove it."
    return (*problems, *(f"{link}: {cause}" for link in links if link not in named))


def key_of(relative: str) -> str:
    """A file's key: its path without its audio suffix, or without both as in `SA1.WAV.wav`."""
    stem, dot, suffix = relative.rpartition(".")
    return key_of(stem) if stem and (dot + suffix).lower() in AUDIO_SUFFIXES else relative


def whole_key(key: str) -> str:
    """The key of the utterance that a piece was cut from; any other key is unchanged."""
    return re.sub(r"#\d+$", "", key)


def parts_of(key: str) -> list[str]:
    """A key's folders and name, in lower case. Kaldi's TIMIT names (FCJF0_SA1) have both."""
    path = whole_key(key).lower()
    return re.sub(r"^(\w+)[_-](s[aix]\d+)$", r"\1/\2", path).split("/")
