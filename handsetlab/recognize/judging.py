"""Judging each of the files that a user names, in batches."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from handsetlab.audio.signal import Audio
from handsetlab.corpus.model import Utterance
from handsetlab.corpus.walk import audio_under
from handsetlab.recognize.speech import F, speech_features
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.runtime.writing import StrPath

R = TypeVar("R")
_FILES_PER_BATCH = 16
_FRAMES_PER_BATCH = 20_000


def judge_files(
    files: Sequence[StrPath],
    extract: Callable[[Audio], F],
    judge: Callable[[list[str], list[F]], list[R]],
    channel: int | None,
    jobs: Jobs,
) -> tuple[tuple[R, ...], tuple[str, ...]]:
    """What `judge` says of each file, or each file in a folder; and why any failed."""
    given = [files] if isinstance(files, str | Path) else files
    paths = [path for each in given for path in audio_under(Path(each))]
    batches = [paths[at : at + _FILES_PER_BATCH] for at in range(0, len(paths), _FILES_PER_BATCH)]
    task = partial(_judge_batch, extract, judge, channel)
    done = list(parallel_map(task, batches, jobs=jobs, label="scoring"))
    return (
        tuple(verdict for verdicts, _ in done for verdict in verdicts),
        tuple(problem for _, problems in done for problem in problems),
    )


def _judge_batch(
    extract: Callable[[Audio], F],
    judge: Callable[[list[str], list[F]], list[R]],
    channel: int | None,
    paths: Sequence[Path],
) -> tuple[list[R], list[str]]:
    verdicts, problems = [], []
    names: list[str] = []
    waiting: list[F] = []
    for path in paths:
        utterance = Utterance(path, str(path), "", "", channel=channel)
        try:
            waiting.append(speech_features(utterance, utterance.read(), extract))
            names.append(str(path))
        except HandsetlabError as error:
            problems.append(str(error))
        if sum(map(len, waiting)) > _FRAMES_PER_BATCH:
            verdicts += judge(names, waiting)
            names, waiting = [], []
    return verdicts + (judge(names, waiting) if waiting else []), problems
