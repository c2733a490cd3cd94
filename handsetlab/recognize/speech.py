"""Getting speech to the recogniser: from a corpus, or from files that a user names."""

from collections.abc import Callable, Iterable, Sequence, Sized
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from handsetlab.audio.files import rate_of
from handsetlab.audio.signal import Audio, Band
from handsetlab.audio.spectra import HOP_S
from handsetlab.corpus.model import Utterance
from handsetlab.corpus.walk import walk
from handsetlab.recognize.filterbank import WINDOW_S, frame_totals, full_band, mel_powers
from handsetlab.recognize.speech_detector import speech_mask
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.runtime.writing import StrPath

R = TypeVar("R")
F = TypeVar("F", bound=Sized)

_FILES_PER_BATCH = 16
_FRAMES_PER_BATCH = 20_000


def shared_band(utterances: Iterable[Utterance]) -> Band:
    """The band that the sample rates of all these files allow."""
    rates = {16_000}
    for path in {utterance.path for utterance in utterances}:
        # A bad file is reported when its turn comes.
        with suppress(HandsetlabError):
            rates.add(rate_of(path))
    return full_band(min(rates))


def spread(items: Sequence[R], count: int) -> list[R]:
    """Up to `count` of the items, evenly spaced."""
    count = min(max(1, count), len(items))
    return [items[(2 * at + 1) * len(items) // (2 * count)] for at in range(count)]


def speech_features(utterance: Utterance, audio: Audio, extract: Callable[[Audio], F]) -> F:
    """The features of an utterance's audio; an error names the file, also if it has no frames."""
    with concerning(utterance.path):
        features = extract(audio)
        if not len(features):
            cause = "too short" if audio.duration_s < WINDOW_S else "silent"
            raise HandsetlabError(f"no speech: it is {cause}.")
    return features


def leading_speech(audio: Audio, seconds: float) -> tuple[Audio, float]:
    """The start of `audio` that holds this much detected speech, and how much it does hold."""
    totals = frame_totals(mel_powers(audio, full_band(audio.rate_hz)))
    spoken = np.flatnonzero(speech_mask(10 * np.log10(totals + 1e-20)) & (totals > 0))
    if len(spoken) * HOP_S <= seconds:
        return audio, len(spoken) * HOP_S
    end = round((spoken[max(1, round(seconds / HOP_S)) - 1] * HOP_S + WINDOW_S) * audio.rate_hz)
    return audio.with_samples(audio.samples[:end]), seconds


def judge_files(
    files: Sequence[StrPath],
    extract: Callable[[Audio], F],
    judge: Callable[[list[str], list[F]], list[R]],
    channel: int | None,
    jobs: Jobs,
) -> tuple[tuple[R, ...], tuple[str, ...]]:
    """What `judge` says of each file, or each file in a folder; and why any failed."""
    given = [files] if isinstance(files, str | Path) else files
    paths = [path for each in given for path in _audio_in(Path(each))]
    batches = [paths[at : at + _FILES_PER_BATCH] for at in range(0, len(paths), _FILES_PER_BATCH)]
    task = partial(_judge_batch, extract, judge, channel)
    done = list(parallel_map(task, batches, jobs=jobs, label="scoring"))
    return (
        tuple(verdict for verdicts, _ in done for verdict in verdicts),
        tuple(problem for _, problems in done for problem in problems),
    )


def _audio_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [path / prefix / name for prefix, audio, _ in walk(path) for name in audio]
    if not found:
        raise UsageError(f"{path}: no audio files here. Check the path.")
    return found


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
