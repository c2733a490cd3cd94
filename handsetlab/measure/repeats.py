"""Repeated readings of one signal, merged into their mean and spread."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from handsetlab.measure.results import (
    HarmonicCurve,
    MeasuredResponse,
    ToneReading,
    TwoTone,
    rounded,
)


def merge_tones(takes: Sequence[ToneReading]) -> ToneReading:
    fundamentals_db = [take.fundamental_db for take in takes]
    return replace(
        takes[0],
        fundamental_db=_mean(fundamentals_db),
        harmonics_db=_means([take.harmonics_db for take in takes]),
        at_floor=_mostly([take.at_floor for take in takes]),
        resolved=_mostly([take.resolved or [] for take in takes]),
        noise_floor_db=_mean([take.noise_floor_db for take in takes]),
        thd_pct=float(np.mean([take.thd_pct for take in takes])),
        takes=len(takes),
        spread_db=round(float(np.ptp(fundamentals_db)), 3) if len(takes) > 1 else None,
    )


def merge_responses(takes: Sequence[MeasuredResponse]) -> MeasuredResponse:
    """The spread is the median, over frequency, of the range of the takes."""
    gains_db = _stacked([take.gain_db for take in takes])
    return replace(
        takes[0],
        frequency_hz=takes[0].frequency_hz[: gains_db.shape[1]],
        gain_db=rounded(gains_db.mean(axis=0)),
        noise_db=_means([take.noise_db for take in takes]),
        takes=len(takes),
        spread_db=round(float(np.median(np.ptp(gains_db, 0))), 3) if len(takes) > 1 else None,
    )


def merge_curves(takes: Sequence[HarmonicCurve]) -> HarmonicCurve:
    level_db = _means([take.level_db for take in takes])
    return replace(
        takes[0],
        frequency_hz=takes[0].frequency_hz[: len(level_db)],
        level_db=level_db,
        at_floor=_mostly([take.at_floor for take in takes]),
        resolved=_mostly([take.resolved or [] for take in takes]),
    )


def merge_two_tones(takes: Sequence[TwoTone]) -> TwoTone:
    levels_db = _means([[product.level_db for product in take.products] for take in takes])
    at_floor = _mostly([[product.at_floor for product in take.products] for take in takes])
    resolved = _mostly([[bool(product.resolved) for product in take.products] for take in takes])
    return replace(
        takes[0],
        fundamentals_db=_means([take.fundamentals_db for take in takes]),
        products=[
            replace(product, level_db=level_db, at_floor=low, resolved=clear)
            for product, level_db, low, clear in zip(
                takes[0].products, levels_db, at_floor, resolved, strict=False
            )
        ],
        noise_floor_db=_mean([take.noise_floor_db for take in takes]),
    )


def _stacked(rows: Sequence[Sequence[float]]) -> NDArray[np.float64]:
    """Takes at different rates reach different frequencies; what all of them hold is kept."""
    count = min(map(len, rows))
    return np.array([row[:count] for row in rows], float)


def _mean(values: Sequence[float]) -> float:
    return round(float(np.mean(values)), 3)


def _means(rows: Sequence[Sequence[float]]) -> list[float]:
    return rounded(_stacked(rows).mean(axis=0))


def _mostly(rows: Sequence[Sequence[bool]]) -> list[bool]:
    return (_stacked(rows).mean(axis=0) >= 0.5).tolist()
