"""Fitting the detector's two mixtures, and calibrating its posterior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handsetlab.recognize.background import RELEVANCE, affordable, train_background
from handsetlab.recognize.detector.features import TransducerFeatures
from handsetlab.recognize.detector.model import Detector, carbon_evidence
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.gmm import Doubles, Gmm
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.randomness import generator
from handsetlab.runtime.sequences import spread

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
    return shared.sums(each.features for each in examples if each.is_carbon == is_carbon)


def _adapted(shared: Gmm, sums: Doubles) -> Gmm:
    """MAP adaptation of weights, means and variances alike."""
    centre = shared.centre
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
    evidence = carbon_evidence(carbon, electret, [each.features for each in sample])
    return np.where([each.is_carbon for each in sample], evidence, -evidence)


def _best_scale(margins: NDArray[np.float64]) -> float:
    """The scale with the least log loss. One error is imagined, so that it stays finite."""
    doubt = 1 / (len(margins) + 2)
    scales = np.geomspace(1e-3, 1e2, 200)
    odds = np.outer(scales, margins)
    losses = (1 - doubt) * np.logaddexp(0, -odds) + doubt * np.logaddexp(0, odds)
    return float(scales[losses.sum(axis=1).argmin()])
