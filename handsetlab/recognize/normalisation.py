"""From any recogniser's scores to verification scores: background speakers and score normalisation.

Scores are shaped (utterances, models). A mask shaped (claimants, models) says which models stand
behind each claimant, and one shaped (cohort utterances, models) says which speech normalises it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from handsetlab.recognize.interface import Scores

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

AGAINST = ("others", "bkg", "ubm")
NORMS = ("znorm", "tnorm", "hnorm")
BACKGROUND_SIZE = 10
SHORTLIST = 20
MIN_COHORT = 5
"""Fewer cohort utterances of a handset type than this say too little, and all are used instead."""

_MIN_SAME_SEX = 5
_LEAST_SPREAD = 1e-6


@dataclass(frozen=True, eq=False)
class Cohort:
    """Impostors' speech: its scores, and for each utterance its speaker's model and its handset.

    `sexes` has one for each model, or None where it is not known.
    """

    scores: Scores
    owners: Indices
    is_carbon: Mask
    sexes: Sequence[str | None]


@dataclass(frozen=True, eq=False)
class Normalisation:
    """Turns scores against all the models into the scores of claims to be the `claimants`.

    `peers` says whose models and speech may stand for each claimant's impostors. The score is first
    set against the models in `backgrounds`, unless that is None, and then standardised by `norm`.
    Z-norm and H-norm take the `cohort` speech of peers of the claimant's sex, if five have it.
    """

    claimants: Indices
    peers: Mask
    backgrounds: Mask | None
    norm: str | None = None
    cohort: Cohort | None = None
    sharpness: float = 1.0

    def __call__(
        self, scores: Scores, is_carbon: Mask | None = None, owners: Indices | None = None
    ) -> Scores:
        """Shaped (utterances, claimants). `owners` is as for `against_background`."""
        ratios = self._ratios(scores, owners)
        if self.norm not in ("znorm", "hnorm"):
            return ratios
        cohort, cohort_is_carbon, usable = self._cohort
        if self.norm == "znorm" or is_carbon is None:
            return z_norm(ratios, cohort, usable)
        return h_norm(ratios, is_carbon, cohort, cohort_is_carbon, usable)

    def _ratios(self, scores: Scores, owners: Indices | None) -> Scores:
        if self.norm == "tnorm":
            # Any background term is the same for every model, and so cancels.
            models = self.peers if self.backgrounds is None else self.backgrounds
            return t_norm(scores[:, self.claimants], scores, models, owners)
        if self.backgrounds is None:
            return scores[:, self.claimants]
        logs = scores * self.sharpness
        ratios = against_background(logs[:, self.claimants], logs, self.backgrounds, owners)
        return ratios / self.sharpness

    @cached_property
    def _cohort(self) -> tuple[Scores, Mask, Mask]:
        if self.cohort is None:
            raise ValueError(f"{self.norm} needs a cohort")
        sexes, owners = np.array([sex or "" for sex in self.cohort.sexes]), self.cohort.owners
        heard = self.peers & np.isin(np.arange(len(sexes)), owners)
        alike = heard & (sexes[self.claimants, None] == sexes)
        speakers = np.where(alike.sum(axis=1, keepdims=True) >= _MIN_SAME_SEX, alike, heard)
        return self._ratios(self.cohort.scores, owners), self.cohort.is_carbon, speakers.T[owners]


def against_background(
    claimed: Scores, scores: Scores, backgrounds: Mask, owners: Indices | None = None
) -> Scores:
    """Each claimant's log-likelihood, less the log of the mean likelihood of its background.

    `owners` gives the model of each utterance's own speaker. That model is then left out, so that
    a cohort speaker scores as a stranger would. Where that leaves no background, the score is NaN.
    """
    present = np.ones(scores.shape)
    if owners is not None:
        present[np.arange(len(scores)), owners] = 0
    top = np.where(present, scores, -np.inf).max(axis=1, keepdims=True)
    likelihoods = present * np.exp(np.clip(scores - top, -700, 0))
    with np.errstate(invalid="ignore"):
        return claimed - top - np.log(likelihoods @ backgrounds.T / (present @ backgrounds.T))


def speaker_distances(own_speech: Scores) -> Scores:
    """How much worse two speakers' models fit each other's training speech than their own."""
    losses = np.diag(own_speech)[:, None] - own_speech
    return losses + losses.T


def background_set(distances: Scores, claimant: int, candidates: Indices) -> list[int]:
    """Five speakers close to the claimant and five far away, each five spread as widely as can be.

    After Reynolds, Speech Communication 17 (1995). With ten candidates or fewer, all are taken.
    """
    if len(candidates) <= BACKGROUND_SIZE:
        return candidates.tolist()
    apart = np.maximum(distances[claimant], _LEAST_SPREAD)
    by_distance = candidates[np.argsort(apart[candidates], kind="stable")]
    shortlist = min(SHORTLIST, len(candidates) // 2)
    close = _spread(distances, by_distance[:shortlist], 1 / apart)
    return close + _spread(distances, by_distance[::-1][:shortlist], apart)


def _spread(distances: Scores, shortlist: Indices, weights: NDArray[np.float64]) -> list[int]:
    chosen, left = [int(shortlist[0])], shortlist[1:].tolist()
    while len(chosen) < BACKGROUND_SIZE // 2:
        merit = distances[chosen][:, left].mean(axis=0) * weights[left]
        chosen.append(left.pop(int(merit.argmax())))
    return chosen


def z_norm(scores: Scores, cohort: Scores, usable: Mask) -> Scores:
    """(score - mean) / deviation, over the scores that impostors' speech gets from that model."""
    mean, spread = _mean_and_spread(cohort, usable)
    return (scores - mean) / spread


def h_norm(
    scores: Scores, is_carbon: Mask, cohort: Scores, cohort_is_carbon: Mask, usable: Mask
) -> Scores:
    """Z-norm by the cohort speech whose handset is of the same type as each test's.

    After Reynolds, "Comparison of background normalization methods" (Eurospeech 1997).
    """
    by_type = []
    for carbon in (True, False):
        alike = usable & (cohort_is_carbon == carbon)[:, None]
        enough = alike.sum(axis=0) >= MIN_COHORT
        by_type.append(z_norm(scores, cohort, np.where(enough, alike, usable)))
    return np.where(is_carbon[:, None], *by_type)


def t_norm(claimed: Scores, scores: Scores, cohorts: Mask, owners: Indices | None = None) -> Scores:
    """Standardise each claim by the scores that the same utterance gets from impostors' models.

    After Auckenthaler, Carey and Lloyd-Thomas, Digital Signal Processing 10 (2000). `owners` is as
    for `against_background`.
    """
    normalised = np.empty(claimed.shape)
    for claimant, cohort in enumerate(cohorts):
        members = np.flatnonzero(cohort)[:, None]
        usable = members != (np.full(len(scores), -1) if owners is None else owners)
        mean, spread = _mean_and_spread(scores.T[cohort], usable)
        normalised[:, claimant] = (claimed[:, claimant] - mean) / spread
    return normalised


def _mean_and_spread(scores: Scores, usable: Mask) -> tuple[Scores, Scores]:
    """Down each column. Where the scores show no spread, it is taken as 1."""
    usable = usable & np.isfinite(scores)
    counts = np.maximum(usable.sum(axis=0), 1)
    mean = scores.sum(axis=0, where=usable) / counts
    spread = np.sqrt(np.square(scores - mean).sum(axis=0, where=usable) / counts)
    return mean, np.where(spread > _LEAST_SPREAD, spread, 1)
