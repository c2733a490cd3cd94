"""Wall time and peak memory of the measurement lab's commands, small and large.

Usage: python benchmarks/measure_speed.py
"""

import tempfile
from pathlib import Path

import numpy as np
from harness import DATA, HANDSETLAB, heading, row, seconds_and_megabytes

import handsetlab as hl
from handsetlab.measure.signals import SLOW_SWEEP

LINES = 220


def main(work: Path) -> None:
    sweep, ntimit = SLOW_SWEEP.audio(), hl.load_chain("ntimit")
    for line in range(LINES):
        heard = ntimit(sweep.with_samples(np.pad(sweep.samples, 4000)), seed=line)
        hl.write(work / f"sweeps/{line}.wav", heard)
    playback = ["collect", "playback", DATA / "an4", work / "g"]
    jobs = {
        "signals": ["signals", work / "a"],
        "measure --through carb": ["measure", "--through", "carb", "--out", work / "b"],
        "the same, 10 repeats": ["measure", "--through=carb", "--repeats=10", "--out", work / "c"],
        "analyse": ["analyse", work / "a", "--out", work / "d"],
        "fit filter, one sweep": ["fit", "filter", work / "sweeps/0.wav", "--out", work / "e"],
        f"fit filter, {LINES} sweeps": ["fit", "filter", work / "sweeps", "--out", work / "f"],
        "collect playback --through carb, an4": [*playback, "--through=carb", "--handset=carb"],
    }
    heading("Command", "Seconds", "MB")
    for name, words in jobs.items():
        seconds, megabytes = seconds_and_megabytes([*HANDSETLAB, *words])
        row(name, f"{seconds:.1f}", f"{megabytes:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
