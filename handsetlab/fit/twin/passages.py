"""Audio from before and after a channel, and which of its frames a fit may learn from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntFlag
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from handsetlab.audio.filters import excerpt
from handsetlab.audio.levels import FULL_SCALE_DB, peak_power, to_db
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import fast_size
from handsetlab.degrade.twin.blocks import RATE_HZ, Values
from handsetlab.fit.twin.alignment import KNOT, DelayTrack
from handsetlab.fit.twin.frames import (
    BANDS,
    BIN_HZ,
    FRAME,
    HOP,
    Mask,
    frame_count,
    irfft,
    power,
    rfft,
    spectra,
)
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.randomness import derive_seed

# Leaves a second each for validation and for testing.
LEAST_S = 8.0
# Two seconds, in which a slow automatic gain settles.
WARM_UP = 4 * 8192
"""The samples, about 2 s, that detectors are given to reach the state that the device was in."""
# Long files are cut, so that their parts can be thinned, held out and spread over threads.
_LONGEST = 20 * RATE_HZ
_SLICE_FRAMES = 24  # 0.4 s: longer than a syllable's onset, and still many to an 8 s file.
# A tenth of a second: less is not worth a passage.
_LEAST_FRAMES = 6
# The share that is held out, up to as much as gives a steady figure.
_ONE_IN = 7
_MOST_HELD_OUT_S = 30.0
# With fewer, holding one out would leave too little to fit.
_LEAST_SPEAKERS, _LEAST_FILES = 3, 4


class Split(IntFlag):
    """Parameters are fitted to `TRAIN`, parts chosen on `VALIDATION`, and `TEST` is reported."""

    TRAIN = 1
    VALIDATION = 2
    TEST = 4
    FITTED = TRAIN | VALIDATION
    ANY = FITTED | TEST


@dataclass(frozen=True, eq=False)
class Passage:
    """Up to 20 s of one pair, at the twin's rate.

    `splits` gives each frame's `Split`, or 0 where it only warms up or was not recorded. `phase`
    and `gain_db` are its line's response at each bin. Where it is not `in_phase`, the channel has
    scrambled the waveform, and only magnitudes can be fitted. `active_dbov` is the speech level
    of its whole clean file, and both sides have been made `levelled_db` louder since reading.
    """

    name: str
    clean: Samples
    recorded: Samples
    track: DelayTrack
    splits: NDArray[np.uint8]
    phase: Values = field(default_factory=lambda: np.zeros(len(BIN_HZ)))
    gain_db: Values = field(default_factory=lambda: np.zeros(len(BIN_HZ)))
    in_phase: bool = True
    like_speech: bool = True
    active_dbov: float | None = None
    levelled_db: float = 0.0

    @property
    def speaker(self) -> str:
        return self.name.partition("/")[0]

    @property
    def has_speaker(self) -> bool:
        """False where a file stands for a speaker of its own, since nothing names one."""
        speaker, _, sentence = self.name.lower().partition("/")
        return bool(sentence) and speaker != sentence

    @cached_property
    def aligned(self) -> Samples:
        """The real side on the clean side's clock."""
        return self.track.undo(self.recorded, len(self.clean))

    @cached_property
    def real(self) -> Samples:
        """The real side with its line undone too: what the handset should give."""
        return self._undone(self.gain_db)

    @cached_property
    def in_line(self) -> Samples:
        """The real side with only its line's phase undone, since a twin's lines have none."""
        return self._undone(0 * self.gain_db)

    def _undone(self, gain_db: Values) -> Samples:
        if not (self.phase.any() or gain_db.any()):
            return self.aligned
        size = fast_size(len(self.clean) + FRAME)
        log_gain = np.interp(
            np.fft.rfftfreq(size, 1 / RATE_HZ), BIN_HZ, gain_db / 20 * np.log(10) + 1j * self.phase
        )
        undone = rfft(self.aligned, size) * np.exp(-log_gain.astype(np.complex64))
        return irfft(undone, size)[: len(self.clean)]

    @cached_property
    def aligned_bands(self) -> Samples:
        return power(spectra(self.aligned)) @ BANDS

    @cached_property
    def real_bands(self) -> Samples:
        return self.aligned_bands / (10 ** (self.gain_db / 10) @ BANDS / BANDS.sum(axis=0)).astype(
            np.float32
        )

    @cached_property
    def input_powers(self) -> Samples:
        """The clean side's mean square in each frame."""
        halves = self.clean[: (len(self.splits) + 1) * HOP].reshape(-1, HOP)
        powers = np.vecdot(halves, halves) / np.float32(FRAME)
        return powers[1:] + powers[:-1]

    @cached_property
    def pauses(self) -> Mask:
        """The tenth of the frames with the faintest input, if that is far under the loudest."""
        counted = self.frames_in(Split.ANY)
        powers = np.maximum.reduce([np.roll(self.input_powers, late) for late in range(4)])
        return counted & (powers <= min(np.quantile(powers[counted], 0.1), 3e-3 * powers.max()))

    @cached_property
    def pause_bands(self) -> Samples:
        """The real side's noise floor in each mel band, or zeros if there is no pause."""
        if not self.pauses.any():
            return np.zeros(BANDS.shape[1], np.float32)
        return np.median(self.real_bands[self.pauses], axis=0)

    @cached_property
    def peak_dbov(self) -> float:
        return to_db(peak_power(Audio(self.clean, RATE_HZ)) + 1e-15)

    def frames_in(self, split: Split) -> Mask:
        return (self.splits & int(split)) > 0

    def seconds_in(self, split: Split) -> float:
        return int(self.frames_in(split).sum()) * HOP / RATE_HZ

    def delayed(self, samples: float) -> "Passage":
        return replace(self, track=DelayTrack(self.track.delays + samples, self.track.polarity))

    def levelled(self, speech_db: float | None) -> "Passage":
        """As the handset met it, if its file was brought to `speech_db` on the way in."""
        if speech_db is None or self.active_dbov is None:
            return self
        return self.louder(speech_db - FULL_SCALE_DB - self.active_dbov)

    def louder(self, gain_db: float) -> "Passage":
        gain = np.float32(10 ** (gain_db / 20))
        return replace(
            self, clean=self.clean * gain, recorded=self.recorded * gain, levelled_db=gain_db
        )


