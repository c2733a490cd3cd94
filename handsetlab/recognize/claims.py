"""`verify`: is this the speaker whom it claims to be?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from handsetlab.recognize import verification
from handsetlab.recognize.background import AdaptedModels
from handsetlab.recognize.detector.labelling import carbon_posterior, handset_scorer
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.judging import MeanScores, Scorer
from handsetlab.recognize.likelihood import Scores, mean_log_likelihoods
from handsetlab.recognize.metrics import bar_for
from handsetlab.recognize.speaker_models import COHORT_UTTERANCES, SpeakerModels, Voice
from handsetlab.recognize.telephone_speech import ADVICE, judge_wideband_files
from handsetlab.recognize.verification import AGAINST, NORMS, Indices, Mask
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, unknown
from handsetlab.runtime.sequences import spread
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath

FALSE_ACCEPT_PCT = 3.0


@dataclass(frozen=True)
class Decision:
    file: str
    accepted: bool
    score: float


@dataclass(frozen=True)
class Verification:
    """A claim is accepted when its score is at or above `threshold`."""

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
    against: str = "others",
    norm: str | None = None,
    threshold: float | None = None,
    channel: int | None = None,
    jobs: Jobs = None,
) -> Verification:
    """Accept or reject each file, or each file in a folder, as the speech of `speaker`.

    The score is a log-likelihood ratio `against` all `others`, the claimant's own background set
    (`bkg`) or the universal model (`ubm`), and `norm` may be `znorm`, `tnorm` or `hnorm`. The
    default threshold lets in 3% of the background speakers' speech, and is never under zero.
    """
    claim = _open_claim(SpeakerModels.load(models), speaker, against.lower(), norm and norm.lower())
    if threshold is None:
        threshold = claim.default_threshold()
    decide = partial(_decision, claim, threshold)
    judged, problems = judge_wideband_files(
        claim.models, files, claim.scorers, decide, channel, jobs
    )
    problems += tuple(
        f"{file}: it has nothing above a telephone's band, where these models also listen. {ADVICE}"
        for file in judged
        if isinstance(file, str)
    )
    decisions = tuple(found for found in judged if isinstance(found, Decision))
    return Verification(claim.voices[0].speaker, threshold, decisions, problems)


@dataclass(frozen=True, eq=False)
class _Claim:
    """`voices` are the claimant and then those who stand for impostors."""

    models: SpeakerModels
    voices: Sequence[Voice]
    against: str
    norm: str | None

    @property
    def scorers(self) -> list[Scorer]:
        """The speakers' models and, for h-norm, the detector's."""
        detector = self.models.detector if self.norm == "hnorm" else None
        speakers = Scorer(self.models.front_end, self._model_scores)
        return [speakers, handset_scorer(detector)] if detector else [speakers]

    def score(self, speakers: MeanScores, handsets: MeanScores | None = None) -> float:
        detector = self.models.detector
        is_carbon = bool(detector and handsets and carbon_posterior(detector, handsets) > 0.5)
        return float(self._normalised(self._ratios(speakers.row), np.array([is_carbon]))[0, 0])

    def default_threshold(self) -> float:
        scores = self._normalised(*self._cohort)
        known = scores[np.isfinite(scores)]
        return max(0.0, float(np.nextafter(bar_for(known, FALSE_ACCEPT_PCT), np.inf)))

    def _normalised(self, ratios: Scores, is_carbon: Mask) -> Scores:
        if self.norm not in ("znorm", "hnorm"):
            return ratios
        cohort, cohort_is_carbon = self._cohort
        usable = np.ones(cohort.shape, bool)
        if self.norm == "znorm":
            return verification.z_norm(ratios, cohort, usable)
        return verification.h_norm(ratios, is_carbon, cohort, cohort_is_carbon, usable)

    @cached_property
    def _cohort(self) -> tuple[Scores, Mask]:
        """The ratios that impostors' stored speech gets, and the type of its handsets."""
        stored = [
            (at, each) for at, voice in enumerate(self.voices) for each in voice.samples if at
        ]
        owners, samples = zip(*spread(stored, COHORT_UTTERANCES), strict=True)
        scores = self._model_scores([sample.features for sample in samples])
        is_carbon = np.array([sample.is_carbon for sample in samples])
        return self._ratios(scores, np.array(owners)), is_carbon

    def _model_scores(self, tests: Sequence[Features]) -> Scores:
        if self.against == "ubm":
            return self._adapted.log_ratios(tests)
        return mean_log_likelihoods([voice.model for voice in self.voices], tests)

    @cached_property
    def _adapted(self) -> AdaptedModels:
        scored = self.voices if self.norm == "tnorm" else self.voices[:1]
        means = np.stack([voice.adapted_means for voice in scored])
        return AdaptedModels(self.models.universal, means)

    def _ratios(self, scores: Scores, owners: Indices | None = None) -> Scores:
        claimed, others = scores[:, :1], np.arange(scores.shape[1])[None] > 0
        if self.norm == "tnorm":
            # Any background term is the same for every model, and so cancels.
            return verification.t_norm(claimed, scores, others, owners)
        if self.against == "ubm":
            return claimed
        return verification.against_background(claimed, scores, others, owners)


def _open_claim(models: SpeakerModels, speaker: str, against: str, norm: str | None) -> _Claim:
    if speaker.lower() not in models.speakers:
        raise unknown("speaker", speaker, models.speakers)
    if against not in AGAINST:
        raise unknown("--against", against, AGAINST)
    norm = None if norm in (None, "none") else f"{norm}".removesuffix("norm").strip("-") + "norm"
    if norm not in (None, *NORMS):
        raise unknown("--norm", norm, NORMS)
    if norm == "hnorm" and models.detector is None:
        raise UsageError("--norm hnorm needs handset labels. Enrol again with --detector FILE.")
    claimant = models.voices[models.speakers.index(speaker.lower())]
    others = [voice for voice in models.background or models.voices if voice is not claimant]
    needed = 3 if norm else 1
    if len(others) < needed:
        raise UsageError(
            f"this needs {needed} or more other speakers to compare with, and the models have "
            f"{len(others)}. Enrol again with more speakers, or with --background CORPUS."
        )
    chosen = _background_set(claimant, others) if against == "bkg" else others
    return _Claim(models, [claimant, *chosen], against, norm)


def _background_set(claimant: Voice, others: Sequence[Voice]) -> list[Voice]:
    # Only the nearest and the farthest can be chosen, so only they are compared with each other.
    apart = _fits([claimant], others)[0] + _fits(others, [claimant])[:, 0]
    apart -= [_fits([voice], [voice])[0, 0] for voice in others]
    ranked = [others[at] for at in np.argsort(-apart, kind="stable")]
    del ranked[verification.SHORTLIST : -verification.SHORTLIST]
    voices = [claimant, *ranked]
    distances = verification.speaker_distances(_fits(voices, voices))
    return [
        voices[at] for at in verification.background_set(distances, 0, np.arange(1, len(voices)))
    ]


def _fits(speaking: Sequence[Voice], modelled: Sequence[Voice]) -> Scores:
    speech = [np.concatenate([each.features for each in voice.samples]) for voice in speaking]
    return mean_log_likelihoods([voice.model for voice in modelled], speech)


def _decision(claim: _Claim, threshold: float, file: str, *means: MeanScores) -> Decision:
    score = claim.score(*means)
    return Decision(file, score >= threshold, score)
