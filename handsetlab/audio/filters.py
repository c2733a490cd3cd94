"""Filters and changes of rate, any number of them applied together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import DTypeLike, NDArray

from handsetlab.audio.polyphase import Polyphase, Source
from handsetlab.audio.processors import NO_SAMPLES, Divisible, Fifo, Parallel, Processor
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import fast_size, frames, irfft, rfft

# numpy transforms this many rows at once, in the time of under two by themselves.
LANES = 4
# What a row that fills no set of lanes costs, against one that does.
_LONE_ROW_COST = 2.5
# Transforms cost as much as this many multiplications in BLAS for each sample in or out. That is
# about 100 with AVX2 and 170 with AVX-512.
_TRANSFORM_COST = 120
# The usual packet of a call.
_LIVE_BLOCK_S = 0.02


@dataclass(frozen=True, eq=False)
class Filter:
    """FIR taps at `rate_hz`, with time zero at tap `delay`, so that filtering keeps the timing.

    With `out_rate_hz`, the output comes at that rate, and the taps must stop what would alias.
    Filters compare by identity: cache a design, and its spectrum is cached with it.
    """

    taps: NDArray[np.floating]
    delay: int
    rate_hz: int
    out_rate_hz: int | None = None
    first_stage: "Filter | None" = None
    """A short filter to a lower rate, which changes nothing that this one passes."""

    @property
    def tail_s(self) -> float:
        """How far the taps extend after time zero."""
        return (len(self.taps) - 1 - self.delay) / self.rate_hz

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


class Filtering(Divisible):
    """Audio at `rate_hz` through all the filters, as if they were one.

    Short filters at the start are matrix products, and the rest share one pass of transforms,
    whichever costs less. The latency is that of the taps before time zero.
    """

    length: int | None = None
    """Set before the last block, it overrides the output's length."""

    def __init__(self, rate_hz: int, filters: tuple[Filter, ...]) -> None:
        self._cascade, self._passes = _cascade(rate_hz, filters), _passes(rate_hz, filters)
        self.out_rate_hz, self.latency_s = self._cascade.out_rate_hz, self._cascade.latency_s
        self._held = NO_SAMPLES
        self._received = self._emitted = 0

    def work_for(self, block: Samples, last: bool) -> Callable[[], Samples]:
        cascade, earlier = self._cascade, self._held
        if cascade.gain is not None:
            return partial(np.multiply, block, cascade.gain)
        self._received += len(block)
        if not last:
            stop = (self._received - cascade.look_ahead) * cascade.tick_out // cascade.tick_in
        elif self.length is None:
            stop = resampled_length(self._received, cascade.tick_in, cascade.tick_out)
        else:
            stop = self.length
        held_from = self._received - len(block) - len(earlier)
        start, self._emitted = self._emitted, max(stop, self._emitted)
        needed_from = (self._emitted // cascade.tick_out - cascade.behind) * cascade.tick_in
        spent = max(0, needed_from - held_from)
        if spent < len(earlier):
            self._held = np.concatenate([earlier[spent:], block])
        else:
            self._held = block[spent - len(earlier) :]
        if stop <= start:
            return lambda: NO_SAMPLES
        source: Source = partial(_gathered, (earlier, block), held_from)
        for apply in self._passes:
            source = partial(apply, source)
        return partial(source, start, stop)


def live_filtering(rate_hz: int, filters: tuple[Filter, ...]) -> Processor:
    """What `Filtering` gives, at less cost for short blocks where a filter is as long as a room.

    The late part of that filter is not needed at once, so it is applied to longer blocks.
    """
    at = max(range(len(filters)), key=lambda index: filters[index].tail_s)
    long, ticks_per_s = filters[at], _cascade(rate_hz, filters).ticks_per_s
    # This split makes the two parts cost about the same.
    ticks = math.ceil(math.sqrt(long.tail_s * _LIVE_BLOCK_S) * ticks_per_s)
    if ticks / ticks_per_s >= long.tail_s / 3:
        return Filtering(rate_hz, filters)
    split = long.delay + ticks * long.rate_hz // ticks_per_s
    early, late = (
        Filtering(rate_hz, (*filters[:at], part, *filters[at + 1 :]))
        for part in (
            replace(long, taps=long.taps[:split]),
            replace(long, taps=long.taps[split:], delay=0),
        )
    )
    both = Parallel(np.add, early, _Delayed(late, ticks * rate_hz // ticks_per_s))
    both.out_rate_hz = early.out_rate_hz
    return both


class _Delayed(Processor):
    """Gives `inner` its input `delay` samples late, and so can wait for that many at a time."""

    def __init__(self, inner: Processor, delay: int) -> None:
        self._inner, self._delay, self._waiting = inner, delay, Fifo()
        self._waiting.push(np.zeros(delay, np.float32))

    def process(self, block: Samples, last: bool = False) -> Samples:
        self._waiting.push(block)
        if len(self._waiting) < self._delay and not last:
            return NO_SAMPLES
        return self._inner.process(self._waiting.pop(len(self._waiting)), last)


def apply_filters(audio: Audio, filters: tuple[Filter, ...], length: int | None = None) -> Audio:
    """Mono audio through all the filters at once.

    `length` overrides the output's length, which by default keeps the duration.
    """
    filtering = Filtering(audio.rate_hz, filters)
    filtering.length = length
    out = filtering.run(audio)
    if length is None or length == len(out):
        return out
    return out.with_samples(excerpt(out.samples, 0, length))


@dataclass(frozen=True, eq=False)
class _Cascade:
    """Filters in a row, measured in ticks: the least time that is whole samples at each rate."""

    filters: tuple[Filter, ...]
    out_rate_hz: int
    lowest_rate_hz: int
    ticks_per_s: int
    tick_in: int
    tick_out: int
    behind: int
    """Ticks of earlier input that an output depends on."""
    ahead: int
    """Ticks of later input."""
    look_ahead: int
    """The same, in input samples."""
    latency_s: float
    long_size: int
    """The least transform, in ticks, that suits a long signal."""
    gain: np.float32 | None
    """The factor, if the filters are no more than that."""

    @property
    def cost(self) -> float:
        """For each second of audio, in the units of `Polyphase.cost`."""
        return _TRANSFORM_COST * self.ticks_per_s * (self.tick_in + self.tick_out)

    def __call__(self, source: Source, start: int, stop: int) -> Samples:
        """The outputs from `start` up to `stop`, by overlap-save.

        Overlapping rows of the input are transformed, multiplied by the product of the filters'
        spectra, and transformed back; the ends, where the convolution has wrapped around, are
        dropped (Stockham, 1966). Transforming back at another size changes the rate. The transform
        is sized to each block, so a short block costs little.
        """
        first, skipped = divmod(start, self.tick_out)
        margins, ticks = self.behind + self.ahead, -(-stop // self.tick_out) - first
        size = _transform_size(ticks, margins, self.long_size)
        hop, gains = size - margins, _gains(self, size)
        rows = _row_count(ticks, hop)
        size_in, size_out = size * self.tick_in, size * self.tick_out
        bins_in, bins_out = size_in // 2 + 1, size_out // 2 + 1
        begin = (first - self.behind) * self.tick_in
        span = source(begin, begin + (rows * hop + margins) * self.tick_in)
        # One allocation holds both sides. An allocator hands several small ones back to the system
        # after each block, and getting them again costs half as much as the transforms do.
        spectral = 2 * rows * max(bins_in, bins_out)
        memory = np.empty(spectral + rows * size_out, np.float32)
        spectra = memory[:spectral].view(np.complex64).reshape(rows, -1)
        rfft(frames(span, size_in, hop * self.tick_in), out=spectra[:, :bins_in])
        del span
        spectra[:, : len(gains)] *= gains
        spectra[:, len(gains) : bins_out] = 0
        out = memory[spectral:].reshape(rows, size_out)
        irfft(spectra[:, :bins_out], size_out, out=out)
        whole = out[:, self.behind * self.tick_out : (self.behind + hop) * self.tick_out]
        return whole.flatten()[skipped : skipped + stop - start]


@lru_cache(maxsize=64)
def _passes(rate_hz: int, filters: tuple[Filter, ...]) -> tuple[Polyphase | _Cascade, ...]:
    """The cheaper way: one pass of transforms, or the first filter by itself and then the rest."""
    if not filters:
        return ()
    first, rest, together = filters[0], filters[1:], _cascade(rate_hz, filters)
    if first.first_stage and first.rate_hz == rate_hz:
        first, rest = first.first_stage, filters
    alone = _polyphase(first, rate_hz)
    if alone.cost >= together.cost:
        return (together,)
    apart = (alone, *_passes(first.out_rate_hz or rate_hz, rest))
    return apart if sum(one.cost for one in apart) < together.cost else (together,)


@lru_cache(maxsize=64)
def _polyphase(design: Filter, rate_hz: int) -> Polyphase:
    """The filter as matrix products, for audio at `rate_hz`."""
    out_hz = design.out_rate_hz or rate_hz
    return Polyphase(design.taps, design.delay, design.rate_hz, rate_hz, out_hz)


@lru_cache(maxsize=64)
def _cascade(rate_hz: int, filters: tuple[Filter, ...]) -> _Cascade:
    path_hz = [rate_hz, *(design.out_rate_hz for design in filters if design.out_rate_hz)]
    ticks_per_s = math.gcd(*path_hz, *(design.rate_hz for design in filters))
    # Exact sums, over a common denominator: rounding up a float could add a sample of latency.
    common_hz = math.lcm(rate_hz, *(design.rate_hz for design in filters))
    early = sum(design.delay * common_hz // design.rate_hz for design in filters)
    span = sum((len(design.taps) - 1) * common_hz // design.rate_hz for design in filters)
    behind, ahead = (-(-part * ticks_per_s // common_hz) for part in (span - early, early))
    look_ahead = -(-early * rate_hz // common_hz)
    is_gain = span == 0 and len(path_hz) == 1
    return _Cascade(
        filters,
        path_hz[-1],
        min(path_hz),
        ticks_per_s,
        rate_hz // ticks_per_s,
        path_hz[-1] // ticks_per_s,
        behind,
        ahead,
        look_ahead,
        look_ahead / rate_hz + (0 if path_hz[-1] == rate_hz else 1 / path_hz[-1]),
        _power_of_two(max(2.5 * (behind + ahead), 1024 * ticks_per_s / max(path_hz))),
        np.float32(math.prod(design.taps[0] for design in filters)) if is_gain else None,
    )


def _power_of_two(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()


@lru_cache(maxsize=1024)
def _transform_size(ticks: int, margins: int, long_size: int) -> int:
    """The size whose rows waste the least: a power of two if there are many, or any for a few."""

    def cost(size: int) -> float:
        together, alone = divmod(_row_count(ticks, size - margins), LANES)
        return size * (LANES * together + _LONE_ROW_COST * alone)

    if ticks > 2 * LANES * long_size:
        return min(long_size, 2 * long_size, key=lambda size: cost(size) * math.log2(size + 1))
    return min((fast_size(margins + -(-ticks // rows)) for rows in (1, LANES, 2 * LANES)), key=cost)


def _row_count(length: int, hop: int) -> int:
    """Enough blocks, and spare ones where transforming them would save time."""
    rows = -(-length // hop)
    return rows + -rows % LANES if rows % LANES > 1 else rows


def excerpt(samples: Samples, start: int, stop: int) -> Samples:
    """`samples[start:stop]`, with zeros wherever that lies outside them."""
    if start >= 0 and stop <= len(samples):
        return samples[start:stop]
    return _gathered([samples], 0, start, stop, samples.dtype)


def _gathered(
    pieces: Sequence[Samples], offset: int, start: int, stop: int, dtype: DTypeLike = np.float32
) -> Samples:
    """An `excerpt` of a signal that has the pieces end to end from `offset` on."""
    padded, start, stop = np.empty(stop - start, dtype), start - offset, stop - offset
    filled = max(0, -start)
    padded[:filled] = 0
    for piece in pieces:
        inside = piece[max(0, start) : max(0, stop)]
        padded[filled : filled + len(inside)] = inside
        filled, start, stop = filled + len(inside), start - len(piece), stop - len(piece)
    padded[filled:] = 0
    return padded


@lru_cache(maxsize=128)
def _gains(cascade: _Cascade, size: int) -> NDArray[np.complex64]:
    """The cascade's response on the bins of a transform that is `size` ticks long."""
    bins = size * cascade.lowest_rate_hz // cascade.ticks_per_s // 2 + 1
    gains = np.full(bins, math.sqrt(cascade.tick_out / cascade.tick_in), np.complex64)
    for design in cascade.filters:
        spectrum = _spectrum(design, size * design.rate_hz // cascade.ticks_per_s)[:bins]
        gains = gains[: len(spectrum)] * spectrum[: len(gains)]
    return gains


@lru_cache(maxsize=64)
def _spectrum(design: Filter, size: int) -> NDArray[np.complex64]:
    wrapped = np.zeros(size, design.taps.dtype)
    wrapped[: len(design.taps) - design.delay] = design.taps[design.delay :]
    wrapped[size - design.delay :] = design.taps[: design.delay]
    return rfft(wrapped) * np.float32(math.sqrt(size))
