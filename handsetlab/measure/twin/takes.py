"""Aligned audio from before and after a channel, and the short-time spectra that fits compare."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import frames, rfft
from handsetlab.degrade.twin.parts import RATE_HZ

Spectra = NDArray[np.complex64]
R = TypeVar("R")

FRAME = 512
BIN_HZ = np.fft.rfftfreq(FRAME, 1 / RATE_HZ)
# Scaled so that white noise reads its own mean square in every bin.
WINDOW = (np.sqrt(8 / 3) * np.sin(np.pi * (np.arange(FRAME) + 0.5) / FRAME) ** 2).astype(np.float32)
CELL_BINS = 8


def spectra(samples: Samples, hop: int = FRAME) -> Spectra:
    return rfft(frames(samples, FRAME, hop) * WINDOW)


def power(values: NDArray[np.complexfloating] | Samples) -> Samples:
    return np.square(np.abs(values)).astype(np.float32, copy=False)


@dataclass(frozen=True, eq=False)
class Take:
    """One stretch of audio at the twin's rate, as it went in and as it came out.

    The first `warm_up` samples only bring the detectors to the state that the device was in.
    """

    name: str
    clean: Samples
    real: Samples
    warm_up: int = 0
    in_phase: bool = True

    @property
    def duration_s(self) -> float:
        return (len(self.clean) - self.warm_up) / RATE_HZ

    def scaled(self, clean_gain: float, real_gain: float) -> "Take":
        clean, real = self.clean * np.float32(clean_gain), self.real * np.float32(real_gain)
        return replace(self, clean=clean, real=real)

    def pieces(self, longest_s: float) -> list["Take"]:
        count = math.ceil(self.duration_s / longest_s)
        edges = np.linspace(self.warm_up, len(self.clean), count + 1).astype(int).tolist()
        return [self.part(start, stop) for start, stop in pairwise(edges)]

    def part(self, start: int, stop: int, warm_up: int = RATE_HZ) -> "Take":
        first = max(0, start - warm_up)
        settled = max(start, self.warm_up) - first
        return replace(
            self, clean=self.clean[first:stop], real=self.real[first:stop], warm_up=settled
        )

    def rows(self, hop: int = FRAME) -> NDArray[np.intp]:
        """The frames that count. The last is left out, since filters reach past the end."""
        return np.arange(-(-self.warm_up // hop), (len(self.clean) - FRAME - 128) // hop + 1)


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


def smoothed(values: NDArray[Any], bins: int) -> NDArray[Any]:
    """A running mean along the last axis."""
    kernel = np.hanning(bins + 2)[1:-1]
    return convolve1d(values, kernel / kernel.sum(), mode="nearest")
