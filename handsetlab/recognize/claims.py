"""`verify`: is this the speaker whom it claims to be?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from handsetlab.recognize.catalogue import RecognizerLike
from handsetlab.recognize.detector.labelling import carbon_posterior, handset_scorer
from handsetlab.recognize.interface import Scores
from handsetlab.recognize.metrics import bar_for
from handsetlab.recognize.mixtures import UbmRecognizer
from handsetlab.recognize.normalisation import (
    AGAINST,
    NORMS,
    SHORTLIST,
    Cohort,
    Normalisation,
    background_set,
    speaker_distances,
)
from handsetlab.recognize.scorers import score_files
from handsetlab.recognize.speaker_models import SpeakerModels, Voice
from handsetlab.recognize.telephone_speech import ADVICE
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, unknown
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath

FALSE_ACCEPT_PCT = 3.0
# With two, the universal models are so much poorer than the real one that too few claims pass.
_FOLDS = 3


@dataclass(frozen=True)
class Decision:
    """Whether a `file` is `accepted` as the claimed speaker's, and its `score`."""

    file: str
    accepted: bool
    score: float


@dataclass(frozen=True)
class Verification:
    """The `decisions` on files that are claimed to be the speech of `speaker`.

    A claim is accepted when its score is at or above `threshold`. `problems` names each file that
    got no decision, with the cause.
    """

    speaker: str
    threshold: float
    decisions: tuple[Decision, ...]
    problems: tuple[str, ...]


@checked
def verify(
    models: StrPath | SpeakerModels,
    speaker: str,
    files: Sequence[StrPath],
    *,
    against: str | None = None,
    norm: str | None = None,
    threshold: float | None = None,
    recognizer: RecognizerLike = None,
    channel: int | None = None,
    jobs: Jobs = None,
) -> Verification:
    """Accept or reject each file, or each file in a folder, as the speech of `speaker`.

    The score is set `against` all `others`, the claimant's own background set (`bkg`) or the
    universal model (`ubm`), and `norm` may be `znorm`, `tnorm` or `hnorm`. The default threshold
    lets in 3% of the background speakers' speech, and is never under zero. Models of your own
    `recognizer` need it again, since loading a file never runs code.
    """
    loaded = SpeakerModels.load(models, recognizer)
    against = against or ("ubm" if isinstance(loaded.recognizer, UbmRecognizer) else "others")
    against, norm = against.lower(), _norm_named(norm)
    if against not in AGAINST:
        raise unknown("--against", against, AGAINST)
    if norm == "hnorm" and loaded.detector is None:
        raise UsageError("--norm hnorm needs handset labels. Enrol again with --detector FILE.")
    if not loaded.cohort and (against == "bkg" or norm in ("znorm", "hnorm")):
        raise UsageError("these models hold no impostors' speech, which this needs. Enrol again.")
    if against == "ubm":
        loaded = loaded.as_ubm()
    claimant = loaded.voice_of(speaker)
    needs_cohort = threshold is None or norm in ("znorm", "hnorm")
    voices, normalisation = _claim(loaded, claimant, against, norm, needs_cohort)
    if threshold is None:
        threshold = _default_threshold(loaded, voices, normalisation)

    detector = loaded.detector if norm == "hnorm" else None
    scorers = [loaded.scorer._replace(score=partial(_scores, loaded, voices))]
    scorers += [handset_scorer(detector)] if detector else []
    decisions = []
    problems: list[str] = []
    for file, (speakers, *handsets) in score_files(files, scorers, channel, jobs, problems):
        if speakers.lacks_band:
            cause = "it has nothing above a telephone's band, where these models also listen"
            problems.append(f"{file}: {cause}. {ADVICE}")
            continue
        is_carbon = np.array([bool(detector and carbon_posterior(detector, *handsets) > 0.5)])
        score = float(normalisation(speakers.row, is_carbon)[0, 0])
        decisions.append(Decision(file, score >= threshold, score))
    return Verification(claimant.speaker, threshold, tuple(decisions), tuple(problems))


def _norm_named(name: str | None) -> str | None:
    if name is None or name.lower() == "none":
        return None
    norm = name.lower().removesuffix("norm").strip("-") + "norm"
    if norm not in NORMS:
        raise unknown("--norm", norm, NORMS)
    return norm


_Voices = Sequence[Voice[Any, Any] | None]
"""A claimant and then every impostor, with None for one whose model is not needed."""


