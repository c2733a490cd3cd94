"""The systems that `study compensation` compares, and their names."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from handsetlab.audio.signal import Audio, Band
from handsetlab.recognize.background import (
    BACKGROUND_COMPONENTS,
    AdaptedModels,
    adapt,
    affordable,
    train_background,
)
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.front_end import FrontEnd, parse_band, parse_front_end
from handsetlab.recognize.interface import SpeakerRecognizer
from handsetlab.recognize.likelihood import Scores
from handsetlab.recognize.mixtures import GmmRecognizer, pooled
from handsetlab.runtime.errors import UsageError, concerning
from handsetlab.runtime.randomness import generator

Speech = Mapping[str, Sequence[Audio]]
Scorer = Callable[[Sequence[Any]], Scores]
"""From tests' features to their scores against each speaker of one group, in its order."""

ROBUST = "robust"
BEST_LINEAR = "cep+dcep-bl-cms+rasta"
PAPER_ROWS = (
    "cep-rasta",
    "cep-cms",
    "cep-bl-cms",
    "cep+dcep-bl-cms",
    "cep+dcep+pit-bl-cms",
    "cep+dcep-bl-cms10",
    "cep+dcep-bl-cms5dB",
)
_SCORINGS = ("", "-bkg", "-znorm", "-tnorm", "-hnorm", "-ubm")
_BACKGROUND_FRAMES = 100_000


class Method(Protocol):
    """A way from enrolment audio to scores. It is hashable, and it and its scorers pickle."""

    def features(self, audio: Audio) -> Any:
        """All that scoring needs of one test."""

    def train(self, speech: Speech, groups: Sequence[Sequence[str]], seed: int) -> Sequence[Scorer]:
        """A scorer for each group of speakers, which has heard nobody outside that group."""


@dataclass(frozen=True)
class OneByOne:
    """Each speaker enrols alone, so one set of scores serves every group."""

    recognizer: SpeakerRecognizer[Any, Any]

    def features(self, audio: Audio) -> Any:
        return self.recognizer.features([audio])[0]

    def train(self, speech: Speech, groups: Sequence[Sequence[str]], seed: int) -> list[Scorer]:
        models = {
            speaker: self.recognizer.enrol(speaker, [self.features(each) for each in own], seed)
            for speaker, own in speech.items()
        }
        return [
            partial(self.recognizer.score, [models[name] for name in group]) for group in groups
        ]


@dataclass(frozen=True)
class Adapted:
    """Models adapted from a background model of the group, scored as ratios against it."""

    front_end: FrontEnd
    components: int = BACKGROUND_COMPONENTS

    def features(self, audio: Audio) -> Features:
        return self.front_end.features(audio)

    def train(self, speech: Speech, groups: Sequence[Sequence[str]], seed: int) -> list[Scorer]:
        frames = {
            name: pooled([self.features(each) for each in own]) for name, own in speech.items()
        }
        scorers: list[Scorer] = []
        for group in groups:
            own = [frames[name] for name in group]
            size, rng = affordable(self.components, own), generator(seed, "background")
            background = train_background(own, size, rng, max_frames=_BACKGROUND_FRAMES)
            means = np.stack([adapt(background, each).means for each in own])
            scorers.append(AdaptedModels(background, means).log_ratios)
        return scorers


@dataclass(frozen=True)
class System:
    """A method, whom its scores are set `against` (others, bkg, or None), and their `norm`."""

    name: str
    method: Method
    against: str | None = None
    norm: str | None = None

    @property
    def needs_cohort(self) -> bool:
        return self.norm in ("znorm", "hnorm")


def for_scale(systems: Sequence[System], scores_each: int) -> list[System]:
    """The systems as they should run when each method works out about this many scores."""
    scores = scores_each * len({system.method for system in systems})
    return [
        replace(each, method=OneByOne(each.method.recognizer.for_workload(scores)))
        if isinstance(each.method, OneByOne)
        else each
        for each in systems
    ]


def default_names(base: str = BEST_LINEAR) -> list[str]:
    """No remedy; the 1996 rows; each way of scoring on the front end `base`; and ours."""
    return ["cep", *PAPER_ROWS, BEST_LINEAR, *(base + each for each in _SCORINGS), ROBUST]


def parse_system(name: str, components: int, band: str | Band | None, within: Band) -> System:
    """`robust`, or a front end and then perhaps `-bkg` or `-ubm`, and a norm such as `-hnorm`.

    `band` replaces the band of a front end that has one.
    """
    if name.lower() == ROBUST:
        from handsetlab.study.training.robust import RobustMethod

        return System(ROBUST, RobustMethod())
    found = re.fullmatch(r"(.+?)(?:[-+](bkg|ubm))?(?:[-+]([zth])-?norm)?", name.lower())
    if not found:
        raise UsageError("--systems has an empty name. Try: cep-cms,robust")
    with concerning(f"system {name}"):
        front_end = parse_front_end(found[1])
    if band is not None and front_end.band_hz:
        front_end = replace(front_end, band_hz=parse_band(band))
    front_end, norm = front_end.within(within), found[3] and f"{found[3]}norm"
    if found[2] == "ubm":
        return System(name, Adapted(front_end), None, norm)
    return System(name, OneByOne(GmmRecognizer(front_end, components)), found[2] or "others", norm)
