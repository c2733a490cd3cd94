"""Filters and changes of rate, any number of them applied in one pass over the audio."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio, Samples, require_size
from handsetlab.audio.spectra import frames, irfft, rfft

_BATCH_SAMPLES = 1 << 17
# numpy transforms this many rows at once, in the time of two by themselves.
_LANES = 4


@dataclass(frozen=True, eq=False)
class Filter:
    """FIR taps at `rate_hz`, with time zero at tap `delay`, so that filtering keeps the timing.

    With `out_rate_hz`, the output comes at that rate and has nothing above its Nyquist frequency.
    Filters compare by identity: cache a design, and its spectrum is cached with it.
    """

    taps: NDArray[np.floating]
    delay: int
    rate_hz: int
    out_rate_hz: int | None = None

    @property
    def reach_s(self) -> float:
        """How far the taps extend from time zero, on the longer side."""
        return max(self.delay, len(self.taps) - 1 - self.delay) / self.rate_hz

    def response(
        self, frequencies_hz: Sequence[float] | NDArray[np.floating]
    ) -> NDArray[np.complex128]:
        """The complex gain at a few frequencies."""
        times_s = (np.arange(len(self.taps)) - self.delay) / self.rate_hz
        return np.exp(-2j * np.pi * np.outer(frequencies_hz, times_s)) @ self.taps

    def __call__(self, audio: Audio) -> Audio:
        return apply_filters(audio, (self,))


def resampled_length(length: int, from_hz: int, to_hz: int) -> int:
    """A length, or a sample offset, at another rate: the nearest, with halves rounded up."""
    return (2 * length * to_hz + from_hz) // (2 * from_hz)


def apply_filters(audio: Audio, filters: tuple[Filter, ...], length: int | None = None) -> Audio:
    """Mono audio through all the filters at once, by overlap-save, in bounded working memory.

    `length` overrides the output's length, which by default keeps the duration.
    """
    plan = _plan(audio.rate_hz, filters)
    if length is None:
        length = resampled_length(len(audio.samples), audio.rate_hz, plan.out_rate_hz)
    if len(filters) == 1 and len(filters[0].taps) == 1 and length == len(audio):
        return audio.with_samples(audio.samples * np.float32(filters[0].taps[0]))
    if length > len(audio.samples):
        require_size(length, 1, plan.out_rate_hz)
    hop_in, hop_out = plan.size_in - 2 * plan.margin_in, plan.size_out - 2 * plan.margin_out
    out = np.empty((_row_count(length, hop_out), hop_out), np.float32)
    batch = _LANES * max(1, _BATCH_SAMPLES // (_LANES * max(hop_in, hop_out)))
    bins = plan.size_out // 2 + 1
    for first in range(0, len(out), batch):
        rows = out[first : first + batch]
        start = first * hop_in - plan.margin_in
        span = excerpt(audio.samples, start, start + len(rows) * hop_in + 2 * plan.margin_in)
        spectra = rfft(frames(span, plan.size_in, hop_in))[:, : len(plan.gains)] * plan.gains
        if len(plan.gains) < bins:
            # Handing irfft exactly its own number of bins keeps it on its vectorised path.
            spectra = np.hstack([spectra, np.zeros((len(rows), bins - len(plan.gains)), "c8")])
        rows[:] = irfft(spectra, plan.size_out)[:, plan.margin_out : plan.margin_out + hop_out]
    return Audio.unchecked(out.reshape(-1)[:length], plan.out_rate_hz)


def _row_count(length: int, hop: int) -> int:
    """Enough blocks, and spare ones where transforming them would save time."""
    rows = -(-length // hop)
    return rows + -rows % _LANES if rows % _LANES > 1 else rows


def excerpt(samples: Samples, start: int, stop: int) -> Samples:
    """`samples[start:stop]`, with zeros wherever that lies outside them."""
    if start >= 0 and stop <= len(samples):
        return samples[start:stop]
    padded = np.empty(stop - start, samples.dtype)
    inside, before = samples[max(0, start) : max(0, stop)], max(0, -start)
    padded[:before] = 0
    padded[before : before + len(inside)] = inside
    padded[before + len(inside) :] = 0
    return padded


@dataclass(frozen=True)
class _Plan:
    size_in: int
    size_out: int
    margin_in: int
    margin_out: int
    out_rate_hz: int
    gains: NDArray[np.complex64]


@lru_cache(maxsize=64)
def _plan(rate_hz: int, filters: tuple[Filter, ...]) -> _Plan:
    path_hz = [rate_hz, *(each.out_rate_hz for each in filters if each.out_rate_hz)]
    # Blocks are whole numbers of ticks, the shortest time that is whole samples at every rate.
    ticks_per_s = math.gcd(*path_hz, *(each.rate_hz for each in filters))
    margin = math.ceil(sum(each.reach_s for each in filters) * ticks_per_s)
    block = 1 << math.ceil(math.log2(max(5 * margin, 1024 * ticks_per_s / max(path_hz), 1)))
    tick_in, tick_out = rate_hz // ticks_per_s, path_hz[-1] // ticks_per_s
    bins = block * min(path_hz) // ticks_per_s // 2 + 1
    gains = np.full(bins, math.sqrt(tick_out / tick_in), np.complex64)
    for each in filters:
        spectrum = _spectrum(each, block * each.rate_hz // ticks_per_s)[:bins]
        gains = gains[: len(spectrum)] * spectrum[: len(gains)]
    sizes = block * tick_in, block * tick_out, margin * tick_in, margin * tick_out
    return _Plan(*sizes, path_hz[-1], gains)


@lru_cache(maxsize=64)
def _spectrum(design: Filter, size: int) -> NDArray[np.complex64]:
    wrapped = np.zeros(size)
    wrapped[: len(design.taps) - design.delay] = design.taps[design.delay :]
    wrapped[size - design.delay :] = design.taps[: design.delay]
    return np.fft.rfft(wrapped).astype(np.complex64)
