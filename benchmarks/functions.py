"""Small functions and small commands, each beside the usual way to do the same."""

import io
import sys
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import numpy as np
import soundfile
import soxr
from pedalboard.io import AudioFile
from scipy import signal
from sklearn.metrics import roc_curve
from threadpoolctl import threadpool_limits

import handsetlab as hl
from benchmarks.harness import (
    AN4,
    DATA,
    HANDSETLAB,
    benchmark,
    cpu_seconds,
    heading,
    looped,
    race,
    ratios,
    row,
    scratch,
)
from benchmarks.peers.study import cepstra

DECONVOLVE = """
import sys, pyfar, soundfile
heard, sent = (pyfar.Signal(*soundfile.read(path)) for path in sys.argv[1:])
pyfar.dsp.deconvolve(heard, sent, 2 * heard.n_samples, frequency_range=(20, 5500))
"""


def by_pedalboard(path) -> np.ndarray:
    with AudioFile(str(path)) as file:
        return file.read(file.frames)


def by_soundfile(path, audio: hl.Audio) -> None:
    """Encoding in memory spares soundfile its sync to disk."""
    encoded = io.BytesIO()
    soundfile.write(encoded, audio.samples, audio.rate_hz, format=path.suffix[1:])
    path.write_bytes(encoded.getvalue())


def jobs_on(length_s: float) -> Iterator[tuple[str, Callable, dict[str, Callable]]]:
    """Each job's name, our way of doing it, and the peers' ways."""
    audio, folder = looped(length_s), scratch()
    for kind in ("wav", "flac", "mp3"):
        soundfile.write(path := folder / f"in.{kind}", audio.samples, audio.rate_hz)
        readers = {
            "soundfile": partial(soundfile.read, path, dtype="float32"),
            "pedalboard": partial(by_pedalboard, path),
        }
        yield f"`read` {kind.upper()}", partial(hl.read, path), readers
    for kind in ("wav", "flac"):
        ours, theirs = folder / f"ours.{kind}", folder / f"theirs.{kind}"
        writers = {"soundfile": partial(by_soundfile, theirs, audio)}
        yield f"`write` {kind.upper()}", partial(hl.write, ours, audio), writers
    for from_hz, to_hz in ((16000, 8000), (44100, 16000), (48000, 16000)):
        given = hl.resample(audio, from_hz)
        soxrs = {"soxr": partial(soxr.resample, given.samples, from_hz, to_hz)}
        name = f"`resample` {from_hz / 1000:g} to {to_hz / 1000:g} kHz"
        yield name, partial(hl.resample, given, to_hz), soxrs
    kaldi = {"kaldi-native-fbank": partial(cepstra, audio.samples, "clean")}
    yield "`FrontEnd.features`", partial(hl.FrontEnd().features, audio), kaldi
    late = audio.with_samples(np.pad(audio.samples, 4000))
    correlations = {"scipy": lambda: signal.correlate(late.samples, audio.samples).argmax()}
    yield "`align`", partial(hl.align, audio, late), correlations
    # A thousand trials stand for each second.
    labels = np.arange(round(1000 * length_s)) % 2 == 0
    scores = np.random.default_rng(0).normal(2 * labels)
    rocs = {"scikit-learn": partial(roc_curve, labels, scores)}
    yield "`det_curve`", partial(hl.det_curve, scores[labels], scores[~labels]), rocs


@benchmark
def small_functions(rounds: int = 7) -> None:
    """`read`, `write`, `resample` and their like, on 4 s and ten minutes, by CPU time."""
    cells: dict[str, list[str]] = {}
    for length_s, repeats in ((4, 10 * rounds), (600, rounds)):
        for name, ours, peers in jobs_on(length_s):
            with threadpool_limits(1):
                times = [list(map(cpu_seconds, [ours, *peers.values()])) for _ in range(repeats)]
            own_s, *others_s = map(median, zip(*times, strict=True))
            best_s, best = min(zip(others_s, peers, strict=True))
            cells.setdefault(name, []).extend([best, f"{best_s / own_s:.1f}"])
    heading("Function", "Fastest peer on 4 s", "Times as fast", "On ten minutes", "Times as fast")
    for name, figures in cells.items():
        row(name, *figures)


@benchmark
def small_commands(rounds: int = 3) -> None:
    """`fit filter` beside pyfar, and `inspect` beside sox. Neither peer draws a report."""
    out, sweeps = scratch() / "out", DATA / "loudspeaker-sweep"
    heard, sent = sweeps / "closed_loop.wav", sweeps / "closed_loop_stimulus.wav"
    commands = {
        "handsetlab": [*HANDSETLAB, "fit", "filter", heard, "--stimulus", sent, "--out", out],
        "pyfar": [sys.executable, "-c", DECONVOLVE, heard, sent],
    }
    ratios("`fit filter`, one sweep", race(commands, out, rounds))
    stats = 'find "$0" -name "*.flac" -print0 | xargs -0 -P2 -I{} sox {} -n stats'
    commands = {
        "handsetlab": [*HANDSETLAB, "inspect", AN4, "--out", out],
        "sox stats": ["sh", "-c", stats, AN4],
    }
    ratios("`inspect`, AN4", race(commands, out, rounds))
