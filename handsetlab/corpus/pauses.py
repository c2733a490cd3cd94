"""The pauses in speech, and whether they alone tell who is speaking.

A pause holds no voice, only the line and the room. Where each speaker has a line of their own, as
when all their files come from one call, a recogniser can score well without knowing any voice.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Audio, Samples
from handsetlab.audio.spectra import FRAME_S, frames, power_spectra
from handsetlab.corpus.model import Utterance
from handsetlab.runtime.randomness import derive_seed
from handsetlab.runtime.sequences import distinct

PauseSpectrum = NDArray[np.float32]
"""The power of the pauses in dB, in 16 bands of the telephone band."""

# Even fluent reading pauses for a twentieth of the time. Frames of steady noise lie within 3 dB.
_FLOOR_SHARE, _ABOVE_FLOOR = 0.05, 2.0
# Rounding leaves this share of a constant's power, once its mean is taken out.
_ROUNDING = 1e-6
# With less between the mean and the floor (6 dB), the quietest frames are no pauses.
_LEAST_CONTRAST = 4.0
_MOST_FRAMES = 200
# Evenly spaced on a scale that is nearly the mel scale.
_EDGES_HZ = np.geomspace(TELEPHONE_BAND_HZ[0] + 500, TELEPHONE_BAND_HZ[1] + 500, 17) - 500
# A piece whose quietest frames are this far above those of its file holds no true pause.
_PIECE_RANGE_DB = 6.0
# Speakers compete in panels, so that accuracy means the same, and costs the same, in any corpus.
_PANEL = 100
_LEAST_TRIALS = 12
# The separation is 1.7 on AN4's one microphone, 2.3 on LibriSpeech and 4.6 on real calls. That of
# n speakers strays by up to about 1/sqrt(n), which is added.
_DISTINCT_LINES = 2.0
# Chance does not come near this accuracy among this many, however alike the lines are.
_SURE_PCT, _SURE_SPEAKERS = 90.0, 10


@dataclass(frozen=True)
class PauseTest:
    """How well pauses alone identify speakers, each of whom competes with up to 99 others.

    `separation` is the median, over the trials, of the distance to the median rival's pauses over
    that to the speaker's own. It is 1 where all share a line, whatever the number of speakers.
    `identifies` is the verdict: a study of this speech would measure the lines.
    """

    speakers: int
    """Those who have two or more utterances with pauses."""
    trials: int
    """The utterances that were tested."""
    accuracy_pct: float
    """The share of them whose speaker was named rightly."""
    chance_pct: float
    """The share that guessing would get right."""
    separation: float
    identifies: bool


def variances(framed: Samples) -> Samples:
    """Exactly 0 for digital silence, which may rest at any value, as A-law's does."""
    size = framed.shape[1]
    squares = np.vecdot(framed, framed) / np.float32(size)
    powers = squares - np.square(framed @ np.full(size, 1 / size, np.float32))
    return powers * (powers > _ROUNDING * squares)


def find_pauses(framed: Samples) -> tuple[Samples, NDArray[np.bool_]]:
    """Each frame's variance, and whether it is a pause: within 3 dB of the fifth percentile.

    Digital silence says nothing about a line, and is no pause.
    """
    powers = variances(framed)
    is_sound = powers > 0
    if not len(sounding := powers[is_sound]):
        return powers, is_sound
    rank = int(_FLOOR_SHARE * len(sounding))
    return powers, is_sound & (powers <= _ABOVE_FLOOR * np.partition(sounding, rank)[rank])


