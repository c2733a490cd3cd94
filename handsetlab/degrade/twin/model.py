"""A whole twin, and the file that holds it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from handsetlab.audio.filters import Filtering
from handsetlab.audio.gaussian import GaussianNoise
from handsetlab.audio.processors import Pointwise, Processor, Series
from handsetlab.audio.signal import Band
from handsetlab.degrade.parts.sources import read_once
from handsetlab.degrade.twin import format_1
from handsetlab.degrade.twin.blocks import RATE_HZ, Fir
from handsetlab.degrade.twin.handset import Generators, Handset
from handsetlab.degrade.twin.line import Line
from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.results import require_known_format, to_json

FORMAT_VERSION = 2
TWIN_FILE = "twin.json"


@dataclass(frozen=True, eq=False, kw_only=True)
class Twin:
    """A handset, one of the `lines`, and `steady` noise, in that order. Twins compare by content.

    `seen_dbov` spans the loudest frames of the utterances that it was fitted to. Where the steady
    noise was found to go with that level, it moves by `noise_slope` dB for each dB from the middle.
    """

    format_version: int = FORMAT_VERSION
    band_hz: Band
    seen_dbov: tuple[float, float]
    handset: Handset
    steady: Fir
    noise_slope: float = 0.0
    lines: tuple[Line, ...] = (Line(),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Twin) and self.json == other.json

    def __hash__(self) -> int:
        return hash(self.json)

    @cached_property
    def json(self) -> bytes:
        """The text of its file."""
        return to_json(self) + b"\n"

    def noise_shift_db(self, peak_dbov: float) -> float:
        low, high = self.seen_dbov
        # Noise that rises for soft speech comes of automatic gain, which has an end.
        lowest = low - 40 if self.noise_slope > 0 else low
        return self.noise_slope * (min(max(peak_dbov, lowest), high + 20) - (low + high) / 2)

    def open(self, line: Line, generators: Generators) -> Processor:
        """One pass of 16 kHz samples."""
        hiss = GaussianNoise(generators("steady"), self.steady.design)
        gain = np.float32(10 ** (line.noise_db / 20))
        shaping = [Filtering(RATE_HZ, (line.design(self.band_hz),))] if any(line.shape_db) else []
        return Series(
            self.handset.open(generators),
            *shaping,
            Pointwise(lambda block: block + gain * hiss.take(len(block))),
        )


def _array(kind: Any, value: Any) -> Any:
    array = np.array(value, float)
    if not np.isfinite(array).all():
        raise ValueError("expected numbers")
    return array


@lru_cache(maxsize=8)
def parse_twin(text: str | bytes) -> Twin:
    try:
        saved = msgspec.json.decode(text, type=dict[str, Any])
        version = saved.pop("format_version", 1)
        require_known_format("the twin", version, FORMAT_VERSION)
        if version == 1:
            saved = msgspec.json.decode(to_json(format_1.migrated(saved)))
        twin = msgspec.convert(saved | {"format_version": FORMAT_VERSION}, Twin, dec_hook=_array)
        # Blocks that do not fit each other show at once, and not midway through a corpus.
        trial = twin.open(twin.lines[0], lambda _: np.random.default_rng(0))
        trial.process(np.full(256, 0.1, np.float32), last=True)
    except (msgspec.DecodeError, ValueError, LookupError, ArithmeticError, TypeError) as error:
        raise HandsetlabError(
            f"not a twin, or a damaged one ({error}). `handsetlab fit twin` writes it anew."
        ) from None
    return twin


@read_once
def load_twin(path: Path) -> Twin:
    with concerning(path):
        limits.require_at_most(path.stat().st_size, limits.MAX_CHAIN_BYTES, "bytes")
        try:
            return parse_twin(path.read_bytes())
        except OSError as error:
            raise HandsetlabError(f"cannot be read: {error.strerror}.") from None
