"""Judge `robust` against the best linear compensation, on handsets kept out of its design.

Usage: python benchmarks/robust.py [--speech FOLDER] [--microphones FOLDER] [--stand-ins]
The exit status is 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from harness import DATA
from robust_handsets import HANDSETS
from twin_devices import RATE_HZ

from handsetlab.audio.filter_design import resample
from handsetlab.audio.levels import gain_to_active_db
from handsetlab.corpus.selection import Selection
from handsetlab.runtime.randomness import generator
from handsetlab.study.compensation.study import CompensationResult, study_compensation
from handsetlab.study.compensation.systems import BEST_LINEAR, ROBUST

GAP_REMOVED_PCT = 75
MATCHED_LOSS_PTS = 2


def record(speech: Path, selection: Selection, microphones: Path, out: Path) -> None:
    """Write `<handset>/<speaker>/<file>` under `out`."""
    for utterance in selection.open(speech).utterances:
        audio = resample(utterance.read(), RATE_HZ)
        samples = audio.scaled(gain_to_active_db(audio, 0)).samples.astype(np.float64)
        for name, handset in HANDSETS.items():
            heard = handset(
                samples - samples.mean(), microphones, generator(0, name, utterance.key)
            )
            path = out / name / utterance.speaker / f"{utterance.sentence}.wav"
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, 0.03 * heard, 8000, "PCM_16")


def report(result: CompensationResult) -> bool:
    """Print the figures, and say whether both targets are met."""
    print(f"{result.speakers} speakers, {len(result.handsets)} handsets, {result.trials} trials")
    print(f"{'':24}{'error matched':>15}{'mismatched':>12}{'EER matched':>13}{'mismatched':>12}")
    errors = []
    for system in result.systems:
        error, eer = system.id_error_pct, system.eer_pct
        errors.append((error.matched or 0.0, error.mismatched or 0.0))
        print(
            f"{system.name:24}{error.matched:15.1f}{error.mismatched:12.1f}"
            f"{eer.matched:13.1f}{eer.mismatched:12.1f}"
        )
    (matched, mismatched), (our_matched, our_mismatched) = errors
    removed_pct = 100 * (mismatched - our_mismatched) / (mismatched - matched)
    print(f"gap removed: {removed_pct:.0f}% (target {GAP_REMOVED_PCT}% or more)")
    print(f"mismatched error left: {100 * our_mismatched / mismatched:.0f}% (aim 50% or less)")
    print(f"matched: {our_matched - matched:+.1f} points (target +{MATCHED_LOSS_PTS} or less)")
    return removed_pct >= GAP_REMOVED_PCT and our_matched - matched <= MATCHED_LOSS_PTS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, default=DATA / "an4", help="a clean corpus")
    parser.add_argument("--microphones", type=Path, default=DATA / "microphones")
    parser.add_argument("--speakers", type=int, help="use only this many")
    parser.add_argument("--stand-ins", action="store_true", help="use the ten presets instead")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    selection = Selection(speakers=options.speakers)
    with tempfile.TemporaryDirectory() as folder:
        if not options.stand_ins:
            record(options.speech, selection, options.microphones, Path(folder))
        started = time.perf_counter()
        result = study_compensation(
            options.speech if options.stand_ins else folder,
            simulate=options.stand_ins,
            systems=[BEST_LINEAR, ROBUST],
            selection=selection,
            jobs=options.jobs,
        )
    print(f"the study of both systems took {time.perf_counter() - started:.0f} s")
    return 0 if report(result) else 1


if __name__ == "__main__":
    sys.exit(main())
