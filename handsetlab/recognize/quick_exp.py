"""A compiled sum of exponentials, six times as fast as numpy's to the same precision.

Importing numba takes half a second, and the first import compiles this, which takes as long again.
Only large studies earn that back.
"""

from contextlib import suppress

import numba
import numpy as np

from handsetlab.recognize.filterbank import Features

# Within these, a power of two is a normal float32.
_LEAST, _MOST = np.float32(-125), np.float32(126)
# The minimax polynomial for 2^x within half an octave of 1, highest power first.
_TERMS = tuple(
    np.float32(term * np.log(2) ** (5 - at))
    for at, term in enumerate(
        (0.0082976493, 0.041915384, 0.16667575, 0.49998895, 0.99999969, 1.0000001)
    )
)


@numba.njit(fastmath={"contract", "nnan", "nsz"}, nogil=True)  # type: ignore[untyped-decorator]
def sum_powers(octaves: Features, sums: Features) -> None:
    """Put in `sums` (models, frames) the sum of 2 to the `octaves` (models, components, frames)."""
    a, b, c, d, e, f = _TERMS
    for model in range(len(sums)):
        total = sums[model]
        total[:] = 0
        for component in range(octaves.shape[1]):
            row = octaves[model, component]
            for frame in range(len(total)):
                log = min(max(row[frame], _LEAST), _MOST)
                whole = np.rint(log)
                rest = log - whole
                near_one = ((((a * rest + b) * rest + c) * rest + d) * rest + e) * rest + f
                total[frame] += near_one * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


# numba refuses to cache where it finds no folder that it may write in.
with suppress(RuntimeError):
    sum_powers.enable_caching()
sum_powers.compile("void(float32[:, :, ::1], float32[:, ::1])")
