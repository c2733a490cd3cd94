"""Long files, long lists, and formats that are slow to read."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

import handsetlab as hl
from benchmarks.harness import (
    HANDSETLAB,
    HERE,
    WORKERS,
    benchmark,
    cost,
    cpu_seconds,
    heading,
    looped,
    race,
    ratios,
    row,
    scratch,
    seconds,
    write_long,
)

BAND = """
[[step]]
kind = "resample"
rate_hz = 8000

[[step]]
kind = "bandlimit"
low_hz = 300
high_hz = 3400
"""
LISTED_FILES = 1000


@benchmark
def long_file(minutes: int = 30, rounds: int = 7) -> None:
    """One long file to 8 kHz and the telephone band, beside sox."""
    folder = scratch()
    (chain := folder / "band.toml").write_text(BAND)
    out = folder / "out.wav"
    for rate_hz in (48_000, 44_100):
        source = write_long(folder / "in.wav", 60 * minutes, rate_hz)
        ours = [*HANDSETLAB, "degrade", source, out, "--chain", chain, "--overwrite"]
        # sox's band is as steep as ours, and it is spared its dither.
        effects = [source, out, "rate", 8000, "sinc", "-a", 50, "-t", 200, "300-3400"]
        buffered = ["sox", "-D", "--buffer", 1 << 17]
        commands = {
            "handsetlab": [*ours, "--jobs", WORKERS],
            "handsetlab on one core": [*ours, "--jobs", 1],
            "sox": ["sox", "-D", *effects],
            "sox with a large buffer": [*buffered, *effects],
            "The same, multi-threaded": [*buffered, "--multi-threaded", *effects],
        }
        ratios(f"{minutes} minutes at {rate_hz / 1000:g} kHz", race(commands, None, rounds))


@benchmark
def long_file_memory(hours: float = 3) -> None:
    """Memory of `degrade` on a short and a long file at 48 kHz in stereo."""
    heading("Work", "Time", "Peak memory")
    folder = scratch()
    for length_h in (0.1, hours):
        source = write_long(folder / "in.wav", 3600 * length_h, 48_000, 2)
        for chain in ("ntimit-carbon", "mobile"):
            words = ["degrade", source, folder / "out.wav", "--overwrite", "--chain", chain]
            row(f"{length_h:g} h through `{chain}`", *cost(*words))


@benchmark
def shorten() -> None:
    """Reading a ten-minute call with two sides from a SPHERE file compressed with shorten."""
    sys.path.append(str(HERE.parent / "tests"))
    import shorten_encoder

    folder = scratch()
    call = hl.read(write_long(folder / "in.wav", 600, 8000, 2)).samples
    pcm = np.rint(call * 32767).astype(int)
    mu_law = np.rint(np.sign(call) * 127 * np.log1p(255 * np.abs(call)) / np.log(256)).astype(int)
    heading("Coding", "Time to read")
    for coding, numbers, sample_type in (("pcm", pcm, 5), ("ulaw", mu_law, 8)):
        stream = shorten_encoder.shorten(numbers, sample_type, 2, commands=(1, 2), size=256)
        (path := folder / "x.sph").write_bytes(shorten_encoder.sphere(stream, len(call), 2, coding))
        row(coding, f"{cpu_seconds(hl.read, path):.2f} s")


@benchmark
def mp3_segments(minutes: int = 10) -> None:
    """How the time grows with the length of an MP3 file that has a segment every 3 s."""
    heading("Minutes", "Reading them, shuffled", "`degrade`")
    for length in (minutes, 2 * minutes, 4 * minutes):
        data = scratch()
        with soundfile.SoundFile(data / "call.mp3", "w", 16000, 1) as file:
            for minute in looped(60 * length).samples.reshape(length, -1):
                file.write(minute)
        (data / "wav.scp").write_text("call call.mp3\n")
        starts = range(0, 60 * length, 3)
        (data / "segments").write_text("".join(f"u{at:05} call {at} {at + 2.5}\n" for at in starts))
        shuffled = np.random.default_rng(0).permutation(starts).tolist()
        read_s = cpu_seconds(
            list, (len(hl.read(data / "call.mp3", at, at + 2.5)) for at in shuffled)
        )
        row(
            length, f"{read_s:.2f} s", f"{seconds([*HANDSETLAB, 'degrade', data, scratch()]):.1f} s"
        )


def write_manifest(root: Path, rows: int, offsets: bool) -> Path:
    with (path := root / "train.jsonl").open("w") as file:
        for number in range(rows):
            listed = {
                "id": f"u{number}",
                "audio_filepath": f"{root}/wav/{number % LISTED_FILES}.wav",
            }
            listed |= {"duration": 0.1, "speaker": number % 50, "text": "a few words"}
            file.write(json.dumps(listed | ({"offset": 0} if offsets else {})) + "\n")
    return path


def seconds_to_first_file(manifest: Path, out: Path) -> float:
    started = time.perf_counter()
    with subprocess.Popen(
        [*HANDSETLAB, "degrade", manifest, out], stderr=subprocess.DEVNULL
    ) as run:
        while not (out / "wav").exists() and run.poll() is None:
            time.sleep(0.02)
        run.kill()
    return time.perf_counter() - started


@benchmark
def manifests(rows: int = 1_000_000) -> None:
    """How `degrade` scales with a manifest's rows.

    The rows name a thousand short files again and again, so the time is that of the list itself.
    """
    root = scratch()
    for number, part in enumerate(looped(LISTED_FILES / 10).samples.reshape(LISTED_FILES, -1)):
        hl.write(root / f"wav/{number}.wav", hl.Audio(part, 16000))
    heading("Rows", "With offsets", "First file", "Whole run", "Peak memory")
    for offsets in (False, True):
        for count in (rows // 10, rows):
            manifest = write_manifest(root, count, offsets)
            first_s = seconds_to_first_file(manifest, scratch())
            whole = cost("degrade", manifest, scratch())
            row(f"{count:,}", "yes" if offsets else "no", f"{first_s:.1f} s", *whole)
