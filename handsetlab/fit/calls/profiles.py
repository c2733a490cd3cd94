"""The statistics by which recordings of different speech are compared."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.levels import decibels
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import frames, power_spectra
from handsetlab.degrade.twin.blocks import Values, hats

NARROW_HZ, WIDE_HZ = 8000, 16_000
FRAME_S = 0.032
# Near the mel scale, but closer at the edges of the telephone band, where lines differ most.
_CENTRES_HZ = np.array(
    [
        *(60, 140, 220, 300, 380, 470, 570, 680, 800, 930, 1070, 1220, 1380, 1560, 1760, 1980),
        *(2220, 2480, 2760, 3060, 3340, 3600, 3850, 4300, 4900, 5600, 6300, 7000, 7600),
    ],
    float,
)
TELEPHONE_BANDS = slice(3, 21)
"""Those from 300 to 3,400 Hz."""
BAND_FLOOR = 1e-11
"""The power that digital silence is taken to have in a band: about that of 16-bit rounding."""
# Even digits read one by one fill 30% of a call, and even a book read aloud leaves 15% of pauses.
SPEECH_SHARE, PAUSE_SHARE = 0.3, 0.15


def centres_hz(rate_hz: int) -> Values:
    return _CENTRES_HZ[rate_hz / 2 > _CENTRES_HZ]


@cache
def filterbank(rate_hz: int) -> Samples:
    """Triangles, shaped (bins, bands), that share out a frame's mean square, less its offset."""
    size = round(FRAME_S * rate_hz)
    weights = hats(np.fft.rfftfreq(size, 1 / rate_hz), centres_hz(rate_hz)).T * np.float32(2 / size)
    # The Hann window spreads an offset over two bins.
    weights[:2] = 0
    return weights


def band_powers(audio: Audio) -> Samples:
    """The power in each band of half-overlapping frames, shaped (frames, bands)."""
    size = round(FRAME_S * audio.rate_hz)
    spectra = power_spectra(frames(audio.samples, size, size // 2))
    return spectra @ filterbank(audio.rate_hz) + np.float32(BAND_FLOOR)


def _mean_db(powers: Samples) -> Samples:
    """The mean of cube roots, as loudness goes: a mean of powers would hang on a few frames."""
    return 30 * np.log10(np.cbrt(powers).mean(axis=0))


def _shapes(bands_db: Values) -> Values:
    """Spectra relative to their own means over the telephone band."""
    return bands_db - bands_db[:, TELEPHONE_BANDS].mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class Profiles:
    """A row for each recording.

    Speech is the loudest 30% of its frames, and pauses are the quietest 15%. Their levels are
    means of decibels. The crest factor is the highest sample over the RMS. `activity`
    is the share of the frames that are nearer in level to the speech than to the pauses.
    `kurtosis` is the median over the frames of speech, and is high where glottal pulses are sharp.
    """

    level_dbov: Values
    pause_dbov: Values
    crest_db: Values
    activity: Values
    kurtosis: Values
    speech_bands_dbov: Values
    pause_bands_dbov: Values

    @staticmethod
    def of(audio: Audio, powers: Samples | None = None) -> "Profiles":
        """The one row of a recording, whose `band_powers` may be at hand."""
        powers = band_powers(audio) if powers is None else powers
        levels_db = 10 * np.log10(powers.sum(axis=1))
        order = np.argsort(levels_db)
        speech = order[-max(1, round(SPEECH_SHARE * len(order))) :]
        pauses = order[: max(1, round(PAUSE_SHARE * len(order)))]
        level_db, pause_db = levels_db[speech].mean(), levels_db[pauses].mean()
        centred = audio.samples - audio.samples.mean()
        size = round(FRAME_S * audio.rate_hz)
        squares = np.square(frames(centred, size, size // 2)[speech] / (centred.std() + 1e-12))
        row = (
            level_db,
            pause_db,
            decibels(np.abs(centred).max() ** 2) - decibels(centred.var()),
            np.mean(levels_db > (level_db + pause_db) / 2),
            np.median(size * np.vecdot(squares, squares) / (squares.sum(axis=1) ** 2 + 1e-12)),
            _mean_db(powers[speech]),
            _mean_db(powers[pauses]),
        )
        return Profiles(*(np.array([value], float) for value in row))

    @staticmethod
    def joined(parts: Iterable["Profiles"]) -> "Profiles":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Profiles(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.level_dbov)

    def __getitem__(self, rows: NDArray[np.bool_ | np.intp]) -> "Profiles":
        return Profiles(*(column[rows] for column in vars(self).values()))

    @property
    def range_db(self) -> Values:
        return self.level_dbov - self.pause_dbov

    @property
    def speech_db(self) -> Values:
        return _shapes(self.speech_bands_dbov)

    @property
    def pause_db(self) -> Values:
        return _shapes(self.pause_bands_dbov)

    def statistics(self) -> dict[str, Values]:
        """What the distance is taken over, each shaped (recordings, numbers)."""
        return {
            "level": self.level_dbov[:, None],
            "range": self.range_db[:, None],
            "crest factor": self.crest_db[:, None],
            "speech spectrum": self.speech_db,
            "pause spectrum": self.pause_db,
        }
