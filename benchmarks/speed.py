"""handsetlab beside its peers, and at scale. Prints the tables of docs/speed.md.

python benchmarks/speed.py [degrade] [call] [start] [study] [scale] [--data FOLDER]
"""

import argparse
import compileall
import shutil
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from harness import (
    CHAIN,
    DATA,
    HANDSETLAB,
    HERE,
    heading,
    race,
    row,
    seconds_and_megabytes,
    speech,
    write_corpus,
)
from peer_degrade import CHAINS, TUNED

import handsetlab as hl

FIVE = ["--conditions", "clean,band,band+noise,band+line,band+line+noise"]
TELEPHONE = ["--chain", CHAIN, "--encoding", "ulaw", "--jobs", 2]


def compare(work: str, times: dict[str, float], unit: str = "s") -> None:
    ours = times.pop("handsetlab")
    for peer, theirs in times.items():
        row(work, f"{ours:.2f} {unit}", peer, f"{theirs:.2f} {unit}", f"{theirs / ours:.1f}")


def degrade(data: Path, scratch: Path) -> None:
    corpus, out = write_corpus(scratch / "in", speech(data), 180, 4), scratch / "out"
    commands = {"handsetlab": [*HANDSETLAB, "degrade", corpus, out, *TELEPHONE]}
    for peer in ("sox", *CHAINS, f"pedalboard{TUNED}"):
        commands[peer] = [sys.executable, HERE / "peer_degrade.py", peer, corpus, out]
    compare("`degrade`, 1,800 files of 4 s", race(commands, out, 5))


def call(data: Path, scratch: Path) -> None:
    samples, chain = speech(data)[0][:64000], hl.load_chain(CHAIN)
    calls = {"handsetlab": lambda samples, rate_hz: chain(hl.Audio(samples, rate_hz)).samples}
    calls |= {peer: make() for peer, make in CHAINS.items()}
    rounds = [
        [
            timeit.timeit(lambda run=run: run(samples, 16000), number=200) * 5
            for run in calls.values()
        ]
        for _ in range(25)
    ]
    compare("One library call, 4 s", dict(zip(calls, np.median(rounds, axis=0), strict=True)), "ms")


def start(data: Path, scratch: Path) -> None:
    one = write_corpus(scratch / "in", speech(data), 1, 4) / "s0000/u0.wav"
    commands = {
        "`--help`": [*HANDSETLAB, "--help"],
        "`degrade`, one file": [*HANDSETLAB, "degrade", one, scratch / "out/one.wav"],
    }
    for work, elapsed in race(commands, scratch / "out", 9).items():
        row(work, f"{elapsed:.2f} s", "", "", "")


def study(data: Path, scratch: Path) -> None:
    corpora = {
        "AN4": data / "an4",
        "168 speakers": write_corpus(scratch / "in", speech(data), 168, 3),
    }
    for name, corpus in corpora.items():
        commands = {
            "handsetlab": [
                *HANDSETLAB,
                "study",
                "steps",
                corpus,
                *FIVE,
                "--jobs",
                2,
                "--out",
                scratch / "out",
            ],
            "kaldi-native-fbank with scikit-learn": [
                sys.executable,
                HERE / "peer_study.py",
                corpus,
            ],
        }
        compare(f"`study steps`, {name}", race(commands, scratch / "out", 2))


def scale(data: Path, scratch: Path) -> None:
    def measure(work: str, *arguments: object) -> None:
        elapsed, megabytes = seconds_and_megabytes([*HANDSETLAB, *arguments])
        row(work, f"{elapsed:.1f} s", f"{megabytes:.0f} MB")

    heading("Work", "Time", "Peak memory")
    voices, corpus, out = speech(data), scratch / "in", scratch / "out"
    for speakers in (180, 1800):
        write_corpus(corpus, voices, speakers, 4)
        measure(f"`degrade`, {10 * speakers:,} files of 4 s", "degrade", corpus, out, *TELEPHONE)
        measure("The same again, with nothing left to do", "degrade", corpus, out, *TELEPHONE)
        for folder in (corpus, out):
            shutil.rmtree(folder)
    for speakers in (63, 630):
        write_corpus(corpus, voices, speakers, 3)
        work = f"`study steps`, {speakers} speakers, {10 * speakers:,} files"
        measure(work, "study", "steps", corpus, "--jobs", 2, "--out", out)
    hour, models = scratch / "hour.wav", scratch / "models"
    hl.write(hour, hl.Audio(np.resize(np.concatenate(voices), 3600 * 16000), 16000))
    measure("`enrol`, AN4", "enrol", data / "an4", "--out", models)
    measure("`identify`, one hour against 82 speakers", "identify", models, hour)
    for chain in ("ntimit", "ntimit-carbon"):
        measure(
            f"`degrade`, one hour through `{chain}`",
            "degrade",
            hour,
            scratch / f"{chain}.wav",
            "--chain",
            chain,
        )


PARTS = {part.__name__: part for part in (degrade, call, start, study, scale)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, default=DATA, help="holds an4/ and librispeech-many/")
    options = parser.parse_args()
    # pip has compiled the peers, but does not compile an editable install.
    compileall.compile_dir(Path(hl.__file__).parent, quiet=1)
    heading("Work", "handsetlab", "Peer", "Its time", "Ratio")
    for name in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](options.data, Path(scratch))


if __name__ == "__main__":
    main()
