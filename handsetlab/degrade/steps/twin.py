from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from handsetlab.audio.filter_design import WIDE_SHARE, resample, resampler
from handsetlab.audio.filters import apply_filters
from handsetlab.audio.levels import peak_power, to_db
from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Audio, Band
from handsetlab.corpus.model import whole_key
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.twin.line import Line
from handsetlab.degrade.twin.model import Twin, load_twin
from handsetlab.degrade.twin.parts import RATE_HZ

SILENT_DBOV = -150.0
_NARROW_HZ = 4600
_SEEN_WITHIN_DB = 3.0


@dataclass(frozen=True, kw_only=True)
class TwinStep(Step):
    """The model of a real channel that `fit twin` saved in `file`.

    `lines` says which of the fitted lines an utterance takes: one to `draw` at random, the one to
    `reuse` from the same sentence where that was fitted, or always their `mean`.
    """

    kind = "twin"
    file: Path
    lines: Literal["draw", "reuse", "mean"] = "draw"

    @classmethod
    def holding(cls, twin: Twin, **fields: Any) -> "TwinStep":
        """A step that carries its twin with it, and so runs before `file` is written."""
        step = cls(**fields)
        vars(step)["_held"] = twin
        return step

    @property
    def twin(self) -> Twin:
        return vars(self).get("_held") or load_twin(self.file)

    def check(self) -> None:
        _ = self.twin

    def passband_hz(self) -> Band | None:
        return TELEPHONE_BAND_HZ if self.twin.band_hz[1] < _NARROW_HZ else None

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        twin = self.twin
        given = resample(audio, RATE_HZ, WIDE_SHARE)
        peak_dbov = loudest_dbov(given)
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
        heard = given.with_samples(twin(given.samples, line, draw.rng))
        return apply_filters(heard, (resampler(RATE_HZ, audio.rate_hz, WIDE_SHARE),), len(audio))

    def _line(self, twin: Twin, draw: Draw) -> Line:
        if self.lines == "mean":
            return Line()
        if self.lines == "reuse":
            *folders, sentence = whole_key(draw.key).lower().split("/")
            for line in twin.lines:
                speaker, _, rest = line.name.partition("/")
                if rest.rpartition("/")[2] == sentence and speaker in folders:
                    return line
        return twin.lines[draw.stream("line").integers(len(twin.lines))]


def loudest_dbov(audio: Audio) -> float:
    return max(SILENT_DBOV, to_db(peak_power(audio)))
