"""Finding the utterances that are the same recording as another, however each is stored.

A copy may have another name, header, encoding, rate, gain or polarity, may have been through a
lossy codec, and may have silence added. Each utterance is read once for a short signature that
survives all that. Only pairs with like signatures are read again, to compare their waveforms.
An excerpt has another signature, so within a speaker each test is also slid along each utterance.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filter_design import resample
from handsetlab.audio.filters import LANES, excerpt
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import fast_size, rfft
from handsetlab.corpus.model import Utterance
from handsetlab.corpus.pauses import PauseSpectrum, pause_spectrum
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.workers import Jobs, parallel_map

Signature = NDArray[np.float32]
Copied = tuple[Utterance, Utterance]

LOW_RATE_HZ = 2000
"""Holds the first formant, which every telephone keeps."""
FOLD_S = 4
# From 1 to 33 Hz: slower changes follow the pauses at the ends, and codecs disturb faster ones.
_BINS = slice(4, 132)
# Pairs above these are compared. Copies through low-rate codecs score lowest, near 0.5. The bar
# is lower within a speaker, where a copy does the most harm and there are few pairs to compare.
_LIKE_SIGNATURES, _LIKE_WITHIN_SPEAKER = 0.7, 0.35
# With as many as AN4's speakers have, chance takes one utterance in forty over the lower bar.
_FEW_UTTERANCES = 13
# Two takes of the same words by one speaker reach 0.4 on AN4, and copies stay above 0.6.
_SAME_WAVEFORM = 0.5
# A steady tone or buzz matches any other of its pitch, at many delays. Its copy must be exact.
_STEADY_CELLS, _CELLS_PER_S, _SAME_STEADY_SOUND = 8, 100, 0.9999
# Candidates are tried best first, so copies come before chance likenesses.
_MOST_CANDIDATES, _MISSES_TO_STOP = 32, 2
# Enough to tell two recordings apart, in the band that any copy has.
_COMPARED_S, _RATE_HZ = 30, 8000
# Whitening lifts no band by more than 20 dB, since weaker bands hold a codec's noise.
_WHITENING_RANGE = 1e-2
# Neighbouring segments of a recording often share a little of a pause.
_SHARED_STRETCH = 0.25
# The likenesses held at once: 16 MB.
_BLOCK_VALUES = 1 << 22
# An excerpt shares at least this much of the energy of one of the two, and matches this well there.
_SHARED_ENERGY, _LIKE_STRETCHES, _SAME_STRETCH = 0.3, 0.8, 0.7
# No two takes of speech match this well, so such a pair need not be read again.
_SURE_STRETCH = 0.99
# One vowel can match another for less than this.
_SHORTEST_STRETCH_S = 0.4
# Sliding costs a transform for each pair, which grows with the square when every file is a test.
_MOST_SLID_TESTS = 64
# A copy has about as much speech as its original. So in a larger corpus, each utterance meets only
# this many that are nearest to it in that, and time grows no faster than the corpus.
_NEIGHBOURS = 1 << 15


class Survey(NamedTuple):
    """What one reading of each utterance shows."""

    copies: list[Copied]
    pauses: dict[Utterance, PauseSpectrum | None]


class Fingerprint(NamedTuple):
    """A hash of the samples, a signature that survives coding, and the seconds of speech."""

    digest: int
    signature: Signature
    speech_s: float


def find_copies(
    tests: Sequence[Utterance], others: Sequence[Utterance], jobs: Jobs = 1
) -> list[Copied]:
    """Each pair of a test and one of `others`, not itself, that is a copy of it or overlaps it."""
    return survey(tests, others, jobs).copies


def survey(tests: Sequence[Utterance], others: Sequence[Utterance], jobs: Jobs = 1) -> Survey:
    """What `find_copies` gives, and the pauses of each utterance from the same reading."""
    speakers = defaultdict(list)
    for utterance in dict.fromkeys([*tests, *others]):
        speakers[utterance.speaker].append(utterance)
    place = {spoken: at for at, spoken in enumerate(chain.from_iterable(speakers.values()))}
    is_test, is_other = set(tests), set(others)
    work = [
        (own, [spoken in is_test for spoken in own], [spoken in is_other for spoken in own])
        for own in speakers.values()
    ]
    surveys = list(parallel_map(_survey_speaker, work, jobs=jobs, label="looking for copies"))
    signatures = np.array([signature for found, _, _ in surveys for signature in found])
    suspects = _suspects(
        tests,
        signatures[[place[test] for test in tests]],
        others,
        signatures[[place[other] for other in others]],
    )
    excerpts = dict.fromkeys(pair for _, _, found in surveys for pair in found)
    unsettled = [
        (test, rest)
        for test, alike in suspects
        if (rest := [other for other in alike if (test, other) not in excerpts])
    ]
    pairs = [*_confirmed_pairs(unsettled, jobs), *excerpts]
    pauses = (spectrum for _, spectra, _ in surveys for spectrum in spectra)
    return Survey(
        list(dict.fromkeys([*pairs, *_overlapping(tests, others)])),
        dict(zip(place, pauses, strict=True)),
    )


def find_duplicates(
    fingerprints: Mapping[Utterance, Fingerprint], jobs: Jobs = 1
) -> dict[Utterance, Utterance]:
    """Each utterance that repeats an earlier one as a whole, with the earliest that it repeats."""
    order = {spoken: at for at, spoken in enumerate(fingerprints)}
    firsts: dict[int, Utterance] = {}
    pairs = [
        (spoken, first)
        for spoken, fingerprint in fingerprints.items()
        if (first := firsts.setdefault(fingerprint.digest, spoken)) is not spoken
    ]
    speech_s = {spoken: fingerprints[spoken].speech_s for spoken in firsts.values()}
    long_enough = (spoken for spoken in speech_s if speech_s[spoken] >= _SHORTEST_STRETCH_S)
    distinct = sorted(long_enough, key=speech_s.__getitem__)
    signatures = np.array([fingerprints[spoken].signature for spoken in distinct])
    suspects = []
    for start in range(0, len(distinct), _NEIGHBOURS // 4):
        own, near = slice(start, start + _NEIGHBOURS // 4), slice(start, start + _NEIGHBOURS)
        for spoken, alike in _suspects(
            distinct[own], signatures[own], distinct[near], signatures[near], all_pairs=True
        ):
            # The two sides of a call are no copies, however much of one leaks into the other.
            if candidates := [other for other in alike if other.key != spoken.key]:
                suspects.append((spoken, candidates))
    originals: dict[Utterance, Utterance] = {}

    def earliest(spoken: Utterance) -> Utterance:
        while spoken in originals:
            spoken = originals[spoken]
        return spoken

    for pair in pairs + _confirmed_pairs(suspects, jobs):
        first, second = sorted(map(earliest, pair), key=order.__getitem__)
        if first != second:
            originals[second] = first
    return {spoken: earliest(spoken) for spoken in originals}


def _suspects(
    tests: Sequence[Utterance],
    signatures: Signature,
    others: Sequence[Utterance],
    theirs: Signature,
    *,
    all_pairs: bool = False,
) -> Iterator[tuple[Utterance, list[Utterance]]]:
    """Each test that has others with a like signature, and those, the most alike first.

    `all_pairs` is for `others` that begin with the tests, so that each pair is met once. The bar
    within a speaker then rises with their number of utterances, as the largest chance likeness
    does, with the root of its logarithm: otherwise nearly every one would be read again.
    """
    of_speaker = defaultdict(list)
    for at, other in enumerate(others):
        of_speaker[other.speaker].append(at)
    places = {speaker: np.array(own) for speaker, own in of_speaker.items()}
    step = max(1, _BLOCK_VALUES // max(1, len(others)))
    for start in range(0, len(tests) if others else 0, step):
        for at, row in enumerate(signatures[start : start + step] @ theirs.T, start):
            test = tests[at]
            if test.speaker in places:
                own = places[test.speaker]
                rise = math.log(3 * len(own), 3 * _FEW_UTTERANCES) ** 0.5 if all_pairs else 1
                row[own] += max(0, _LIKE_SIGNATURES - _LIKE_WITHIN_SPEAKER * max(1, rise))
            if all_pairs:
                row[:at] = 0
            alike = np.flatnonzero(row > _LIKE_SIGNATURES)
            ranked = (others[index] for index in alike[np.argsort(-row[alike])][:_MOST_CANDIDATES])
            if candidates := [other for other in ranked if other != test]:
                yield test, candidates


def _confirmed_pairs(
    suspects: Sequence[tuple[Utterance, list[Utterance]]], jobs: Jobs
) -> list[Copied]:
    confirmed = parallel_map(_confirmed, suspects, jobs=jobs, label="comparing")
    return [pair for found in confirmed for pair in found]


def _survey_speaker(
    speaker: tuple[list[Utterance], list[bool], list[bool]],
) -> tuple[list[Signature], list[PauseSpectrum | None], list[Copied]]:
    """The signatures and the pauses, and the pairs of a test and another that share a stretch."""
    utterances, is_test, is_other = speaker
    # The pieces of one file follow one another, and share one reading.
    read_whole = lru_cache(maxsize=1)(Utterance.read)
    tests = {test: _Sketch(test, read_whole) for test in compress(utterances, is_test)}
    signatures, pauses, excerpts = [], [], []
    waiting: dict[int, list[tuple[_Sketch, _Sketch]]] = defaultdict(list)
    for utterance, is_wanted in zip(utterances, is_other, strict=True):
        sketch = tests.get(utterance) or _Sketch(utterance, read_whole)
        signatures.append(signature(folded_envelope(sketch.samples)))
        pauses.append(sketch.pauses)
        if not (is_wanted and sketch.energy and len(tests) <= _MOST_SLID_TESTS):
            continue
        # Pairs wait for others of their size, since numpy transforms four rows as fast as one.
        for test in tests.values():
            if test.energy and test is not sketch:
                size = fast_size(len(test.samples) + len(sketch.samples))
                waiting[size].append((test, sketch))
                if len(waiting[size]) == LANES:
                    excerpts += _sharing_a_stretch(waiting.pop(size), size)
    for size, pairs in waiting.items():
        excerpts += _sharing_a_stretch(pairs, size)
    return signatures, pauses, excerpts


class _Sketch:
    """An utterance's first formant, and its pauses."""

    def __init__(self, utterance: Utterance, read_whole: Callable[[Utterance], Audio]) -> None:
        self.pauses: PauseSpectrum | None = None
        self.utterance, self.samples = utterance, np.zeros(0, np.float32)
        self._spectra: dict[int, NDArray[np.complex64]] = {}
        # A file that cannot be read is reported by the work that needs it.
        with suppress(HandsetlabError):
            audio = utterance.piece_of(read_whole(utterance.whole))
            if len(audio) and np.ptp(audio.samples):
                centred = audio.with_samples(audio.samples - audio.samples.mean())
                self.pauses = pause_spectrum(centred)
                # A difference tilts away the pitch below the formant.
                self.samples = np.diff(resample(centred, LOW_RATE_HZ).samples)
        self.energy = float(self.samples @ self.samples)

    def spectrum(self, size: int) -> NDArray[np.complex64]:
        if size not in self._spectra:
            self._spectra[size] = rfft(self.samples, size)
        return self._spectra[size]


