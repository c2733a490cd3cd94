"""The hyperbolic tangent, which soft limiters spend most of their time in."""

from functools import cache

import numpy as np
from numpy.lib.introspect import opt_func_info

from handsetlab.audio.signal import Samples

# Up to this reach, tanh(x) / x is c + a1 / (x^2 + b1) + a2 / (x^2 + b2) to within 8e-8.
_REACH = 2.0
_C, _A1, _B1, _A2, _B2 = 0.0631614687, 2.00107237, 2.46778368, 3.34280348, 26.5385899


def tanh(samples: Samples, gain: float) -> Samples:
    """tanh(gain * samples), to float32 rounding."""
    if _numpy_is_quick():
        driven = samples * np.float32(gain)
        return np.tanh(driven, out=driven)
    return rational_tanh(samples, gain)


@cache
def _numpy_is_quick() -> bool:
    """With AVX-512, numpy's takes half the time of ours. With AVX2, it takes twice the time."""
    loops = opt_func_info("^tanh$", "float32").get("tanh", {}).values()
    return any(loop["current"].startswith(("AVX512", "X86_V4")) for loop in loops)


def rational_tanh(samples: Samples, gain: float) -> Samples:
    squares = np.square(samples)
    if not squares.max(initial=0) <= (_REACH / gain) ** 2:
        return np.tanh(np.multiply(samples, gain, out=squares), out=squares)
    first = squares + _B1 / gain**2
    np.divide(_A1 / gain, first, out=first)
    squares += _B2 / gain**2
    ratio = np.divide(_A2 / gain, squares, out=squares)
    ratio += _C * gain
    ratio += first
    ratio *= samples
    return ratio
