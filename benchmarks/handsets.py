"""The 10 by 10 matrix on an4 through the stand-in handsets: its time, and its pattern.

    python benchmarks/handsets.py WORK [--compensation]

The simulated tree is kept in WORK. `--compensation` adds every remedy, for the men.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from harness import DATA, HANDSETLAB, heading, row, seconds, seconds_and_megabytes

from handsetlab.corpus.handset_trees import PAPER_HANDSETS
from handsetlab.report.pages.handsets import LLHDB_MEN_PCT

# The second has as many men as the paper's table.
RUNS = (["1997"], ["1997", "--sex", "m", "--speakers", 23])
ENROL_ON = "--enrol-on", "cb1,cb3,el1,pt1"


def simulate(corpus: Path, tree: Path) -> None:
    for seed, name in enumerate(PAPER_HANDSETS):
        options = ["--chain", name, "--seed", seed, "--format", "wav"]
        seconds([*HANDSETLAB, "degrade", corpus, tree / name, *options])


def run(study: str, tree: Path, out: Path, *options: object) -> tuple[dict, str, str]:
    wall_s, megabytes = seconds_and_megabytes(
        [*HANDSETLAB, "study", study, tree, "--out", out, *options]
    )
    return json.loads((out / "results.json").read_text()), f"{wall_s:.0f} s", f"{megabytes:.0f} MB"


def matrix(tree: Path, work: Path) -> None:
    across = ~np.eye(len(PAPER_HANDSETS), dtype=bool)
    heading("Front end", "Speakers", "Same %", "Cross %", "Ratio", "r with LLHDB", "Time", "Memory")
    for front_end, *options in RUNS:
        result, *cost = run("handsets", tree, work / "matrix", "--front-end", front_end, *options)
        for name, errors in [(each["sex"], each) for each in result["by_sex"]] + [("all", result)]:
            same, cross = errors["same_error_pct"], errors["cross_error_pct"]
            r = np.corrcoef(np.array([errors["error_pct"], LLHDB_MEN_PCT])[:, across])[0, 1]
            figures = f"{same:.1f}", f"{cross:.1f}", f"{cross / same:.1f}", f"{r:.2f}"
            row(front_end, f"{errors['speakers']} {name}", *figures, *cost)


def compensation(tree: Path, work: Path) -> None:
    result, *cost = run("compensation", tree, work / "compensation", "--sex", "m", *ENROL_ON)
    keys = {"ID error": "id_error_pct", "FR at 3% FA": "fr_at_fa3_pct", "EER": "eer_pct"}
    keys["FA at 10% FR"] = "fa_at_fr10_pct"
    heading("System: matched / mismatched %", *keys)
    for system in result["systems"]:
        figures = (
            "{matched:.1f} / {mismatched:.1f}".format(**system[key]) for key in keys.values()
        )
        row(f"`{system['name']}`", *figures)
    print("", *cost)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--corpus", type=Path, default=DATA / "an4")
    parser.add_argument("--compensation", action="store_true")
    arguments = parser.parse_args()
    simulate(arguments.corpus, arguments.work / "tree")
    matrix(arguments.work / "tree", arguments.work)
    if arguments.compensation:
        compensation(arguments.work / "tree", arguments.work)
