"""`detector label`: which type of handset did this file come through?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.judging import Speech, judge_files
from handsetlab.recognize.likelihood import mean_log_likelihoods
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath


@dataclass(frozen=True)
class Label:
    """`handset` is carbon or electret, and `posterior` is the probability that this is right."""

    file: str
    handset: str
    posterior: float


@dataclass(frozen=True)
class Labelling:
    """`simulated` says that the detector was trained on simulated handsets."""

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
    loaded = Detector.load(detector)
    labels, problems = judge_files(files, partial(_label, loaded), channel, jobs)
    return Labelling(labels, problems, loaded.simulated)


def carbon_posterior(detector: Detector, speech: Speech) -> float:
    score = partial(mean_log_likelihoods, [detector.carbon, detector.electret])
    scores, frames = speech.mean_scores(detector.front_end, score)
    return float(detector.posteriors_of(scores, [frames])[0])


def _label(detector: Detector, speech: Speech) -> Label:
    carbon = carbon_posterior(detector, speech)
    return Label(speech.name, "carbon" if carbon > 0.5 else "electret", max(carbon, 1 - carbon))
