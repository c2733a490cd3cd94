"""Fitting the detector's two mixtures, and calibrating its posterior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handsetlab.recognize.background import adapt, affordable, train_background
from handsetlab.recognize.detector.features import TransducerFeatures
from handsetlab.recognize.detector.model import Detector, carbon_evidence
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.gmm import Doubles, Gmm
from handsetlab.recognize.likelihood import mean_log_likelihoods
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.randomness import generator
from handsetlab.runtime.sequences import spread

DETECTOR_COMPONENTS = 256
# Carbon, and then electret.
_KINDS = (True, False)
_FOLDS = 4
# Some hundreds of utterances a fold are plenty to fit one scale.
_CHECKED_FRAMES = 40_000


@dataclass(frozen=True, eq=False)
class Example:
    """Some or all of the frames of one utterance, or of an altered copy that only trains."""

    speaker: str
    is_carbon: bool
    features: Features
    is_copy: bool = False


def fit_detector(
    examples: Sequence[Example],
    front_end: TransducerFeatures,
    components: int,
    seed: int,
    separate: bool = False,
) -> Detector:
    """Train on the speakers who are heard through both types, so that only the handsets differ.

    Both mixtures are adapted from one of all the speech. Their components then correspond, and the
    ratio is far less noisy than that of two `separate` mixtures, which the 1997 paper has.
    """
    heard = [
        {example.speaker for example in examples if example.is_carbon == kind} for kind in _KINDS
    ]
    speakers = sorted(heard[0] & heard[1])
    if len(speakers) < 2:
        raise HandsetlabError(
            f"{len(speakers)} speakers are heard through both types of handset, and the detector "
            "needs two or more, or it would learn the voices. Use the same speaker names for both."
        )
    fold_of = {speaker: index % _FOLDS for index, speaker in enumerate(speakers)}
    folds = [
        [example for example in examples if fold_of.get(example.speaker) == fold]
        for fold in range(min(_FOLDS, len(speakers)))
    ]
    train = _trained_apart if separate else _adapted_from_one
    (carbon, electret), margins = train(folds, components, generator(seed, "detector"))
    right_pct = 100 * float(np.mean(margins > 0))
    return Detector(front_end, carbon, electret, _best_scale(margins), right_pct, len(speakers))


def _adapted_from_one(
    folds: Sequence[Sequence[Example]], components: int, rng: np.random.Generator
) -> tuple[list[Gmm], Doubles]:
    """The two mixtures, and the `_margins` of each fold when it is left out of them."""
    speech = [example.features for fold in folds for example in fold]
    shared = train_background(speech, affordable(components, speech), rng)
    sums = np.array([[shared.sums(_of_type(fold, kind)) for kind in _KINDS] for fold in folds])
    margins = [
        _margins([adapt(shared, rest) for rest in sums.sum(axis=0) - own], fold)
        for own, fold in zip(sums, folds, strict=True)
    ]
    return [adapt(shared, total) for total in sums.sum(axis=0)], np.concatenate(margins)


def _trained_apart(
    folds: Sequence[Sequence[Example]], components: int, rng: np.random.Generator
) -> tuple[list[Gmm], Doubles]:
    """The two mixtures, each by EM on its own type's speech, and the `_margins` of one fold.

    Leaving a fold out means training both again, so only the first has its turn.
    """

    def trained(chosen: Sequence[Sequence[Example]]) -> list[Gmm]:
        examples = [example for fold in chosen for example in fold]
        by_type = [_of_type(examples, kind) for kind in _KINDS]
        size = min(affordable(components, speech) for speech in by_type)
        return [train_background(speech, size, rng) for speech in by_type]

    return trained(folds), _margins(trained(folds[1:]), folds[0])


def _of_type(examples: Sequence[Example], is_carbon: bool) -> list[Features]:
    return [example.features for example in examples if example.is_carbon == is_carbon]


def _margins(mixtures: Sequence[Gmm], held_out: Sequence[Example]) -> Doubles:
    """The evidence for the right type, in a sample of speech that trained neither mixture."""
    held_out = [example for example in held_out if not example.is_copy]
    frames = sum(len(example.features) for example in held_out)
    sample = spread(held_out, max(20, len(held_out) * _CHECKED_FRAMES // frames))
    speech = [example.features for example in sample]
    evidence = carbon_evidence(mean_log_likelihoods(mixtures, speech), list(map(len, speech)))
    return np.where([example.is_carbon for example in sample], evidence, -evidence)


def _best_scale(margins: NDArray[np.float64]) -> float:
    """The scale with the least log loss. One error is imagined, so that it stays finite."""
    doubt = 1 / (len(margins) + 2)
    scales = np.geomspace(1e-3, 1e2, 200)
    odds = np.outer(scales, margins)
    losses = (1 - doubt) * np.logaddexp(0, -odds) + doubt * np.logaddexp(0, odds)
    return float(scales[losses.sum(axis=1).argmin()])
