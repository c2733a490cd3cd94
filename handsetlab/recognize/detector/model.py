"""A mixture for each type of handset, and the posterior that they give."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.recognize.archive import Archived
from handsetlab.recognize.detector.features import TransducerFeatures
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.gmm import Doubles, Gmm
from handsetlab.recognize.interface import Scores
from handsetlab.recognize.likelihood import mean_log_likelihoods

FRONT_END = TransducerFeatures()


@dataclass(frozen=True, eq=False)
class Detector(Archived):
    """A mixture for `carbon` and one for `electret` handsets, over the features of `front_end`.

    The log odds of carbon are `scale` times the mean log-likelihood ratio times the root of the
    number of frames. `held_out_pct` is the accuracy on speakers who were left out of both mixtures,
    through the training handsets. `simulated` says that those were simulations. The posterior
    takes both types to be equally likely, and is too sure on handsets unlike those in training.
    """

    kind = "detector"
    maker = "`handsetlab detector train`"

    front_end: TransducerFeatures
    carbon: Gmm
    electret: Gmm
    scale: float
    held_out_pct: float
    speakers: int
    """How many speakers trained it."""
    simulated: bool = False

    def __post_init__(self) -> None:
        self.carbon.require_sound(self.front_end.width)
        self.electret.require_sound(self.front_end.width)

    def carbon_posteriors(self, utterances: Sequence[Features]) -> Doubles:
        """The probability that each came through a carbon button, if both types are as likely."""
        scores = mean_log_likelihoods([self.carbon, self.electret], utterances)
        return self.posteriors_of(scores, list(map(len, utterances)))

    def posteriors_of(self, scores: Scores, frames: Sequence[int]) -> Doubles:
        """The same, from mean log-likelihoods under `carbon` and `electret` over so many frames."""
        return (1 + np.tanh(self.scale * carbon_evidence(scores, frames) / 2)) / 2

    def is_carbon(self, audio: Audio) -> bool:
        """Whether `audio` more likely came through a carbon button than an electret."""
        return bool(self.carbon_posteriors([self.front_end.features(audio)])[0] > 0.5)


def carbon_evidence(scores: Scores, frames: Sequence[int]) -> Doubles:
    return (scores[:, 0] - scores[:, 1]) * np.sqrt(frames)
