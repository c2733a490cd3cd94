"""What the held-out errors come to, in words: how good a twin is, and how to get a better one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from handsetlab.fit.twin.distance import Comparison, errors_db, spectrum_db
from handsetlab.fit.twin.held_out import HeldOut
from handsetlab.fit.twin.pairs import Pair
from handsetlab.fit.twin.passages import Passage, Split, having, seconds_in

# Excess errors, and whole ones, under which a twin is good and fair. For scale, the best filter is
# 3 to 12 dB from devices that clearly distort, and published neural models come within 1 dB.
_GOOD_DB, _FAIR_DB = (1.5, 3.0), (3.0, 5.0)
_LOUD_CELLS_DB = -20.0
_FEW_SECONDS, _FEW_SPEAKERS, _NARROW_LEVELS_DB = 60.0, 3, 12.0


@dataclass(frozen=True)
class Verdict:
    """`excess_db` is the spectral error beyond what the twin's own noise explains."""

    grade: Literal["good", "fair", "poor"]
    excess_db: float
    misses: str
    record_next: str
    on_other_speakers: bool


def judge(
    errors: HeldOut,
    comparisons: Sequence[Comparison],
    passages: Sequence[Passage],
    pairs: Sequence[Pair],
    has_lines: bool,
    from_bench: bool,
) -> Verdict:
    """Lines differ by design, so a twin that has them is judged with each file's own."""
    error_db = (errors.own_line_error_db or 0.0) if has_lines else errors.error_db
    excess_db = float(np.sqrt(max(0, error_db**2 - errors.repeat_db**2)))
    grade: Literal["good", "fair", "poor"] = "poor"
    if excess_db < _FAIR_DB[0] and error_db < _FAIR_DB[1]:
        grade = "good" if excess_db < _GOOD_DB[0] and error_db < _GOOD_DB[1] else "fair"
    fitted = {p.speaker for p in passages if p.frames_in(Split.FITTED).any()}
    misses = _misses(errors, excess_db, comparisons, pairs)
    return Verdict(
        grade,
        round(excess_db, 2),
        f"which line each file took, and {misses}" if has_lines else misses,
        "speech through it, with its clean copy" if from_bench else _record_next(passages),
        all(p.has_speaker and p.speaker not in fitted for p in having(passages, Split.TEST)),
    )


def _misses(
    errors: HeldOut, excess_db: float, comparisons: Sequence[Comparison], pairs: Sequence[Pair]
) -> str:
    """The largest thing that the twin gets wrong."""
    if excess_db < 0.5:
        return "little beyond the randomness of the noise"
    rigid_db = errors.own_line_error_db or 0
    if any(pair.jumps for pair in pairs) and rigid_db > 1.2 * spectrum_db(comparisons):
        return "the jumps in the delay, which a jitter step can add"
    cells = [errors_db(comparison) for comparison in comparisons]
    levels_db, excesses_db = (np.concatenate(side) for side in zip(*cells, strict=True))
    by_file_db = np.concatenate([np.full(len(e), e.mean()) for _, e in cells if len(e)])
    loud = levels_db > _LOUD_CELLS_DB
    if len(cells) > 1 and by_file_db.var() > 0.4 * np.mean(excesses_db**2):
        return f"differences of {by_file_db.std():.1f} dB in level from one file to another"
    if np.sum(excesses_db[loud] ** 2) > np.sum(excesses_db[~loud] ** 2):
        return "mostly the strong parts of the sound, whose gain or distortion it does not follow"
    return "mostly the weak parts of the sound, where noise, distortion and reverberation lie"


def _record_next(passages: Sequence[Passage]) -> str:
    peaks_db = [passage.peak_dbov for passage in passages]
    wanted = []
    if seconds_in(passages, Split.ANY) < _FEW_SECONDS:
        wanted.append("a few minutes in all")
    if len({passage.speaker for passage in passages}) < _FEW_SPEAKERS:
        wanted.append("more talkers")
    if np.ptp(peaks_db) < _NARROW_LEVELS_DB and not passages[0].levelled_db:
        wanted.append("the same material 10 and 20 dB softer")
    if not wanted:
        return "one file twice, to see how well the channel repeats itself"
    return " and ".join(filter(None, [", ".join(wanted[:-1]), wanted[-1]]))
