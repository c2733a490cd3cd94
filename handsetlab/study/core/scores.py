"""The scores of a set of experiments, and the figures that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio
from handsetlab.corpus.split import Copy
from handsetlab.corpus.trials import TrialList
from handsetlab.recognize.interface import Judge
from handsetlab.runtime.results import Result, attached
from handsetlab.study.core.clipping import Clipping
from handsetlab.study.core.detection import (
    DET_FALSE_ACCEPT_PCT,
    Design,
    equal_error_rate,
    least_cost,
)
from handsetlab.study.core.intervals import Estimate, Interval, Tally
from handsetlab.study.core.sources import Remarks


@dataclass(frozen=True)
class Trial:
    speaker: str
    key: str
    fold: int


@dataclass(frozen=True, eq=False)
class Run:
    """One recogniser's `scores`, shaped (experiments, trials, speakers).

    `trained_on` lists keys for each speaker and fold.
    """

    speakers: tuple[str, ...]
    trials: tuple[Trial, ...]
    scores: NDArray[np.float32]
    remarks: Remarks
    experiments: tuple[str, ...]
    trained_on: dict[str, list[list[str]]] = field(default_factory=dict)

    @property
    def measure(self) -> str:
        """What its figures are. Runs of one measure have the same trials, and can be compared."""
        return "identification"

    @property
    def facts(self) -> dict[str, Any]:
        """The fields of a `StudyResult` that say what was measured, and on how much."""
        return {"measure": self.measure, "speakers": len(self.speakers), "trials": len(self.trials)}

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

    def _tally(self, experiment: int) -> Tally:
        """Right identifications and trials, speaker by speaker."""
        return Tally.of(self.truth, ~self.beaten_by(experiment).any(axis=1))

    @cached_property
    def _tallies(self) -> dict[str, Tally]:
        return {name: self._tally(at) for at, name in enumerate(self.experiments)}

    @cached_property
    def accuracies(self) -> dict[str, Estimate]:
        return {name: tally.estimate for name, tally in self._tallies.items()}

    @cached_property
    def errors(self) -> dict[str, Estimate]:
        """The figure that rises with harm in each experiment: here, the percentage of errors."""
        return {
            name: Tally(tally.counts - tally.hits, tally.counts).estimate
            for name, tally in self._tallies.items()
        }

    @property
    def costs(self) -> dict[str, Estimate]:
        """The minimum detection cost in each experiment, which only a trial list has."""
        return {}

    def figures(self, name: str) -> dict[str, Any]:
        """The fields of a `Measured` that this kind of run has."""
        right = self.accuracies[name]
        return {"accuracy_pct": right.value, "interval_pct": right.interval}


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
    def facts(self) -> dict[str, Any]:
        words = int(self.scores[0, :, 1].sum(dtype=float)) if self.judge.needs_text else None
        return super().facts | {"words": words}

    def _tally(self, experiment: int) -> Tally:
        """Merits and weights, speaker by speaker: for text, 100 less the word error rate."""
        # One speaker cannot be left out to find an interval, so then the sentences are.
        groups = self.truth if len(self.speakers) > 1 else np.arange(len(self.trials))
        return Tally.of(groups, *self.scores[experiment].T[:2])

    @cached_property
    def errors(self) -> dict[str, Estimate]:
        """The word error rate, or else the mean merit with its sign turned."""
        if self.judge.needs_text:
            return super().errors
        bounds = getattr(self.judge, "bounds", (-math.inf, math.inf))
        return {name: -1 * Estimate.mean(tally, bounds) for name, tally in self._tallies.items()}

    def figures(self, name: str) -> dict[str, Any]:
        if not self.judge.needs_text:
            mean = -1 * self.errors[name]
            return {"score": mean.value, "score_interval": mean.interval}
        counts = self.scores[self.experiments.index(name), :, 2:].sum(axis=0, dtype=float)
        kinds = dict(zip(self.judge.details, map(int, counts), strict=True))
        return super().figures(name) | kinds | {"wer_pct": self.errors[name].value}


@dataclass(frozen=True, eq=False, kw_only=True)
class Claims(Run):
    """A run of a trial list. Its `scores` are shaped (experiments, rows of `listed`).

    `trials` are the distinct tests, and `speakers` are only numbered, as the `design` has them.
    """

    listed: TrialList
    design: Design = field(repr=False)
    target_prior: float

    @property
    def measure(self) -> str:
        return "verification"

    @property
    def facts(self) -> dict[str, Any]:
        return super().facts | {
            "trials": len(self.listed),
            "target_trials": int(self.listed.is_target.sum()),
            "det_fa_pct": DET_FALSE_ACCEPT_PCT,
        }

    @cached_property
    def errors(self) -> dict[str, Estimate]:
        named = zip(self.experiments, self.scores, strict=True)
        return {name: equal_error_rate(self.design, scores) for name, scores in named}

    @cached_property
    def costs(self) -> dict[str, Estimate]:
        named = zip(self.experiments, self.scores, strict=True)
        return {name: least_cost(self.design, scores, self.target_prior) for name, scores in named}

    def figures(self, name: str) -> dict[str, Any]:
        curve = self.design.curve(self.scores[self.experiments.index(name)])
        return {
            "eer_pct": self.errors[name].value,
            "eer_interval_pct": self.errors[name].interval,
            "min_dcf": self.costs[name].value,
            "min_dcf_interval": self.costs[name].interval,
            "det_fr_pct": tuple(round(curve.fr_pct_at(pct), 4) for pct in DET_FALSE_ACCEPT_PCT),
        }


@dataclass(frozen=True, kw_only=True)
class Measured:
    """The figures in the condition `name`. Those of other measures than its own are None."""

    name: str
    accuracy_pct: float | None = None
    """The share of tests whose speaker is named rightly; for words, 100 less `wer_pct`."""
    interval_pct: Interval | None = None
    """The 95% interval of that."""
    wer_pct: float | None = None
    """The word error rate: `substitutions`, `deletions` and `insertions` over the words said."""
    substitutions: int | None = None
    """Words that were heard as others."""
    deletions: int | None = None
    """Words that were said and not heard."""
    insertions: int | None = None
    """Words that were heard and not said."""
    eer_pct: float | None = None
    """On a trial list, the equal error rate, with the ROC's points joined by straight lines."""
    eer_interval_pct: Interval | None = None
    """The 95% interval of that."""
    min_dcf: float | None = None
    """On a trial list, the least detection cost, where a fixed answer costs 1."""
    min_dcf_interval: Interval | None = None
    """The 95% interval of that. The least cost is optimistic, since its threshold is chosen on the
    same trials. The interval allows for that by cross-validation, and so lies mostly above it."""
    det_fr_pct: tuple[float, ...] | None = None
    """The DET curve: false rejections at each of the result's `det_fa_pct`."""
    score: float | None = None
    """The mean score of signal quality. A sentence is scored in parts if it is longer than 20 s for
    PESQ, or two minutes for STOI."""
    score_interval: Interval | None = None
    """The 95% interval of that."""


