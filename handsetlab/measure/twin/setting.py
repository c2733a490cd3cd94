"""What a fit learns of a channel before it starts on the handset."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from handsetlab.audio.signal import Samples
from handsetlab.measure.twin.frames import BIN_HZ, CELL_BINS, power, spectra
from handsetlab.measure.twin.takes import Take

R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Setting:
    """What a fit has learned of the channel before it starts on the handset."""

    bins: slice
    floor: Samples
    coherent: bool = True
    one_line: bool = False
    threads: int = 1

    def each(self, task: Callable[..., R], *items: Iterable[Any]) -> list[R]:
        """`map` over threads. The steps of a fit are too short to send to other processes."""
        if self.threads == 1:
            return list(map(task, *items))
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(task, *items))

    @cached_property
    def band_hz(self) -> tuple[float, float]:
        return float(BIN_HZ[self.bins][0]), float(BIN_HZ[self.bins][-1])


def survey(takes: Sequence[Take]) -> Setting:
    """Find the band in which the channel passes anything, and its spectrum in the pauses."""
    heard = np.concatenate([power(spectra(take.real)[take.rows()]) for take in takes])
    sent = np.concatenate([power(spectra(take.clean)[take.rows()]).sum(axis=1) for take in takes])
    order = np.argsort(sent)
    floor = heard[order[: len(order) // 10 + 1]].mean(axis=0)
    loud = heard[order[len(order) // 2 :]].mean(axis=0)
    passed = loud > loud.max() * 10**-4.5
    clear = passed & (loud > 1.5 * floor)
    live = np.flatnonzero(clear if clear.sum() >= 4 * CELL_BINS else passed)
    low = int(np.clip(live[0], 3, len(BIN_HZ) - 1 - 4 * CELL_BINS))
    cells = max(4, (min(live[-1], 240) + 1 - low) // CELL_BINS)
    return Setting(slice(low, low + cells * CELL_BINS), floor)
