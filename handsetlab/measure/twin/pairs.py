"""Bringing the two sides of a pair together, and telling whether they belong together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from handsetlab.audio.filter_design import WIDE_SHARE, resample
from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import fast_size, frames, irfft, power_spectra, rfft, vertex
from handsetlab.corpus.model import Utterance
from handsetlab.degrade.twin.parts import RATE_HZ
from handsetlab.measure.align import Alignment, align
from handsetlab.measure.twin.takes import Take
from handsetlab.runtime.errors import HandsetlabError

SHORTEST_S = 0.4
_COHERENT = 0.3
_PATTERN_RATE_HZ = 8000
_PATTERN_HOP = 64
_PATTERN_S = 20


@dataclass(frozen=True)
class Pair:
    """What was found of one pair. `left_out` gives the cause if it was not used.

    `coherence` compares the waveforms, and `likeness` the spectrograms; both are 1 at best.
    """

    name: str
    real: str
    left_out: str | None = None
    delay_s: float | None = None
    polarity: int | None = None
    drift_ppm: float | None = None
    coherence: float = 0.0
    likeness: float = 0.0
    rate_hz: int | None = None
    readable: bool = True


def read_pair(utterances: tuple[Utterance, Utterance]) -> tuple[Pair, Take | None]:
    clean, real = utterances
    pair = Pair(f"{clean.speaker}/{clean.sentence}", str(real.path))
    try:
        sides = [each.read() for each in utterances]
    except HandsetlabError as error:
        return replace(pair, left_out=str(error), readable=False), None
    for utterance, audio in zip(utterances, sides, strict=True):
        if audio.duration_s < SHORTEST_S or not np.ptp(audio.samples):
            cause = f"{utterance.path}: silent, or shorter than {SHORTEST_S} s."
            return replace(pair, left_out=cause), None
    return join(pair, *sides)


def join(pair: Pair, clean: Audio, real: Audio) -> tuple[Pair, Take]:
    """The stretch that both sides have, on the clean side's clock."""
    pair = replace(pair, rate_hz=real.rate_hz)
    found = align(clean, real)
    clean = resample(clean, RATE_HZ, WIDE_SHARE)
    real = resample(real.with_samples(real.samples - real.samples.mean()), RATE_HZ, WIDE_SHARE)
    ways = [found] if found.match >= _COHERENT else [found, _by_spectrograms(clean, real, found)]
    takes = [_overlap(pair.name, clean, real, way) for way in ways]
    scores = [_likeness(take) for take in takes]
    best = int(np.argmax(scores))
    way = ways[best]
    pair = replace(pair, delay_s=way.delay_s, polarity=way.polarity, drift_ppm=way.drift_ppm)
    return replace(pair, coherence=found.match, likeness=scores[best]), takes[best]


def _overlap(name: str, clean: Audio, real: Audio, found: Alignment) -> Take:
    heard = excerpt(found.undo(real, clean.duration_s).samples, 0, len(clean))
    stop = round((real.duration_s - found.delay_s) / (1 + found.drift_ppm / 1e6) * RATE_HZ)
    start = round(-found.delay_s * RATE_HZ)
    return Take(name, clean.samples, heard).part(max(0, start), max(0, stop))


def _pattern(samples: Samples, hop: int) -> Samples:
    """The spectrogram less each frame's level and each bin's mean: what no channel changes much."""
    narrow = resample(Audio(samples, RATE_HZ), _PATTERN_RATE_HZ).samples
    powers = power_spectra(frames(narrow, 256, hop))[:, 10:100]
    powers = powers / (powers.mean(axis=0) + 1e-20)
    levels = np.log(powers + np.float32(0.03))
    levels -= levels.mean(axis=0)
    return levels - levels.mean(axis=1, keepdims=True)


def _likeness(take: Take) -> float:
    if len(take.clean) - take.warm_up < SHORTEST_S * RATE_HZ / 2:
        return 0.0
    sent, heard = (_pattern(side[take.warm_up :], 256) for side in (take.clean, take.real))
    return float(np.sum(sent * heard) / (np.linalg.norm(sent) * np.linalg.norm(heard) + 1e-20))


def _by_spectrograms(clean: Audio, real: Audio, found: Alignment) -> Alignment:
    """For channels that scramble phase: slide the two ends of one spectrogram along the other."""
    sent, heard = (_pattern(audio.samples, _PATTERN_HOP).T for audio in (clean, real))
    frame_s, count = _PATTERN_HOP / _PATTERN_RATE_HZ, sent.shape[1]
    size = fast_size(count + heard.shape[1])
    spectrum = rfft(heard, size)

    def delay_s(start: int, stop: int) -> float:
        part = np.pad(sent[:, start:stop], ((0, 0), (start, 0)))
        sums = irfft((spectrum * rfft(part, size).conj()).sum(axis=0), size)
        peak = int(np.argmax(sums))
        lag: float = peak - size * (peak > heard.shape[1])
        lag += vertex(*sums.take([peak - 1, peak, peak + 1], mode="wrap"))
        return lag * frame_s

    span = round(_PATTERN_S / frame_s)
    if count < span:
        return Alignment(delay_s(0, count), 1, 0.0, found.match)
    span = min(span, count // 2)
    first_s, last_s = delay_s(0, span), delay_s(count - span, count)
    drift = float(np.clip((last_s - first_s) / ((count - span) * frame_s), -1e-3, 1e-3))
    return Alignment(first_s - drift * span * frame_s / 2, 1, 1e6 * drift, found.match)


@dataclass(frozen=True)
class Typical:
    """How alike the sides of a true pair are on this channel."""

    coherence: float
    likeness: float

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> "Typical":
        alike = [pair for pair in pairs if pair.likeness >= 0.4] or [Pair("", "")]
        return cls(median(p.coherence for p in alike), median(p.likeness for p in alike))

    def judged(self, pair: Pair) -> Pair:
        coherent = pair.coherence >= max(0.45, 0.6 * self.coherence) and pair.likeness > 0.15
        if pair.left_out or coherent or pair.likeness >= max(0.4, 0.75 * self.likeness):
            return pair
        return replace(
            pair,
            left_out=f"{pair.real}: not the same speech as the clean {pair.name} (their "
            f"spectrograms' likeness is {pair.likeness:.2f}).",
        )
