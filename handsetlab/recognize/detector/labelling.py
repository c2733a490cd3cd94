"""`detector label`: which type of handset did this file come through?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.likelihood import mean_log_likelihoods
from handsetlab.recognize.scorers import MeanScores, Scorer, score_files
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath


@dataclass(frozen=True)
class Label:
    """A `file`'s `handset` is carbon or electret, with the probability `posterior`."""

    file: str
    handset: str
    posterior: float


@dataclass(frozen=True)
class Labelling:
    """The files' `labels`, and the `problems` of those that got none.

    `simulated` says that the detector was trained on simulated handsets.
    """

    labels: tuple[Label, ...]
    problems: tuple[str, ...]
    simulated: bool


@checked
def label_handsets(
    detector: StrPath | Detector,
    files: Sequence[StrPath],
    *,
    channel: int | None = None,
    jobs: Jobs = None,
) -> Labelling:
    """The type of handset behind each file, or each file in a folder."""
    loaded, labels = Detector.load(detector), []
    problems: list[str] = []
    for file, (means,) in score_files(files, [handset_scorer(loaded)], channel, jobs, problems):
        carbon = carbon_posterior(loaded, means)
        labels.append(
            Label(file, "carbon" if carbon > 0.5 else "electret", max(carbon, 1 - carbon))
        )
    return Labelling(tuple(labels), tuple(problems), loaded.simulated)


def handset_scorer(detector: Detector) -> Scorer:
    mixtures = [detector.carbon, detector.electret]
    return Scorer(detector.front_end, partial(mean_log_likelihoods, mixtures))


def carbon_posterior(detector: Detector, means: MeanScores) -> float:
    return float(detector.posteriors_of(means.row, [means.frames])[0])
