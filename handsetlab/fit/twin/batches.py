"""Rows of equal length, cut from passages, so that a model runs on many at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filters import LANES, excerpt
from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.blocks import RATE_HZ, TICK, Fir, LevelDetector
from handsetlab.degrade.twin.handset import Handset
from handsetlab.fit.twin.frames import BANDS, FRAME, HOP, Spectra, power, spectra, spectra_adjoint
from handsetlab.fit.twin.loss import Target
from handsetlab.fit.twin.passages import WARM_UP, Passage, Split

# As long as the short output filter.
_LEAST_MEMORY = 1024
_TIME_CONSTANTS = 6  # For a detector to forget its start, to within 50 dB.
_SHARD = 1 << 16  # Samples whose intermediate signals stay in a core's cache.


@dataclass(frozen=True, eq=False)
class BatchRow:
    """Samples of a passage from `start` on. `counted` says which frames after the margin count."""

    passage: Passage
    start: int
    counted: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Shard:
    """Some rows. Filters wrap round in them, which spoils only the `margin` and the last hop."""

    rows: Sequence[BatchRow]
    size: int
    margin: int
    spectral: float = 0.0
    _levels_db: dict[LevelDetector, Samples] = field(default_factory=dict, init=False)

    @cached_property
    def clean(self) -> Samples:
        return np.array([excerpt(r.passage.clean, r.start, r.start + self.size) for r in self.rows])

    def spectra(self, samples: Samples) -> Spectra:
        return spectra(samples[:, self.margin : -HOP])

    def adjoint(self, values: Spectra) -> Samples:
        return spectra_adjoint(values, self.margin // HOP, 1)

    @cached_property
    def target(self) -> Target:
        real = self.spectra(
            np.array([excerpt(r.passage.real, r.start, r.start + self.size) for r in self.rows])
        )
        passages = [row.passage for row in self.rows]
        return Target(
            real=real,
            bands=power(real) @ BANDS,
            counted=np.array([row.counted for row in self.rows], np.float32)[..., None],
            peak=np.array([passage.real_bands.max() for passage in passages])[:, None, None],
            noise=np.array([passage.pause_bands for passage in passages])[:, None],
            in_phase=np.float32(1 - self.spectral) * np.array([[[p.in_phase]] for p in passages]),
        )

    def levels_db(self, detector: LevelDetector) -> Samples:
        """What a detector on the input reads at each tick of each row."""
        if detector not in self._levels_db:
            self._levels_db[detector] = self.measured_db(detector)
        return self._levels_db[detector]

    def measured_db(self, detector: LevelDetector) -> Samples:
        slowest_ms = max(detector.attack_ms, detector.release_ms, detector.smooth_ms)
        warm_up, levels = min(WARM_UP, TICK * round(_TIME_CONSTANTS * slowest_ms)), []
        for run in self._runs(warm_up):
            first = max(0, run[0].start - warm_up)
            heard = excerpt(run[0].passage.clean, first, run[-1].start + self.size + FRAME)
            ticks = detector.open().process(heard)
            for row in run:
                places = (row.start - first) // TICK + np.arange(self.size // TICK)
                levels.append(ticks.take(places, mode="clip"))
        return np.array(levels)

    def _runs(self, warm_up: int) -> list[list[BatchRow]]:
        """Rows that are so near each other that a detector may as well run through them all."""
        runs: list[list[BatchRow]] = []
        for row in self.rows:
            last = runs[-1][-1] if runs else None
            if (
                last
                and last.passage is row.passage
                and row.start < last.start + self.size + warm_up + 4096
            ):
                runs[-1].append(row)
            else:
                runs.append([row])
        return runs


@dataclass(frozen=True, eq=False)
class Batch:
    shards: Sequence[Shard]

    @cached_property
    def frame_count(self) -> int:
        return sum(int(row.counted.sum()) for shard in self.shards for row in shard.rows)

    @cached_property
    def in_phase(self) -> bool:
        return any(shard.target.in_phase.any() for shard in self.shards)

    def by_spectra(self, share: float = 1.0) -> "Batch":
        """The same rows, with this share of the loss given to their log spectra."""
        return Batch([replace(shard, spectral=share) for shard in self.shards])


def memory_of(handset: Handset) -> int:
    """How many earlier samples an output depends on, near enough: short filters overlap."""
    lengths = [len(n.block.taps) for n in handset.nodes if isinstance(n.block, Fir)]
    return max(_LEAST_MEMORY, sum(length for length in lengths if length > _LEAST_MEMORY))


def batch_of(passages: Sequence[Passage], split: Split, seconds: float, memory: int) -> Batch:
    """About `seconds` of the frames in `split`, spread over their levels, but with few pauses."""
    margin = -(-memory // HOP) * HOP
    size = max(8192, 1 << (3 * margin).bit_length())
    count = (size - margin) // HOP - 2
    rows = []
    for passage in passages:
        waiting = passage.frames_in(split)
        while waiting.any():
            first = int(np.argmax(waiting))
            rows.append(
                BatchRow(
                    passage,
                    first * HOP - margin,
                    np.pad(waiting, (0, count))[first : first + count],
                )
            )
            waiting[first : first + count] = False
    wanted = seconds * RATE_HZ / HOP / np.mean([row.counted.sum() for row in rows])
    if wanted < len(rows):
        rows = _spread(rows, max(3, round(wanted)), margin)
    # Two shards keep two threads busy, and rows are transformed fastest `LANES` at a time.
    per_shard = LANES * max(1, min(_SHARD // size // LANES, -(-len(rows) // (2 * LANES))))
    starts = range(0, len(rows), per_shard)
    return Batch([Shard(rows[start : start + per_shard], size, margin) for start in starts])


def _spread(rows: Sequence[BatchRow], count: int, margin: int) -> list[BatchRow]:
    """Evenly by input level, with the loudest row among them, and in their own order."""
    levels, shares = [], []
    for row in rows:
        at = (row.start + margin) // HOP + np.flatnonzero(row.counted)
        powers = row.passage.input_powers
        levels.append(powers[at].max())
        # Frames 30 dB under the loudest are pauses, which teach little and so count a fifth.
        shares.append(np.sum(np.where(powers[at] > 1e-3 * powers.max(), 1, 0.2)))
    order = np.argsort(levels)[::-1]
    reached = np.cumsum(np.array(shares)[order])
    ranks = np.searchsorted(reached, np.arange(count) * reached[-1] / count)
    return [rows[at] for at in np.unique([order[0], *order[ranks]])]
