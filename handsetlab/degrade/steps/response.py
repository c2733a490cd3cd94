"""Frequency responses: the standard telephone curves, tables of points, and their pass bands."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filter_design import from_gains, gain_grid_hz
from handsetlab.audio.filters import Filter
from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Band
from handsetlab.degrade.parts.sources import read_once
from handsetlab.degrade.step import Draw, LinearStep
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import UsageError, concerning, unknown
from handsetlab.runtime.tables import read_table

Modes = tuple[tuple[float, ...], ...]

# Few enough that the random curve is as smooth as a line's, with no peaks like a formant's.
RIPPLE_TERMS = 4
MAX_GAIN_DB = 120
# No sound is this loud, so a larger figure is a frequency in the wrong column.
_MAX_LEVEL_DB = 200
# A curve that peaks beyond these is a measured level, such as dB SPL, and no gain. Speech at its
# usual level would clip, or be lost in 16 bits.
_LARGEST_GAIN_DB = 30
_LARGEST_GAIN_IN_LEVEL_UNITS_DB = 12
_LEVEL_UNITS = ("spl", "dbfs", "dbv", "dbu", "dbm", "pa")
# A bare unit says least, since deviations and noise floors are in dB too.
_COLUMNS = {
    "frequency": ("freq", "f", "hz"),
    "gain": (
        *("response", "magnitude", "mag", "loss", "attenuation", "level", "spl", "mean"),
        *("raw", "amplitude", "db", "dbfs", "dbv", "dbu", "dbr", "dbspl"),
    ),
}

Points = tuple[tuple[float, float], ...]

# ITU-T P.48 and P.830 Annex D, as tabulated in the manual of the ITU-T Software Tool Library.
# fmt: off
_IRS_HZ = (100, 125, 160, 200, 250, 300, 315, 400, 500, 600, 630, 800,
           1000, 1250, 1600, 2000, 2500, 3000, 3150, 3500, 4000, 5000, 6300, 8000)
_IRS_DB = {
    "irs-send": (-45.8, -36.1, -25.6, -19.2, -14.3, -11.3, -10.8, -8.4, -6.9, -6.3, -6.1, -4.9,
                 -3.7, -2.3, -0.6, 0.3, 1.8, 1.5, 1.8, -7.3, -37.2, -52.2, -73.6, -90.0),
    "irs-receive": (-27.2, -18.8, -10.8, -2.7, 2.7, 6.4, 7.2, 9.9, 11.3, 11.8, 11.9, 12.3,
                    12.6, 12.5, 13.0, 13.1, 13.1, 12.5, 12.6, 3.9, -31.6, -54.9, -67.5, -90.0),
    "mirs-send": (-31.7, -24.7, -17.2, -13.3, -10.3, -8.5, -8.3, -7.0, -6.3, -6.0, -5.9, -4.9,
                  -3.7, -2.3, -0.5, 0.1, 1.3, 2.0, 2.1, -0.3, -3.5, -9.0, -23.0, -40.0),
    # The standard stops at 5 kHz; the last two values continue its slope.
    "mirs-receive": (-13.4, -7.4, -2.4, 3.2, 6.7, 9.2, 9.7, 11.3, 11.9, 12.1, 12.1, 12.3,
                     12.6, 12.5, 13.1, 12.9, 12.6, 13.0, 12.9, 10.9, 2.1, -11.7, -26.0, -40.8),
}
# The response of that library's G.712 filter. The point at 4200 Hz keeps the slope under the mask.
_G712: Points = (
    (60, -43.5), (100, -19.4), (150, -5.5), (200, -0.3), (300, -0.2), (1000, -0.2), (3000, -0.1),
    (3400, -0.1), (3600, -2.3), (3800, -8.7), (4000, -16.7), (4200, -30.0), (4600, -72.9),
)
# fmt: on

PROBE_HZ = np.arange(100.0, 7001, 50)
# Our choice: this far down, a line's noise hides what is left of the speech.
_OUT_OF_BAND_DB = 30


@dataclass(frozen=True, kw_only=True)
class Response(LinearStep):
    """Filter by a frequency response, with linear phase.

    The standard curves are `irs-send` and `irs-receive` of ITU-T P.48, `mirs-send` and
    `mirs-receive` of P.830, and `g712`. They are at 0 dB at 1 kHz, and their figures are those of
    the ITU-T Software Tool Library.

    Points are joined by straight lines in dB against log frequency, and the end values hold beyond
    them. The filter is 64 ms long, so detail finer than about 30 Hz is smoothed; use `fir` for
    that. In a file, a column headed as loss is negated. One that could be linear gains, with a peak
    near 1, needs dB in its heading.

    A curve of measured levels, such as an export in dB SPL, gives only its shape and is set to 0 dB
    at 1 kHz. A file counts as one if its peak in the telephone band is more than 30 dB from zero,
    or more than 12 dB where its heading has a unit such as SPL, dBFS or dBV. `points` count as one
    if they peak above +30 dB. For a gain that large, use `gain_db`.
    """

    kind = "response"
    curve: str | None = None
    """The name of a standard curve."""
    file: Path | None = None
    """A table of frequency in Hz and gain in dB."""
    points: Points | None = None
    """Such a table in place, as in `[[300, -6], [1000, 0], [3400, 4]]`."""
    modes: Modes | None = None
    """Ways in which `points` vary from one utterance to the next. Each mode has a number of dB for
    each point, and is added times its own draw from the standard normal distribution."""
    gain_db: Annotated[Strength, Within(-MAX_GAIN_DB, MAX_GAIN_DB)] | None = None
    """A gain that is added to the curve."""
    tilt_db: Annotated[Strength, Within(-24, 24)] | None = None
    """A slope that is added to it, in dB an octave about 1 kHz."""
    variation_db: Annotated[float, Within(0, 20)] = 0.0
    """Adds a smooth random curve for each utterance, with this standard deviation over 300-3400
    Hz."""

    def validate(self) -> None:
        sources = sum(source is not None for source in (self.curve, self.file, self.points))
        adjusted = self.gain_db is not None or self.tilt_db is not None or self.variation_db
        if sources > 1 or not (sources or adjusted):
            raise UsageError("give one of curve, file and points.")
        require_modes_fit(self.points, self.modes)
        if self.curve is not None and self.curve.lower() not in CURVES:
            with concerning("curve"):
                raise unknown("value", self.curve, CURVES)
        if self.points is not None:
            peak_db = max(db for _, db in ordered_points(self.points))
            if len(self.points) == 1 and peak_db > MAX_GAIN_DB:
                raise UsageError(f"the gain is above {MAX_GAIN_DB} dB.")

    def check(self) -> None:
        self._points()

    def _points(self) -> Points:
        if self.file is not None:
            return _read_points(self.file)
        if self.curve is not None:
            return CURVES[self.curve.lower()]
        points = ordered_points(self.points or ((1000, 0),))
        return _relative(points, -math.inf, _LARGEST_GAIN_DB) if len(points) > 1 else points

    def passband_hz(self) -> Band | None:
        return passband(curve_db(self._points(), PROBE_HZ))

    def draw(self, draw: Draw) -> None:
        super().draw(draw)
        if self.variation_db:
            spread_db = self.variation_db * np.sqrt(2 / RIPPLE_TERMS)
            draw["ripple_db"] = draw.rng.normal(0, spread_db, RIPPLE_TERMS).tolist()
        draw_modes(self.modes, draw)

    def design(self, rate_hz: int, draw: Draw) -> Filter:
        gain_db, tilt_db = draw.values.get("gain_db", 0), draw.values.get("tilt_db", 0)
        points = with_modes(self._points(), self.modes, draw)
        return _design(points, rate_hz, gain_db, tilt_db, *draw.values.get("ripple_db", ()))


def require_modes_fit(points: Points | None, modes: Modes | None) -> None:
    if not modes:
        return
    if not points or tuple(points) != ordered_points(points):
        raise UsageError("modes needs points, listed once each and from low frequency to high.")
    for number, mode in enumerate(modes, start=1):
        if len(mode) != len(points):
            raise UsageError(
                f"modes: mode {number} has {len(mode)} numbers, and there are {len(points)} "
                "points. Give one for each point."
            )
        if max(map(abs, mode)) > _LARGEST_GAIN_DB:
            raise UsageError(f"modes: mode {number} varies by more than {_LARGEST_GAIN_DB} dB.")


def draw_modes(modes: Modes | None, draw: Draw) -> None:
    if modes:
        draw["mode_weights"] = draw.stream("modes").standard_normal(len(modes)).tolist()


def with_modes(points: Points, modes: Modes | None, draw: Draw) -> Points:
    """The curve that this utterance has drawn."""
    if not modes:
        return points
    added_db = np.dot(draw["mode_weights"], modes).tolist()
    return tuple((hz, db + more) for (hz, db), more in zip(points, added_db, strict=True))


def curve_db(points: Points, frequencies_hz: NDArray[np.floating]) -> NDArray[np.float64]:
    hz, db = np.transpose(points)
    return np.interp(np.log(np.maximum(frequencies_hz, 1)), np.log(np.maximum(hz, 1)), db)


@lru_cache(maxsize=32)
def _design(
    points: Points, rate_hz: int, gain_db: float, tilt_db: float, *ripple_db: float
) -> Filter:
    base_db, octaves, ripples = _shapes(points, rate_hz)
    gains_db = base_db + gain_db + tilt_db * octaves + np.dot(ripple_db, ripples[: len(ripple_db)])
    if np.ptp(gains_db) == 0:
        return Filter(10 ** (gains_db[:1] / 20), 0, rate_hz)
    return from_gains(np.exp(gains_db * (np.log(10) / 20)), rate_hz)


@lru_cache(maxsize=32)
def _shapes(points: Points, rate_hz: int) -> tuple[NDArray[np.float64], ...]:
    """On the design grid: the curve, octaves from 1 kHz, and the cosines that vary the curve."""
    hz = gain_grid_hz(rate_hz)
    low_hz, high_hz = TELEPHONE_BAND_HZ
    across = np.log(hz.clip(low_hz, high_hz) / low_hz) / np.log(high_hz / low_hz)
    ripples = np.cos(np.pi * np.outer(np.arange(1, RIPPLE_TERMS + 1), across))
    return curve_db(points, hz), np.log2(hz.clip(100, 8000) / 1000), ripples


def ordered_points(points: Points) -> Points:
    ordered = tuple(sorted(set(points)))
    if not ordered:
        raise UsageError("a response needs points.")
    for (hz, _), (next_hz, _) in pairwise(ordered):
        if hz == next_hz:
            raise UsageError(
                f"{hz:g} Hz is listed twice. Give one curve, with one gain for each frequency."
            )
    if ordered[0][0] < 0 or (len(ordered) > 1 and ordered[-1][0] < 100):
        raise UsageError("frequencies come first and are in Hz, not kHz; gains in dB come second.")
    if max(db for _, db in ordered) > _MAX_LEVEL_DB:
        raise UsageError(f"a gain is above {_MAX_LEVEL_DB} dB. Are Hz and dB the wrong way round?")
    return ordered


@lru_cache(maxsize=32)
def _relative(points: Points, least_db: float, most_db: float) -> Points:
    """The curve at 0 dB about 1 kHz, unless its peak in the telephone band is a likely gain."""
    if least_db <= curve_db(points, np.geomspace(*TELEPHONE_BAND_HZ, 200)).max() <= most_db:
        return points
    near_db = curve_db(points, np.geomspace(800, 1250, 21))
    # A room may have a notch at 1 kHz itself.
    reference_db = float(max(near_db[len(near_db) // 2], np.median(near_db)))
    return tuple((hz, db - reference_db) for hz, db in points)


@read_once
def _read_points(path: Path) -> Points:
    rows = read_table(path, _COLUMNS, numeric=True)
    heading = rows[0].headings.get("gain", "").lower()
    if "linear" in heading or re.search(r"[(\[] *(lin|[mu]?(pa|v)(/\w+)?|%) *[)\]]", heading):
        raise UsageError(f"{path}: the column '{heading}' must be in dB.")
    if "noise" in heading or "deviation" in heading:
        raise UsageError(f"{path}: '{heading}' is no response. Head the column to use with gain.")
    sign = -1 if "loss" in heading or "atten" in heading else 1
    points = tuple((row.number("frequency"), sign * row.number("gain")) for row in rows)
    gains = [gain for _, gain in points]
    if heading and "db" not in heading and min(gains) >= 0 and 0.5 <= max(gains) <= 1.5:
        raise UsageError(
            f"{path}: '{heading}' has no unit, and its values look like linear gains. Give "
            "20 log10 of each, or if they are in dB, add (dB) to the heading."
        )
    in_level_units = re.search(rf"({'|'.join(_LEVEL_UNITS)})\b", heading)
    largest_db = _LARGEST_GAIN_IN_LEVEL_UNITS_DB if in_level_units else _LARGEST_GAIN_DB
    with concerning(path):
        return _relative(ordered_points(points), -largest_db, largest_db)


def _relative_to_1_khz(points: Sequence[tuple[float, float]]) -> Points:
    reference_db = dict(points)[1000]
    return tuple((hz, db - reference_db) for hz, db in points)


CURVES: dict[str, Points] = {
    name: _relative_to_1_khz(list(zip(_IRS_HZ, gains_db, strict=True)))
    for name, gains_db in _IRS_DB.items()
} | {"g712": _relative_to_1_khz(_G712)}


def passband(gains_db: NDArray[np.floating]) -> Band | None:
    """From gains at PROBE_HZ: the span within 30 dB of the peak, or None if that is all of it."""
    inside = PROBE_HZ[gains_db >= gains_db.max() - _OUT_OF_BAND_DB]
    band = float(inside[0]), float(inside[-1])
    return None if band == (PROBE_HZ[0], PROBE_HZ[-1]) else band
