"""Synthetic voices: a source-filter babble with a vocal tract of its own for each speaker.

They let the product be tried with no data. They are no model of real speakers' variety.
"""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.files import write
from handsetlab.audio.gaussian import gaussian_noise
from handsetlab.audio.levels import gain_to_active_db
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import frames, irfft, rfft
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.folders import Staged, hold, scratch_path, stage
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.randomness import generator
from handsetlab.runtime.record import Entry
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.runtime.writing import StrPath

SYNTHETIC_FILE = "SYNTHETIC.TXT"
RATE_HZ = 16_000
# A sentence is made whole in memory, which takes about 2 MB for each second.
MAX_SENTENCE_S = 300

Floats = NDArray[np.float64]
Layout = Literal["timit", "folders"]

_HOP = 128
_SIZE = 4 * _HOP
_HZ = np.fft.rfftfreq(_SIZE, 1 / RATE_HZ)
# Three formants of a typical man's vowels, and the main resonance of some fricatives.
_VOWELS_HZ = {
    "iy": (280, 2250, 2950),
    "ih": (400, 1950, 2550),
    "eh": (540, 1800, 2480),
    "ae": (670, 1680, 2420),
    "aa": (730, 1120, 2450),
    "ao": (570, 860, 2420),
    "uw": (310, 900, 2250),
    "er": (480, 1340, 1720),
}
_FRICATIVES_HZ = {"s": 5800, "sh": 3000, "f": 4500}
_HIGH_FORMANTS_HZ = (3400, 4400, 5400, 6400, 7300)
_BANDWIDTHS_HZ = np.array([140, 160, 200, 260, 320, 380, 440, 500])
_LEVELS_DB = (0, -9, -17, -22, -28, -33, -37, -41)
_NASALS = ("m", "n", "ng")
_PHONES = [*_VOWELS_HZ, *_NASALS, *_FRICATIVES_HZ, "h#"]
_VOICING = np.array([1 if phone in _VOWELS_HZ else 0.07 * (phone in _NASALS) for phone in _PHONES])
_HISSING = np.array([float(phone in _FRICATIVES_HZ) for phone in _PHONES])


@dataclass(frozen=True)
class _Voice:
    pitch_hz: float
    formants_hz: Floats
    """Shaped (phones, formants)."""
    hiss_hz: Floats
    bandwidths_hz: Floats
    timbre_db: Floats
    breath: float


def _draw_voice(rng: np.random.Generator, female: bool) -> _Voice:
    tract = rng.normal(1.14 if female else 1.0, 0.025)
    others = [(500, 1500, 2500)] * (len(_PHONES) - len(_VOWELS_HZ))
    # As in people, the faint nasals differ more than the vowels do, so noise hides a real clue.
    spread = np.where(_VOICING == 1, 0.015, 0.12)[:, None]
    low = np.array([*_VOWELS_HZ.values(), *others]) * rng.lognormal(0, spread, (len(_PHONES), 3))
    high = np.tile(_HIGH_FORMANTS_HZ * rng.normal(1, 0.035, 5), (len(_PHONES), 1))
    hiss_hz = np.array([_FRICATIVES_HZ.get(phone, 4000) for phone in _PHONES], float)
    knots_hz = np.linspace(0, RATE_HZ / 2, 17)
    return _Voice(
        pitch_hz=(205 if female else 115) * rng.lognormal(0, 0.07),
        formants_hz=tract * np.hstack([low, high]),
        hiss_hz=hiss_hz * rng.normal(1, 0.08),
        bandwidths_hz=_BANDWIDTHS_HZ * rng.lognormal(0, 0.12, len(_BANDWIDTHS_HZ)),
        timbre_db=np.interp(_HZ, knots_hz, rng.normal(0, 1.5, 17) * (1 + knots_hz / 2000)),
        breath=0.03 * rng.lognormal(0, 0.25),
    )


