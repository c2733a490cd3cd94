"""One speaker's sentences: joined behind the marker, played, and cut apart again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from handsetlab.audio.files import read
from handsetlab.audio.filter_design import WIDE_SHARE, resample
from handsetlab.audio.filters import resampled_length
from handsetlab.audio.levels import FULL_SCALE_DB, gain_to_active_db, to_db
from handsetlab.audio.signal import Audio
from handsetlab.corpus.labels import rescale_labels
from handsetlab.corpus.model import Utterance
from handsetlab.measure.collect.collection import plain_name, speech_bytes
from handsetlab.measure.recorder import Recorded, Recorder
from handsetlab.measure.signals import MARKER
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.folders import Staged, stage
from handsetlab.runtime.hashing import content_hash

# A dropout spoils a whole take, so none is long.
LONGEST_TAKE_S = 60.0
# Lets a sentence's echoes die away before the next.
GAP_S = 0.25


@dataclass
class Played:
    made: int = 0
    already_done: int = 0
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    files: list[Staged] = field(default_factory=list)


@dataclass(frozen=True)
class _Sentence:
    utterance: Utterance
    audio: Audio
    gain_db: float
    target: Path


@dataclass(frozen=True)
class Player:
    """`labels` and `words` go by an utterance's key. `inspect` sees each take before it is cut.

    `origins` has, for each file already in the folder, the hash of the sentence that it came from.
    Files go to `save` after each take, or without it are left staged for the folder's holder.
    """

    folder: Path
    recorder: Recorder
    speech_db: float
    rate_hz: int | None
    labels: Mapping[str, Sequence[Path]]
    words: Mapping[str, str]
    origins: Mapping[str, bytes]
    inspect: Callable[[Recorded, str], None] | None = None
    save: Callable[[list[Staged]], None] | None = None

    def __call__(self, utterances: Sequence[Utterance]) -> Played:
        played = Played()
        for sentences in self._takes(utterances, played):
            with concerning(sentences[0].utterance.key):
                (self.save or played.files.extend)(list(self._play(sentences)))
            played.made += len(sentences)
        return played

    def _takes(self, utterances: Sequence[Utterance], played: Played) -> Iterator[list[_Sentence]]:
        """The sentences still to do. A chain gets them singly, so that each has its own draws."""
        longest_s = 0.0 if self.recorder.chain else LONGEST_TAKE_S
        take: list[_Sentence] = []
        for utterance in utterances:
            try:
                sentence = self._waiting(utterance, played)
            except HandsetlabError as error:
                played.problems.append(str(error))
                continue
            if sentence is None:
                played.already_done += 1
                continue
            if take and sum(queued.audio.duration_s for queued in (*take, sentence)) > longest_s:
                yield take
                take = []
            take.append(sentence)
        if take:
            yield take

    def _waiting(self, utterance: Utterance, played: Played) -> _Sentence | None:
        audio, target = utterance.read(), self._target(utterance)
        if target.exists():
            changed = self.origins.get(self._name(target)) not in (None, _origin(audio))
            if changed or abs(read(target).duration_s - audio.duration_s) > 0.001:
                raise HandsetlabError(f"{target}: holds another sentence. Choose a new OUT.")
            return None
        if not audio.samples.any():
            raise HandsetlabError(f"{utterance.path}: it is silent, so there is nothing to play.")
        gain_db = gain_to_active_db(audio, self.speech_db - FULL_SCALE_DB)
        peak_dbov = to_db(float(np.abs(audio.samples).max()) ** 2) + gain_db
        if (over_db := peak_dbov - self.recorder.highest_peak_dbov) > 0:
            gain_db -= over_db
            played.warnings.append(f"{utterance.key}: played {over_db:.1f} dB lower, not to clip.")
        return _Sentence(utterance, audio, gain_db, target)

    def _target(self, utterance: Utterance) -> Path:
        """`<speaker>/<sentence>.wav`, spelt as the corpus spells them."""
        spelling = {part.lower(): part for part in utterance.key.split("/")}
        parts = (utterance.speaker, *utterance.sentence.split("/"))
        with concerning(utterance.path):
            *folders, name = (plain_name(spelling.get(part, part), "the name") for part in parts)
        return self.folder.joinpath(*folders, f"{name}.wav")

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _play(self, sentences: Sequence[_Sentence]) -> Iterator[Staged]:
        sent, starts_s = _joined(sentences, marked=self.recorder.chain is None)
        made = self.recorder.take(sent, sentences[0].utterance.key)
        if self.inspect:
            self.inspect(made, sentences[0].utterance.speaker)
        # The polarity is the handset's own, and its distortion depends on it.
        timing = replace(made.alignment, polarity=1)
        for sentence, start_s in zip(sentences, starts_s, strict=True):
            own_hz = sentence.audio.rate_hz
            rate_hz = self.rate_hz or min(own_hz, made.audio.rate_hz)
            length = resampled_length(len(sentence.audio), own_hz, rate_hz)
            heard = timing.restore(made.audio, rate_hz, length, start_s)
            # Labels first: once the audio is there, a later run passes the sentence over.
            for suffix, content in self._label_files(sentence.utterance.key).items():
                name = self._name(sentence.target.with_suffix(suffix))
                yield stage(self.folder, name, rescale_labels(content, own_hz, rate_hz, suffix))
            speech = speech_bytes(heard.scaled(-sentence.gain_db))
            yield stage(self.folder, self._name(sentence.target), speech, _origin(sentence.audio))

    def _label_files(self, key: str) -> dict[str, bytes]:
        """The sentence's label files by suffix, and its words if they are kept elsewhere."""
        files = {path.suffix: path.read_bytes() for path in self.labels.get(key, [])}
        if key in self.words and ".txt" not in map(str.lower, files):
            files[".txt"] = f"{self.words[key]}\n".encode()
        return files


def _origin(audio: Audio) -> bytes:
    return content_hash(audio.samples.tobytes()).encode()


def _joined(sentences: Sequence[_Sentence], marked: bool) -> tuple[Audio, list[float]]:
    """The sentences at their level with gaps between, and the time at which each begins."""
    rate_hz = max(sentence.audio.rate_hz for sentence in sentences)
    sounds = [sentence.audio.scaled(sentence.gain_db) for sentence in sentences]
    if marked:
        sounds.insert(0, MARKER.audio())
    gap = round(GAP_S * rate_hz) * marked
    parts = [np.pad(resample(sound, rate_hz, WIDE_SHARE).samples, (0, gap)) for sound in sounds]
    starts = np.cumsum([0, *map(len, parts)])[marked:-1]
    return Audio(np.concatenate(parts), rate_hz), (starts / rate_hz).tolist()
