"""`identify`: which of the enrolled speakers is this?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from handsetlab.recognize.catalogue import RecognizerLike
from handsetlab.recognize.judging import MeanScores, Scorer, judge_files
from handsetlab.recognize.speaker_models import SpeakerModels
from handsetlab.recognize.telephone_speech import in_telephone_band, judge_wideband_files
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath


@dataclass(frozen=True)
class Match:
    """A file's likeliest `speakers`, best first, and their `scores`; higher is more alike."""

    file: str
    speakers: tuple[str, ...]
    scores: tuple[float, ...]

    @property
    def speaker(self) -> str:
        return self.speakers[0]


@dataclass(frozen=True)
class Identification:
    """`narrowed` files hold telephone speech, so wideband models scored them in that band alone."""

    matches: tuple[Match, ...]
    problems: tuple[str, ...]
    narrowed: tuple[str, ...] = ()


@checked
def identify(
    models: StrPath | SpeakerModels,
    files: Sequence[StrPath],
    *,
    top: int = 1,
    recognizer: RecognizerLike = None,
    channel: int | None = None,
    jobs: Jobs = None,
) -> Identification:
    """The `top` likeliest speakers of each file, or each file in a folder.

    The set is closed: a stranger gets the name of whoever sounds most like them. Models of your
    own `recognizer` need it again, since loading a file never runs code.
    """
    if top < 1:
        raise UsageError(f"--top {top}: list 1 speaker or more.")
    loaded = SpeakerModels.load(models, recognizer)
    match = partial(_match, loaded.speakers, top)
    score = partial(loaded.recognizer.score, [voice.model for voice in loaded.voices])
    scorer = Scorer(loaded.recognizer, score, loaded.recognizer.frames)
    judged, problems = judge_wideband_files(loaded, files, [scorer], match, channel, jobs)
    narrowed: dict[str, Match] = {}
    if calls := [file for file in judged if isinstance(file, str)]:
        again, more = judge_files(calls, [in_telephone_band(loaded)], match, channel, jobs)
        narrowed, problems = {found.file: found for found in again}, problems + more
    matches = (narrowed.get(found) if isinstance(found, str) else found for found in judged)
    return Identification(tuple(filter(None, matches)), problems, tuple(narrowed))


def _match(speakers: Sequence[str], top: int, file: str, means: MeanScores) -> Match:
    (scores,) = means.row
    best = np.argsort(-scores, kind="stable")[:top]
    return Match(file, tuple(speakers[at] for at in best), tuple(scores[best].tolist()))
