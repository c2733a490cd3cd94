"""A whole twin, and the file that holds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from handsetlab.audio.filters import excerpt
from handsetlab.audio.gaussian import gaussian_noise
from handsetlab.audio.signal import Audio, Band, Samples
from handsetlab.degrade.parts.sources import read_once
from handsetlab.degrade.twin.handset import Handset
from handsetlab.degrade.twin.line import Line
from handsetlab.degrade.twin.noise import Modulated, noise_levels_db
from handsetlab.degrade.twin.parts import RATE_HZ, Fir
from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.results import require_known_format, to_json

FORMAT_VERSION = 1
TWIN_FILE = "twin.json"
_BLOCK = 60 * RATE_HZ
_HISTORY = 8 * RATE_HZ
_LOOK_AHEAD = RATE_HZ // 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Twin:
    """A handset, the noise that follows its signal, a line, and steady noise, in that order.

    `seen_dbov` spans the loudest frames of the utterances that it was fitted to. Where the steady
    noise was found to go with that level, it moves by `noise_slope` dB for each dB from the middle.
    """

    format_version: int = FORMAT_VERSION
    band_hz: Band
    seen_dbov: tuple[float, float]
    input_gain: float
    handset: Handset
    modulated: tuple[Modulated, ...] = ()
    steady: Fir
    noise_slope: float = 0.0
    lines: tuple[Line, ...] = (Line(),)

    def noise_shift_db(self, peak_dbov: float) -> float:
        low, high = self.seen_dbov
        return self.noise_slope * (min(max(peak_dbov, low - 40), high + 20) - (low + high) / 2)

    def __call__(self, samples: Samples, line: Line, rng: np.random.Generator) -> Samples:
        """One pass of 16 kHz samples. Long audio goes a minute at a time, to bound the memory."""
        out = np.empty_like(samples)
        for start in range(0, len(samples), _BLOCK):
            first, stop = max(0, start - _HISTORY), start + _BLOCK
            given = samples[first : stop + _LOOK_AHEAD] * np.float32(self.input_gain)
            heard = self._pass(excerpt(given, 0, max(len(given), 64)), line, rng)
            out[start:stop] = heard[start - first :][: len(out[start:stop])]
        return out

    def _pass(self, samples: Samples, line: Line, rng: np.random.Generator) -> Samples:
        trace = self.handset.trace(samples)
        heard = self.handset.finish(trace)
        if self.modulated:
            levels_db = noise_levels_db(trace, heard)
            heard = sum((noise(levels_db, len(heard), rng) for noise in self.modulated), heard)
        if any(line.shape_db):
            heard = line.design(self.band_hz)(Audio(heard, RATE_HZ)).samples
        hiss = self.steady(gaussian_noise(rng, len(heard)))
        return heard + hiss * np.float32(10 ** (line.noise_db / 20))

    def to_json(self) -> bytes:
        return to_json(self) + b"\n"


def _array(kind: Any, value: Any) -> Any:
    array = np.array(value, float)
    if not np.isfinite(array).all():
        raise ValueError("expected numbers")
    return array


@read_once
def load_twin(path: Path) -> Twin:
    with concerning(path):
        limits.require_at_most(path.stat().st_size, limits.MAX_CHAIN_BYTES, "bytes")
    try:
        saved = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        require_known_format(path, saved.get("format_version", 1), FORMAT_VERSION)
        twin = msgspec.convert(saved, Twin, dec_hook=_array)
        # Parts that do not fit each other show at once, and not midway through a corpus.
        twin(np.full(256, 0.1, np.float32), twin.lines[0], np.random.default_rng(0))
    except OSError as error:
        raise HandsetlabError(f"{path}: cannot be read: {error.strerror}.") from None
    except (msgspec.DecodeError, ValueError, LookupError, ArithmeticError, TypeError) as error:
        raise HandsetlabError(
            f"{path}: not a twin, or a damaged one ({error}). `handsetlab fit twin` writes it anew."
        ) from None
    return twin
