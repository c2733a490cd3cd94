"""Timing whole processes, and the inputs that the benchmarks share."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import psutil

import handsetlab as hl

HERE = Path(__file__).resolve().parent
DATA = HERE.parents[1] / "shared" / "data"
HANDSETLAB = [str(Path(sys.executable).with_name("handsetlab"))]
CHAIN = HERE / "telephone.toml"

Command = Sequence[object]


def seconds(command: Command, out: Path | None = None) -> float:
    """Wall time of one run, with `out` removed and the disk at rest beforehand."""
    if out:
        shutil.rmtree(out, ignore_errors=True)
    os.sync()
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    elapsed = time.perf_counter() - started
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return elapsed


def race(commands: Mapping[str, Command], out: Path | None, runs: int) -> dict[str, float]:
    """Median wall times. The commands take turns, so that they meet the same conditions."""
    rounds = [[seconds(command, out) for command in commands.values()] for _ in range(runs)]
    return dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def seconds_and_megabytes(command: Command) -> tuple[float, float]:
    """Wall time, and the peak memory of all the processes together, counting shared pages once."""
    started, peak = time.perf_counter(), 0
    run = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while run.poll() is None:
        try:
            family = [run, *run.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
        except psutil.Error:
            continue  # A worker ended while it was being read.
        time.sleep(0.05)
    if run.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - started, peak / 1e6


def speech(data: Path) -> list[np.ndarray]:
    """One stretch of read speech at 16 kHz for each of 180 speakers."""
    return [each.read().samples for each in hl.open_corpus(data / "librispeech-many").utterances]


def write_corpus(root: Path, voices: Sequence[np.ndarray], speakers: int, file_s: float) -> Path:
    """Ten files a speaker, looped from `voices`. Its accuracy means nothing; its size is real."""
    size = round(file_s * 16000)
    for speaker in range(speakers):
        for number, samples in enumerate(np.resize(voices[speaker % len(voices)], (10, size))):
            hl.write(root / f"s{speaker:04}" / f"u{number}.wav", hl.Audio(samples, 16000))
    return root


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))
