"""How far a twin is from the real side, and what that comes to in words.

The chain is judged on the test frames, which had no part in fitting it or in choosing its parts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, product
from typing import Literal

import numpy as np

from handsetlab.audio.filter_design import WIDE_SHARE, resample
from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.twin.blocks import RATE_HZ, hats
from handsetlab.fit.twin.alignment import DelayTrack
from handsetlab.fit.twin.chains import twin_of, with_twin_fields
from handsetlab.fit.twin.frames import BIN_HZ, NEPER_DB, Mask, power, spectra
from handsetlab.fit.twin.pairs import Pair
from handsetlab.fit.twin.passages import Passage, Split, having, seconds_in
from handsetlab.fit.twin.threads import threaded
from handsetlab.runtime.randomness import derive_seed

# Above hum and rumble, and under the roll-off of resampling to 16 kHz.
_LOW_HZ, _HIGH_HZ = 100, 7000
_EDGES = np.linspace(np.log1p(_LOW_HZ / 700), np.log1p(_HIGH_HZ / 700), 32)
# Passes through drawn lines, in all, so that the error does not rest on a lucky line.
_LEAST_DRAWS = 24
# Excess errors, and whole ones, under which a twin is good and fair. For scale, the best filter is
# 3 to 12 dB from devices that clearly distort, and published neural models come within 1 dB.
_GOOD_DB, _FAIR_DB = (1.5, 3.0), (3.0, 5.0)
# Under a passage's peak. It divides the vowels' formants from the rest.
_LOUD_CELLS_DB = -20.0
# Under these, more material is the first thing to advise.
_FEW_SECONDS, _FEW_SPEAKERS, _NARROW_LEVELS_DB = 60.0, 3, 12.0


def _band_gains() -> Samples:
    """The power gain of a fourth-order Butterworth band pass, run forwards and backwards."""
    low, high, warped = (
        np.tan(np.pi * (hz + 1e-6) / RATE_HZ) for hz in (_LOW_HZ, _HIGH_HZ, BIN_HZ)
    )
    return ((1 + ((warped**2 - low * high) / (warped * (high - low))) ** 8) ** -2).astype(
        np.float32
    )


_IN_BAND = _band_gains()
_BANK = hats(np.log1p(BIN_HZ / 700), _EDGES)[1:-1].T * _IN_BAND[:, None]


@dataclass(frozen=True, eq=False)
class SignalPair:
    """Two aligned signals, of which the frames in `rows` count."""

    real: Samples
    made: Samples
    rows: Mask


def errors_db(comparison: SignalPair, range_db: float = 45.0) -> tuple[Samples, Samples]:
    """For each cell that counts: its level under the real side's peak, and the model's excess.

    A cell is 32 ms by one of 30 mel bands from 100 to 7,000 Hz. Each side has a floor added,
    `range_db` under the real side's loudest cell, and a cell counts if either is over it.
    """
    real, made = (power(spectra(side)) @ _BANK for side in (comparison.real, comparison.made))
    peak = real.max() + 1e-25
    floor = peak * 10 ** (-range_db / 10)
    counted = (np.maximum(real, made) > floor) & comparison.rows[:, None]
    real, made = real[counted] + floor, made[counted] + floor
    return NEPER_DB * np.log(real / peak), NEPER_DB * np.log(made / real)


def spectrum_db(comparisons: Sequence[SignalPair], range_db: float = 45.0) -> float:
    """The RMS error of the mel spectra, level included."""
    errors = np.concatenate([errors_db(comparison, range_db)[1] for comparison in comparisons])
    return float(np.sqrt(np.sum(errors**2) / max(1, len(errors))))


def _energy(samples: Samples, rows: Mask) -> float:
    return float((power(spectra(samples)[rows]) @ _IN_BAND).sum()) + 1e-30


def level_db(comparisons: Sequence[SignalPair]) -> float:
    """The mean absolute error of a passage's level."""
    ratios = [_energy(c.made, c.rows) / _energy(c.real, c.rows) for c in comparisons]
    return float(np.mean(np.abs(NEPER_DB * np.log(ratios))))


def waveform_db(comparisons: Sequence[SignalPair]) -> float:
    """The energy of the error over that of the real side (the error-to-signal ratio)."""
    error = sum(_energy(c.made - c.real, c.rows) for c in comparisons)
    return float(NEPER_DB * np.log(error / sum(_energy(c.real, c.rows) for c in comparisons)))


