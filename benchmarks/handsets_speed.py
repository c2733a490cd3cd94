"""Time and memory of the recogniser's own commands, on small and large inputs.

python benchmarks/handsets_speed.py WORK
"""

import argparse
from pathlib import Path

import numpy as np
from harness import DATA, HANDSETLAB, heading, row, seconds_and_megabytes, speech, write_corpus

import handsetlab as hl


def main(work: Path, data: Path) -> None:
    an4, voices = data / "an4", speech(data)
    short, hour = next(an4.glob("*/*.flac")), work / "hour.wav"
    hl.write(hour, hl.Audio(np.resize(np.concatenate(voices), 3600 * 16000), 16000))
    large = write_corpus(work / "large", voices, speakers=630, file_s=3)
    models, many, detector = work / "an4.models", work / "large.models", work / "detector"
    train = ["detector", "train", an4, "--simulate", "--components", 1024, "--out", detector]
    commands = {
        "`enrol` an4": ["enrol", an4, "--out", models],
        "`enrol` 630 speakers": ["enrol", large, "--front-end", "1997", "--out", many],
        "`identify` one file among 82": ["identify", models, short],
        "`identify` one file among 630": ["identify", many, short],
        "`identify` all of an4": ["identify", models, an4],
        "`identify` an hour": ["identify", models, hour],
        "`verify` one file": ["verify", models, short.parent.name, short],
        "`verify` one file among 630": ["verify", many, "s0000", short],
        "`verify` an hour": ["verify", models, short.parent.name, hour, "--against", "ubm"],
        "`detector train`, 1024 Gaussians, 6 simulated hours": train,
        "`detector label` an hour": ["detector", "label", detector, hour],
    }
    heading("Work", "Seconds", "MB")
    for name, words in commands.items():
        wall_s, megabytes = seconds_and_megabytes([*HANDSETLAB, *words])
        row(name, f"{wall_s:.1f}", f"{megabytes:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--data", type=Path, default=DATA)
    main(**vars(parser.parse_args()))
