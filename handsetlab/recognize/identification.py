"""`identify`: which of the enrolled speakers is this?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from handsetlab.recognize.judging import MeanScores, Scorer, judge_files
from handsetlab.recognize.likelihood import mean_log_likelihoods
from handsetlab.recognize.speaker_models import SpeakerModels
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath


@dataclass(frozen=True)
class Match:
    """A file's likeliest `speakers`, best first, and their mean log-likelihoods a frame."""

    file: str
    speakers: tuple[str, ...]
    scores: tuple[float, ...]

    @property
    def speaker(self) -> str:
        return self.speakers[0]


@dataclass(frozen=True)
class Identification:
    matches: tuple[Match, ...]
    problems: tuple[str, ...]


@checked
def identify(
    models: StrPath | SpeakerModels,
    files: Sequence[StrPath],
    *,
    top: int = 1,
    channel: int | None = None,
    jobs: Jobs = None,
) -> Identification:
    """The `top` likeliest speakers of each file, or each file in a folder.

    The set is closed: a stranger gets the name of whoever sounds most like them.
    """
    if top < 1:
        raise UsageError(f"--top {top}: list 1 speaker or more.")
    loaded = SpeakerModels.load(models)
    score = partial(mean_log_likelihoods, [voice.model for voice in loaded.voices])
    scorers, match = [Scorer(loaded.front_end, score)], partial(_match, loaded.speakers, top)
    return Identification(*judge_files(files, scorers, match, channel, jobs))


def _match(speakers: Sequence[str], top: int, file: str, means: MeanScores) -> Match:
    (scores,) = means.row
    best = np.argsort(-scores, kind="stable")[:top]
    return Match(file, tuple(speakers[at] for at in best), tuple(scores[best].tolist()))
