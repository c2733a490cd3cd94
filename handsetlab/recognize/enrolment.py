"""`enrol`: a corpus's speakers as models."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.model import Corpus, Utterance, with_left_out
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.recognize.background import (
    BACKGROUND_COMPONENTS,
    adapt,
    affordable,
    train_background,
)
from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.front_end import FrontEnd, parse_front_end
from handsetlab.recognize.gmm import Gmm, require_components
from handsetlab.recognize.recognizer import COMPONENTS, GmmRecognizer, pooled
from handsetlab.recognize.speaker_models import COHORT_UTTERANCES, Sample, SpeakerModels, Voice
from handsetlab.recognize.speech import shared_band, speech_features
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, UsageError, because
from handsetlab.runtime.randomness import generator
from handsetlab.runtime.sequences import spread
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.runtime.writing import StrPath

DEFAULT_FRONT_END = "cep"
SAMPLE_FRAMES = 300
_UNIVERSAL_UTTERANCES = 400
_UNIVERSAL_FRAMES = 60_000

Speaker = tuple[str, Sequence[Utterance]]


@checked
def enrol(
    corpus: CorpusLike,
    *,
    front_end: str | FrontEnd = DEFAULT_FRONT_END,
    components: int = COMPONENTS,
    background: Sequence[CorpusLike] = (),
    background_components: int = BACKGROUND_COMPONENTS,
    detector: StrPath | Detector | None = None,
    selection: Selection = EVERYONE,
    seed: int = 0,
    jobs: Jobs = None,
) -> SpeakerModels:
    """Train a model for each speaker on all of their files. `save` stores the result.

    `background` corpora hold other people, who stand for impostors in verification. A `detector`
    labels their handsets for H-norm.
    """
    require_components(background_components)
    labeller = None if detector is None else Detector.load(detector)
    corpora = [selection.open(corpus), *map(selection.with_channel, background)]
    enrolled = corpora[0].speakers
    others = _background_speakers(corpora[1:], enrolled)
    everyone = [*enrolled.items(), *others.items()]
    band_hz = shared_band(each for _, utterances in everyone for each in utterances)
    recognizer = GmmRecognizer(parse_front_end(front_end), components).within(band_hz)

    impostors = others or enrolled
    universal = _universal(impostors, recognizer.front_end, background_components, seed, jobs)
    samples = min(10, max(2, math.ceil(COHORT_UTTERANCES / len(impostors))))
    task = partial(_voice, recognizer, universal, labeller, samples, seed)
    done = list(parallel_map(task, everyone, jobs=jobs, label="enrolling"))
    left_out = with_left_out([problem for _, some in done for problem in some], corpora)
    voices, behind = (
        tuple(voice for voice, _ in part if voice)
        for part in (done[: len(enrolled)], done[len(enrolled) :])
    )
    if not voices or (others and not behind):
        whom = "no background speaker" if voices else "no speaker"
        raise because(f"{whom} could be enrolled.", left_out)
    return SpeakerModels(recognizer.front_end, voices, behind, universal, labeller, seed, left_out)


def _background_speakers(
    corpora: Sequence[Corpus], enrolled: dict[str, list[Utterance]]
) -> dict[str, list[Utterance]]:
    merged: dict[str, list[Utterance]] = defaultdict(list)
    for corpus in corpora:
        for speaker, utterances in corpus.speakers.items():
            if speaker in enrolled:
                raise UsageError(
                    f"--background {corpus.root}: speaker {speaker} is also being enrolled. The "
                    "background must be other people: take that speaker out of one of the two."
                )
            merged[speaker] += utterances
    return dict(merged)


def _universal(
    speakers: dict[str, list[Utterance]],
    front_end: FrontEnd,
    components: int,
    seed: int,
    jobs: Jobs,
) -> Gmm:
    chosen = spread([each for own in speakers.values() for each in own], _UNIVERSAL_UTTERANCES)
    task = partial(_thinned, front_end, _UNIVERSAL_FRAMES // len(chosen))
    done = list(parallel_map(task, chosen, jobs=jobs, label="reading"))
    speech = [features for found, _ in done for features in found]
    if not speech:
        problems = [problem for _, some in done for problem in some]
        raise because("no file holds usable speech.", problems)
    return train_background(speech, affordable(components, speech), generator(seed, "background"))


def _thinned(
    front_end: FrontEnd, frames: int, utterance: Utterance
) -> tuple[list[Features], list[str]]:
    problems: list[str] = []
    usable = _usable([utterance], front_end, problems)
    return [features[spread(range(len(features)), frames)] for _, features in usable], problems


def _usable(
    utterances: Sequence[Utterance], front_end: FrontEnd, problems: list[str]
) -> Iterator[tuple[Audio, Features]]:
    for utterance in utterances:
        try:
            audio = utterance.read()
            yield audio, speech_features(utterance, audio, front_end.features)
        except HandsetlabError as error:
            problems.append(str(error))


def _voice(
    recognizer: GmmRecognizer,
    universal: Gmm,
    detector: Detector | None,
    sample_count: int,
    seed: int,
    speaker: Speaker,
) -> tuple[Voice | None, list[str]]:
    name, utterances = speaker
    problems: list[str] = []
    speech, samples = [], []
    try:
        for audio, features in _usable(utterances, recognizer.front_end, problems):
            speech.append(features)
            carbon = detector is not None and detector.is_carbon(audio)
            stretches = np.array_split(features, math.ceil(len(features) / SAMPLE_FRAMES))
            samples += [Sample(stretch, carbon) for stretch in stretches]
        model = recognizer.enrol(name, speech, seed)
    except HandsetlabError as error:
        return None, [*problems, str(error)]
    means = adapt(universal, pooled(speech)).means
    kept = [Sample(each.features.copy(), each.is_carbon) for each in spread(samples, sample_count)]
    return Voice(name, model, means, tuple(kept)), problems
