"""A chain's error on the test frames, which had no part in fitting it or in choosing its parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, product

import numpy as np

from handsetlab.audio.filter_design import WIDE_SHARE, resample
from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.twin.blocks import RATE_HZ
from handsetlab.fit.twin.alignment import DelayTrack
from handsetlab.fit.twin.chains import twin_of, with_twin_fields
from handsetlab.fit.twin.distance import Comparison, level_db, spectrum_db, waveform_db
from handsetlab.fit.twin.passages import Passage, Split, having
from handsetlab.fit.twin.threads import threaded
from handsetlab.runtime.randomness import derive_seed

_LEAST_DRAWS = 24


@dataclass(frozen=True)
class HeldOut:
    """The errors of a saved chain, run as a user runs it, in dB.

    `error_db` is the RMS error of mel spectra, level included, with only a fixed delay and the
    polarity undone. `level_db` is the mean error of a file's level.

    The others give each file its own line: `own_line_error_db` is the spectral error again,
    `repeat_db` is that between two passes through the chain, which its noise alone gives, and
    `waveform_db` is the error-to-signal ratio once the delay has been followed. Results of 0.1.0
    lack the last three fields, and their errors have each frame's level out and each file's line.
    """

    name: str
    error_db: float
    repeat_db: float
    own_line_error_db: float | None = None
    level_db: float | None = None
    waveform_db: float | None = None

    def beats(self, other: "HeldOut") -> bool:
        """Whether the spectral error is lower. A near tie may be the luck of the lines drawn, and
        is then settled with each file's own line."""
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
    def own_line(self) -> list[list[Comparison]]:
        """Two passes, each passage with its own line."""
        chain = with_twin_fields(self._chain, lines="reuse")
        return [
            threaded(
                lambda p, turn=turn: Comparison(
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

    def _as_run(self, at: int, turn: int) -> Comparison:
        # A file that the fit never met cannot draw a line that was measured on it.
        passage = self.passages[at]
        unmet = {p.name for p in self.passages if not p.frames_in(Split.FITTED).any()}
        runs = (self._run(self._chain, passage, turn, attempt) for attempt in count())
        made = next(made for made, line in runs if line not in {passage.name, *unmet})
        return Comparison(self._rigid[at], made, passage.frames_in(Split.TEST))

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