def _claim(
    models: SpeakerModels,
    claimant: Voice[Any, Any],
    against: str,
    norm: str | None,
    needs_cohort: bool,
) -> tuple[_Voices, Normalisation]:
    everyone = [claimant, *models.impostors]
    peers = np.array([voice is not claimant for voice in everyone])
    if peers.sum() < (needed := 3 if norm else 1):
        raise UsageError(
            f"this needs {needed} or more other speakers to compare with, and the models have "
            f"{peers.sum()}. Enrol again with more speakers, or with --background CORPUS."
        )
    scored = peers if against == "others" or norm == "tnorm" else np.zeros_like(peers)
    if against == "bkg":
        chosen = _background_set(models, claimant, [everyone[at] for at in np.flatnonzero(peers)])
        scored = np.array([voice in chosen for voice in everyone])
    voices = [voice if scored[at] or not at else None for at, voice in enumerate(everyone)]
    normalisation = Normalisation(
        np.zeros(1, np.intp),
        peers[None],
        None if against == "ubm" else scored[None],
        norm,
        _cohort(models, everyone, voices) if needs_cohort else None,
        models.recognizer.sharpness,
    )
    return voices, normalisation


def _cohort(
    models: SpeakerModels, everyone: Sequence[Voice[Any, Any]], voices: _Voices
) -> Cohort | None:
    if not models.cohort:
        return None
    owners, samples = zip(*models.cohort, strict=True)
    tests = [sample.features for sample in samples]
    if models.cohort_scores is None:
        scores = _scores(models, voices, tests)
    else:
        scores = np.hstack([_scores(models, voices[:1], tests), models.cohort_scores])
    is_carbon = np.array([sample.is_carbon for sample in samples])
    return Cohort(scores, np.array(owners) + 1, is_carbon, [voice.sex for voice in everyone])


def _scores(models: SpeakerModels, voices: _Voices, tests: Sequence[Any]) -> Scores:
    """A model that is not needed gets the claimant's score, which no mask lets through."""
    found = models.recognizer.score([voice.model for voice in voices if voice], tests)
    is_scored = np.array([voice is not None for voice in voices])
    return found[:, (np.cumsum(is_scored) - 1) * is_scored]


def _default_threshold(
    models: SpeakerModels, voices: _Voices, normalisation: Normalisation
) -> float:
    if (cohort := normalisation.cohort) is None:
        return 0.0
    raw = cohort.scores
    if isinstance(models.recognizer, UbmRecognizer) and len(models.impostors) > 1:
        raw = _scores_as_strangers(models, voices)
    scores = normalisation(raw, cohort.is_carbon, cohort.owners)[:, 0]
    known = scores[normalisation.peers[0, cohort.owners] & np.isfinite(scores)]
    return max(0.0, float(np.nextafter(bar_for(known, FALSE_ACCEPT_PCT), np.inf)))


def _scores_as_strangers(models: SpeakerModels, voices: _Voices) -> Scores:
    """What the cohort would score if the universal model had never heard them.

    It fits those who trained it so well that they score far under a stranger, and a threshold that
    they placed would let in one stranger in six. So it is trained again without each fold of them.
    """

    def speech(voice: Voice[Any, Any]) -> list[Any]:
        return [sample.features for sample in voice.samples]

    folds = np.array([owner % _FOLDS for owner, _ in models.cohort])
    scores = np.empty((len(folds), len(voices)))
    unfitted = replace(models.recognizer, components=len(models.recognizer.background.weights))
    for fold in set(folds.tolist()):
        teachers = {
            voice.speaker: speech(voice)
            for at, voice in enumerate(models.impostors)
            if at % _FOLDS != fold or voice is voices[0]
        }
        ubm = unfitted.fit(teachers, models.seed)
        adapted = [
            voice and replace(voice, model=ubm.enrol(voice.speaker, speech(voice), models.seed))
            for voice in voices
        ]
        tests = [sample.features for owner, sample in models.cohort if owner % _FOLDS == fold]
        scores[folds == fold] = _scores(replace(models, recognizer=ubm), adapted, tests)
    return scores


def _background_set(
    models: SpeakerModels, claimant: Voice[Any, Any], others: Sequence[Voice[Any, Any]]
) -> list[Voice[Any, Any]]:
    def fits(speaking: Sequence[Voice[Any, Any]], modelled: Sequence[Voice[Any, Any]]) -> Scores:
        tests = [sample.features for voice in speaking for sample in voice.samples]
        counts = np.array([len(voice.samples) for voice in speaking])
        sums = np.add.reduceat(_scores(models, modelled, tests), np.cumsum(counts) - counts)
        return sums / counts[:, None]

    # Only the nearest and the farthest can be chosen, so only they are compared with each other.
    apart = fits([claimant], others)[0] + fits(others, [claimant])[:, 0]
    apart -= [fits([voice], [voice])[0, 0] for voice in others]
    ranked = [others[at] for at in np.argsort(-apart, kind="stable")]
    del ranked[SHORTLIST:-SHORTLIST]
    voices = [claimant, *ranked]
    distances = speaker_distances(fits(voices, voices))
    return [voices[at] for at in background_set(distances, 0, np.arange(1, len(voices)))]