def _sharing_a_stretch(pairs: Sequence[tuple[_Sketch, _Sketch]], size: int) -> list[Copied]:
    """Each is judged by the envelope of its cross-correlation, which a filter's phase spares."""
    crosses = np.zeros((len(pairs), size), np.complex64)
    for cross, (one, other) in zip(crosses, pairs, strict=True):
        np.multiply(one.spectrum(size), other.spectrum(size).conj(), out=cross[: size // 2 + 1])
    envelopes = np.abs(np.fft.ifft(crosses, norm="ortho"))
    return [
        (one.utterance, other.utterance)
        for (one, other), envelope in zip(pairs, envelopes, strict=True)
        if _share_a_stretch(one, other, envelope)
    ]


def _share_a_stretch(one: _Sketch, other: _Sketch, envelope: Samples) -> bool:
    """Whether the two are the same recording where they overlap, at the delay that suits best."""
    size = len(envelope)
    delay = int(np.argmax(envelope))
    starts = (delay, 0) if delay < len(one.samples) else (0, size - delay)
    length = min(len(one.samples) - starts[0], len(other.samples) - starts[1])
    if length < _SHORTEST_STRETCH_S * LOW_RATE_HZ:
        return False
    parts = [side.samples[at : at + length] for side, at in zip((one, other), starts, strict=True)]
    energies = [float(part @ part) for part in parts]
    if max(energies[0] / one.energy, energies[1] / other.energy) < _SHARED_ENERGY:
        return False
    match = 2 * float(envelope[delay]) * (size / max(energies[0] * energies[1], 1e-300)) ** 0.5
    if match <= _LIKE_STRETCHES:
        return False
    if match > _SURE_STRETCH and not _is_steady(envelope, LOW_RATE_HZ):
        return True
    stretches = (
        _excerpt(side.utterance, at / LOW_RATE_HZ, length / LOW_RATE_HZ)
        for side, at in zip((one, other), starts, strict=True)
    )
    likeness = _likeness_by_delay(*stretches)
    return bool(likeness.max() > _SAME_STRETCH) and not _is_steady(likeness)


def folded_envelope(sketch: Samples) -> Samples:
    """The rectified signal, wrapped round every `FOLD_S`, which samples its transform at 1/4 Hz."""
    size = FOLD_S * LOW_RATE_HZ
    return (
        np.abs(excerpt(sketch, 0, (len(sketch) // size + 1) * size)).reshape(-1, size).sum(axis=0)
    )


def signature(envelope: Samples) -> Signature:
    """The fine structure of the spectrum of a folded envelope, as a vector of unit length.

    Magnitudes do not change with a delay or with added silence, and unit length takes out the gain.
    """
    if not envelope.any():
        return np.zeros(_BINS.stop - _BINS.start, np.float32)
    magnitudes = np.abs(rfft(envelope)[_BINS])
    detail = magnitudes / (_smoothing() @ magnitudes + 1e-30) - 1
    return (detail / (np.linalg.norm(detail) or 1)).astype(np.float32)


@cache
def _smoothing() -> NDArray[np.float64]:
    """Gives the broad slope of an envelope's spectrum, which all speech shares."""
    bins = np.arange(_BINS.start, _BINS.stop)
    weights = np.exp(-0.5 * ((bins[:, None] - bins) / 8) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


def _confirmed(suspects: tuple[Utterance, list[Utterance]]) -> list[Copied]:
    test, candidates = suspects
    found, misses = [], 0
    opening = _excerpt(test)
    for other in candidates:
        if _same_waveform(opening, _excerpt(other)):
            found.append((test, other))
        elif (misses := misses + 1) == _MISSES_TO_STOP:
            break
    return found


def _excerpt(utterance: Utterance, start_s: float = 0, duration_s: float = _COMPARED_S) -> Audio:
    duration_s = min(duration_s, _COMPARED_S)
    audio = utterance.read_opening(start_s + duration_s)
    samples = audio.samples[round(start_s * audio.rate_hz) :]
    samples = samples[: max(1, round(duration_s * audio.rate_hz))]
    return resample(audio.with_samples(samples - samples.mean()), _RATE_HZ)


def _same_waveform(one: Audio, other: Audio) -> bool:
    likeness = _likeness_by_delay(one, other)
    return bool(likeness.max() > (_SAME_STEADY_SOUND if _is_steady(likeness) else _SAME_WAVEFORM))


def _is_steady(likeness: NDArray[np.floating], rate_hz: int = _RATE_HZ) -> bool:
    cells = np.flatnonzero(likeness > likeness.max() / 2) * _CELLS_PER_S // rate_hz
    return len(np.unique(cells)) > _STEADY_CELLS


def _likeness_by_delay(one: Audio, other: Audio) -> NDArray[np.float64]:
    """The envelope of the normalised cross-correlation, from 0 to 1, over 200-3400 Hz.

    Each spectrum is first flattened, since the few strong harmonics of one vowel would otherwise
    match those of another.
    """
    size = fast_size(len(one) + len(other))
    band = slice(size * 200 // _RATE_HZ, size * 3400 // _RATE_HZ)
    spectra = []
    for audio in (one, other):
        spectrum = rfft(audio.samples, size)[band]
        edges = np.linspace(0, len(spectrum), min(64, len(spectrum)) + 1).astype(int)
        power = np.add.reduceat(np.abs(spectrum) ** 2, edges[:-1], dtype=float)
        power += _WHITENING_RANGE * power.max() + 1e-30
        spectrum *= np.repeat(power**-0.5, np.diff(edges)).astype(np.float32)
        spectra.append(spectrum / (np.linalg.norm(spectrum) or 1))
    return np.abs(np.fft.ifft(spectra[0] * spectra[1].conj(), size, norm="ortho")) * size**0.5


def _overlapping(tests: Sequence[Utterance], others: Sequence[Utterance]) -> Iterator[Copied]:
    """Segments of one recording that share more than a little of the shorter one."""
    segments = defaultdict(list)
    for other in others:
        if other.end_s is not None:
            segments[other.path, other.channel].append((other.start_s, other.end_s, other))
    for test in tests:
        for start_s, end_s, other in segments[test.path, test.channel]:
            if test.end_s is not None and (start_s, end_s) != (test.start_s, test.end_s):
                shared_s = min(end_s, test.end_s) - max(start_s, test.start_s)
                if shared_s > _SHARED_STRETCH * min(end_s - start_s, test.end_s - test.start_s):
                    yield test, other
