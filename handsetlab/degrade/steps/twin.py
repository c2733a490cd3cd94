from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from handsetlab.audio.filter_design import WIDE_SHARE
from handsetlab.audio.levels import to_db
from handsetlab.audio.oversampling import AtRate
from handsetlab.audio.processors import Processor
from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Band
from handsetlab.corpus.model import whole_key
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.twin.blocks import RATE_HZ
from handsetlab.degrade.twin.line import Line
from handsetlab.degrade.twin.model import Twin, load_twin, parse_twin
from handsetlab.runtime.errors import UsageError

_SILENT_DBOV = -150.0
# A channel that ends below this is a telephone's, whose band ends at 4 kHz at most.
_NARROW_HZ = 4600
# Sentences of one talker differ by about this much, so less is not logged as outside.
_SEEN_WITHIN_DB = 3.0


@dataclass(frozen=True, kw_only=True)
class TwinStep(Step):
    """Run the model of a real channel that `fit twin` made.

    With `lines = "draw"`, each utterance takes one of the fitted lines at random. With `reuse`, a
    sentence that was fitted takes its own line, and the others draw. With `mean`, all take the
    average line. The twin works at 16 kHz, and passes nothing above 8 kHz.

    The log has each file's `line`, `gain_db`, `tilt_db` and `noise_db`. `outside_fitted_levels` is
    true when its loudest frame lies more than 3 dB outside those of the fit, and `beyond_fitted_db`
    says how far. Out there, gains hold their last values and curves go flat, so the output stays
    bounded but is a guess.
    """

    kind = "twin"
    fixed_fields = ("text",)
    file: Path | None = None
    """The `twin.json` that the fit wrote."""
    text: str | None = field(default=None, repr=False)
    """The contents of such a file, in its place."""
    lines: Literal["draw", "reuse", "mean"] = "draw"
    """Which of the fitted lines an utterance takes."""

    @property
    def twin(self) -> Twin:
        return load_twin(self.file) if self.file else parse_twin(self.text or "")

    def validate(self) -> None:
        if (self.file is None) == (self.text is None):
            raise UsageError("give the twin.json that `fit twin` wrote as file, or else its text.")

    def check(self) -> None:
        _ = self.twin

    def passband_hz(self) -> Band | None:
        return TELEPHONE_BAND_HZ if self.twin.band_hz[1] < _NARROW_HZ else None

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        twin = self.twin
        peak_dbov = max(_SILENT_DBOV, to_db(incoming.peak_power))
        line = self._line(twin, draw)
        line = replace(line, noise_db=line.noise_db + twin.noise_shift_db(peak_dbov))
        beyond_db = peak_dbov - min(max(peak_dbov, twin.seen_dbov[0]), twin.seen_dbov[1])
        draw.values |= {
            "line": line.name,
            "gain_db": round(line.gain_db, 2),
            "tilt_db": round(line.tilt_db, 2),
            "noise_db": round(line.noise_db, 2),
            "outside_fitted_levels": abs(beyond_db) > _SEEN_WITHIN_DB,
            "beyond_fitted_db": round(beyond_db, 1),
        }
        inner = twin.open(line, draw.stream)
        if incoming.rate_hz == RATE_HZ:
            return inner
        return AtRate(inner, incoming.rate_hz, RATE_HZ, WIDE_SHARE)

    def _line(self, twin: Twin, draw: Draw) -> Line:
        if self.lines == "mean":
            return Line()
        if self.lines == "reuse" and (own := _own_line(twin, whole_key(draw.key).lower())):
            return own
        return twin.lines[draw.stream("line").integers(len(twin.lines))]


def _own_line(twin: Twin, key: str) -> Line | None:
    """The line named for the speaker and the sentence of `key`: with its folders, if one is."""
    *folders, stem = key.split("/")
    found = None
    for line in twin.lines:
        speaker, _, sentence = line.name.lower().partition("/")
        spoken = speaker in folders if folders else speaker in stem
        if spoken and sentence.rpartition("/")[2] == stem:
            if f"/{key}".endswith(f"/{sentence}"):
                return line
            found = found or line
    return found
