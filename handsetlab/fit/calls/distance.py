"""How far one corpus is from another that has different speakers and words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handsetlab.degrade.twin.blocks import Values
from handsetlab.fit.calls.excerpts import Sample, in_first_half
from handsetlab.fit.calls.profiles import Profiles, centres_hz
from handsetlab.runtime.errors import counted
from handsetlab.runtime.randomness import derive_seed

LEAST_SPEAKERS = 6
"""With fewer, each half has one or two, and the distance between halves is mere chance."""
LEAST_DURATION_S = 150.0
# Steady noise measures almost the same in every file, and less than this is not heard.
_LEAST_SPREAD_DB = 0.5
_QUANTILES = (np.arange(200) + 0.5) / 200
_SHOWN = np.linspace(0, 1, 21)
_HALVINGS, _FOLDS = 20, 5


@dataclass(frozen=True)
class Summary:
    """The distribution of each statistic over the corpus `name`, in decibels.

    It is taken over so many `recordings` of so many `speakers`, which last `duration_s` in all.
    `quantiles` has every fifth percentile, shaped (21, numbers). A spectrum has a number for each
    band, and the others have one.
    """

    name: str
    recordings: int
    speakers: int
    duration_s: float
    quantiles: dict[str, list[list[float]]]


@dataclass(frozen=True)
class Resemblance:
    """How like the real calls the speech of `summary` is.

    `by_statistic` has the parts of `distance`, which is their mean. `told_apart_pct` is the
    balanced accuracy of a classifier on speakers that it has not met: 50 is chance. It is None
    with too few speakers.
    """

    summary: Summary
    distance: float
    by_statistic: dict[str, float]
    told_apart_pct: float | None


@dataclass(frozen=True)
class Likeness:
    """Some corpora, the `matches`, beside the `real` calls. Spectra are given at `bands_hz`.

    All are measured at 8 kHz if nine in ten of the calls are stored at that rate or less, and
    otherwise at 16 kHz. A recording's loudest 30% of frames count as speech, and its quietest 15%
    as pauses. It then has five statistics: its level, the range from its speech to its pauses, its
    crest factor, and the spectra of its speech and of its pauses. Over a corpus, each statistic has
    a distribution. The earth mover's distance between two of those is the mean gap between their
    matching percentiles, and is divided by the real calls' standard deviation. A distance is the
    mean of that over the five.

    `real_by_statistic` has the parts of the distance between two halves of the callers. It is None
    if they are too few, and `doubt` then says so. `set_aside_s` has the seconds of the calls that
    are not speech.
    """

    bands_hz: list[float]
    real: Summary
    matches: tuple[Resemblance, ...]
    real_by_statistic: dict[str, float] | None
    doubt: str | None
    set_aside_s: dict[str, float]

    @property
    def real_distance(self) -> float | None:
        """The distance between two halves of the callers."""
        return overall(self.real_by_statistic) if self.real_by_statistic else None


def likeness_to(
    calls: Sample, corpora: Sequence[Sample], halves: tuple[Sample, Sample] | None = None
) -> Likeness:
    """The corpora beside the calls; or beside the second of two `halves`, as is the first."""
    real, doubt = halves[1] if halves else calls, too_little(calls)
    matches = []
    for speech in corpora:
        parts, told_pct = distances(speech.profiles, real.profiles), told_apart_pct(speech, real)
        matches.append(Resemblance(_summary(speech), overall(parts), parts, told_pct))
    apart = None
    if not doubt:
        apart = distances(halves[0].profiles, real.profiles) if halves else between_halves(real)
    bands_hz = centres_hz(calls.rate_hz).tolist()
    return Likeness(bands_hz, _summary(real), tuple(matches), apart, doubt, calls.set_aside_s)


def _summary(sample: Sample) -> Summary:
    quantiles = {
        statistic: np.quantile(values, _SHOWN, axis=0).round(2).tolist()
        for statistic, values in sample.profiles.statistics().items()
    }
    size = len(sample.excerpts), sample.speaker_count, sample.duration_s
    return Summary(sample.name, *size, quantiles)


def overall(by_statistic: Mapping[str, float]) -> float:
    return sum(by_statistic.values()) / len(by_statistic)


def distances(profiles: Profiles, real: Profiles) -> dict[str, float]:
    """The earth mover's distance for each statistic, in the real recordings' standard deviations.

    In one dimension it is the mean of |F^-1(q) - G^-1(q)| over the quantiles q. A spectrum's is the
    mean over its bands.
    """
    found = {}
    for (name, ours), theirs in zip(
        profiles.statistics().items(), real.statistics().values(), strict=True
    ):
        first, second = (
            np.quantile(values, _QUANTILES, axis=0, method="inverted_cdf")
            for values in (ours, theirs)
        )
        spread_db = np.maximum(theirs.std(axis=0), _LEAST_SPREAD_DB)
        found[name] = float(np.mean(np.abs(first - second) / spread_db))
    return found


def distance(profiles: Profiles, real: Profiles) -> float:
    return overall(distances(profiles, real))


def between_halves(real: Sample) -> dict[str, float]:
    """`distances` between two halves of the speakers, as a mean over several ways to halve them."""
    halvings = (in_first_half(real.speakers, seed) for seed in range(_HALVINGS))
    found = [distances(real.profiles[first], real.profiles[~first]) for first in halvings]
    return {name: float(np.mean([parts[name] for parts in found])) for name in found[0]}


def too_little(calls: Sample) -> str | None:
    """Why these calls cannot show how calls differ from each other, if they cannot."""
    if calls.speaker_count >= LEAST_SPEAKERS and calls.duration_s >= LEAST_DURATION_S:
        return None
    advice = " Each speaker's folder, or each file with no speaker, counts as one caller."
    return (
        f"There are {calls.duration_s:,.0f} s of speech in {calls.name}, from "
        f"{counted(calls.speaker_count, 'caller')}. It takes at least {LEAST_DURATION_S:.0f} s and "
        f"{LEAST_SPEAKERS} callers to tell the line from the voices, and to see how one call "
        f"differs from the next.{advice if calls.duration_s >= LEAST_DURATION_S else ''}"
    )


def told_apart_pct(speech: Sample, real: Sample) -> float | None:
    """The balanced accuracy of logistic regression on the statistics and their squares.

    The squares let it see a difference of spread. Speakers are held out a fifth at a time, and a
    name that is on both sides is held out on both.
    """
    if min(speech.speaker_count, real.speaker_count) < 3:
        return None
    rows = np.hstack([*Profiles.joined([speech.profiles, real.profiles]).statistics().values()])
    rows = (rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), _LEAST_SPREAD_DB)
    rows = np.hstack([rows, (np.minimum(rows**2, 9) - 1) / 2, np.ones((len(rows), 1))])
    is_real = np.arange(len(rows)) >= len(speech.profiles)
    shared = set(speech.speakers) & set(real.speakers)
    folds = np.concatenate([_folds(side.speakers, shared) for side in (speech, real)])
    says_real = np.zeros(len(rows), bool)
    for fold in range(_FOLDS):
        held = folds == fold
        says_real[held] = rows[held] @ _logistic_weights(rows[~held], is_real[~held]) > 0
    return float(50 * (says_real[is_real].mean() + 1 - says_real[~is_real].mean()))


def _folds(speakers: Sequence[str], shared: set[str]) -> NDArray[np.intp]:
    """The `shared` names come first, so that they have the same folds on both sides."""
    shuffled = sorted(
        set(speakers), key=lambda name: (name not in shared, derive_seed(0, "fold", name))
    )
    fold_of = {name: at % _FOLDS for at, name in enumerate(shuffled)}
    return np.array([fold_of[name] for name in speakers])


def _logistic_weights(rows: Values, is_real: NDArray[np.bool_]) -> Values:
    """By Newton's method, with both classes weighing the same, and a ridge."""
    shares = np.where(is_real, 0.5 / is_real.sum(), 0.5 / (~is_real).sum())
    weights, ridge = np.zeros(rows.shape[1]), 0.05
    for _ in range(6):
        chances = 0.5 + 0.5 * np.tanh(rows @ weights / 2)
        gradient = (shares * (chances - is_real)) @ rows + ridge * weights
        hessian = (rows.T * shares * chances * (1 - chances)) @ rows + ridge * np.eye(len(weights))
        weights -= np.linalg.solve(hessian, gradient)
    return weights
