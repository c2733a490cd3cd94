"""Judging each of the files that a user names, in memory that does not depend on their length."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from handsetlab.audio.files import open_audio
from handsetlab.audio.processors import Fifo
from handsetlab.audio.reader import AudioReader
from handsetlab.audio.signal import Audio, mono_blocks
from handsetlab.corpus.walk import audio_under
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.likelihood import Scores
from handsetlab.recognize.speech import no_speech
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.threads import threaded_map
from handsetlab.runtime.workers import Jobs, parallel_map, worker_count
from handsetlab.runtime.writing import StrPath

R = TypeVar("R")
# Long enough for a mean cepstrum to settle. The last part takes what is left over as well.
PART_S = 60
_FILES_PER_BATCH = 16


class Extractor(Protocol):
    def features_in_parts(self, parts: Iterable[Audio]) -> Iterator[Features]: ...


@dataclass(frozen=True)
class Speech:
    """One channel of an open file."""

    name: str
    reader: AudioReader
    channel: int | None
    threads: int

    def mean_scores(
        self, extractor: Extractor, score: Callable[[Sequence[Features]], Scores]
    ) -> tuple[Scores, int]:
        """One row of `score`, which is a mean over frames, for the whole file; and the frames."""
        parts = filter(len, extractor.features_in_parts(self._parts()))
        sums, frames = np.zeros((1, 1)), 0
        for scores, count in threaded_map(lambda x: (score([x]), len(x)), parts, self.threads):
            sums, frames = sums + scores * count, frames + count
        if not frames:
            raise no_speech(next(self._parts()))
        return sums / frames, frames

    def _parts(self) -> Iterator[Audio]:
        rate_hz, waiting = self.reader.rate_hz, Fifo()
        for block in mono_blocks(self.reader.blocks(), self.channel):
            waiting.push(block)
            while len(waiting) >= 2 * PART_S * rate_hz:
                yield Audio(waiting.pop(PART_S * rate_hz), rate_hz)
        yield Audio(waiting.pop(len(waiting)), rate_hz)


def judge_files(
    files: Sequence[StrPath], judge: Callable[[Speech], R], channel: int | None, jobs: Jobs
) -> tuple[tuple[R, ...], tuple[str, ...]]:
    """What `judge` says of each file, or each file in a folder; and why any failed."""
    given = [files] if isinstance(files, str | Path) else files
    paths = [path for name in given for path in audio_under(Path(name))]
    batches = [paths[at : at + _FILES_PER_BATCH] for at in range(0, len(paths), _FILES_PER_BATCH)]
    task = partial(_judge_batch, judge, channel, worker_count(jobs) if len(batches) == 1 else 1)
    done = list(parallel_map(task, batches, jobs=jobs, label="scoring"))
    return (
        tuple(verdict for verdicts, _ in done for verdict in verdicts),
        tuple(problem for _, problems in done for problem in problems),
    )


def _judge_batch(
    judge: Callable[[Speech], R], channel: int | None, threads: int, paths: Sequence[Path]
) -> tuple[list[R], list[str]]:
    verdicts, problems = [], []
    for path in paths:
        try:
            with open_audio(path) as reader:
                verdicts.append(judge(Speech(str(path), reader, channel, threads)))
        except HandsetlabError as error:
            problems.append(str(error))
    return verdicts, problems
