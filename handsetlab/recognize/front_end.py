"""From audio to features: mel cepstra, and the options that the papers put on top of them."""

import pickle
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio, Band, require_audio
from handsetlab.recognize import compensation, filterbank
from handsetlab.recognize.compensation import MeanSubtraction
from handsetlab.recognize.filterbank import Features, Filters
from handsetlab.recognize.pitch import log_pitch
from handsetlab.recognize.speech_detector import local_peaks, speech_mask, typical_peak
from handsetlab.runtime.arguments import checked, checked_fields
from handsetlab.runtime.errors import UsageError, unknown

BAND_1996_HZ = (300.0, 3100.0)
_SPECTRA_HELD_BYTES = 1 << 22


@checked_fields
@dataclass(frozen=True)
class FrontEnd:
    """Mel cepstra without c0, 100 frames a second, over `band_hz` or else up to 8 kHz.

    A frame is 25 ms under a Hann window. The triangular filters are 100 Hz apart up to 1 kHz and
    10% apart above it, and the cepstra are the orthonormal cosine transform of their log powers.
    RASTA comes first, then deltas, the speech detector and mean subtraction. Frames of digital
    silence are always dropped, since they say nothing about the speaker.
    """

    band_hz: Band | None = None
    speech_detector: bool = False
    """Keep the frames that are 6 dB over the local noise floor and within 40 dB of the local peak,
    with 80 ms on each side."""
    deltas: bool = False
    """Add each cepstrum's slope over five frames."""
    pitch: bool = False
    """Add the log of the pitch, from the autocorrelation, interpolated where unvoiced."""
    cms: MeanSubtraction | None = None
    """Subtract the mean of the utterance, of each decile of frame energy, or of each 5 dB of it."""
    rasta: bool = False
    """Band-pass each cepstrum along time, with a pole at 0.98, which removes any fixed response."""
    mel24: bool = False
    """Use the 1995 paper's 24 filters in place of our 31. They are five to the octave above 1 kHz,
    and a band keeps some of them whole."""

    def __post_init__(self) -> None:
        if self.band_hz is not None:
            low_hz, high_hz = self.band_hz
            object.__setattr__(self, "band_hz", (float(low_hz), float(high_hz)))
            filterbank.centres_hz(self.band_hz, self.mel24)
        if self.cms not in (None, "cms", "cms10", "cms5dB"):
            raise unknown("mean subtraction", self.cms, ("cms", "cms10", "cms5dB"))

    @property
    def name(self) -> str:
        """The name in the manner of the 1996 tables, which `parse_front_end` reads back."""
        band = "bl" if self.band_hz == BAND_1996_HZ else ""
        if self.band_hz and not band:
            band = "bl{:g}:{:g}".format(*self.band_hz)
        groups = [
            {"cep": True, "dcep": self.deltas, "pit": self.pitch},
            {"mel24": self.mel24},
            {band: True},
            {self.cms or "": True, "rasta": self.rasta},
            {"nosad": not self.speech_detector},
        ]
        joined = ("+".join(part for part, on in group.items() if part and on) for group in groups)
        return "-".join(filter(None, joined))

    @property
    def width(self) -> int:
        """The features in a frame. With no band, that is for audio at 16 kHz or more."""
        band_hz = self.band_hz or (0, filterbank.TOP_HZ)
        return self._width(len(filterbank.centres_hz(band_hz, self.mel24)))

    def _width(self, filters: int) -> int:
        return (filters - 1) * (1 + self.deltas) + self.pitch

    @checked
    def within(self, band_hz: Band | None) -> "FrontEnd":
        """The same front end, confined to what its band shares with `band_hz`."""
        if band_hz is None:
            return self
        low_hz, high_hz = self.band_hz or band_hz
        return replace(self, band_hz=(max(low_hz, band_hz[0]), min(high_hz, band_hz[1])))

    def features(self, audio: Audio) -> Features:
        """Float32 features shaped (frames, dimensions); there may be no frames."""
        return features_together([self], require_audio(audio))[0]

    def features_in_parts(self, parts: Iterable[Audio]) -> Iterator[Features]:
        """The features of each part of a recording that is too long to hold.

        Each part has its own means. The speech detector goes by the whole recording, so that it
        finds no speech in a long pause, and meanwhile the parts' spectra wait in a temporary file.
        """
        if not self.speech_detector:
            yield from map(self.features, parts)
            return
        with SpooledTemporaryFile(_SPECTRA_HELD_BYTES) as waiting:
            peaks_db = []
            for audio in parts:
                (powers,) = filterbank.mel_powers_in(audio, [self._filters(audio)]).values()
                frames = _Frames.of(powers, audio, self.pitch)
                peaks_db.append(local_peaks(frames.levels_db))
                pickle.dump(frames, waiting)
            waiting.seek(0)
            every_peak_db = np.concatenate(peaks_db)
            typical_db = typical_peak(every_peak_db) if len(every_peak_db) else None
            for _ in peaks_db:
                yield self._from_frames(replace(pickle.load(waiting), typical_peak_db=typical_db))

    def _filters(self, audio: Audio) -> Filters:
        return Filters(self.band_hz or filterbank.full_band(audio.rate_hz), self.mel24)

    def _from_frames(self, frames: "_Frames") -> Features:
        kept = frames.speech if self.speech_detector else slice(None)
        if not len(levels_db := frames.levels_db[kept]):
            return np.empty((0, self._width(frames.powers.shape[1])), np.float32)
        cepstra = frames.cepstra
        if self.rasta:
            cepstra = compensation.rasta(cepstra, compensation.mean_frame(cepstra[kept]))
        streams = [cepstra[kept]]
        if self.cms:
            streams[0] = compensation.subtract_means(streams[0], levels_db, self.cms)
        if self.deltas:
            streams.append((compensation.deltas(cepstra) if self.rasta else frames.deltas)[kept])
        if self.pitch and frames.log_pitch is not None:
            streams.append(frames.log_pitch[kept, None])
        return np.hstack(streams) if len(streams) > 1 else streams[0]


