"""Fitting a detector's own settings, whose effect is found by trying a small change in each."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.handset import Handset
from handsetlab.degrade.twin.parts import LEVELS_DB, SIDECHAIN_HZ, LevelDetector, Values
from handsetlab.measure.twin.blocks import Block
from handsetlab.measure.twin.frames import Spectra
from handsetlab.measure.twin.slopes import Slopes

_TIMINGS = 5
_SIZE = _TIMINGS + len(SIDECHAIN_HZ) - 1
_NUDGE = 0.03


def nudged(detector: LevelDetector, step: Values) -> LevelDetector:
    """A detector with its times and exponent scaled, and its lead and sidechain shifted."""
    attack, release, smooth, exponent = np.exp(np.clip(step[:4], -1, 1)).tolist()
    sidechain_db = np.add(detector.sidechain_db, 8 * np.insert(step[5:], 2, 0))
    return LevelDetector(
        attack_ms=min(max(detector.attack_ms * attack, 0.2), 3000),
        release_ms=min(max(detector.release_ms * release, 0.2), 5000),
        smooth_ms=min(max(detector.smooth_ms * smooth, 0.3), 60),
        exponent=min(max(detector.exponent * exponent, 0.1), 4),
        lead_ms=min(max(detector.lead_ms + 3 * float(step[4]), -30), 60),
        sidechain_db=tuple(np.clip(sidechain_db, -30, 20).tolist()),
    )


@lru_cache(maxsize=4)
def _neighbours(detector: LevelDetector) -> list[LevelDetector]:
    return [nudged(detector, step) for step in _NUDGE * np.eye(_SIZE)]


def _shifts_db(detector: LevelDetector, given: Samples, level_db: Values) -> Values:
    powers = detector.powers(given)
    tried = [
        other.follow(powers if index < _TIMINGS else other.powers(given))
        for index, other in enumerate(_neighbours(detector))
    ]
    return (np.array(tried) - level_db) / _NUDGE


@dataclass(frozen=True)
class Ballistics(Block):
    detector: int

    def columns(self, slopes: Slopes) -> Spectra:
        detector, level_db = (
            slopes.handset.detectors[self.detector],
            slopes.trace.levels_db[self.detector],
        )
        if self not in slopes.shared:
            slopes.shared[self] = _shifts_db(detector, slopes.trace.given, level_db)
        shifts_db, framed_db = (
            slopes.framed_ticks(slopes.shared[self]),
            slopes.framed_ticks(level_db),
        )
        columns = np.zeros((_SIZE, *slopes.predicted.shape), np.complex64)
        for row, table in enumerate(slopes.handset.tables[:, self.detector]):
            if table.any():
                above, below = (np.interp(framed_db + by, LEVELS_DB, table) for by in (0.5, -0.5))
                columns += slopes.by_tick(row, shifts_db * (above - below).astype(np.float32))
        return columns

    def moved(self, handset: Handset, step: Values) -> Handset:
        detectors = list(handset.detectors)
        detectors[self.detector] = nudged(detectors[self.detector], step)
        return replace(handset, detectors=tuple(detectors))

    def prior(self, handset: Handset) -> tuple[Values, Values]:
        return 4 * np.eye(_SIZE), np.zeros(_SIZE)
