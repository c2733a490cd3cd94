"""Each codec beside its bare library, and a corpus through it beside sox and ffmpeg.

python benchmarks/codec_speed.py [library] [corpus] [--codecs gsm,opus] [--files N] [--cpu]
"""

import argparse
import compileall
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from bare_codecs import RATES_HZ, ROUND_TRIPS
from harness import DATA, HANDSETLAB, HERE, heading, race, row, seconds, speech, write_corpus
from peer_codecs import PEERS

import handsetlab as hl

FILE_S = 4
SLOW = {"g723.1", "g729", "amr-nb", "amr-wb", "opus", "aac"}  # these get a third of the files


def cpu_s(work, inputs) -> float:
    started = time.process_time()
    for given in inputs:
        work(given)
    return time.process_time() - started


def clips_for(codec: str, voices: list[np.ndarray], seconds: float) -> list[hl.Audio]:
    whole = (hl.Audio(np.resize(samples, round(16000 * seconds)), 16000) for samples in voices)
    return [hl.resample(audio, RATES_HZ[codec]) for audio in whole]


def bare_s(codec: str, clips: list[hl.Audio]) -> float:
    pcm = [(clip.samples * 32767).astype(np.int16) for clip in clips]
    return cpu_s(ROUND_TRIPS[codec], pcm)


def library(options: argparse.Namespace, voices: list[np.ndarray]) -> None:
    heading("Codec", "Bare, times real time", "Ours, 4 s clips", "Ours, 60 s")
    for codec in options.codecs:
        chain, shares = hl.load_chain(hl.Chain([hl.Codec(codec=codec)])), []
        for clips in clips_for(codec, voices[:8], FILE_S), clips_for(codec, voices[:1], 60):
            rounds = [
                (bare_s(codec, clips), cpu_s(chain, clips)) for _ in range(options.rounds + 2)
            ]
            bare, ours = np.min(rounds, axis=0)
            shares.append(f"{bare / ours:.0%}")
        row(f"`{codec}`", f"{60 / bare:,.0f}", *shares)


def cpu_race(commands: dict[str, list], out: Path, rounds: int) -> dict[str, float]:
    """Like `race`, by half the CPU time of all processes, which other work disturbs less."""

    def half_cpu_s(command: list) -> float:
        before = sum(os.times()[2:4])
        seconds(command, out)
        return (sum(os.times()[2:4]) - before) / 2

    times = [[half_cpu_s(command) for command in commands.values()] for _ in range(rounds)]
    return dict(zip(commands, np.median(times, axis=0), strict=True))


def corpus(options: argparse.Namespace, voices: list[np.ndarray]) -> None:
    """The last column is the ratio that the fastest peer would leave to a program that spent no
    time outside the codec's library."""
    timed = cpu_race if options.cpu else race
    heading("Codec", "Ours", "The library's part", *PEERS, "Ceiling")
    with tempfile.TemporaryDirectory() as scratch:
        out, chain = Path(scratch, "out"), Path(scratch, "chain.toml")
        for codec in options.codecs:
            speakers = options.files // (30 if codec in SLOW else 10)
            source = Path(scratch, str(speakers))
            if not source.exists():
                write_corpus(source, voices, speakers, FILE_S)
            chain.write_text(f'[[step]]\nkind = "codec"\ncodec = "{codec}"\n')
            commands = {
                "ours": [*HANDSETLAB, "degrade", source, out, "--chain", chain, "--jobs", 2]
            }
            for peer in (peer for peer in PEERS if codec in PEERS[peer]):
                commands[peer] = [sys.executable, HERE / "peer_codecs.py", peer, codec, source, out]
            times = timed(commands, out, options.rounds)
            ours, clips = times.pop("ours"), clips_for(codec, voices[:20], FILE_S)
            floor = min(bare_s(codec, clips) for _ in range(3)) / len(clips) * 10 * speakers / 2
            ratios = [f"{times[peer] / ours:.1f}" if peer in times else "" for peer in PEERS]
            ceiling = f"{min(times.values()) / floor:.1f}" if times else ""
            row(f"`{codec}`", f"{ours:.2f} s", f"{floor / ours:.0%}", *ratios, ceiling)


PARTS = {part.__name__: part for part in (library, corpus)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--codecs", type=lambda text: text.split(","), default=list(ROUND_TRIPS))
    parser.add_argument("--files", type=int, default=1200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="for a machine that has other work")
    parser.add_argument("--data", type=Path, default=DATA, help="holds librispeech-many/")
    options = parser.parse_args()
    compileall.compile_dir(Path(hl.__file__).parent, quiet=1)
    voices = speech(options.data)
    for name in options.parts:
        PARTS[name](options, voices)


if __name__ == "__main__":
    main()
