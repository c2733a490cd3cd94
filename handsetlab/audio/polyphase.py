"""A short filter, with any change of rate, as matrix products."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Samples

Source = Callable[[int, int], Samples]
"""A signal: it gives its samples from one index up to another, as contiguous float32."""

# The outputs of one row of a product: the widest vector of float32 that processors have.
_COLUMNS = 16
# OpenBLAS does a product of up to this many multiplications on the caller's thread.
_ONE_THREAD = 1 << 18
# Rates with no small common multiple would need more coefficients than stay in a core's cache.
_MOST_COEFFICIENTS = 1 << 17


class Polyphase:
    """FIR taps at `taps_hz`, with time zero at tap `delay`, from `in_hz` to `out_hz`.

    The output at time t is the sum of x(s) h(t - s) over the inputs' times s. The lags t - s repeat
    with a period, so each run of 16 outputs is a window of the input times one of a few matrices
    (Crochiere and Rabiner, Multirate Digital Signal Processing, chapter 3). BLAS reads the windows
    where they lie. They overlap, which its rows may not, so they are dealt into several products.
    """

    def __init__(
        self, taps: NDArray[np.floating], delay: int, taps_hz: int, in_hz: int, out_hz: int
    ) -> None:
        self._taps, self._delay, self._rates_hz = taps, delay, (taps_hz, in_hz, out_hz)
        self._period_out = math.lcm(out_hz // math.gcd(in_hz, out_hz), _COLUMNS)
        self._period_in = self._period_out * in_hz // out_hz
        self._runs = self._period_out // _COLUMNS
        # Windows start a whole number of samples apart, and are wider by what that leaves over.
        self._step, drift = divmod(self._period_in, self._runs)
        self._behind = (len(taps) - 1 - delay) * in_hz // taps_hz
        ahead = -(-delay * in_hz // taps_hz) + -(-(_COLUMNS - 1) * in_hz // out_hz)
        self._width = self._behind + 1 + ahead + drift
        self._fineness = math.lcm(*self._rates_hz) // taps_hz
        coefficients = max(self._period_out * self._width, len(taps) * self._fineness)
        self.cost = self._width * out_hz if coefficients <= _MOST_COEFFICIENTS else math.inf
        """The multiplications for each second of audio."""

    def __call__(self, source: Source, start: int, stop: int) -> Samples:
        """The outputs from `start` up to `stop`."""
        first, skipped = divmod(start, self._period_out)
        dealt = -(-self._width // self._period_in)
        needed = -(-(skipped + stop - start) // (dealt * self._period_out))
        batches = -(-needed // max(1, _ONE_THREAD // (self._width * _COLUMNS)))
        rows, row_in = -(-needed // batches), dealt * self._period_in
        begin = first * self._period_in - self._behind
        span = source(begin, begin + batches * rows * row_in + self._width)
        windows: Samples = np.ndarray(
            (batches, dealt, self._runs, rows, self._width),
            np.float32,
            span,
            strides=(4 * rows * row_in, 4 * self._period_in, 4 * self._step, 4 * row_in, 4),
        )
        out = np.empty((batches, rows, dealt, self._runs, _COLUMNS), np.float32)
        np.matmul(windows, self._matrices, out=out.transpose(0, 2, 3, 1, 4))
        return out.ravel()[skipped : skipped + stop - start]

    @cached_property
    def _matrices(self) -> Samples:
        """h(t - s), shaped (runs in a period, inputs in a window, outputs in a run)."""
        taps_hz, in_hz, out_hz = self._rates_hz
        fine_hz, runs = taps_hz * self._fineness, np.arange(self._runs)[:, None, None]
        inputs = runs * self._step + np.arange(self._width)[:, None] - self._behind
        outputs = runs * _COLUMNS + np.arange(_COLUMNS)
        lags = outputs * (fine_hz // out_hz) - inputs * (fine_hz // in_hz)
        padded = np.concatenate([[0], _interpolated(self._taps, self._fineness), [0]])
        response = padded.take(lags + self._delay * self._fineness + 1, mode="clip")
        return (response * (taps_hz / in_hz)).astype(np.float32)


def _interpolated(taps: NDArray[np.floating], factor: int) -> NDArray[np.floating]:
    """A low-pass filter at `factor` times its rate, from its first tap to its last."""
    if factor == 1:
        return taps
    size = 1 << len(taps).bit_length()
    fine = np.fft.irfft(np.fft.rfft(taps, size), size * factor) * factor
    return fine[: (len(taps) - 1) * factor + 1]
