from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Annotated

import numpy as np

from handsetlab.audio.processors import Fifo, Processor, Series
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.steps.packet_loss import Concealing, Mask
from handsetlab.degrade.strength import Strength, Within

# Our choice: a buffer that gives back its delay at 4% of real time, a little at a time.
_SKIP_S = 0.01
_SKIP_EVERY_S = 0.25
_CROSS_FADE_S = 0.005


@dataclass(frozen=True, kw_only=True)
class Jitter(Step):
    """Stretch and skip the speech as an adaptive jitter buffer does.

    Packets come late at random. When one is later than the buffer is deep, the buffer stretches the
    speech by continuing its pitch, and all that follows is late. While the network is calm, it
    skips 10 ms four times a second until it has caught up.

    The length is kept. The log's `shifts` has the time of each change in the output, in seconds,
    and how many milliseconds late the speech is from then on.
    """

    kind = "jitter"
    max_shift_ms: Annotated[Strength, Within(0, 1000)] = 60.0
    """The latest that a packet comes, and so the furthest that speech moves from its labels."""
    per_second: Annotated[Strength, Within(0, 50)] = 1.0
    """How often a packet comes late."""

    def depends_on_level(self) -> bool:
        return False

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        playout = _Playout(incoming.rate_hz, draw)
        return Series(playout, Concealing(playout.waiting, incoming.rate_hz, "pitch"))


def _changes(rate_hz: int, draw: Draw) -> Iterator[tuple[float, int]]:
    """The sample at which the shift changes, and its new value. They do not depend on the audio,
    so the timing is the same whatever a codec before this step makes of the speech."""
    longest = int(draw["max_shift_ms"] * rate_hz / 1000)
    skip, calm = round(_SKIP_S * rate_hz), round(_SKIP_EVERY_S * rate_hz)
    fade = round(_CROSS_FADE_S * rate_hz)
    free_from = shift = 0
    while longest and draw["per_second"]:
        late_at = free_from + round(draw.rng.exponential(rate_hz / draw["per_second"]))
        for at in count(free_from + calm, calm):
            if not shift or at + fade > late_at:
                break
            shift = max(0, shift - skip)
            yield at, shift
        lateness = int(draw.rng.integers(longest // 4, longest, endpoint=True))
        free_from = late_at + max(0, lateness - shift)
        if lateness > shift:
            shift = lateness
            yield late_at, shift
    yield np.inf, 0


class _Playout(Processor):
    """y[n] = x[n - shift[n]]. A skip is cross-faded, and a stretch is marked for concealment."""

    def __init__(self, rate_hz: int, draw: Draw) -> None:
        self._rate_hz, self._fade = rate_hz, round(_CROSS_FADE_S * rate_hz)
        self._changes = _changes(rate_hz, draw)
        self._next_at, self._next_shift = next(self._changes)
        self._position = self._changed_at = self._shift = self._old_shift = 0
        self._history = np.zeros(int(draw["max_shift_ms"] * rate_hz / 1000) + 1, np.float32)
        self._waiting = Fifo()
        self._log: list[list[float]] = []
        draw["shifts"] = self._log

    def waiting(self, length: int) -> Mask:
        """Whether the buffer was empty at each of the next samples of the output."""
        return self._waiting.pop(length) > 0

    def process(self, block: Samples, last: bool = False) -> Samples:
        past = len(self._history)
        heard = np.concatenate([self._history, block])
        out, waiting = np.empty_like(block), np.zeros_like(block)
        start = 0
        while start < len(block):
            if self._position + start == self._next_at:
                self._change()
                continue
            stop = int(min(len(block), self._next_at - self._position))
            since = self._position + start - self._changed_at
            out[start:stop] = heard[past + start - self._shift : past + stop - self._shift]
            if self._shift > self._old_shift:
                waiting[start:stop][: max(0, self._shift - self._old_shift - since)] = 1
            elif since < self._fade:
                span = out[start:stop][: self._fade - since]
                old = heard[past + start - self._old_shift :][: len(span)]
                span += (old - span) * (1 - (since + 1 + np.arange(len(span))) / (self._fade + 1))
            start = stop
        self._position += len(block)
        self._history = heard[-past:].copy()
        self._waiting.push(waiting)
        return out

    def _change(self) -> None:
        self._changed_at = int(self._next_at)
        self._old_shift, self._shift = self._shift, self._next_shift
        self._log.append([self._changed_at / self._rate_hz, 1000 * self._shift / self._rate_hz])
        self._next_at, self._next_shift = next(self._changes)
