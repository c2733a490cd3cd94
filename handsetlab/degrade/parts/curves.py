"""The standard telephone frequency responses, as points of Hz and dB."""

from collections.abc import Sequence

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


def _relative_to_1_khz(points: Sequence[tuple[float, float]]) -> Points:
    reference_db = dict(points)[1000]
    return tuple((hz, db - reference_db) for hz, db in points)


CURVES: dict[str, Points] = {
    name: _relative_to_1_khz(list(zip(_IRS_HZ, gains_db, strict=True)))
    for name, gains_db in _IRS_DB.items()
} | {"g712": _relative_to_1_khz(_G712)}
