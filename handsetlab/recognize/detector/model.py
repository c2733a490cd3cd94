"""Carbon button or electret? The 1997 paper's handset detector, with a calibrated posterior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio
from handsetlab.recognize.archive import Archive
from handsetlab.recognize.background import RELEVANCE, affordable, train_background
from handsetlab.recognize.detector.features import TransducerFeatures
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.gmm import Doubles, Gmm, accumulate, moment_blocks
from handsetlab.recognize.likelihood import mean_log_likelihoods
from handsetlab.recognize.speech import judge_files, spread
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.randomness import generator
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath

FRONT_END = TransducerFeatures()
DETECTOR_COMPONENTS = 256
_FOLDS = 4
_CHECKED_FRAMES = 40_000


@dataclass(frozen=True, eq=False)
class Example:
    """Some or all of the frames of one utterance, or of an altered copy that only trains."""

    speaker: str
    is_carbon: bool
    features: Features
    is_copy: bool = False


@dataclass(frozen=True, eq=False)
class Detector:
    """A mixture for each type of handset.

    The log odds of carbon are `scale` times the mean log-likelihood ratio times the root of the
    number of frames. `held_out_pct` is the accuracy on speakers left out of both mixtures in turn,
    through the training handsets. `simulated` says that those were simulations.
    """

    front_end: TransducerFeatures
    carbon: Gmm
    electret: Gmm
    scale: float
    held_out_pct: float
    speakers: int
    simulated: bool = False

    def __post_init__(self) -> None:
        self.carbon.require_sound(self.front_end.width)
        self.electret.require_sound(self.front_end.width)

    def carbon_posteriors(self, utterances: Sequence[Features]) -> Doubles:
        """The probability that each came through a carbon button, if both types are as likely."""
        return (1 + np.tanh(self.scale * _evidence(self.carbon, self.electret, utterances) / 2)) / 2

    def is_carbon(self, audio: Audio) -> bool:
        return bool(self.carbon_posteriors([self.front_end.features(audio)])[0] > 0.5)


DETECTOR_FILE = Archive("detector", Detector, "`handsetlab detector train`")


def fit_detector(
    examples: Sequence[Example], front_end: TransducerFeatures, components: int, seed: int
) -> Detector:
    """Train on the speakers who are heard through both types, so that only the handsets differ.

    Both mixtures are adapted from one of all the speech. Their components then correspond, and the
    ratio is far less noisy than that of two mixtures trained apart.
    """
    heard = [
        {each.speaker for each in examples if each.is_carbon == kind} for kind in (True, False)
    ]
    speakers = sorted(heard[0] & heard[1])
    if len(speakers) < 2:
        raise HandsetlabError(
            f"{len(speakers)} speakers are heard through both types of handset, and the detector "
            "needs two or more, or it would learn the voices. Use the same speaker names for both."
        )
    fold_of = {speaker: index % _FOLDS for index, speaker in enumerate(speakers)}
    folds = [
        [each for each in examples if fold_of.get(each.speaker) == fold]
        for fold in range(min(_FOLDS, len(speakers)))
    ]
    speech = [each.features for fold in folds for each in fold]
    shared = train_background(speech, affordable(components, speech), generator(seed, "detector"))
    sums = np.array([[_sums(shared, fold, kind) for kind in (True, False)] for fold in folds])
    margins = np.concatenate(
        [
            _margins(shared, sums.sum(axis=0) - own, fold)
            for own, fold in zip(sums, folds, strict=True)
        ]
    )
    carbon, electret = (_adapted(shared, each) for each in sums.sum(axis=0))
    right_pct = 100 * float(np.mean(margins > 0))
    return Detector(front_end, carbon, electret, _best_scale(margins), right_pct, len(speakers))


def _sums(shared: Gmm, examples: Sequence[Example], is_carbon: bool) -> Doubles:
    centre = shared.weights @ shared.means
    blocks = (
        block
        for each in examples
        if each.is_carbon == is_carbon
        for block in moment_blocks(each.features, centre, len(shared.weights))
    )
    return accumulate(shared.coefficients(centre), blocks)


def _adapted(shared: Gmm, sums: Doubles) -> Gmm:
    """MAP adaptation of weights, means and variances alike."""
    centre = shared.weights @ shared.means
    offsets = shared.means - centre
    prior = np.hstack([offsets, shared.variances + offsets**2, np.ones((len(offsets), 1))])
    totals = sums + RELEVANCE * prior
    counts = totals[:, -1]
    means, squares = np.hsplit(totals[:, :-1] / counts[:, None], 2)
    variances = np.maximum(squares - means**2, shared.variances / 4)
    parts = counts / counts.sum(), means + centre, variances
    return Gmm(*(part.astype(np.float32) for part in parts))


def _margins(shared: Gmm, sums: Doubles, held_out: Sequence[Example]) -> Doubles:
    """The evidence for the right type in a sample of speech that is not in `sums`."""
    held_out = [each for each in held_out if not each.is_copy]
    frames = sum(len(each.features) for each in held_out)
    sample = spread(held_out, max(20, len(held_out) * _CHECKED_FRAMES // frames))
    carbon, electret = (_adapted(shared, each) for each in sums)
    evidence = _evidence(carbon, electret, [each.features for each in sample])
    return np.where([each.is_carbon for each in sample], evidence, -evidence)


def _evidence(carbon: Gmm, electret: Gmm, utterances: Sequence[Features]) -> Doubles:
    scores = mean_log_likelihoods([carbon, electret], utterances)
    return (scores[:, 0] - scores[:, 1]) * np.sqrt([len(each) for each in utterances])


def _best_scale(margins: NDArray[np.float64]) -> float:
    """The scale with the least log loss. One error is imagined, so that it stays finite."""
    doubt = 1 / (len(margins) + 2)
    scales = np.geomspace(1e-3, 1e2, 200)
    odds = np.outer(scales, margins)
    losses = (1 - doubt) * np.logaddexp(0, -odds) + doubt * np.logaddexp(0, odds)
    return float(scales[losses.sum(axis=1).argmin()])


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


def label_handsets(
    detector: StrPath | Detector,
    files: Sequence[StrPath],
    *,
    channel: int | None = None,
    jobs: Jobs = None,
) -> Labelling:
    """The type of handset behind each file, or each file in a folder."""
    loaded = DETECTOR_FILE.load(detector)
    judge = partial(_labels, loaded)
    labels, problems = judge_files(files, loaded.front_end.features, judge, channel, jobs)
    return Labelling(labels, problems, loaded.simulated)


def _labels(detector: Detector, files: list[str], utterances: list[Features]) -> list[Label]:
    return [
        Label(file, "carbon" if carbon > 0.5 else "electret", max(carbon, 1 - carbon))
        for file, carbon in zip(files, detector.carbon_posteriors(utterances).tolist(), strict=True)
    ]
