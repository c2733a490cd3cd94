"""`inspect`: the faults that it finds, its test of the pauses, and its speed and memory."""

import os
import subprocess
from collections import Counter

import numpy as np

import handsetlab as hl
from benchmarks.harness import (
    AN4,
    DATA,
    benchmark,
    cost,
    heading,
    row,
    scratch,
    speech,
    write_long,
)
from handsetlab.audio.levels import active_level_dbov


def _through(*steps: hl.Step):
    return lambda audio, key: hl.Chain(list(steps))(audio, key=key)


def _clipped(share: float, *later: hl.Step):
    def plant(audio, key):
        limit = np.quantile(np.abs(audio.samples), 1 - share)
        return hl.Chain(list(later))(audio.with_samples(audio.samples.clip(-limit, limit)), key=key)

    return plant


def _gap(length_s: float, *later: hl.Step):
    def plant(audio, key):
        samples, size = audio.samples.copy(), round(length_s * audio.rate_hz)
        middle = int(np.abs(samples).argmax())
        samples[max(0, middle - size // 2) : middle + size // 2] = 0
        return hl.Chain(list(later))(audio.with_samples(samples), key=key)

    return plant


def _added(audio: hl.Audio, sound: np.ndarray, below_db: float) -> hl.Audio:
    gain = 10 ** ((active_level_dbov(audio) - below_db) / 20) / sound.std()
    return audio.with_samples(audio.samples + gain * sound)


def _hum(frequency_hz: float, harmonics: range, below_db: float):
    def plant(audio, key):
        turns = frequency_hz * np.arange(len(audio)) / audio.rate_hz
        return _added(
            audio, sum(np.sin(2 * np.pi * k * turns + k) / k for k in harmonics), below_db
        )

    return plant


def _noise(audio, key):
    return _added(audio, np.random.default_rng(len(audio)).standard_normal(len(audio)), 5)


_VIA_8K = hl.Resample(rate_hz=8000), hl.Resample(rate_hz=16000)
PLANTS = {
    "1% clipped, then turned down": ("clipped", _clipped(0.01, hl.Level(active_dbov=-35))),
    "5% clipped, then resampled": ("clipped", _clipped(0.05, *_VIA_8K)),
    "5% clipped, then MP3": ("clipped", _clipped(0.05, hl.Codec(codec="mp3"))),
    "One gap of 20 ms in a vowel": ("dropouts", _gap(0.02)),
    "One gap of 60 ms, then resampled": ("dropouts", _gap(0.06, *_VIA_8K)),
    "50 Hz and harmonics at -25 dB": ("hum", _hum(50.1, range(1, 10), 25)),
    "60 Hz, harmonics 5 to 13 only, at -25 dB": ("hum", _hum(59.95, range(5, 14, 2), 25)),
    "White noise at 5 dB": ("noisy", _noise),
    "Upsampled from 8 kHz": ("narrow band", _through(*_VIA_8K)),
    "At -50 dBov": ("quiet", _through(hl.Level(active_dbov=-50))),
    "A copy through GSM, with silence added": (
        "duplicate",
        lambda audio, key: _through(hl.Codec(codec="gsm"))(
            audio.with_samples(np.pad(audio.samples, 3000)), key
        ),
    ),
}


@benchmark
def inspect_faults(planted: int = 20) -> None:
    """Faults planted in real speech: how many are found, and how many other files are named."""
    for corpus in (AN4, DATA / "librispeech-many"):
        utterances = hl.open_corpus(corpus).utterances
        order = np.random.default_rng(0).permutation(len(utterances))[: 8 * planted]
        clean = {f"u{index}": utterances[index].read() for index in order}
        names = list(clean)
        heading(f"Planted in {corpus.name}", "Found", "Untouched files named")
        for title, (kind, plant) in PLANTS.items():
            faulty = {f"x{name}": plant(clean[name], name) for name in names[:planted]}
            kept = names if kind == "duplicate" else names[planted:]
            speech = {name: {"a": clean[name]} for name in kept}
            speech |= {name: {"a": audio} for name, audio in faulty.items()}
            faults = hl.inspect_corpus(speech, jobs=1).faults
            named = Counter(fault.file[0] for fault in faults if fault.kind == kind)
            row(title, f"{named['x']} of {planted}", f"{named['u']} of {len(kept)}")


@benchmark
def inspect_pauses() -> None:
    """Whether pauses identify the speakers of the real corpora."""
    heading("Corpus", "Speakers", "Right from pauses", "Chance", "Separation", "Caveat")
    for name in ("an4", "librispeech-many", "librispeech-text", "calls"):
        test = hl.inspect_corpus(DATA / name).pauses
        shares = f"{test.accuracy_pct:.0f}%", f"{test.chance_pct:.1f}%"
        row(
            name,
            test.speakers,
            *shares,
            f"{test.separation:.1f}",
            "yes" if test.identifies else "no",
        )


def _distinct_files():
    """Each reader at ten speeds, so that no file is a copy of another."""
    root = scratch()
    for speaker, samples in enumerate(speech()):
        for number, pace in enumerate(np.linspace(0.8, 1.2, 10)):
            paced = np.interp(pace * np.arange(160_000), np.arange(len(samples)), samples)
            hl.write(root / f"s{speaker}" / f"{number}.wav", hl.Audio(paced, 16000))
    return root


@benchmark
def inspect_speed(hours: float = 4) -> None:
    """The whole command, on small and large corpora and on long files."""
    short, long, mp3 = scratch(), scratch(), scratch()
    write_long(short / "call.wav", 600, 8000, channels=2)
    write_long(long / "call.wav", 3600 * hours, 8000, channels=2)
    wide = write_long(scratch() / "talk.wav", 900, 48000)
    subprocess.run(["ffmpeg", "-v", "error", "-i", wide, mp3 / "talk.mp3"], check=True)
    corpora = {
        "AN4: 1,060 short FLAC files": (AN4, 2853),
        "Real calls: 210 FLAC files": (DATA / "calls", 3312),
        "180 speakers, 1,800 WAV files of 10 s": (_distinct_files(), 18000),
        "One call of 10 minutes, two sides": (short, 600),
        f"One call of {hours:g} hours, two sides": (long, 3600 * hours),
        "One MP3 of 15 minutes at 48 kHz": (mp3, 900),
    }
    heading("Corpus", "Time", "CPU time", "Peak memory", "Times real time")
    for title, (corpus, duration_s) in corpora.items():
        before_s = sum(os.times()[2:4])
        elapsed, memory = cost("inspect", corpus, "--out", scratch())
        cpu = f"{sum(os.times()[2:4]) - before_s:.1f} s"
        row(title, elapsed, cpu, memory, f"{duration_s / float(elapsed.split()[0]):,.0f}")
