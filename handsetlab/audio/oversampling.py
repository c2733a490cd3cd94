"""Working at another rate: a codec's own, or a higher one that leaves no aliases."""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise

from handsetlab.audio.filter_design import FLAT_SHARE, STOP_DB, WIDE_SHARE, resampler, windowed_band
from handsetlab.audio.filters import Filter, Filtering, excerpt
from handsetlab.audio.polyphase import Polyphase
from handsetlab.audio.processors import BLOCK_SAMPLES, Pointwise, Processor, Windowed, joined
from handsetlab.audio.signal import Samples
from handsetlab.runtime.limits import MAX_RATE_HZ

# From 8 kHz, this leaves room for harmonics up to the 63rd of any tone.
MAX_FACTOR = 32
_DISTORTION_EDGE_HZ = 600
# In samples at twice the rate: how far the gentle filter reaches.
_REACH = 6
# This many samples stay in a core's cache.
_RAISED_AT_ONCE = 1 << 15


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
    further = Windowed(partial(_shaped, shape, ratio), 2 * rate_hz, 2 * _REACH, 2 * _REACH)
    return AtRate(further, rate_hz, 2 * rate_hz, flat_share)


def _shaped(shape: Callable[[Samples], Samples], ratio: int, samples: Samples) -> Samples:
    """`shape` at `ratio` times the rate, for a signal that fills half of its band."""
    up, down = _gentle_changes(ratio)

    def raised(start: int, stop: int) -> Samples:
        return shape(up(partial(excerpt, samples), start, stop))

    cuts = [*range(0, len(samples), _RAISED_AT_ONCE // ratio), len(samples)]
    return joined([down(raised, start, stop) for start, stop in pairwise(cuts)])


@cache
def _gentle_changes(ratio: int) -> tuple[Polyphase, Polyphase]:
    """Up by `ratio` and down again, with rates in units of the lower."""
    low_pass = windowed_band(0, 0.5, 0.5, STOP_DB, ratio)
    change = partial(Polyphase, low_pass.taps, low_pass.delay, ratio)
    return change(1, ratio), change(ratio, 1)


def raised_rate_hz(rate_hz: int, factor: int) -> int:
    return rate_hz * min(factor, MAX_RATE_HZ // rate_hz)


def distortion_share(rate_hz: int) -> float:
    """The flat share for a path that carries only distortion, beside one that keeps the whole band.

    Its slopes are wide enough to hold the path's latency to 9 ms from 8 kHz up.
    """
    return min(WIDE_SHARE, max(FLAT_SHARE, 1 - _DISTORTION_EDGE_HZ / (rate_hz / 2)))
