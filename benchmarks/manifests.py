"""How `degrade` scales with a manifest's rows, and with the length of a segmented MP3 file.

The rows name a thousand short files again and again, so the time is that of the list itself.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from harness import DATA, HANDSETLAB, heading, row, seconds, seconds_and_megabytes, speech

import handsetlab as hl

FILES = 1000


def write_manifest(root: Path, rows: int, offsets: bool) -> Path:
    with (path := root / "train.jsonl").open("w") as file:
        for number in range(rows):
            listed = {"id": f"u{number}", "audio_filepath": f"{root}/wav/{number % FILES}.wav"}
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


def write_segmented(data: Path, samples: np.ndarray, minutes: int) -> Path:
    data.mkdir()
    with soundfile.SoundFile(data / "call.mp3", "w", 16000, 1) as file:
        for minute in np.resize(samples, (minutes, 60 * 16000)):
            file.write(minute)
    (data / "wav.scp").write_text("call call.mp3\n")
    starts = range(0, 60 * minutes, 3)
    (data / "segments").write_text("".join(f"u{at:05} call {at} {at + 2.5}\n" for at in starts))
    return data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--minutes", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, samples = Path(scratch), np.concatenate(speech(DATA)[:20])
        for number, part in enumerate(np.resize(samples, (FILES, 1600))):
            hl.write(root / f"wav/{number}.wav", hl.Audio(part, 16000))
        heading("Rows", "With offsets", "First file (s)", "Whole run (s)", "Peak memory (MB)")
        for offsets in (False, True):
            for rows in (options.rows // 10, options.rows):
                manifest, out = write_manifest(root, rows, offsets), root / f"{rows}-{offsets}"
                first_s = seconds_to_first_file(manifest, out / "first")
                whole_s, peak = seconds_and_megabytes(
                    [*HANDSETLAB, "degrade", manifest, out / "all"]
                )
                row(
                    f"{rows:,}",
                    "yes" if offsets else "no",
                    f"{first_s:.1f}",
                    f"{whole_s:.1f}",
                    f"{peak:.0f}",
                )
        heading("Minutes of MP3, a segment every 3 s", "Whole run (s)")
        for minutes in (options.minutes // 2, options.minutes, 2 * options.minutes):
            data = write_segmented(root / f"data-{minutes}", samples, minutes)
            row(minutes, f"{seconds([*HANDSETLAB, 'degrade', data, root / f'mp3-{minutes}']):.1f}")


if __name__ == "__main__":
    main()
