"""Each preset's latency, and its speed on one core live and on whole files.

Run it with: python benchmarks/streams.py [--against PYTHON] [CHAIN ...]

`--against` names the interpreter of another version of handsetlab, whose whole-file speed is then
set beside ours. Speeds are seconds of audio for each second of processor time.
"""

import argparse
import itertools
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import handsetlab as hl
from handsetlab.degrade.chain_file import preset_names

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
RATES_HZ = (8000, 16000, 48000)
FRAMES_PER_S = 50
ROUNDS = 5


def speech(seconds: int) -> hl.Audio:
    files = sorted((DATA / "librispeech-many").rglob("*.flac"))[: seconds // 12 + 1]
    return hl.Audio(
        np.concatenate([hl.read(file).samples for file in files])[: seconds * 16000], 16000
    )


def live(chain: hl.Chain, audio: hl.Audio) -> tuple[float, float]:
    """The worst latency and speed over several draws, since a chain may choose among calls."""
    latencies_s, speeds = [], []
    for seed in range(12 if any(step.kind == "choice" for step in chain.steps) else 1):
        stream = chain.stream(audio.rate_hz, seed)
        started = time.process_time()
        for frame in audio.samples.reshape(-1, audio.rate_hz // FRAMES_PER_S):
            stream.process(frame)
        speeds.append(audio.duration_s / (time.process_time() - started))
        latencies_s.append(stream.latency_s)
    return max(latencies_s), min(speeds)


def serve() -> None:
    """Answer each line, a chain and a length in seconds, with its speed over a minute of speech."""
    minute, seeds = speech(60).samples, itertools.count()
    for line in sys.stdin:
        name, seconds = line.rsplit(maxsplit=1)
        try:
            chain = hl.load_chain(name)
        except hl.HandsetlabError:
            print("nan", flush=True)
            continue
        files = [hl.Audio(samples, 16000) for samples in minute.reshape(-1, int(seconds) * 16000)]
        started = time.process_time()
        for audio in files:
            chain(audio, next(seeds))
        print(60 / (time.process_time() - started), flush=True)


def whole_files(names: list[str], pythons: list[str]) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    servers = [subprocess.Popen([python, __file__, "--serve"], **pipes) for python in pythons]

    def speed(server: subprocess.Popen, request: str) -> float:
        print(request, file=server.stdin, flush=True)
        return float(server.stdout.readline())

    print("\n| Chain | Files of 4 s | A file of 60 s |\n| --- | --- | --- |")
    for name in names:
        cells = []
        for seconds in (4, 60):
            rounds = [[speed(one, f"{name} {seconds}") for one in servers] for _ in range(ROUNDS)]
            ours, *others = np.max(rounds, axis=0)
            ratios = [f" ({ours / other:.2f} of the other)" for other in others if other > 0]
            cells.append(f"{ours:.0f}{''.join(ratios)}")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    for server in servers:
        server.communicate()


def streams(names: list[str]) -> None:
    audios = [hl.resample(speech(3), rate_hz) for rate_hz in RATES_HZ]
    columns = ["Chain", "Latency (ms)", *(f"Speed at {hz // 1000} kHz" for hz in RATES_HZ)]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for name in names:
        latencies_s, speeds = zip(*(live(hl.load_chain(name), one) for one in audios), strict=True)
        cells = [f"{figure:.0f}" for figure in (1000 * max(latencies_s), *speeds)]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chains", nargs="*", default=preset_names())
    parser.add_argument("--against", nargs=1, default=[])
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with threadpool_limits(1):
        if options.serve:
            serve()
        else:
            streams(options.chains)
            whole_files(options.chains, [sys.executable, *options.against])
