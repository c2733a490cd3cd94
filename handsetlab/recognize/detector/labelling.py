"""`detector label`: which type of handset did this file come through?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.judging import judge_files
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
    judge = partial(_labels, loaded)
    labels, problems = judge_files(files, loaded.front_end.features, judge, channel, jobs)
    return Labelling(labels, problems, loaded.simulated)


def _labels(detector: Detector, files: list[str], utterances: list[Features]) -> list[Label]:
    return [
        Label(file, "carbon" if carbon > 0.5 else "electret", max(carbon, 1 - carbon))
        for file, carbon in zip(files, detector.carbon_posteriors(utterances).tolist(), strict=True)
    ]