@dataclass(frozen=True)
class HeldOut:
    """The errors of a saved chain, run as a user runs it, in dB.

    Results of 0.1.0 lack the last three fields, and their errors have each frame's level out and
    each file's line.
    """

    name: str
    """Which model it is."""
    error_db: float
    """The RMS error of mel spectra of 32 ms from 100 to 7,000 Hz, level included, down to 45 dB
    under the real file's peak. Only a fixed delay and the polarity are undone."""
    repeat_db: float
    """The same between two passes through the chain, which its noise alone gives."""
    own_line_error_db: float | None = None
    """`error_db` when each file has its own line, which is measured on that file."""
    level_db: float | None = None
    """The mean absolute error of a file's level."""
    waveform_db: float | None = None
    """The energy of the error over that of the real side, with the file's own line, and with any
    drift or jump of the delay undone."""

    def beats(self, other: "HeldOut") -> bool:
        """Whether the spectral error is lower. A near tie may be the luck of the lines drawn, and
        is then settled with each file's own line."""
        # An error a fifth over that with the own line is largely the luck of the draw.
        drawn = other.error_db > 1.2 * (other.own_line_error_db or 0)
        if drawn and abs(self.error_db - other.error_db) < 0.1 * other.error_db:
            return (self.own_line_error_db or 0) < (other.own_line_error_db or 0)
        return self.error_db < other.error_db


class Passes:
    """The test passages through a chain."""

    def __init__(self, chain: Chain, passages: Sequence[Passage], seed: int) -> None:
        # Draws are keyed by a step's name, and models that are compared should have the same luck.
        self._chain, self._seed = with_twin_fields(chain, name="twin"), seed
        self.passages = having(passages, Split.TEST)

    def _run(self, chain: Chain, passage: Passage, *labels: object) -> tuple[Samples, str]:
        """The output, on the passage's own scale, and the name of the line that it took."""
        gain = np.float32(10 ** (passage.levelled_db / 20))
        run = chain.run(
            Audio(passage.clean / gain, RATE_HZ),
            derive_seed(self._seed, "test", *labels),
            passage.name,
        )
        made = excerpt(resample(run.audio, RATE_HZ, WIDE_SHARE).samples, 0, len(passage.clean))
        return made * gain, next(step["line"] for step in run.steps if "line" in step)

    @cached_property
    def own_line(self) -> list[list[SignalPair]]:
        """Two passes, each passage with its own line."""
        chain = with_twin_fields(self._chain, lines="reuse")
        return [
            threaded(
                lambda p, turn=turn: SignalPair(
                    p.in_line, self._run(chain, p, turn)[0], p.frames_in(Split.TEST)
                ),
                self.passages,
            )
            for turn in range(2)
        ]

    @cached_property
    def _rigid(self) -> list[Samples]:
        """Each real side with a fixed delay and its polarity undone, and nothing else."""
        return [
            DelayTrack(np.full(2, np.median(p.track.delays)), p.track.polarity).undo(
                p.recorded, len(p.clean)
            )
            for p in self.passages
        ]

    def _as_run(self, at: int, turn: int) -> SignalPair:
        # A file that the fit never met cannot draw a line that was measured on it.
        passage = self.passages[at]
        unmet = {p.name for p in self.passages if not p.frames_in(Split.FITTED).any()}
        runs = (self._run(self._chain, passage, turn, attempt) for attempt in count())
        made = next(made for made, line in runs if line not in {passage.name, *unmet})
        return SignalPair(self._rigid[at], made, passage.frames_in(Split.TEST))

    def errors(self, name: str) -> HeldOut:
        drawn = len(twin_of(self._chain).lines) > 1
        turns = range(-(-_LEAST_DRAWS // len(self.passages)) if drawn else 1)
        as_run = threaded(lambda job: self._as_run(*job), product(range(len(self._rigid)), turns))
        first, second = self.own_line
        repeats = [replace(one, real=other.made) for one, other in zip(first, second, strict=True)]
        in_phase = [c for c, passage in zip(first, self.passages, strict=True) if passage.in_phase]
        return HeldOut(
            name,
            error_db=round(spectrum_db(as_run), 3),
            repeat_db=round(spectrum_db(repeats), 3),
            own_line_error_db=round(
                spectrum_db(
                    [replace(c, real=real) for c, real in zip(first, self._rigid, strict=True)]
                ),
                3,
            ),
            level_db=round(level_db(as_run), 3),
            waveform_db=round(waveform_db(in_phase), 2) if in_phase else None,
        )


@dataclass(frozen=True)
class Verdict:
    """What the errors come to."""

    grade: Literal["good", "fair", "poor"]
    """Good needs an excess under 1.5 dB and an error under 3, and fair needs 3 and 5."""
    excess_db: float
    """The spectral error beyond the twin's own noise: sqrt(error_db^2 - repeat_db^2)."""
    misses: str
    """The largest thing that the twin gets wrong."""
    record_next: str
    """The recordings that would help most."""
    on_other_speakers: bool
    """Whether the held-out audio is by speakers whom the fit never heard."""


def judge(
    errors: HeldOut,
    comparisons: Sequence[SignalPair],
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
    errors: HeldOut, excess_db: float, comparisons: Sequence[SignalPair], pairs: Sequence[Pair]
) -> str:
    """The largest thing that the twin gets wrong."""
    # Half of the least change that a listener notices.
    if excess_db < 0.5:
        return "little beyond the randomness of the noise"
    rigid_db = errors.own_line_error_db or 0
    # Jumps or levels are named only where they make a large part of the error.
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
