"""`identify`: which of the enrolled speakers is this?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from handsetlab.recognize.catalogue import RecognizerLike
from handsetlab.recognize.scorers import Scorer, score_files
from handsetlab.recognize.speaker_models import SpeakerModels
from handsetlab.recognize.telephone_speech import in_telephone_band
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath


@dataclass(frozen=True)
class Match:
    """A `file`'s likeliest `speakers`, best first, and their `scores`; higher is more alike."""

    file: str
    speakers: tuple[str, ...]
    scores: tuple[float, ...]

    @property
    def speaker(self) -> str:
        """The likeliest."""
        return self.speakers[0]


@dataclass(frozen=True)
class Identification:
    """The files' `matches`, and the `problems` of those that got none.

    `narrowed` files hold telephone speech, so wideband models scored them in that band alone.
    """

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
    problems: list[str] = []

    def matched(named: Sequence[StrPath], scorer: Scorer) -> Iterator[tuple[Match, bool]]:
        for file, (means,) in score_files(named, [scorer], channel, jobs, problems):
            best = np.argsort(-means.row[0], kind="stable")[:top]
            names = tuple(loaded.voices[at].speaker for at in best)
            yield Match(file, names, tuple(means.row[0, best].tolist())), means.lacks_band

    found = list(matched(files, loaded.scorer))
    calls = [match.file for match, lacks_band in found if lacks_band]
    again = matched(calls, in_telephone_band(loaded.recognizer, loaded.models)) if calls else ()
    narrowed = {match.file: match for match, _ in again}
    matches = (narrowed.get(match.file) if lacks_band else match for match, lacks_band in found)
    return Identification(tuple(filter(None, matches)), tuple(problems), tuple(narrowed))