@dataclass(frozen=True)
class Difference:
    """How much worse one `recognizer` does `than` another, on the very same trials.

    `figure` is the `error` or the `min_dcf` in the condition `name`, the `loss` to that condition
    from the first, or the `share` of the impairment `name`. Below zero, `recognizer` does better.
    """

    recognizer: str
    than: str
    figure: str
    name: str
    value: float
    """The figure of `recognizer`."""
    other_value: float
    """The figure of the other one."""
    difference_pts: float
    """The first less the second."""
    interval_pts: Interval
    """The 95% interval of that, paired by speaker."""


@dataclass(frozen=True, kw_only=True)
class StudyResult(Result):
    """What every study adds. `speakers` and `trials` count those of one condition.

    `left_out` names each file or speaker that could not be used, with the cause. `caveats` are
    warnings about the figures, such as that the voices are synthetic.

    `measure` is `identification`, `verification`, `words`, or the name of a quality score. For a
    recogniser of text, `words` counts the words that were said. On a trial list, `target_trials`
    counts the true claims, and DET curves are given at the false acceptances `det_fa_pct`.

    `run` holds every score, and `experiments` names its experiments in order. `copies` are kept out
    of training, and `clipping` says where speech overloaded a step.

    With several recognisers, these are the first one's figures. `others` has a whole result for
    each of the rest, and `differences` compares each pair.
    """

    measure: str = "identification"
    speakers: int
    trials: int
    words: int | None = None
    target_trials: int | None = None
    det_fa_pct: tuple[float, ...] = ()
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
