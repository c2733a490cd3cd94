"""Telephone speech that is stored at a wideband rate, and so reaches models of wideband speech.

The top of its spectrum is empty. Scored there, every speaker is equally far off, and the answer is
chance. Cepstra are a linear map of the log spectrum, so they show this and allow a way round it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import TELEPHONE_BAND_HZ
from handsetlab.recognize import filterbank
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.front_end import FrontEnd
from handsetlab.recognize.gmm import Gmm
from handsetlab.recognize.interface import Scores
from handsetlab.recognize.judging import MeanScores, Scorer, judge_files
from handsetlab.recognize.likelihood import mean_log_likelihoods
from handsetlab.recognize.mixtures import MixtureRecognizer, UbmRecognizer
from handsetlab.recognize.speaker_models import SpeakerModels
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath

R = TypeVar("R")

ADVICE = "For telephone speech, enrol with --recognizer robust or --front-end 1997."
_ABOVE_TELEPHONES_HZ = 4300
# Against models of AN4, wideband speech of two corpora falls short there by up to 14 dB, and
# telephone speech by 32 dB or more.
_EMPTY_DB = 23.0


def judge_wideband_files(
    models: SpeakerModels,
    files: Sequence[StrPath],
    scorers: Sequence[Scorer],
    verdict: Callable[..., R],
    channel: int | None,
    jobs: Jobs,
) -> tuple[tuple[R | str, ...], tuple[str, ...]]:
    """Like `judge_files`, but a file that lacks the top of the models' band gets only its name."""
    if not isinstance(models.recognizer, MixtureRecognizer):
        return judge_files(files, scorers, verdict, channel, jobs)
    front_end = models.recognizer.front_end
    centres_hz = _centres_hz(front_end)
    top = centres_hz > _ABOVE_TELEPHONES_HZ
    # Compensated cepstra have lost their mean, and with it what would show the band.
    if front_end.cms or front_end.rasta or not (top.any() and _kept(centres_hz).any()):
        return judge_files(files, scorers, verdict, channel, jobs)
    contrast = _kept(centres_hz) / _kept(centres_hz).sum() - top / top.sum()
    to_db = 10 / np.log(10) * contrast @ filterbank.cosines(len(centres_hz))
    means = np.array([mixture.centre for mixture in _mixtures(models)])
    falls_db = means[:, : len(to_db)] @ to_db
    (extractor, score, _), *others = scorers
    watching = Scorer(extractor, partial(_with_fall, score, to_db))
    # Some of the speakers may have been enrolled by telephone themselves.
    most_db = float(max(falls_db.mean() + _EMPTY_DB, falls_db.max() + _EMPTY_DB / 2))
    if_wide = partial(_if_wideband, verdict, most_db)
    return judge_files(files, [watching, *others], if_wide, channel, jobs)


def _mixtures(models: SpeakerModels) -> list[Gmm]:
    if isinstance(models.recognizer, UbmRecognizer) and (shared := models.recognizer.background):
        return [replace(shared, means=voice.model) for voice in models.voices]
    return [voice.model for voice in models.voices]


def in_telephone_band(models: SpeakerModels) -> Scorer:
    """Scoring by each speaker's mixture, with all other filters integrated out.

    The covariances are cut back to their diagonals, so models enrolled in the band do better.
    """
    wide = models.recognizer.front_end
    narrow = wide.within(TELEPHONE_BAND_HZ)
    kept = _kept(_centres_hz(wide))
    block = filterbank.cosines(len(kept))[kept].T @ filterbank.cosines(int(kept.sum()))
    streams = np.kron(np.eye(1 + wide.deltas), block)
    mapping = np.zeros((wide.width, narrow.width), np.float32)
    mapping[: streams.shape[0], : streams.shape[1]] = streams
    if wide.pitch:
        mapping[-1, -1] = 1
    mixtures = [
        Gmm(mixture.weights, mixture.means @ mapping, mixture.variances @ mapping**2)
        for mixture in _mixtures(models)
    ]
    return Scorer(narrow, partial(mean_log_likelihoods, mixtures))


def _centres_hz(front_end: FrontEnd) -> Features:
    band_hz = front_end.band_hz or (0, filterbank.TOP_HZ)
    return filterbank.centres_hz(band_hz).astype(np.float32)


def _kept(centres_hz: Features) -> NDArray[np.bool_]:
    return (centres_hz >= TELEPHONE_BAND_HZ[0]) & (centres_hz <= TELEPHONE_BAND_HZ[1])


def _with_fall(
    score: Callable[[Sequence[Features]], Scores], to_db: Features, tests: Sequence[Features]
) -> Scores:
    """The scores, and in a last column the mean fall from the telephone band to the top."""
    falls_db = [test[:, : len(to_db)].mean(axis=0) @ to_db for test in tests]
    return np.column_stack([score(tests), np.array(falls_db, np.float32)])


def _if_wideband(
    verdict: Callable[..., R], most_db: float, file: str, means: MeanScores, *others: MeanScores
) -> R | str:
    if means.row[0, -1] > most_db:
        return file
    return verdict(file, MeanScores(means.row[:, :-1], means.frames), *others)
