"""The scores of a set of experiments, and the decisions that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio
from handsetlab.corpus.split import Copy
from handsetlab.runtime.results import Result, attached
from handsetlab.study.core.clipping import Clipping
from handsetlab.study.core.intervals import Tally
from handsetlab.study.plug_ins.words import WordErrors


@dataclass(frozen=True)
class Trial:
    speaker: str
    key: str
    fold: int


@dataclass(frozen=True, eq=False)
class Run:
    """`scores` is shaped (experiments, trials, speakers). `trained_on` lists keys for each fold.

    `problems` names each file or speaker that was left out, with the cause.
    """

    speakers: tuple[str, ...]
    trials: tuple[Trial, ...]
    scores: NDArray[np.float32]
    trained_on: dict[str, list[list[str]]]
    problems: tuple[str, ...]
    clipping: tuple[Clipping, ...] = ()

    @cached_property
    def truth(self) -> NDArray[np.intp]:
        """The column of each trial's own speaker."""
        column = {speaker: index for index, speaker in enumerate(self.speakers)}
        return np.array([column[trial.speaker] for trial in self.trials])

    def beaten_by(self, experiment: int) -> NDArray[np.bool_]:
        """For each trial, the other speakers who score as high as its own: a tie is an error."""
        scores, rows = self.scores[experiment], np.arange(len(self.trials))
        beaten = ~(scores < scores[rows, self.truth, None])
        beaten[rows, self.truth] = False
        return beaten

    def tally(self, experiment: int) -> Tally:
        """Right identifications and trials, speaker by speaker."""
        return Tally.of(self.truth, ~self.beaten_by(experiment).any(axis=1))


@dataclass(frozen=True)
class Transcription:
    """One sentence: what was said, and for each source what was heard and its errors."""

    speaker: str
    key: str
    said: str
    words: int
    heard: tuple[str, ...]
    edits: tuple[WordErrors, ...]

    @property
    def errors(self) -> tuple[int, ...]:
        return tuple(edits.total for edits in self.edits)


@dataclass(frozen=True, eq=False)
class Transcribed:
    """`problems` names each file that was left out, with the cause."""

    trials: tuple[Transcription, ...]
    problems: tuple[str, ...]
    clipping: tuple[Clipping, ...] = ()

    @property
    def speakers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(trial.speaker for trial in self.trials))

    def edits(self, source: int) -> WordErrors:
        return sum((trial.edits[source] for trial in self.trials), WordErrors())

    def tally(self, source: int) -> Tally:
        """Words less errors, and words, speaker by speaker: 100 less the word error rate."""
        words = np.array([trial.words for trial in self.trials])
        errors = [trial.errors[source] for trial in self.trials]
        # One speaker cannot be resampled, so then the sentences are.
        several = len(self.speakers) > 1
        groups = [trial.speaker if several else trial.key for trial in self.trials]
        return Tally.of(groups, words - errors, words)


@dataclass(frozen=True, kw_only=True)
class StudyResult(Result):
    """What every study adds. `trials` counts one condition's; `caveats` say what is synthetic.

    `run` holds every score, and `experiments` names its experiments in order. For a recogniser of
    text, `transcribed` takes its place, and `words` counts the words that were said.

    `copies` are kept out of training, and `clipping` says where speech overloaded a step.
    """

    speakers: int
    trials: int
    words: int | None = None
    left_out: tuple[str, ...] = ()
    copies: tuple[Copy, ...] = ()
    clipping: tuple[Clipping, ...] = ()
    caveats: tuple[str, ...] = ()
    experiments: tuple[str, ...] = ()
    run: Run | None = attached(None)
    transcribed: Transcribed | None = attached(None)


@dataclass(frozen=True, kw_only=True)
class HeardResult(StudyResult):
    """A result whose `examples` are one sentence in each of its conditions, to listen to."""

    examples: Sequence[tuple[str, Audio]] = attached(())


def error_kinds(outcome: Run | Transcribed, experiment: int) -> dict[str, Any]:
    """The counts of substitutions, deletions and insertions, where words were scored."""
    return vars(outcome.edits(experiment)) if isinstance(outcome, Transcribed) else {}