@dataclass(frozen=True, eq=False)
class _Frames:
    """The frames that are not digital silence, and what front ends with the same filters share."""

    powers: Features
    levels_db: Features
    log_pitch: Features | None
    typical_peak_db: float | None = None

    @classmethod
    def of(cls, powers: Features, audio: Audio, with_pitch: bool) -> "_Frames":
        totals = filterbank.frame_totals(powers)
        sounding = totals > filterbank.SILENT_POWER
        if not sounding.all():
            powers, totals = powers[sounding], totals[sounding]
        pitch = log_pitch(audio, len(sounding))[sounding] if with_pitch and len(powers) else None
        return cls(powers, 10 * np.log10(totals), pitch)

    @cached_property
    def speech(self) -> NDArray[np.intp]:
        return np.flatnonzero(speech_mask(self.levels_db, self.typical_peak_db))

    @cached_property
    def cepstra(self) -> Features:
        return filterbank.cepstra(self.powers)

    @cached_property
    def deltas(self) -> Features:
        return compensation.deltas(self.cepstra)


def features_together(front_ends: Sequence[FrontEnd], audio: Audio) -> list[Features]:
    """Each front end's features, from one pass over the audio."""
    banks = {front_end: front_end._filters(audio) for front_end in front_ends}
    with_pitch = {bank for front_end, bank in banks.items() if front_end.pitch}
    frames = {
        bank: _Frames.of(powers, audio, bank in with_pitch)
        for bank, powers in filterbank.mel_powers_in(audio, set(banks.values())).items()
    }
    made = {front_end: front_end._from_frames(frames[bank]) for front_end, bank in banks.items()}
    return [made[front_end] for front_end in front_ends]


NAMED = {
    "1995": FrontEnd((300, 3400)),
    "1995-timit": FrontEnd(mel24=True),
    "1995-ntimit": FrontEnd((300, 3300), speech_detector=True),
    "1996": FrontEnd(BAND_1996_HZ, speech_detector=True, deltas=True, cms="cms", rasta=True),
    "1997": FrontEnd((300, 3200), speech_detector=True, deltas=True, cms="cms", rasta=True),
    "plain": FrontEnd(),
}
_PARTS: dict[str, dict[str, Any]] = {
    "cep": {},
    "dcep": {"deltas": True},
    "pit": {"pitch": True},
    "bl": {"band_hz": BAND_1996_HZ},
    "cms": {"cms": "cms"},
    "cms10": {"cms": "cms10"},
    "cms5db": {"cms": "cms5dB"},
    "rasta": {"rasta": True},
    "mel24": {"mel24": True},
    "sad": {"speech_detector": True},
    "nosad": {"speech_detector": False},
}
_NUMBER = r"(\d+(?:\.\d*)?)"


@checked
def parse_front_end(name: "str | FrontEnd", band: str | Band | None = None) -> FrontEnd:
    """The front end of a paper (`1997`) or of parts (`cep+dcep-bl-cms+rasta`, `1995+cms`).

    A name made of parts alone has the speech detector on, unless `nosad` is among them. `band`
    replaces the band that the name gives.
    """
    front_end = name if isinstance(name, FrontEnd) else _from_name(name)
    return front_end if band is None else replace(front_end, band_hz=parse_band(band))


def _from_name(name: str) -> FrontEnd:
    text = re.sub(r"[\s_]+", "-", name.strip().lower())
    front_end = FrontEnd(speech_detector=True)
    for start in sorted(NAMED, key=len, reverse=True):
        if re.match(rf"{start}($|[-+,])", text):
            front_end, text = NAMED[start], text[len(start) :]
            break
    changes: dict[str, Any] = {}
    for part in re.findall(r"[^-+,]+", text):
        if re.fullmatch(rf"bl{_NUMBER}:{_NUMBER}", part):
            change = {"band_hz": parse_band(part[2:])}
        elif part in _PARTS:
            change = _PARTS[part]
        else:
            raise unknown("--front-end name or part", part, [*NAMED, *_PARTS])
        if any(changes.get(field, value) != value for field, value in change.items()):
            raise UsageError(f"--front-end {name}: '{part}' contradicts an earlier part. Keep one.")
        changes |= change
    return replace(front_end, **changes)


def parse_band(band: str | Band) -> Band | None:
    """A band typed as `300-3400`; None for `full`."""
    if not isinstance(band, str):
        return band
    text = band.strip().lower()
    if text == "full":
        return None
    edges = re.fullmatch(rf"{_NUMBER}\s*(?:hz)?\s*(?:[-\u2013:, ]|to)\s*{_NUMBER}\s*(?:hz)?", text)
    if not edges:
        raise UsageError(f"--band {band}: give two edges in Hz, such as 300-3400, or 'full'.")
    return float(edges[1]), float(edges[2])
