"""A compiled exponential, four times as fast as numpy's on processors without AVX-512.

Importing this compiles it, which takes most of a second. Only large studies earn that back.
"""

import numba
import numpy as np

from handsetlab.recognize.filterbank import Features

_MOST = np.float32(87)
_PER_LOG_2 = np.float32(1 / np.log(2))
# The log of 2 in two parts, so that its multiples are exact in float32.
_LOG_2_HIGH, _LOG_2_LOW = np.float32(0.693359375), np.float32(np.log(2) - 0.693359375)
# The minimax polynomial for exp within half an octave of 1, highest power first.
_TERMS = tuple(
    map(np.float32, (0.0082976493, 0.041915384, 0.16667575, 0.49998895, 0.99999969, 1.0000001))
)


@numba.njit("void(float32[::1], float64)", fastmath={"contract", "nnan", "nsz"})  # type: ignore[untyped-decorator]
def exponentiate(logs: Features, least: float) -> None:
    """Replace logs by their exponentials, after holding them between `least` and 87."""
    floor = np.float32(least)
    for at in range(len(logs)):
        log = min(max(logs[at], floor), _MOST)
        octaves = np.rint(log * _PER_LOG_2)
        rest = log - octaves * _LOG_2_HIGH - octaves * _LOG_2_LOW
        a, b, c, d, e, f = _TERMS
        near_one = ((((a * rest + b) * rest + c) * rest + d) * rest + e) * rest + f
        logs[at] = near_one * np.int32((np.int32(octaves) + 127) << 23).view(np.float32)