def _draw_phones(rng: np.random.Generator, duration_s: float) -> tuple[list[int], list[int]]:
    """Phones, and their lengths in hops: syllables between two pauses."""
    pause = len(_PHONES) - 1
    phones, lengths = [pause], [20]
    while sum(lengths) * _HOP < (duration_s - 0.3) * RATE_HZ:
        onset = int(rng.integers(len(_VOWELS_HZ), len(_PHONES)))
        phones += [onset, int(rng.integers(len(_VOWELS_HZ)))]
        lengths += [int(rng.integers(10, 18)), int(rng.integers(12, 24))]
    return [*phones, pause], [*lengths, 20]


def _smooth(track: Floats, hops: int) -> Floats:
    window = np.hanning(hops + 2)[1:-1]
    padded = np.pad(track, [(hops // 2, hops // 2)] + [(0, 0)] * (track.ndim - 1), "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, hops, axis=0) @ (window / window.sum())


def _tract_gains(formants_hz: Floats, bandwidths_hz: Floats) -> Samples:
    """The magnitude of a bank of resonances in each hop."""
    hz = _HZ.astype(np.float32)
    power = np.zeros((len(formants_hz), len(hz)), np.float32)
    for centres_hz, bandwidth_hz, level_db in zip(
        formants_hz.T.astype(np.float32), bandwidths_hz.tolist(), _LEVELS_DB, strict=True
    ):
        detuning = (hz - centres_hz[:, None]) * (2 / bandwidth_hz)
        power += 10 ** (level_db / 10) / (1 + detuning**2 / 2) ** 2
    return np.sqrt(power)


def _filtered(source: Samples, gains: NDArray[np.floating]) -> Samples:
    """`source` through a filter that changes at every hop, by overlap-add."""
    window = np.sqrt(np.hanning(_SIZE + 1)[:-1] / 2).astype(np.float32)
    padded = np.pad(source, (_SIZE // 2, _SIZE // 2 - _HOP))
    pieces = irfft(rfft(frames(padded, _SIZE, _HOP) * window) * gains.astype(np.float32), _SIZE)
    out = np.zeros((len(pieces) + 3, _HOP), np.float32)
    for quarter, part in enumerate(np.split(pieces * window, 4, axis=1)):
        out[quarter : quarter + len(pieces)] += part
    return out.reshape(-1)[_SIZE // 2 :][: len(source)]


def _speak(voice: _Voice, phones: list[int], lengths: list[int], rng: np.random.Generator) -> Audio:
    def varied(spread: float, hops: int, *shape: int) -> Floats:
        """A factor near 1 that changes from phone to phone, and a little between sentences."""
        factors = rng.lognormal(0, spread, (len(phones), *shape)) * rng.lognormal(
            0, spread / 4, shape
        )
        return _smooth(np.repeat(factors, lengths, axis=0), hops)

    track = np.repeat(phones, lengths)
    count = len(track) * _HOP
    pitch_hz = voice.pitch_hz * varied(0.1, 21) * np.linspace(1.08, 0.92, len(track))
    cycles = np.cumsum(np.repeat(pitch_hz, _HOP) / RATE_HZ)
    # Each glottal pulse is shared between two samples, to keep its place in time.
    at = np.interp(np.arange(1, cycles[-1]), cycles, np.arange(count))
    pulses = np.bincount(np.r_[at, at + 1].astype(int), np.r_[1 - at % 1, at % 1], count + 1)[
        :count
    ]
    source = (pulses - pulses.mean()).astype(np.float32) + voice.breath * gaussian_noise(
        rng, count
    ) / 4

    formants_hz = _smooth(voice.formants_hz[track], 9) * varied(0.035, 9, len(_BANDWIDTHS_HZ))
    gains = _tract_gains(formants_hz, voice.bandwidths_hz)
    gains *= 10 ** (voice.timbre_db / 20)
    gains /= np.sqrt(np.mean(gains**2, axis=1, keepdims=True))
    voicing = _smooth(_VOICING[track], 5) * varied(0.4, 9)
    voiced = _filtered(source, gains * voicing[:, None])

    octaves = np.log2((_HZ + 1) / (voice.hiss_hz[track] * varied(0.05, 3))[:, None])
    hiss_gains = 0.03 / (1 + (octaves / 0.4) ** 2) * _smooth(_HISSING[track], 5)[:, None]
    speech = Audio(voiced + _filtered(gaussian_noise(rng, count), hiss_gains), RATE_HZ)
    speech = speech.scaled(gain_to_active_db(speech, rng.normal(-30, 1.5)))
    return speech.with_samples(speech.samples + 1.5e-4 * gaussian_noise(rng, count))


def _sex(number: int) -> str:
    """A third are women, about as in TIMIT."""
    return "f" if number % 3 == 1 else "m"


def _folder(layout: Layout, number: int) -> str:
    if layout == "folders":
        return f"voice{number + 1:02}"
    initials = "".join(chr(ord("A") + number // 26**place % 26) for place in (2, 1, 0))
    return f"{'TEST' if number % 2 else 'TRAIN'}/DR1/{_sex(number).upper()}{initials}0"


def _stage_speaker(
    out: Path, layout: Layout, sentences: int, sentence_s: float, seed: int, number: int
) -> list[Staged]:
    voice = _draw_voice(generator(seed, "voice", number), _sex(number) == "f")
    home = _folder(layout, number)
    staged = []
    for sentence in range(sentences):
        rng = generator(seed, "sentence", number, sentence)
        phones, lengths = _draw_phones(rng, sentence_s)
        audio, path = _speak(voice, phones, lengths, rng), scratch_path(out)
        if layout == "folders":
            write(path, audio, format="wav")
            staged.append(Staged(path, Entry(f"{home}/{sentence + 1:02}.wav", file_hash(path))))
            continue
        stem = f"{home}/SX{101 + sentence}"
        write(path, audio, format="sph")
        staged.append(Staged(path, Entry(f"{stem}.WAV", file_hash(path))))
        ends = np.cumsum(lengths) * _HOP
        spans = zip([0, *ends[:-1]], ends, phones, strict=True)
        labels = "".join(f"{begin} {end} {_PHONES[phone]}\n" for begin, end, phone in spans)
        staged.append(stage(out, f"{stem}.PHN", labels.encode()))
    return staged


def is_synthetic(root: Path) -> bool:
    """Whether a corpus is these voices, a part of their tree, or a degraded copy of it."""
    return any(
        (folder / SYNTHETIC_FILE).is_file() for folder in (root, *root.resolve().parents[:2])
    )


@checked
def write_voices(
    folder: StrPath,
    *,
    speakers: int = 40,
    sentences: int = 10,
    sentence_s: float = 2.0,
    layout: Layout = "timit",
    seed: int = 0,
    jobs: Jobs = None,
    overwrite: bool = False,
) -> Path:
    """Write a corpus of synthetic voices at 16 kHz, and return its folder.

    The voices babble syllables through a source-filter model, and each speaker has a vocal tract
    of their own. Another `seed` gives other speakers. The layout `timit` is a TIMIT-shaped tree of
    SPHERE files with phone labels, half in TRAIN and half in TEST. The layout `folders` is plain
    WAV, named as in `voice01/01.wav`.
    """
    if not (speakers >= 1 and sentences >= 1 and 0 < sentence_s <= MAX_SENTENCE_S):
        raise UsageError(
            "synthetic voices need a speaker or more, a sentence or more, and sentences of over "
            f"0 and up to {MAX_SENTENCE_S} seconds."
        )
    root = Path(folder).absolute()
    task = partial(_stage_speaker, root, layout, sentences, sentence_s, seed)
    with hold(root, "voices", overwrite=overwrite) as held:
        held.require_replaceable()
        label = b"Synthetic voices made by handsetlab. No person speaks here.\n"
        staged = parallel_map(task, range(speakers), jobs=jobs, label="making voices")
        notes = [stage(root, SYNTHETIC_FILE, label)]
        if layout == "folders":
            sexes = (f"{_folder(layout, number)} {_sex(number)}\n" for number in range(speakers))
            notes.append(stage(root, "spk2gender", "".join(sexes).encode()))
        held.place_together([*notes, *chain.from_iterable(staged)])
    return root
