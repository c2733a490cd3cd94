"""Working at another rate: a codec's own, or a higher one that leaves no aliases."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from handsetlab.audio.filter_design import FLAT_SHARE, STOP_DB, WIDE_SHARE, resampler, windowed_band
from handsetlab.audio.filters import Filter, Filtering
from handsetlab.audio.processors import BLOCK_SAMPLES, Pointwise, Processor, Windowed, joined
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import frames
from handsetlab.runtime.limits import MAX_RATE_HZ

# From 8 kHz, this leaves room for harmonics up to the 63rd of any tone.
MAX_FACTOR = 32
_DISTORTION_EDGE_HZ = 600
# In samples at twice the rate: how far the gentle filter reaches, and one row of its matrix.
_REACH, _HOP = 6, 16
# This many samples stay in a core's cache, and are too few for BLAS to start threads.
_RAISED_AT_ONCE = 16384


class AtRate(Processor):
    """Runs `inner` at `inner_hz`, and comes back to `rate_hz` with the input's exact length.

    `before` and `after` are filters at `inner_hz`, which share a pass with the changes of rate.
    """

    def __init__(
        self,
        inner: Processor,
        rate_hz: int,
        inner_hz: int,
        flat_share: float = FLAT_SHARE,
        before: tuple[Filter, ...] = (),
        after: tuple[Filter, ...] = (),
    ) -> None:
        self._there = Filtering(rate_hz, (resampler(rate_hz, inner_hz, flat_share), *before))
        self._back = Filtering(inner_hz, (*after, resampler(inner_hz, rate_hz, flat_share)))
        self._inner, self._received = inner, 0
        self._most = 4 * BLOCK_SAMPLES * rate_hz // inner_hz
        self.latency_s = self._there.latency_s + inner.latency_s + self._back.latency_s

    def process(self, block: Samples, last: bool = False) -> Samples:
        if len(block) > self._most:
            half = len(block) // 2
            return joined([self.process(block[:half]), self.process(block[half:], last)])
        self._received += len(block)
        self._back.length = self._received
        inside = self._there.process(block, last)
        if len(inside) or last:
            inside = self._inner.process(inside, last)
        return self._back.process(inside, last)


def oversampling(
    shape: Callable[[Samples], Samples], rate_hz: int, factor: int, flat_share: float = WIDE_SHARE
) -> Processor:
    """Applies `shape`, which has no memory, at `factor` times the rate, so that it does not alias.

    What lies above `flat_share` of the Nyquist frequency is rolled off, unless `factor` is 1.
    """
    inner_hz = raised_rate_hz(rate_hz, factor)
    if inner_hz == rate_hz:
        return Pointwise(shape)
    ratio, odd = divmod(inner_hz // rate_hz, 2)
    if ratio == 1 or odd:
        return AtRate(Pointwise(shape), rate_hz, inner_hz, flat_share)
    # Only the first doubling needs a steep filter. The rest is quicker without transforms.
    further = Windowed(partial(_shaped, shape, ratio), 2 * rate_hz, 2 * _REACH, 2 * _REACH, _HOP)
    return AtRate(further, rate_hz, 2 * rate_hz, flat_share)


def _shaped(shape: Callable[[Samples], Samples], ratio: int, samples: Samples) -> Samples:
    """`shape` at `ratio` times the rate, for whole hops of a signal that fills half of its band."""
    up, down = _polyphase(ratio)
    rows = frames(np.pad(samples, _REACH), _HOP + 2 * _REACH, _HOP).copy()
    at_once = _RAISED_AT_ONCE // (_HOP * ratio)
    for start in range(0, len(rows), at_once):
        some = rows[start : start + at_once]
        np.matmul(shape((some @ up).ravel()).reshape(len(some), -1), down, out=some)
    rows[1:, _REACH : 2 * _REACH] += rows[:-1, -_REACH:]
    rows[:-1, -2 * _REACH : -_REACH] += rows[1:, :_REACH]
    return rows[:, _REACH:-_REACH].ravel()


@cache
def _polyphase(ratio: int) -> tuple[Samples, Samples]:
    """From a hop with its neighbours to that hop at the higher rate, and from there back."""
    low_pass = windowed_band(0, 0.5, 0.5, STOP_DB, ratio)
    lags = np.arange(_HOP * ratio) - ratio * np.arange(-_REACH, _HOP + _REACH)[:, None]
    taps = np.pad(low_pass.taps, 1).take(lags + low_pass.delay + 1, mode="clip").astype(np.float32)
    return taps * np.float32(ratio), taps.T.copy()


def raised_rate_hz(rate_hz: int, factor: int) -> int:
    return rate_hz * min(factor, MAX_RATE_HZ // rate_hz)


def distortion_share(rate_hz: int) -> float:
    """The flat share for a path that carries only distortion, beside one that keeps the whole band.

    Its slopes are wide enough to hold the path's latency to 9 ms from 8 kHz up.
    """
    return min(WIDE_SHARE, max(FLAT_SHARE, 1 - _DISTORTION_EDGE_HZ / (rate_hz / 2)))
