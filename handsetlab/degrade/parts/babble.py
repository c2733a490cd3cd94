"""Babble: several people from a folder of speech, who all talk at once."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from handsetlab.audio.files import extent_of
from handsetlab.audio.filter_design import resample
from handsetlab.audio.gaussian import Sound
from handsetlab.audio.levels import active_level_dbov, centred
from handsetlab.audio.processors import NO_SAMPLES
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import fade
from handsetlab.corpus.layouts import NoSpeechError, open_corpus
from handsetlab.corpus.model import Utterance, key_of, parts_of
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.parts.recorded_noise import heard_length, measured
from handsetlab.degrade.parts.sources import audio_files, read_once, version
from handsetlab.degrade.step import Draw
from handsetlab.runtime.errors import HandsetlabError

# A talker says this much at a time, so that a long recording is never read whole.
_LONGEST_TURN_S = 5
# Up to 20 s, a recording is taken to be speech throughout. A longer one is sampled.
_PARTS_OF_A_SENTENCE = 4
_SAMPLED_PARTS = 12
# One talker's sentences differ by less than this, and the background lies further down.
_PAUSE_DB = 15
# Just enough that the joints do not click.
_FADE_S = 0.01
# Even if nine parts in ten are pauses, one talker in 200 draws this many in a row.
_SILENT_TURNS_IN_A_ROW = 50
_WORD_BREAK = re.compile(r"[-_. ]")


@dataclass(frozen=True)
class Talkers:
    """The speakers of a folder, and for each name of a file, who has one and at what path."""

    speakers: dict[str, list[Utterance]]
    by_file_name: dict[str, list[tuple[list[str], str]]]

    def others_than(self, key: str) -> list[str]:
        """The speakers who cannot be that of the utterance `key`, which may be of any corpus.

        One may be if their name is a folder of the key or begins its file name, or if a path of
        theirs and the key end alike: the corpus may be a part of the folder, or hold it.
        """
        *folders, name = parts = parts_of(key)
        suspects = {*folders, name, *(name[: cut.start()] for cut in _WORD_BREAK.finditer(name))}
        for path, speaker in self.by_file_name.get(name, ()):
            if path[-len(parts) :] == parts[-len(path) :]:
                suspects.add(speaker)
        return [speaker for speaker in self.speakers if speaker not in suspects]


@read_once
def talkers_in(source: Path) -> Talkers:
    """Without speakers' folders, a file's speaker is the first word of its name, as in p225_001."""
    try:
        utterances: Sequence[Utterance] = open_corpus(source).utterances
    except NoSpeechError:
        names = {path: key_of(path.name).lower() for path in audio_files(source)}
        utterances = [
            Utterance(path, name, _WORD_BREAK.split(name)[0], name) for path, name in names.items()
        ]
    speakers, by_file_name = defaultdict(list), defaultdict(list)
    for utterance in utterances:
        path = parts_of(utterance.key)
        speakers[utterance.speaker].append(utterance)
        by_file_name[path[-1]].append((path, utterance.speaker))
    return Talkers(dict(sorted(speakers.items())), dict(by_file_name))


def babble(source: Path, count: int, incoming: Incoming, draw: Draw) -> tuple[Sound, float]:
    """`count` talkers at equal active levels, and their power. A speaker is heard as two talkers
    only if there are too few."""
    talkers = talkers_in(source)
    others = talkers.others_than(draw.key)
    if not others:
        raise HandsetlabError(
            f"{source}: going by the names, any of its speakers may be the one of {draw.key}. Give "
            "a folder of other people's speech, with a subfolder for each."
        )
    chosen = [others[at] for at in np.resize(draw.rng.permutation(len(others)), count)]
    draw["speakers"] = chosen

    def start() -> Sound:
        return _Crowd(
            [
                _Talker(talkers.speakers[speaker], incoming.rate_hz, draw.stream(f"talker {at}"))
                for at, speaker in enumerate(chosen)
            ]
        )

    return measured(start, max(heard_length(incoming), incoming.rate_hz // 10))


class _Crowd(Sound):
    def __init__(self, talkers: Sequence[Sound]) -> None:
        super().__init__()
        self._talkers = talkers

    def make(self, count: int) -> Samples:
        return sum((talker.take(count) for talker in self._talkers), np.zeros(count, np.float32))


class _Talker(Sound):
    """Random parts of one speaker's utterances, from the midst of the first."""

    def __init__(
        self, utterances: Sequence[Utterance], rate_hz: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self._utterances, self._rate_hz, self._rng = utterances, rate_hz, rng
        first = self.make(0)
        sounding = np.flatnonzero(first)
        self._made.push(first[sounding[rng.integers(len(sounding))] :])

    def make(self, count: int) -> Samples:
        for _ in range(_SILENT_TURNS_IN_A_ROW):
            utterance = self._utterances[int(self._rng.integers(len(self._utterances)))]
            parts = _part_count(utterance)
            index = int(self._rng.integers(parts))
            turn = _turn(utterance, index, parts, version(utterance.path), self._rate_hz)
            if len(turn):
                return turn
        raise HandsetlabError(f"{utterance.path}: it is silent, so it cannot make babble.")


def _part_count(utterance: Utterance) -> int:
    return max(1, math.ceil(_length_s(utterance) / _LONGEST_TURN_S))


def _length_s(utterance: Utterance) -> float:
    return (utterance.end_s or _duration_s(utterance.path)) - utterance.start_s


@read_once
def _duration_s(path: Path) -> float:
    rate_hz, frames = extent_of(path)
    return frames / rate_hz


def _part(utterance: Utterance, index: int, count: int) -> Audio:
    """One of `count` equal parts, which alone is read."""
    length_s = _length_s(utterance) / count
    start_s = utterance.start_s + index * length_s
    side = utterance.channel or 1
    return centred(
        replace(utterance, start_s=start_s, end_s=start_s + length_s, channel=side).read()
    )


@lru_cache(maxsize=64)
def _turn(utterance: Utterance, index: int, count: int, stamp: Hashable, rate_hz: int) -> Samples:
    """A part at an active level of 0 dBov, with soft ends; nothing if nobody speaks in it."""
    speech = resample(_part(utterance, index, count), rate_hz)
    level_dbov = active_level_dbov(speech)
    if level_dbov is None or level_dbov < _least_speech_dbov(utterance, count, stamp):
        return NO_SAMPLES
    turn = speech.scaled(-level_dbov).samples
    ramp = fade(np.linspace(0, 1, min(len(turn), round(_FADE_S * rate_hz))))
    turn[: len(ramp)] *= ramp
    turn[-len(ramp) :] *= ramp[::-1]
    return turn


@lru_cache(maxsize=4096)
def _least_speech_dbov(utterance: Utterance, count: int, _: Hashable) -> float:
    """A long recording, such as one side of a call, has parts that hold only its background. They
    are told by lying far under the loudest of a sample of its parts."""
    if count <= _PARTS_OF_A_SENTENCE:
        return -math.inf
    sample = range(0, count, math.ceil(count / _SAMPLED_PARTS))
    levels = (active_level_dbov(_part(utterance, index, count)) for index in sample)
    return max((level for level in levels if level is not None), default=-math.inf) - _PAUSE_DB
