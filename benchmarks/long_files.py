"""Long files: memory, speed beside sox, shorten, and segments of an MP3.

python benchmarks/long_files.py [sox] [memory] [recognize] [shorten] [segments] [--hours H]
"""

import argparse
import compileall
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import DATA, HANDSETLAB, HERE, heading, race, row, seconds_and_megabytes, speech

import handsetlab as hl
from handsetlab.audio.encodings import Storage
from handsetlab.audio.files import create_audio
from handsetlab.audio.filter_design import resample

BAND = """
[[step]]
kind = "resample"
rate_hz = 8000

[[step]]
kind = "bandlimit"
low_hz = 300
high_hz = 3400
"""


def write_long(path: Path, data: Path, seconds: float, rate_hz: int, channels: int = 1) -> Path:
    """Read speech, looped, with another talker on each channel. It is never held whole."""
    loop = resample(hl.Audio(np.concatenate(speech(data)[:20]), 16000), rate_hz).samples
    sides = np.stack([np.roll(loop, side * len(loop) // 2) for side in range(channels)], axis=1)
    frames = round(seconds * rate_hz)
    with create_audio(path, rate_hz, channels, Storage("wav")) as writer:
        for start in range(0, frames, len(loop)):
            writer.write(sides[: frames - start])
    return path


def sox(options: argparse.Namespace, scratch: Path) -> None:
    (chain := scratch / "band.toml").write_text(BAND)
    out = scratch / "out.wav"
    heading("Half an hour to 8 kHz and 300-3400 Hz", "Time", "Times ours")
    for rate_hz in (48_000, 44_100):
        source = write_long(scratch / "in.wav", options.data, 1800, rate_hz)
        ours = [*HANDSETLAB, "degrade", source, out, "--chain", chain, "--overwrite"]
        # sox's band is as steep as ours, and it is spared its dither.
        effects = [source, out, "rate", 8000, "sinc", "-a", 50, "-t", 200, "300-3400"]
        commands = {
            "handsetlab": [*ours, "--jobs", 2],
            "handsetlab on one core": [*ours, "--jobs", 1],
            "sox": ["sox", "-D", *effects],
            "sox with a large buffer": ["sox", "-D", "--buffer", 1 << 17, *effects],
            "The same, multi-threaded": ["sox", "-D", "--buffer", 1 << 17, "--multi-threaded"],
        }
        commands["The same, multi-threaded"] += effects
        times = race(commands, None, 7)
        for name, elapsed in times.items():
            ratio = elapsed / times["handsetlab"]
            row(f"{name}, from {rate_hz / 1000:g} kHz", f"{elapsed:.2f} s", f"{ratio:.1f}")


def _measure(work: str, *arguments: object) -> None:
    elapsed, megabytes = seconds_and_megabytes([*HANDSETLAB, *arguments])
    row(work, f"{elapsed:.1f} s", f"{megabytes:.0f} MB")


def memory(options: argparse.Namespace, scratch: Path) -> None:
    heading("`degrade`, 48 kHz stereo", "Time", "Peak memory")
    for hours in (0.1, options.hours):
        source = write_long(scratch / "in.wav", options.data, 3600 * hours, 48_000, 2)
        for chain in ("ntimit-carbon", "mobile"):
            out = [scratch / "out.wav", "--overwrite"]
            _measure(f"{hours:g} h through `{chain}`", "degrade", source, *out, "--chain", chain)


def recognize(options: argparse.Namespace, scratch: Path) -> None:
    models, detector = scratch / "models", HERE.parent / "tests/samples/detector.msgpack"
    enrolled = hl.enrol(options.data / "an4")
    enrolled.save(models)
    heading("48 kHz, against 82 speakers", "Time", "Peak memory")
    for hours in (0.1, options.hours):
        source = write_long(scratch / "in.wav", options.data, 3600 * hours, 48_000)
        _measure(f"`identify`, {hours:g} h", "identify", models, source)
        _measure(f"`verify`, {hours:g} h", "verify", models, enrolled.speakers[0], source)
        _measure(f"`detector label`, {hours:g} h", "detector", "label", detector, source)


def shorten(options: argparse.Namespace, scratch: Path) -> None:
    sys.path.append(str(HERE.parent / "tests"))
    import shorten_encoder

    call = hl.read(write_long(scratch / "in.wav", options.data, 600, 8000, 2)).samples
    pcm = np.rint(call * 32767).astype(int)
    mu_law = np.rint(np.sign(call) * 127 * np.log1p(255 * np.abs(call)) / np.log(256)).astype(int)
    heading("A ten-minute call with two sides, in shorten", "Time to read")
    for coding, numbers, sample_type in (("pcm", pcm, 5), ("ulaw", mu_law, 8)):
        stream = shorten_encoder.shorten(numbers, sample_type, 2, commands=(1, 2), size=256)
        (path := scratch / "x.sph").write_bytes(
            shorten_encoder.sphere(stream, len(call), 2, coding)
        )
        started = time.perf_counter()
        hl.read(path)
        row(coding, f"{time.perf_counter() - started:.2f} s")


def segments(options: argparse.Namespace, scratch: Path) -> None:
    heading("Every 3 s segment of an MP3, shuffled", "Time to read")
    for minutes in (10, 20, 40):
        source = write_long(scratch / "in.wav", options.data, 60 * minutes, 16_000)
        mp3 = scratch / f"{minutes}.mp3"
        subprocess.run(["ffmpeg", "-v", "error", "-i", source, "-q:a", "4", mp3], check=True)
        started = time.perf_counter()
        for start_s in 3.0 * np.random.default_rng(0).permutation(20 * minutes):
            hl.read(mp3, start_s, start_s + 3)
        row(f"{minutes} minutes", f"{time.perf_counter() - started:.2f} s")


PARTS = {part.__name__: part for part in (sox, memory, recognize, shorten, segments)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, default=DATA, help="holds an4/ and librispeech-many/")
    parser.add_argument("--hours", type=float, default=3, help="the longer file's length")
    options = parser.parse_args()
    compileall.compile_dir(Path(hl.__file__).parent, quiet=1)
    for name in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](options, Path(scratch))


if __name__ == "__main__":
    main()