def mean_spectrum(framed: Samples, chosen: NDArray[np.bool_]) -> Samples:
    """The mean power spectrum of up to 200 of the chosen frames, spread evenly among them."""
    indices = np.flatnonzero(chosen)
    picked = framed[indices[:: -(-len(indices) // _MOST_FRAMES)]]
    return power_spectra(picked).sum(axis=0) / np.float32(len(picked))


def pause_spectrum(audio: Audio) -> PauseSpectrum | None:
    """None for audio that has no pauses, or is too narrow to hold the telephone band."""
    size = round(FRAME_S * audio.rate_hz)
    framed = frames(audio.samples, size, size)
    powers, is_pause = find_pauses(framed)
    if not is_pause.any():
        return None
    contrast = float(powers.mean() / powers[is_pause].mean())
    return in_bands(mean_spectrum(framed, is_pause), audio.rate_hz, contrast)


def in_bands(spectrum: Samples, rate_hz: int, contrast: float) -> PauseSpectrum | None:
    """The mean spectrum of the pauses, whose power is `contrast` times under the mean power."""
    edges = np.rint(_EDGES_HZ / (rate_hz / 2) * (len(spectrum) - 1)).astype(np.intp)
    if edges[-1] >= len(spectrum) or contrast < _LEAST_CONTRAST:
        return None
    return 10 * np.log10(np.add.reduceat(spectrum, edges)[:-1] / len(spectrum) + np.float32(1e-30))


def identify_by_pauses(heard: Iterable[tuple[Utterance, PauseSpectrum | None]]) -> PauseTest | None:
    """Name each utterance's speaker from its pauses. None if too few have pauses to tell.

    The features are the spectrum less its mean, and that mean as one more band. The nearest
    speaker's mean wins, by Euclidean distance. As in a study, a test's own group (its session,
    chapter or file) is left out of its speaker's mean, unless the speaker has no other.
    """
    speakers = _by_speaker(heard)
    names = sorted(speakers, key=lambda name: derive_seed(0, "panel", name))
    count = -(-len(names) // _PANEL)
    panels = [[speakers[name] for name in names[first::count]] for first in range(count)]
    trials = sum(map(len, speakers.values()))
    if len(names) < 2 or trials < _LEAST_TRIALS:
        return None
    is_right, ratios = np.concatenate([_trials(panel) for panel in panels], axis=1)
    accuracy_pct, chance_pct = 100 * float(is_right.mean()), 100 * count / len(names)
    separation = float(np.median(ratios))
    # Two kinds of line are far apart, and still name no speaker: so accuracy must be high too.
    is_accurate = accuracy_pct > (100 + chance_pct) / 2
    is_distinct = is_accurate and separation >= _DISTINCT_LINES + len(names) ** -0.5
    is_sure = accuracy_pct >= _SURE_PCT and len(names) >= _SURE_SPEAKERS
    return PauseTest(
        len(names), trials, accuracy_pct, chance_pct, separation, is_distinct or is_sure
    )


def pauses_caveat(test: PauseTest, where: str = "") -> str:
    return (
        f"The pauses alone{where} identify the speaker in {test.accuracy_pct:.0f}% of trials, "
        f"where chance is {test.chance_pct:.1f}%. Each speaker has a line or a room of their own, "
        "so a study measures that as well as the voice, and its accuracy is too high. Test on "
        "speech from another call or session than the one that enrols."
    )


_Speaker = list[tuple[object, PauseSpectrum]]
"""The group and the spectrum of each utterance."""


def _by_speaker(heard: Iterable[tuple[Utterance, PauseSpectrum | None]]) -> dict[str, _Speaker]:
    """Those who have two or more utterances with pauses."""
    wholes = defaultdict(list)
    for spoken, spectrum in heard:
        if spectrum is not None:
            whole = spoken.speaker, spoken.group or spoken.path, spoken.path, spoken.start_s
            wholes[whole].append((float(spectrum.sum()) / len(spectrum), spectrum))
    speakers: dict[str, _Speaker] = defaultdict(list)
    for (speaker, group, *_), pieces in wholes.items():
        limit_db = min(level_db for level_db, _ in pieces) + _PIECE_RANGE_DB
        speakers[speaker] += [(group, bands) for level_db, bands in pieces if level_db <= limit_db]
    return {speaker: own for speaker, own in speakers.items() if len(own) > 1}


def _trials(panel: Sequence[_Speaker]) -> NDArray[np.float64]:
    """Two rows: whether each trial is right, and its ratio of distances."""
    features = [_features(np.array([spectrum for _, spectrum in own], float)) for own in panel]
    means = np.array([own.mean(axis=0) for own in features])
    outcomes = []
    for index, (speaker, own) in enumerate(zip(panel, features, strict=True)):
        to_own = np.linalg.norm(own - _means_of_other_groups(speaker, own), axis=1)
        rivals = np.delete(means, index, axis=0)
        squares = np.vecdot(own, own)[:, None] - 2 * own @ rivals.T + np.vecdot(rivals, rivals)
        to_rivals = np.sqrt(np.maximum(squares, 0))
        # Spectra within a thousandth of a dB are the same, and a tie names nobody.
        to_own += 1e-3
        outcomes.append([to_own < to_rivals.min(axis=1), np.median(to_rivals, axis=1) / to_own])
    return np.concatenate(outcomes, axis=1)


def _features(spectra_db: NDArray[np.float64]) -> NDArray[np.float64]:
    levels_db = spectra_db.mean(axis=1, keepdims=True)
    return np.hstack([spectra_db - levels_db, levels_db])


def _means_of_other_groups(speaker: _Speaker, features: NDArray[np.float64]) -> NDArray[np.float64]:
    names, numbers = distinct(group for group, _ in speaker)
    groups = np.array(numbers) if len(names) > 1 else np.arange(len(speaker))
    sums = np.zeros_like(features)
    np.add.at(sums, groups, features)
    others = len(groups) - np.bincount(groups)[groups]
    return (features.sum(axis=0) - sums[groups]) / others[:, None]
