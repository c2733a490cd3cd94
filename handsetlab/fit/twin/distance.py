"""How far what a model made is from the real side, on some frames of each passage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.blocks import RATE_HZ, hats
from handsetlab.fit.twin.frames import BIN_HZ, NEPER_DB, Mask, power, spectra

_LOW_HZ, _HIGH_HZ = 100, 7000
_EDGES = np.linspace(np.log1p(_LOW_HZ / 700), np.log1p(_HIGH_HZ / 700), 32)


def _band_gains() -> Samples:
    """The power gain of a fourth-order Butterworth band pass, run forwards and backwards."""
    low, high, warped = (
        np.tan(np.pi * (hz + 1e-6) / RATE_HZ) for hz in (_LOW_HZ, _HIGH_HZ, BIN_HZ)
    )
    return ((1 + ((warped**2 - low * high) / (warped * (high - low))) ** 8) ** -2).astype(
        np.float32
    )


_IN_BAND = _band_gains()
_BANK = hats(np.log1p(BIN_HZ / 700), _EDGES)[1:-1].T * _IN_BAND[:, None]


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two aligned signals, of which the frames in `rows` count."""

    real: Samples
    made: Samples
    rows: Mask


def errors_db(comparison: Comparison, range_db: float = 45.0) -> tuple[Samples, Samples]:
    """For each cell that counts: its level under the real side's peak, and the model's excess.

    A cell is 32 ms by one of 30 mel bands from 100 to 7,000 Hz. Each side has a floor added,
    `range_db` under the real side's loudest cell, and a cell counts if either is over it.
    """
    real, made = (power(spectra(side)) @ _BANK for side in (comparison.real, comparison.made))
    peak = real.max() + 1e-25
    floor = peak * 10 ** (-range_db / 10)
    counted = (np.maximum(real, made) > floor) & comparison.rows[:, None]
    real, made = real[counted] + floor, made[counted] + floor
    return NEPER_DB * np.log(real / peak), NEPER_DB * np.log(made / real)


def spectrum_db(comparisons: Sequence[Comparison], range_db: float = 45.0) -> float:
    """The RMS error of the mel spectra, level included."""
    errors = np.concatenate([errors_db(comparison, range_db)[1] for comparison in comparisons])
    return float(np.sqrt(np.sum(errors**2) / max(1, len(errors))))


def _energy(samples: Samples, rows: Mask) -> float:
    return float((power(spectra(samples)[rows]) @ _IN_BAND).sum()) + 1e-30


def level_db(comparisons: Sequence[Comparison]) -> float:
    """The mean absolute error of a passage's level."""
    ratios = [_energy(c.made, c.rows) / _energy(c.real, c.rows) for c in comparisons]
    return float(np.mean(np.abs(NEPER_DB * np.log(ratios))))


def waveform_db(comparisons: Sequence[Comparison]) -> float:
    """The energy of the error over that of the real side (the error-to-signal ratio)."""
    error = sum(_energy(c.made - c.real, c.rows) for c in comparisons)
    return float(NEPER_DB * np.log(error / sum(_energy(c.real, c.rows) for c in comparisons)))
