"""Each codec beside its bare library, and a corpus through it beside sox and ffmpeg.

python benchmarks/codec_speed.py [library] [corpus] [--codecs gsm,opus] [--files 600] [--rounds 3]
"""

import argparse
import compileall
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from bare_codecs import RATES_HZ, ROUND_TRIPS
from harness import DATA, HANDSETLAB, HERE, heading, race, row, speech, write_corpus
from peer_codecs import IN_BATCHES, PEERS

import handsetlab as hl

FILE_S = 4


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


def corpus(options: argparse.Namespace, voices: list[np.ndarray]) -> None:
    """The last column is the ratio that the fastest peer would leave to a program that spent no
    time outside the codec's library."""
    heading("Codec", "Ours", "The library's part", *PEERS, "Ceiling")
    with tempfile.TemporaryDirectory() as scratch:
        source, out, chain = (Path(scratch, name) for name in ("in", "out", "chain.toml"))
        write_corpus(source, voices, options.files // 10, FILE_S)
        for codec in options.codecs:
            chain.write_text(f'[[step]]\nkind = "codec"\ncodec = "{codec}"\n')
            commands = {
                "ours": [*HANDSETLAB, "degrade", source, out, "--chain", chain, "--jobs", 2]
            }
            for peer in (peer for peer in PEERS if codec in PEERS[peer]):
                commands[peer] = [sys.executable, HERE / "peer_codecs.py", peer, codec, source, out]
            # A process for each file takes ffmpeg minutes, and is never near the others.
            once = {"ffmpeg": commands.pop("ffmpeg")} if IN_BATCHES in commands else {}
            times = race(commands, out, options.rounds) | race(once, out, 1)
            ours, clips = times.pop("ours"), clips_for(codec, voices[:20], FILE_S)
            floor = min(bare_s(codec, clips) for _ in range(3)) / len(clips) * options.files / 2
            ratios = [f"{times[peer] / ours:.1f}" if peer in times else "" for peer in PEERS]
            ceiling = f"{min(times.values()) / floor:.1f}" if times else ""
            row(f"`{codec}`", f"{ours:.2f} s", f"{floor / ours:.0%}", *ratios, ceiling)


PARTS = {part.__name__: part for part in (library, corpus)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--codecs", type=lambda text: text.split(","), default=list(ROUND_TRIPS))
    parser.add_argument("--files", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=DATA, help="holds librispeech-many/")
    options = parser.parse_args()
    compileall.compile_dir(Path(hl.__file__).parent, quiet=1)
    voices = speech(options.data)
    for name in options.parts:
        PARTS[name](options, voices)


if __name__ == "__main__":
    main()
