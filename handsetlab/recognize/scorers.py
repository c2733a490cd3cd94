"""Scoring the audio or files that a user gives, in memory that does not depend on their length."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from handsetlab.audio.files import open_audio
from handsetlab.audio.processors import Fifo
from handsetlab.audio.reader import AudioReader
from handsetlab.audio.signal import Audio, mono_blocks
from handsetlab.corpus.list_files import is_manifest
from handsetlab.corpus.manifests import listed_files
from handsetlab.corpus.walk import audio_under
from handsetlab.recognize.interface import Recognizer, Scores
from handsetlab.recognize.speech import no_speech
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.progress import tracked
from handsetlab.runtime.threads import threaded_map
from handsetlab.runtime.workers import Jobs, parallel_map, worker_count
from handsetlab.runtime.writing import StrPath

T = TypeVar("T")
R = TypeVar("R")
# Long enough for a mean cepstrum to settle. The last part takes what is left over as well.
PART_S = 60
_FILES_PER_BATCH = 16
_FRAMES_AT_ONCE = 5000
_Part = tuple[int, Any, int]
"""The number of a file in its batch, the features of a part of it, and their frames."""


class Extractor(Protocol):
    def features_in_parts(self, parts: Iterable[Audio]) -> Iterator[Any]: ...


class Scorer(NamedTuple):
    """`score` gives a row for each utterance's features, and that is a mean over their frames.

    So is `shortfall_db`, which is above zero for speech that lacks a band which the models need.
    """

    extractor: Extractor
    score: Callable[[Sequence[Any]], Scores]
    frames: Callable[[Any], int] = len
    shortfall_db: Callable[[Any], float] | None = None


class MeanScores(NamedTuple):
    """A scorer's one row for all the frames of a file."""

    row: Scores
    frames: int
    lacks_band: bool


def score_files(
    files: Sequence[StrPath],
    scorers: Sequence[Scorer],
    channel: int | None,
    jobs: Jobs,
    problems: list[str],
) -> Iterator[tuple[str, list[MeanScores]]]:
    """Each file, or each in a folder or a manifest, with its scores from each of `scorers`.

    One that fails is entered in `problems`.
    """
    paths: list[Path] = []
    for path in map(Path, [files] if isinstance(files, str | Path) else files):
        paths += listed_files(path, problems) if is_manifest(path) else audio_under(path)
    batches = [paths[at : at + _FILES_PER_BATCH] for at in range(0, len(paths), _FILES_PER_BATCH)]
    task = partial(_score_batch, scorers, channel, worker_count(jobs) if len(batches) == 1 else 1)
    for scored, failed in map_with(scorers[0].extractor, task, batches, jobs=jobs, label="scoring"):
        problems += failed
        yield from scored


def score_audio(audio: Audio, scorer: Scorer) -> MeanScores:
    """The same for one channel that is in memory."""
    found = scorer.extractor.features_in_parts([audio])
    if not (parts := [(0, one, frames) for one in found if (frames := scorer.frames(one))]):
        raise no_speech(audio)
    return _mean_scores(scorer, iter(parts), threads=1)[0]


def map_with(
    recognizer: object, task: Callable[[T], R], items: Sequence[T], *, jobs: Jobs, label: str
) -> Iterator[R]:
    """`parallel_map`, unless the task's recogniser is large, and so stays here with all threads."""
    if isinstance(recognizer, Recognizer) and recognizer.is_large:
        return tracked(map(task, items), label, len(items))
    return parallel_map(task, items, jobs=jobs, label=label)


def _score_batch(
    scorers: Sequence[Scorer], channel: int | None, threads: int, paths: Sequence[Path]
) -> tuple[list[tuple[str, list[MeanScores]]], list[str]]:
    failed: dict[int, str] = {}
    means = [_mean_scores(one, _features(one, paths, channel, failed), threads) for one in scorers]
    kept = (at for at in range(len(paths)) if at not in failed)
    scored = [(str(paths[at]), [of_files[at] for of_files in means]) for at in kept]
    return scored, [failed[at] for at in sorted(failed)]


def _features(
    scorer: Scorer, paths: Sequence[Path], channel: int | None, problems: dict[int, str]
) -> Iterator[_Part]:
    """The parts that hold speech. A file that fails, or has none, is entered in `problems`."""
    for at, path in enumerate(paths):
        try:
            with open_audio(path) as reader:
                has_speech = False
                for features in scorer.extractor.features_in_parts(_parts(reader, channel)):
                    if frames := scorer.frames(features):
                        has_speech = True
                        yield at, features, frames
                if not has_speech:
                    raise no_speech(next(_parts(reader, channel)))
        except HandsetlabError as error:
            problems.setdefault(at, str(error))


def _parts(reader: AudioReader, channel: int | None) -> Iterator[Audio]:
    rate_hz, waiting = reader.rate_hz, Fifo()
    for block in mono_blocks(reader.blocks(), channel):
        waiting.push(block)
        while len(waiting) >= 2 * PART_S * rate_hz:
            yield Audio(waiting.pop(PART_S * rate_hz), rate_hz)
    yield Audio(waiting.pop(len(waiting)), rate_hz)


def _mean_scores(scorer: Scorer, parts: Iterator[_Part], threads: int) -> dict[int, MeanScores]:
    def scored(group: list[_Part]) -> tuple[list[_Part], Scores]:
        return group, scorer.score([features for _, features, _ in group])

    sums: dict[int, Scores] = {}
    frames: Counter[int] = Counter()
    short_db: dict[int, float] = defaultdict(float)
    for group, rows in threaded_map(scored, _grouped(parts), threads):
        for (at, features, count), row in zip(group, rows, strict=True):
            sums[at] = sums.get(at, 0) + row * count
            frames[at] += count
            short_db[at] += count * scorer.shortfall_db(features) if scorer.shortfall_db else 0
    return {
        at: MeanScores(sums[at][None] / frames[at], frames[at], short_db[at] > 0) for at in sums
    }


def _grouped(parts: Iterator[_Part]) -> Iterator[list[_Part]]:
    """Short files are scored together, which spares the adapted models most of their cost."""
    group: list[_Part] = []
    for part in parts:
        group.append(part)
        if sum(frames for *_, frames in group) >= _FRAMES_AT_ONCE:
            yield group
            group = []
    if group:
        yield group
