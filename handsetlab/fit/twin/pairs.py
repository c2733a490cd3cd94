"""Bringing the two sides of a pair together, and telling whether they belong together."""

from dataclasses import dataclass, replace

import numpy as np

from handsetlab.audio.filter_design import WIDE_SHARE, resample
from handsetlab.audio.levels import active_level_dbov, centred
from handsetlab.audio.signal import Audio
from handsetlab.corpus.model import Utterance
from handsetlab.degrade.twin.blocks import RATE_HZ
from handsetlab.fit.twin.alignment import coarse_track, fine_track, likeness, main_peak
from handsetlab.fit.twin.passages import Passage, cut, without_unrecorded
from handsetlab.runtime.errors import HandsetlabError

# Less than a word or two cannot be aligned.
SHORTEST_S = 0.4
# Wrong sentences by one speaker reach a prominence of 1.3, a coherence of 0.09 and a likeness of
# 0.6. A true pair clears at least one of these: distortion spoils the spectrogram, held notes the
# peak, and a loss of phase both the peak and the coherence.
_PROMINENT, _COHERENT, _ALIKE = 2.5, 0.15, 0.66


@dataclass(frozen=True)
class Pair:
    """What was found of one pair. `left_out` gives the cause if it was not used.

    `coherence` compares the waveforms, and `likeness` the spectrograms; both are 1 at best.
    The delay made `jumps`, and wandered about its drift by `wander_ms` RMS.
    """

    name: str
    """Its speaker and sentence."""
    real: str
    """The path of its real side."""
    left_out: str | None = None
    delay_s: float | None = None
    """How late that side starts."""
    polarity: int | None = None
    """It is -1 if that side is upside down, and else 1."""
    drift_ppm: float | None = None
    """How much longer the sound lasts there, in parts per million."""
    coherence: float = 0.0
    likeness: float = 0.0
    rate_hz: int | None = None
    """Its sample rate."""
    readable: bool = True
    """Whether both files could be read."""
    jumps: int = 0
    wander_ms: float = 0.0


def read_pair(most_s: float, utterances: tuple[Utterance, Utterance]) -> tuple[Pair, list[Passage]]:
    """The pair, and the passages of its first `most_s`: none if it is left out."""
    clean, real = utterances
    pair = Pair(f"{clean.speaker}/{clean.sentence}", str(real.path))
    try:
        sides = [utterance.read() for utterance in utterances]
    except HandsetlabError as error:
        return replace(pair, left_out=str(error), readable=False), []
    for utterance, audio in zip(utterances, sides, strict=True):
        if audio.duration_s < SHORTEST_S or not np.ptp(audio.samples):
            cause = f"{utterance.path}: silent, or shorter than {SHORTEST_S} s."
            return replace(pair, left_out=cause), []
    return join(pair, sides[0], sides[1], most_s)


def join(pair: Pair, clean: Audio, real: Audio, most_s: float) -> tuple[Pair, list[Passage]]:
    spare_s = max(0, real.duration_s - clean.duration_s) + 1
    sent, recorded = (
        resample(
            side.with_samples(side.samples[: round(seconds * side.rate_hz)]), RATE_HZ, WIDE_SHARE
        ).samples
        for side, seconds in ((clean, most_s), (centred(real), most_s + spare_s))
    )
    lag, prominence = main_peak(sent, recorded)
    around = lag if prominence >= _PROMINENT else None
    sought = sent if around is None else without_unrecorded(sent, recorded, around)
    coarse = coarse_track(sought, recorded, around)
    track, coherence = fine_track(sought, recorded, coarse)
    alike, roughly_alike = (
        likeness(sent, way.undo(recorded, len(sent))) for way in (track, coarse)
    )
    # Where phase is lost, the fine track follows noise, and the spectrograms are plainly worse for
    # it.
    if roughly_alike > alike + 0.05:
        track, alike = coarse, roughly_alike
    pair = replace(
        pair,
        delay_s=float(track.delays[0] / RATE_HZ),
        polarity=track.polarity,
        drift_ppm=track.drift_ppm,
        coherence=coherence,
        likeness=alike,
        rate_hz=real.rate_hz,
        jumps=track.jumps,
        wander_ms=round(track.wander_ms, 3),
    )
    passages = cut(pair.name, sent, recorded, track)
    # Few frames are coherent by chance.
    coherent = coherence >= _COHERENT + 3 / len(track.delays)
    if not passages or not (prominence >= _PROMINENT or coherent or alike >= _ALIKE):
        cause = (
            f"{pair.real}: not the same speech as the clean {pair.name} (their spectrograms' "
            f"likeness is {pair.likeness:.2f})."
        )
        return replace(pair, left_out=cause), []
    active_dbov = active_level_dbov(clean)
    return pair, [replace(passage, active_dbov=active_dbov) for passage in passages]
