"""Choosing the population of a study."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from handsetlab.corpus.layouts import CorpusLike, open_corpus
from handsetlab.corpus.model import SEXES, Corpus, speaker_named
from handsetlab.runtime.arguments import checked_fields
from handsetlab.runtime.errors import UsageError, concerning, refuse_unused, unknown
from handsetlab.runtime.randomness import derive_seed
from handsetlab.runtime.tables import read_table
from handsetlab.runtime.writing import StrPath


@checked_fields
@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which speech of a corpus to use; by default, all of it.

    `speakers` is a number, their names, or a file that lists them. A number takes the same
    arbitrary speakers whatever the seed, and a larger number takes those and more. `channel` is the
    side of two-channel files, from 1.
    """

    subset: str | None = None
    """A part of the corpus, such as `test`, which also takes `test-clean`."""
    sex: str | None = None
    """`f` or `m`."""
    speakers: int | StrPath | tuple[str, ...] | None = None
    channel: int | None = None

    def __post_init__(self) -> None:
        if self.channel is not None and self.channel < 1:
            raise UsageError(f"channels count from 1, so there is no channel {self.channel}.")

    def open(self, root: CorpusLike, *, anonymous: bool = False) -> Corpus:
        """The selected speech of a corpus. With `anonymous`, its speakers need not be known."""
        corpus = open_corpus(root, anonymous=anonymous)
        with concerning(corpus.root):
            for narrow in (self._by_subset, self._by_sex, self._by_speaker):
                corpus = narrow(corpus)
            sides = {spoken.channel for spoken in corpus.utterances}
            if None not in sides and sides != {self.channel}:
                refuse_unused("its list gives each utterance a channel", channel=self.channel)
        return self.with_channel(corpus)

    def with_channel(self, root: CorpusLike) -> Corpus:
        """The whole corpus on our channel: for one that is paired with the selected corpus."""
        corpus = open_corpus(root)
        if self.channel is None:
            return corpus
        sided = (
            replace(spoken, channel=spoken.channel or self.channel) for spoken in corpus.utterances
        )
        return replace(corpus, utterances=tuple(sided))

    def _by_subset(self, corpus: Corpus) -> Corpus:
        if self.subset is None:
            return corpus
        wanted = re.compile(re.escape(self.subset.lower()) + r"([-_].*)?")
        kept = corpus.where(lambda spoken: wanted.fullmatch(spoken.subset or ""))
        subsets = sorted({spoken.subset for spoken in corpus.utterances if spoken.subset})
        if not subsets:
            raise UsageError("it has no train, dev or test folders. Leave out --subset.")
        if not kept.utterances:
            raise unknown("--subset", self.subset, subsets)
        return kept

    def _by_sex(self, corpus: Corpus) -> Corpus:
        if self.sex is None:
            return corpus
        if (sex := SEXES.get(self.sex.lower())) is None:
            raise unknown("--sex", self.sex, ("f", "m"))
        kept = corpus.where(lambda spoken: spoken.sex == sex)
        if not kept.utterances:
            raise UsageError(
                f"no speaker is known to be of --sex {self.sex}. Add a file spk2gender with a "
                "speaker and m or f on each line."
            )
        return kept

    def _by_speaker(self, corpus: Corpus) -> Corpus:
        if self.speakers is None:
            return corpus
        present = list(corpus.speakers)
        if isinstance(self.speakers, int):
            if not 1 <= self.speakers <= len(present):
                raise UsageError(f"--speakers {self.speakers}: choose from 1 to {len(present)}.")
            chosen = set(sorted(present, key=lambda name: derive_seed(0, name))[: self.speakers])
        else:
            spelt = {speaker_named(name): name for name in present}
            listed = map(speaker_named, _names(self.speakers))
            chosen = {spelt.get(name, name) for name in listed}
        if absent := sorted(chosen.difference(present)):
            raise UsageError(
                f"--speakers lists {len(absent)} who are not here, such as '{absent[0]}'. The "
                f"corpus has names such as '{present[0]}'."
            )
        return corpus.of_speakers(chosen)


def _names(speakers: tuple[str, ...] | StrPath) -> tuple[str, ...]:
    if not isinstance(speakers, str | os.PathLike):
        return tuple(speakers)
    rows = read_table(Path(speakers), {"speaker": ("speakers", "spk", "id", "name")})
    return tuple(row["speaker"] for row in rows)


EVERYONE = Selection()
