"""Sorting calls into kinds, such as quiet landlines and noisy mobiles."""

import numpy as np
from numpy.typing import NDArray

from handsetlab.degrade.twin.blocks import Values
from handsetlab.fit.calls.excerpts import Sample
from handsetlab.fit.calls.profiles import centres_hz

MOST_KINDS = 4
_LEAST_CALLERS, _LEAST_SHARE = 3, 0.08
# Below this, a spectrum tells men from women more than one line from another.
_ABOVE_PITCH_HZ = 250
# Voices on one line fall into groups about 2.8 dB apart on this scale.
_WIDE_GAP_DB = 3.2
# Halving a normal distribution leaves 2.7 of its halves' deviations between their means.
_CLEAR_GAP = 5.0


def kinds_of(calls: Sample) -> list[Sample]:
    """The calls, halved again and again by 2-means while that parts them widely or clearly."""
    kinds = [calls]
    while len(kinds) < MOST_KINDS:
        splits = []
        for kind in kinds:
            side, gap_db, clarity = _halved(_features(kind))
            parts = [kind.where(side), kind.where(~side)]
            least_db = _WIDE_GAP_DB / 2 if clarity > _CLEAR_GAP else _WIDE_GAP_DB
            if gap_db > least_db and all(
                part.speaker_count >= _LEAST_CALLERS
                and len(part.excerpts) >= _LEAST_SHARE * len(calls.excerpts)
                for part in parts
            ):
                splits.append((gap_db**2 * side.var() * len(side), kind, parts))
        if not splits:
            break
        _, whole, parts = max(splits, key=lambda split: split[0])
        kinds = [kind for kind in kinds if kind is not whole] + parts
    return sorted(kinds, key=lambda kind: -len(kind.excerpts))


def surely_several(calls: Sample, clean: Sample) -> bool:
    """Whether the calls part more than speakers' own rooms and microphones would make them."""
    (_, gap_db, clarity), (_, own_db, _) = (_halved(_features(side)) for side in (calls, clean))
    return clarity > _CLEAR_GAP or gap_db**2 - own_db**2 > _WIDE_GAP_DB**2


def _features(sample: Sample) -> Values:
    """Scaled so that a distance is the RMS of the two spectra's and half the pause level's."""
    profiles, used = sample.profiles, centres_hz(sample.rate_hz) > _ABOVE_PITCH_HZ
    spectra = np.hstack([profiles.speech_db[:, used], profiles.pause_db[:, used]])
    return np.hstack([spectra / np.sqrt(used.sum()), profiles.pause_dbov[:, None] / 2]) / np.sqrt(3)


def _halved(features: Values) -> tuple[NDArray[np.bool_], float, float]:
    """Which side each row is on; the gap between the means, in dB and in the sides' deviations."""
    centred = features - features.mean(axis=0)
    direction = np.linalg.svd(centred, full_matrices=False)[2][0]
    side = centred @ direction > 0
    for _ in range(10):
        if side.all() or not side.any():
            return side, 0.0, 0.0
        first, second = centred[side].mean(axis=0), centred[~side].mean(axis=0)
        gap = float(np.linalg.norm(first - second))
        along = (centred - (first + second) / 2) @ (first - second) / gap
        side = along > 0
    return side, gap, gap / (float(np.abs(along).std()) + 1e-9)
