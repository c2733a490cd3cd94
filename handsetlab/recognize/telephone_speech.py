"""Telephone speech that is stored at a wideband rate, and so reaches models of wideband speech.

The top of its spectrum is empty. Scored there, every speaker is equally far off, and the answer is
chance. Cepstra are a linear map of the log spectrum, so they show this and allow a way round it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import TELEPHONE_BAND_HZ
from handsetlab.recognize import filterbank
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.front_end import FrontEnd
from handsetlab.recognize.gmm import Gmm
from handsetlab.recognize.likelihood import mean_log_likelihoods
from handsetlab.recognize.mixtures import MixtureRecognizer, UbmRecognizer
from handsetlab.recognize.scorers import Scorer

ADVICE = "For telephone speech, enrol with --recognizer robust or --front-end 1997."
_ABOVE_TELEPHONES_HZ = 4300
# Against models of AN4, wideband speech of two corpora falls short there by up to 14 dB, and
# telephone speech by 32 dB or more.
_EMPTY_DB = 23.0


def shortfall_for(recognizer: Any, models: Sequence[Any]) -> Callable[[Features], float] | None:
    """By how many dB a test's top band is weaker than wideband speech's, if that can be told."""
    if not isinstance(recognizer, MixtureRecognizer):
        return None
    front_end = recognizer.front_end
    centres_hz = _centres_hz(front_end)
    kept, top = _kept(centres_hz), centres_hz > _ABOVE_TELEPHONES_HZ
    # Compensated cepstra have lost their mean, and with it what would show the band.
    if front_end.cms or front_end.rasta or not (top.any() and kept.any()):
        return None
    contrast = kept / kept.sum() - top / top.sum()
    to_fall_db = 10 / np.log(10) * contrast @ filterbank.cosines(len(centres_hz))
    means = np.array([mixture.centre for mixture in _mixtures(recognizer, models)])
    falls_db = means[:, : len(to_fall_db)] @ to_fall_db
    # Some of the speakers may have been enrolled by telephone themselves.
    most_db = max(falls_db.mean() + _EMPTY_DB, falls_db.max() + _EMPTY_DB / 2)
    return partial(_shortfall_db, to_fall_db, most_db)


def _shortfall_db(to_fall_db: Features, most_db: float, features: Features) -> float:
    return float(features[:, : len(to_fall_db)].mean(axis=0) @ to_fall_db - most_db)


def _mixtures(recognizer: MixtureRecognizer[Any], models: Sequence[Any]) -> Sequence[Gmm]:
    if isinstance(recognizer, UbmRecognizer) and (shared := recognizer.background):
        return [replace(shared, means=means) for means in models]
    return models


def in_telephone_band(recognizer: MixtureRecognizer[Any], models: Sequence[Any]) -> Scorer:
    """Scoring by each speaker's mixture, with all other filters integrated out.

    The covariances are cut back to their diagonals, so models enrolled in the band do better.
    """
    wide = recognizer.front_end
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
        for mixture in _mixtures(recognizer, models)
    ]
    return Scorer(narrow, partial(mean_log_likelihoods, mixtures))


def _centres_hz(front_end: FrontEnd) -> Features:
    band_hz = front_end.band_hz or (0, filterbank.TOP_HZ)
    return filterbank.centres_hz(band_hz, front_end.mel24).astype(np.float32)


def _kept(centres_hz: Features) -> NDArray[np.bool_]:
    return (centres_hz >= TELEPHONE_BAND_HZ[0]) & (centres_hz <= TELEPHONE_BAND_HZ[1])
