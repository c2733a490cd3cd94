"""A corpus as the rest of the product sees it, whatever its layout on disk."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from handsetlab.audio.files import AUDIO_SUFFIXES, open_audio, rate_of, read
from handsetlab.audio.filter_design import WIDE_SHARE, resampler
from handsetlab.audio.filters import Filtering
from handsetlab.audio.processors import joined
from handsetlab.audio.reader import AudioReader, block_spans
from handsetlab.audio.signal import Audio, Samples, mono_blocks, require_finite
from handsetlab.corpus.decoders import Recording, converted, plain_file
from handsetlab.runtime.errors import HandsetlabError, concerning

SEXES = {"m": "m", "male": "m", "men": "m", "f": "f", "female": "f", "women": "f"}
# Kaldi allows a segment to pass the end of its recording by this much.
MAX_OVERSHOOT_S = 0.5


class Speech(NamedTuple):
    """An open utterance: how it is stored, and one channel of it in blocks."""

    rate_hz: int
    channels: int
    encoding: str
    blocks: Iterator[Samples]


@dataclass(frozen=True, slots=True)
class Utterance:
    """One stretch of one speaker's speech.

    `key` is its id, or its path in the corpus without the suffix, and keys its random draws.
    `speaker` and `sentence` are in lower case, and pair it with its counterpart in another corpus.
    It need not be a file of its own, so its audio is had from `read`, and never from `path`.
    """

    path: Path
    key: str
    speaker: str
    sentence: str
    sex: str | None = None
    """`f` or `m`, if the corpus says."""
    subset: str | None = None
    """The part of the corpus that it is in, such as `train` or `test`."""
    channel: int | None = None
    """The side of a two-channel recording that it is on, from 1."""
    start_s: float = 0.0
    """Where it starts in its recording."""
    end_s: float | None = None
    """Where it ends, or None at the end of the recording."""
    piece: tuple[int, int] = (0, 1)
    """Which of how many equal parts of the stretch this is."""
    group: str | None = None
    """What it shares with the utterances that were recorded with it, such as their chapter."""
    text: str | None = None
    """Its words, if the list that names it has them."""
    rate_hz: int | None = None
    """The rate to which its list converts it, if any."""
    mixed: bool = False
    """Whether its list mixes its channels into one."""
    load: Callable[[], Audio] | None = field(default=None, repr=False)
    """What gives audio that is in no file. `path` is then just a name for messages."""

    @property
    def is_segment(self) -> bool:
        """Whether its list gives it only a stretch of its recording."""
        return self.start_s > 0 or self.end_s is not None

    def read_channels(self) -> Audio:
        """The stretch, with all the channels of its recording."""
        if self.load:
            with concerning(self.path):
                return converted(self.load(), self.rate_hz, self.mixed)
        with plain_file(self.path) as file:
            return converted(read(file, self.start_s, self.end_s), self.rate_hz, self.mixed)

    def read_rate(self) -> int:
        """Its sample rate, at the least cost."""
        if self.rate_hz or self.load:
            return self.rate_hz or self.read_channels().rate_hz
        with plain_file(self.path) as file:
            return rate_of(file)

    def read(self) -> Audio:
        """The speech as one channel."""
        audio = self.read_channels()
        with concerning(self.path):
            self._require_whole(audio.duration_s)
            audio = audio.mono(self.channel)
        return self.piece_of(audio)

    def read_opening(self, duration_s: float) -> Audio:
        """At least its first `duration_s`, if it is that long, without reading all the rest."""
        if self.piece != (0, 1):
            return self.read()
        with self.open() as speech:
            blocks, length = [], 0
            for block in speech.blocks:
                blocks.append(block)
                if (length := length + len(block)) >= duration_s * speech.rate_hz:
                    break
        return Audio(joined(blocks), speech.rate_hz)

    @property
    def whole(self) -> "Utterance":
        """The utterance that this one was cut from, or itself."""
        return (
            self if self.piece == (0, 1) else replace(self, key=whole_key(self.key), piece=(0, 1))
        )

    def piece_of(self, audio: Audio) -> Audio:
        """Its own part of the whole stretch."""
        index, count = self.piece
        size = len(audio) / count
        return audio.with_samples(audio.samples[round(index * size) : round((index + 1) * size)])

    @contextmanager
    def open(self) -> Iterator[Speech]:
        """What `read` gives for an utterance that is not a piece, without holding it all."""
        with ExitStack() as stack:
            if self.load:
                stack.enter_context(concerning(self.path))
                audio = self.load()
                require_finite(audio)
                rate_hz, channels, encoding = audio.rate_hz, audio.channel_count, "in memory"
                spans = block_spans(0, len(audio), channels)
                blocks: Iterator[Samples] = (audio.samples[at : at + size] for at, size in spans)
            else:
                file = stack.enter_context(plain_file(self.path))
                reader = stack.enter_context(open_audio(file, name=self.path))
                rate_hz, channels, encoding = reader.rate_hz, reader.channels, _encoding(reader)
                blocks = reader.blocks(self.start_s, self.end_s)
            yield Speech(
                self.rate_hz or rate_hz, channels, encoding, self._as_listed(blocks, rate_hz)
            )

    def _as_listed(self, blocks: Iterator[Samples], rate_hz: int) -> Iterator[Samples]:
        if self.mixed:
            blocks = (block.mean(axis=1) if block.ndim > 1 else block for block in blocks)
        converter, length = None, 0
        if self.rate_hz not in (None, rate_hz):
            converter = Filtering(rate_hz, (resampler(rate_hz, self.rate_hz, WIDE_SHARE),))
        for block in mono_blocks(blocks, self.channel):
            length += len(block)
            yield converter.process(block) if converter else block
        self._require_whole(length / rate_hz)
        if converter:
            yield converter.flush()

    def _require_whole(self, duration_s: float) -> None:
        if self.end_s and self.end_s - self.start_s - duration_s > MAX_OVERSHOOT_S:
            raise HandsetlabError(f"it ends before its segment {self.key} does. Mend the list.")

    def cut(self, index: int, count: int) -> "Utterance":
        """One of `count` equal parts, with a key, and so with draws, of its own."""
        if count == 1:
            return self
        return replace(self, key=f"{self.key}#{index + 1}", piece=(index, count))


def _encoding(reader: AudioReader) -> str:
    """Such as `wav ulaw`, `flac pcm24` or `mp3`."""
    container = reader.storage.container
    coding = reader.codec if reader.codec not in ("", container) else reader.storage.encoding
    return f"{container} {coding}" if container else coding


class Listed(NamedTuple):
    """What a line of a list names: a recording, and perhaps an utterance in it."""

    recording: Recording
    utterance: Utterance | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """The sentences of a folder, a manifest or a data set, without sweeps and second copies."""

    root: Path
    """The folder or the manifest that was opened."""
    layout: str
    """Which of the known layouts it has, such as `timit` or `kaldi`."""
    utterances: tuple[Utterance, ...]
    """All of its speech. None of the audio is held."""
    left_out: tuple[str, ...] = ()
    """What could not be listed, such as a link to nothing or a wrong row, with the causes."""

    def __repr__(self) -> str:
        subsets = sorted({spoken.subset for spoken in self.utterances if spoken.subset})
        facts = [f"layout: {self.layout}", f"speakers: {len(self.speakers):,}"]
        facts.append(f"utterances: {len(self.utterances):,}")
        if subsets:
            facts.append(f"subsets: {', '.join(subsets[:10])}")
        if self.left_out:
            facts.append(f"left out: {len(self.left_out):,}")
        return f"<Corpus {self.root}; {'; '.join(facts)}>"

    @property
    def name(self) -> str:
        """For reports. A manifest has its folder too, since its degraded copy has its name."""
        real = self.root.resolve()
        return f"{real.parent.name}/{real.name}" if real.is_file() else real.name

    @cached_property
    def speakers(self) -> dict[str, list[Utterance]]:
        """Each speaker's utterances, with speakers and sentences in order of name."""
        grouped = defaultdict(list)
        for utterance in sorted(self.utterances, key=attrgetter("speaker", "sentence")):
            grouped[utterance.speaker].append(utterance)
        return dict(grouped)

    @cached_property
    def _by_name(self) -> dict[str, list[Utterance]]:
        grouped = defaultdict(list)
        for utterance in self.utterances:
            grouped[utterance.sentence.rpartition("/")[2]].append(utterance)
        return dict(grouped)

    def where(self, keep: Callable[[Utterance], object]) -> "Corpus":
        """The corpus with only the utterances for which `keep` is true."""
        return replace(self, utterances=tuple(filter(keep, self.utterances)))

    def of_speakers(self, names: Iterable[str]) -> "Corpus":
        """The corpus with only these speakers, who are named as in `speakers`."""
        wanted = set(names)
        return self.where(lambda utterance: utterance.speaker in wanted)

    def counterpart(self, key: str) -> Utterance | None:
        """The same speaker's same sentence as a key from another corpus, or None.

        Depth, letter case and suffix make no difference.
        """
        *folders, name = parts = parts_of(key)
        named = self._by_name.get(name, [])
        found = [other for other in named if other.speaker in folders]
        if not found and (not folders or self.layout in ("kaldi", "manifest")):
            found = named
        if len(found) > 1:
            path = "/".join(["", *parts])
            found = [other for other in found if path.endswith(f"/{other.sentence}")]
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


def with_left_out(problems: Sequence[str], corpora: Iterable[Corpus]) -> tuple[str, ...]:
    """`problems`, and whatever else these corpora had to leave out."""
    named = {problem.partition(": ")[0] for problem in problems}
    others = dict.fromkeys(cause for corpus in corpora for cause in corpus.left_out)
    return (*problems, *(cause for cause in others if cause.partition(": ")[0] not in named))


def speaker_named(name: object) -> str:
    """A listed speaker, whatever the case, the spaces around, and the way accents are stored."""
    return unicodedata.normalize("NFC", "" if name is None else str(name)).strip().lower()


def sex_named(word: object) -> str | None:
    """`m` or `f`, from any usual word for it, such as Common Voice's `male_masculine`."""
    return SEXES.get(str(word).lower().partition("_")[0])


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
