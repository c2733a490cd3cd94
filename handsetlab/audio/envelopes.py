"""Levels and gains that are followed once a tick, a few samples long, and not at every sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Samples


def tick_powers(samples: Samples, tick: int) -> Samples:
    """The mean square in each tick; the last is filled up with silence."""
    ticks = excerpt(samples, 0, -(-len(samples) // tick) * tick).reshape(-1, tick)
    return np.vecdot(ticks, ticks) / np.float32(tick)


def glide(per_tick: NDArray[np.floating], tick: int, length: int) -> Samples:
    """`length` samples that join, by straight lines, the values at the middle of each tick."""
    padded = np.concatenate([per_tick[:1], per_tick, per_tick[-1:]]).astype(np.float32)
    ramp = (np.arange(tick, dtype=np.float32) + 0.5) / tick
    ends = np.stack([padded[:-1], padded[1:]], axis=1)
    return (ends @ np.stack([1 - ramp, ramp])).reshape(-1)[tick - tick // 2 :][:length]


def recent_maximum(values: NDArray[Any], span: int) -> NDArray[Any]:
    """The largest of each value and the `span - 1` before it."""
    held, covered = values.copy(), 1
    while covered < span:
        shift = min(covered, span - covered)
        held[shift:] = np.maximum(held[shift:], held[:-shift])
        covered += shift
    return held
