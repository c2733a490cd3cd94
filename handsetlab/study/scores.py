"""The scores of a set of experiments, and the decisions that follow from them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from handsetlab.runtime.results import ATTACHED, Result
from handsetlab.study.intervals import Tally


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


@dataclass(frozen=True, kw_only=True)
class StudyResult(Result):
    """What every study adds. `trials` counts one condition's; `caveats` say what is synthetic.

    `run` holds every score, and `experiments` names its experiments in order.
    """

    speakers: int
    trials: int
    left_out: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    experiments: tuple[str, ...] = ()
    run: Run | None = field(default=None, metadata=ATTACHED, repr=False, compare=False)
