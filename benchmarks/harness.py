"""What the benchmarks share: inputs, clocks and tables."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np

import handsetlab as hl
from handsetlab.audio.encodings import Storage
from handsetlab.audio.files import create_audio

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("HANDSETLAB_DATA", HERE.parents[1] / "shared" / "data"))
AN4 = DATA / "an4"
HANDSETLAB = [str(Path(sys.executable).with_name("handsetlab"))]
# Each side of a comparison gets this many workers.
WORKERS = 2

Command = Sequence[object]

cleanup = ExitStack()


def benchmark(function: Callable) -> Callable:
    """Marks a function for the runner. Its parameters become options, and its docstring help."""
    return function


def scratch() -> Path:
    """A new, empty folder, which is removed when the benchmark ends."""
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory()))


@cache
def speech() -> list[np.ndarray]:
    """One stretch of read speech at 16 kHz for each of 180 speakers."""
    corpus = hl.open_corpus(DATA / "librispeech-many")
    return [utterance.read().samples for utterance in corpus.utterances]


def looped(length_s: float) -> hl.Audio:
    """Twenty readers one after another, at 16 kHz, for as long as asked."""
    return hl.Audio(np.resize(np.concatenate(speech()[:20]), round(16000 * length_s)), 16000)


def write_corpus(speakers: int, file_s: float) -> Path:
    """Ten files a speaker, looped from `speech`. Its accuracy means nothing; its size is real."""
    root, voices, size = scratch(), speech(), round(file_s * 16000)
    for speaker in range(speakers):
        for number, samples in enumerate(np.resize(voices[speaker % len(voices)], (10, size))):
            hl.write(root / f"s{speaker:04}" / f"u{number}.wav", hl.Audio(samples, 16000))
    return root


def write_long(path: Path, length_s: float, rate_hz: int, channels: int = 1) -> Path:
    """Read speech, looped, with another talker on each channel. It is never held whole."""
    loop = hl.resample(looped(240), rate_hz).samples
    sides = np.stack([np.roll(loop, side * len(loop) // 2) for side in range(channels)], axis=1)
    frames = round(length_s * rate_hz)
    with create_audio(path, rate_hz, channels, Storage("wav")) as writer:
        for start in range(0, frames, len(loop)):
            writer.write(sides[: frames - start])
    return path


def peer(program: str, *arguments: object) -> Command:
    return [sys.executable, HERE / "peers" / f"{program}.py", *arguments]


def seconds(command: Command, out: Path | None = None, cpu: bool = False) -> float:
    """Wall time of one run, with `out` removed and the disk at rest beforehand.

    With `cpu`, it is the CPU time of all its processes for each worker, which other work on the
    machine disturbs less.
    """
    if out:
        shutil.rmtree(out, ignore_errors=True)
    os.sync()
    clock = (lambda: sum(os.times()[2:4]) / WORKERS) if cpu else time.perf_counter
    started = clock()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    elapsed = clock() - started
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return elapsed


def race(
    commands: Mapping[str, Command], out: Path | None, rounds: int, cpu: bool = False
) -> dict[str, float]:
    """Median times. The commands take turns, so that they meet the same conditions."""
    times = [[seconds(command, out, cpu) for command in commands.values()] for _ in range(rounds)]
    return dict(zip(commands, map(statistics.median, zip(*times, strict=True)), strict=True))


def cpu_seconds(work: Callable, *arguments: object) -> float:
    """CPU time of one call in this process."""
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def cost(*words: object) -> tuple[str, str]:
    """Wall time and peak memory of a handsetlab command, as two cells of a table.

    The memory is that of all its processes together, counting shared pages once.
    """
    import psutil

    started, peak = time.perf_counter(), 0
    command = list(map(str, [*HANDSETLAB, *words]))
    run = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while run.poll() is None:
        try:
            family = [run, *run.children(recursive=True)]
            peak = max(peak, sum(process.memory_full_info().pss for process in family))
        except psutil.Error:
            continue  # A worker ended while it was being read.
        time.sleep(0.05)
    if run.returncode:
        raise SystemExit(f"{command} failed")
    return f"{time.perf_counter() - started:.1f} s", f"{peak / 1e6:.0f} MB"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def costs(commands: Mapping[str, Command]) -> None:
    """A table of the time and memory of handsetlab commands, which run in order."""
    heading("Work", "Time", "Peak memory")
    for work, words in commands.items():
        row(work, *cost(*words))


def ratios(work: str, times: Mapping[str, float], unit: str = "s") -> None:
    """A table of each side's time beside that of the first, which is ours."""
    heading(work, "Time", "Times ours")
    ours = next(iter(times.values()))
    for side, elapsed in times.items():
        row(side, f"{elapsed:.2f} {unit}", f"{elapsed / ours:.1f}")