def _unrecorded(
    clean: Samples, recorded: Samples, centres: NDArray[np.intp], heard_at: Values
) -> Mask:
    """Runs of frames in which the real side is digital silence although loud input was sent.

    A call was dropped or muted there. A gate, which is part of the channel, shuts on soft input.
    """
    sent, heard = (
        side[: len(side) // HOP * HOP].reshape(-1, HOP).std(axis=1).take(at // HOP, mode="clip")
        for side, at in ((clean, centres), (recorded, heard_at.astype(np.intp)))
    )
    # 120 dB down is digital silence. Three hops of input within 20 dB of the peak would open any
    # gate.
    runs, _ = ndimage.label(heard <= 1e-6 * heard.max())
    loud_frames = np.bincount(runs, sent > 0.1 * sent.max())
    return ndimage.binary_dilation((runs > 0) & (loud_frames[runs] >= 3), iterations=2)


def without_unrecorded(clean: Samples, recorded: Samples, delay: int) -> Samples:
    """Silent where the recording dropped out, so that no delay is sought for what is not there."""
    centres = HOP * (1 + np.arange(frame_count(len(clean))))
    dropped = _unrecorded(clean, recorded, centres, centres + float(delay))
    return clean * ~dropped.take(np.arange(len(clean)) // HOP, mode="clip")


def cut(name: str, clean: Samples, recorded: Samples, track: DelayTrack) -> list[Passage]:
    """A whole pair as passages, with every frame that both sides have given to training."""
    centres = HOP * (1 + np.arange(frame_count(len(clean))))
    heard_at = centres + np.interp(centres, KNOT * np.arange(len(track.delays)), track.delays)
    # A file may start or end in mid-sound, which the model cannot know of, so its ends are spared.
    shared = (np.minimum(centres, heard_at) >= 1.5 * FRAME) & (
        np.minimum(len(clean) - centres, len(recorded) - heard_at) >= FRAME
    )
    shared &= ~_unrecorded(clean, recorded, centres, heard_at)
    count = math.ceil(len(clean) / _LONGEST)
    edges = [len(clean) * number // count // KNOT * KNOT for number in range(count)]
    passages = []
    for start, stop in pairwise([*edges, len(clean)]):
        first, last = max(0, start - WARM_UP), min(len(clean), stop + 2 * FRAME)
        delays = track.delays[first // KNOT :][: (last - first) // KNOT + 2]
        offset = math.floor(delays.min()) - 4 * FRAME
        heard = excerpt(recorded, first + offset, last + math.ceil(delays.max()) + 4 * FRAME)
        counted = shared & (start <= centres) & (centres < stop)
        splits = counted[first // HOP :][: frame_count(last - first)].astype(np.uint8)
        if splits.sum() >= _LEAST_FRAMES and clean[start:stop].any():
            own = DelayTrack(delays - offset, track.polarity)
            passages.append(Passage(name, clean[first:last], heard, own, splits))
    return passages


def seconds_in(passages: Sequence[Passage], split: Split) -> float:
    return sum(passage.seconds_in(split) for passage in passages)


def having(passages: Sequence[Passage], split: Split) -> list[Passage]:
    return [passage for passage in passages if passage.frames_in(split).any()]


def by_pair(passages: Sequence[Passage]) -> list[list[Passage]]:
    return [list(group) for _, group in groupby(passages, lambda passage: passage.name)]


def split_up(passages: Sequence[Passage], seed: int) -> list[Passage]:
    """Hold out about a seventh for testing and another for validation, each spanning the levels.

    Whole speakers are tested where there are enough, or else a stretch of each file. With few
    files, the test is of short slices, as validation always is.
    """
    speech = [passage for passage in passages if passage.like_speech]
    total_s = seconds_in(speech, Split.ANY)
    # The ends of each file are not counted, and should not make 8 s of pairs too little.
    if total_s + 0.25 * len(speech) < LEAST_S:
        raise HandsetlabError(
            f"only {total_s:.1f} s of usable audio, and a fit needs {LEAST_S:g} s. Give more: a "
            "few minutes of speech are best."
        )
    one_in = max(_ONE_IN, total_s / _MOST_HELD_OUT_S)
    tested = _test_speakers(speech, one_in)
    splits = {
        passage: passage.splits * np.uint8(Split.TEST if passage.speaker in tested else 1)
        for passage in passages
    }
    long_files = total_s / len(speech) > one_in * _SLICE_FRAMES * HOP / RATE_HZ
    if not tested and long_files and len(by_pair(speech)) >= _LEAST_FILES:
        # The same stretch of each, in case the files repeat one text at several levels.
        for passage in speech:
            counted = np.flatnonzero(passage.splits)
            rows = counted[int(0.4 * len(counted)) :][: max(3, round(len(counted) / one_in))]
            splits[passage][rows] = Split.TEST
            splits[passage][rows[[0, -1]]] = 0
    slices = [
        (passage, rows)
        for passage in speech
        for counted in [np.flatnonzero(splits[passage] == Split.TRAIN)]
        if len(counted)
        for rows in np.array_split(counted, max(1, len(counted) // _SLICE_FRAMES))
    ]
    has_test = any((own == Split.TEST).any() for own in splits.values())
    slices.sort(key=lambda piece: float(piece[0].input_powers[piece[1]].mean()))
    count = max(2, round(len(slices) / one_in))
    shift = derive_seed(seed, "split") % 100 / 500
    for split, phase in [(Split.VALIDATION, 0.2), (Split.TEST, 0.6)][: 1 if has_test else 2]:
        for rank in (np.arange(count) + phase + shift) * len(slices) / count:
            passage, rows = slices[int(rank)]
            splits[passage][rows] = split
            # Neighbouring frames share half of their samples.
            splits[passage][rows[[0, -1]]] = 0
    return [replace(passage, splits=splits[passage]) for passage in passages]


def _test_speakers(passages: Sequence[Passage], one_in: float) -> set[str]:
    """Speakers spread over the levels, but none whose levels the others leave uncovered."""
    peaks: dict[str, list[float]] = {}
    for passage in passages:
        peaks.setdefault(passage.speaker, []).append(passage.peak_dbov)
    if len(peaks) < _LEAST_SPEAKERS:
        return set()
    ranked = sorted(peaks, key=lambda speaker: (np.mean(peaks[speaker]), speaker))
    count = max(1 if len(ranked) < 6 else 2, round(len(ranked) / one_in))
    tested = {ranked[int((number + 0.5) * len(ranked) / count)] for number in range(count)}
    held = [passage for passage in passages if passage.speaker in tested]
    others = np.array([passage.peak_dbov for passage in passages if passage not in held])
    # A twin only guesses at levels that it has not met. And the share must be enough to judge by,
    # yet leave most of the audio to fit.
    covered = all(np.abs(others - passage.peak_dbov).min() < 8 for passage in held)
    share = seconds_in(held, Split.ANY) / seconds_in(passages, Split.ANY)
    return tested if covered and 0.03 < share < 0.4 else set()
