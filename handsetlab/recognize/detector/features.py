"""Features that show how a transducer bends speech, and hide its linear response."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from handsetlab.audio.signal import Audio, Band
from handsetlab.audio.spectra import rfft
from handsetlab.recognize import compensation, filterbank
from handsetlab.recognize.filterbank import SILENT_POWER, Features
from handsetlab.recognize.front_end import NAMED, FrontEnd

CONTRAST_BANDS = 6
_FLOOR = 0.2
_STRETCH_FRAMES = 3000


@dataclass(frozen=True)
class TransducerFeatures:
    """Cepstra with RASTA and CMS, the level, their deltas, and the depth of spectral valleys.

    Mean subtraction on mel filters leaves a trace of any response that varies inside a filter, and
    a detector would learn that trace. So each bin is first divided by its own long-term level.
    Only the louder half of the frames is kept, and weak filters are floored, to hide steady noise.
    With `equalise` off, these are the features of `front_end` itself, as in the 1997 paper.
    """

    front_end: FrontEnd = NAMED["1997"]
    equalise: bool = True

    @property
    def width(self) -> int:
        if not self.equalise:
            return self.front_end.width
        return FrontEnd(self.front_end.band_hz, deltas=True).width + CONTRAST_BANDS + 2

    def within(self, band_hz: Band) -> "TransducerFeatures":
        return replace(self, front_end=self.front_end.within(band_hz))

    def features_in_parts(self, parts: Iterable[Audio]) -> Iterator[Features]:
        """The features of each part of a recording that is too long to hold."""
        if self.equalise:
            return map(self.features, parts)
        return self.front_end.features_in_parts(parts)

    def features(self, audio: Audio) -> Features:
        if not self.equalise:
            return self.front_end.features(audio)
        band_hz = self.front_end.band_hz or (0, filterbank.TOP_HZ)
        framed, window, weights = filterbank.analysis(audio, band_hz)
        bins = np.flatnonzero(weights[::2].any(axis=1))
        found = [np.empty((0, self.width), np.float32)]
        for stretch in np.array_split(framed, max(1, math.ceil(len(framed) / _STRETCH_FRAMES))):
            powers = np.square(np.abs(rfft(stretch * window)[:, bins]))
            powers = powers[powers.sum(axis=1) > SILENT_POWER]
            if len(powers):
                found.append(_of_stretch(powers, weights[::2][bins]))
        return np.concatenate(found)


def _of_stretch(powers: Features, weights: Features) -> Features:
    totals = powers.sum(axis=1)
    logs = np.log(powers + totals[:, None] * np.float32(1e-12))
    logs -= compensation.mean_frame(logs[totals >= np.median(totals)])
    powers = np.exp(logs)
    # Judged again after equalising, so that the response has no say in which frames are loud.
    loudness = np.log1p(powers).sum(axis=1)
    loud = loudness >= np.median(loudness)

    cepstra = filterbank.cepstra((powers + np.float32(_FLOOR)) @ weights)
    cepstra = compensation.rasta(cepstra, compensation.mean_frame(cepstra[loud]))
    # Granular noise and distortion fill the valleys, and bring each band's two means together.
    bands = _bands(powers.shape[1])
    mean_logs = logs @ bands
    contrasts = np.maximum(np.log(powers[loud] @ bands) - mean_logs[loud], 0)
    level = mean_logs.mean(axis=1, keepdims=True)
    return np.hstack(
        [
            cepstra[loud] - compensation.mean_frame(cepstra[loud]),
            compensation.deltas(cepstra)[loud],
            np.log(contrasts + np.float32(1e-3)),
            level[loud],
            compensation.deltas(level)[loud],
        ]
    )


def _bands(bins: int) -> Features:
    """Columns that average neighbouring bins, over bands that widen with frequency."""
    edges = bins * np.linspace(0, 1, CONTRAST_BANDS + 1) ** 1.3
    starts, ends = np.floor(edges[:-1]), np.ceil(edges[1:])
    members = (np.arange(bins)[:, None] >= starts) & (np.arange(bins)[:, None] < ends)
    return (members / members.sum(axis=0)).astype(np.float32)
