"""Fit twins of real devices with default options, and score them on pairs that no fit has read.

    python benchmarks/twin_real.py DEVICES SCORER [--devices radio,tape] [--keep DIR]

DEVICES has a folder for each device, with `fit/` and `test/`, each with `clean/` and `real/`.
SCORER is an independent script, called as `SCORER CHAIN TEST`, that prints `level_db`,
`spectrum_db` and `waveform_db` as JSON. docs/twin.md defines the three and credits the recordings.
The `handsetlab` on the PATH is the one that is measured, so an earlier release can be run too.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def fitted(device, model, out):
    """The fit's results and the seconds that it took, or None if it failed."""
    sides = ["--clean", device / "fit/clean", "--real", device / "fit/real"]
    started = time.perf_counter()
    command = ["handsetlab", "fit", "twin", *sides, "--model", model, "--out", out]
    if subprocess.run(command, capture_output=True).returncode:
        return None
    return json.loads((out / "results.json").read_text()), time.perf_counter() - started


def scores(scorer, out, device):
    command = [sys.executable, scorer, out / "chain.toml", device / "test"]
    found = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return "{level_db:.1f} / {spectrum_db:.2f} / {waveform_db:.1f}".format(**found)


def row(device, scorer, folder):
    cells = [device.name]
    for model in ("linear", "twin"):
        fit = fitted(device, model, folder / model)
        cells.append(scores(scorer, folder / model, device) if fit else "fails")
    if fit:
        results, seconds = fit
        cells.append(f"{results['held_out'][-1]['error_db']:.2f}")
        cells.append((results.get("verdict") or {}).get("grade", ""))
        cells += [str(len(results["left_out"])), f"{seconds:.0f} s"]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DEVICES")
    parser.add_argument("scorer", type=Path, metavar="SCORER")
    parser.add_argument("--devices", help="which ones; by default, all")
    parser.add_argument("--keep", type=Path, help="a new folder to keep the fits in")
    options = parser.parse_args()
    found = sorted(path.parent.name for path in options.folder.glob("*/fit"))
    print("| Device | Linear | Twin | Reported | Verdict | Pairs left out | Fit |")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.devices.split(",") if options.devices else found:
            folder = (options.keep or Path(scratch)) / name
            print(row(options.folder / name, options.scorer, folder), flush=True)


if __name__ == "__main__":
    main()
