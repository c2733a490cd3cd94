"""The scores of a set of experiments, and the figures that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio
from handsetlab.corpus.split import Copy
from handsetlab.recognize.interface import Judge
from handsetlab.runtime.results import Result, attached
from handsetlab.study.core.clipping import Clipping
from handsetlab.study.core.intervals import Estimate, Interval, Tally


@dataclass(frozen=True)
class Trial:
    speaker: str
    key: str
    fold: int


@dataclass(frozen=True, eq=False)
class Run:
    """One recogniser's `scores`, shaped (experiments, trials, speakers).

    `trained_on` lists keys for each speaker and fold. `problems` names each file or speaker that
    was left out, with the cause.
    """

    speakers: tuple[str, ...]
    trials: tuple[Trial, ...]
    scores: NDArray[np.float32]
    trained_on: dict[str, list[list[str]]]
    problems: tuple[str, ...]
    clipping: tuple[Clipping, ...] = ()
    experiments: tuple[str, ...] = ()

    @property
    def measure(self) -> str:
        """What its figures are. Runs of one measure have the same trials, and can be compared."""
        return "identification"

    @property
    def words(self) -> int | None:
        return None

    @cached_property
    def truth(self) -> NDArray[np.intp]:
        """The position of each trial's own speaker."""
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

    def error(self, experiment: int) -> Estimate:
        """The figure that rises with harm: here, the percentage of errors."""
        tally = self.tally(experiment)
        return Tally(tally.counts - tally.hits, tally.counts).estimate

    @cached_property
    def errors(self) -> dict[str, Estimate]:
        return {name: self.error(at) for at, name in enumerate(self.experiments)}

    def details(self, experiment: int) -> dict[str, Any]:
        """Further counts, such as those of substitutions, deletions and insertions."""
        return {}


@dataclass(frozen=True, eq=False, kw_only=True)
class Marks(Run):
    """A run of a `judge`, whose marks stand in place of the speakers' scores.

    For a judge of text, `said` has each trial's transcript, and `heard` each experiment's answers.
    """

    judge: type[Judge[Any]]
    said: Sequence[str] = field(repr=False)
    heard: Sequence[Sequence[str]] = field(repr=False)

    @property
    def measure(self) -> str:
        return self.judge.measure

    @property
    def words(self) -> int | None:
        return int(self.scores[0, :, 1].sum(dtype=float)) if self.judge.needs_text else None

    @property
    def groups(self) -> NDArray[np.intp]:
        """One speaker cannot be left out to find an interval, so then the sentences are."""
        return self.truth if len(self.speakers) > 1 else np.arange(len(self.trials))

    def tally(self, experiment: int) -> Tally:
        """Merits and weights, speaker by speaker: for text, 100 less the word error rate."""
        return Tally.of(self.groups, *self.scores[experiment].T[:2])

    def error(self, experiment: int) -> Estimate:
        """The word error rate, or else the mean merit with its sign turned."""
        if self.judge.needs_text:
            return super().error(experiment)
        return Estimate.mean(self.groups, -self.scores[experiment, :, 0])

    def details(self, experiment: int) -> dict[str, Any]:
        counts = self.scores[experiment, :, 2:].sum(axis=0, dtype=float).astype(int).tolist()
        return dict(zip(self.judge.details, counts, strict=True))


@dataclass(frozen=True)
class Difference:
    """How much worse one `recognizer` does `than` another, on the very same trials.

    `figure` is the `error` in the condition `name`, the `loss` to that condition from the first, or
    the `share` of the impairment `name`. Below zero, `recognizer` does better.
    """

    recognizer: str
    than: str
    figure: str
    name: str
    value: float
    other_value: float
    difference_pts: float
    interval_pts: Interval


@dataclass(frozen=True, kw_only=True)
class StudyResult(Result):
    """What every study adds. `trials` counts one condition's; `caveats` say what is synthetic.

    `run` holds every score, and `experiments` names its experiments in order. For a recogniser of
    text, `words` counts the words that were said. `copies` are kept out of training, and `clipping`
    says where speech overloaded a step.

    With several recognisers, these are the first one's figures. `others` has a whole result for
    each of the rest, and `differences` compares each pair.
    """

    speakers: int
    trials: int
    words: int | None = None
    left_out: tuple[str, ...] = ()
    copies: tuple[Copy, ...] = ()
    clipping: tuple[Clipping, ...] = ()
    caveats: tuple[str, ...] = ()
    experiments: tuple[str, ...] = ()
    others: tuple[Self, ...] = ()
    differences: tuple[Difference, ...] = ()
    run: Run | None = attached(None)


@dataclass(frozen=True, kw_only=True)
class HeardResult(StudyResult):
    """A result whose `examples` are one sentence in each of its conditions, to listen to."""

    examples: Sequence[tuple[str, Audio]] = attached(())
