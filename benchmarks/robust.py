"""Remedies for a change of handset: the papers' compensation, `robust` and the detector."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
import typer

from benchmarks.devices.handsets import HANDSETS
from benchmarks.devices.telephones import RATE_HZ
from benchmarks.harness import AN4, DATA, benchmark, heading, row, scratch
from benchmarks.studies import run_study, stand_in_tree
from handsetlab import (
    Carbon,
    Chain,
    CompensationResult,
    Fir,
    Noise,
    Polynomial,
    Resample,
    Saturate,
    Selection,
    load_chain,
    open_corpus,
    resample,
    study_compensation,
    train_detector,
)
from handsetlab.audio.levels import gain_to_active_db
from handsetlab.recognize.detector.fit import DETECTOR_COMPONENTS
from handsetlab.runtime.randomness import generator
from handsetlab.study.compensation.systems import BEST_LINEAR, ROBUST

MICROPHONES = DATA / "microphones"
GAP_REMOVED_PCT = 75
MATCHED_LOSS_PTS = 2
EQUAL_NOISE = Noise(level_dbov=-62, colour="telephone")


@benchmark
def compensation() -> None:
    """Every remedy of `study compensation`, for AN4's men through the ten stand-ins."""
    options = "--sex", "m", "--enrol-on", "cb1,cb3,el1,pt1"
    result, *spent = run_study("compensation", stand_in_tree(), *options)
    keys = {"ID error": "id_error_pct", "FR at 3% FA": "fr_at_fa3_pct", "EER": "eer_pct"}
    keys["FA at 10% FR"] = "fa_at_fr10_pct"
    heading("System: matched / mismatched %", *keys)
    for system in result["systems"]:
        figures = (
            "{matched:.1f} / {mismatched:.1f}".format(**system[key]) for key in keys.values()
        )
        row(f"`{system['name']}`", *figures)
    print("", *spent)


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


@benchmark
def robust_errors(
    speech: Path = AN4,
    speakers: int | None = None,
    stand_ins: bool = False,
    jobs: int | None = None,
) -> None:
    """`robust` beside the best linear compensation, on handsets kept out of its design.

    --stand-ins uses the ten presets instead. The exit status is 1 if a target is missed.
    """
    selection, folder = Selection(speakers=speakers), scratch()
    if not stand_ins:
        record(speech, selection, MICROPHONES, folder)
    started = time.perf_counter()
    result = study_compensation(
        speech if stand_ins else folder,
        simulate=stand_ins,
        systems=[BEST_LINEAR, ROBUST],
        selection=selection,
        jobs=jobs,
    )
    print(f"the study of both systems took {time.perf_counter() - started:.0f} s")
    if not report(result):
        raise typer.Exit(1)


def with_response_of(own: str, other: str) -> Chain:
    """One stand-in's nonlinearity, another's linear response, and the noise that all share."""
    chain = load_chain(own)
    response = next(step for step in load_chain(other).steps if step.kind == "response")
    steps = [response if step.kind == "response" else step for step in chain.steps[:-1]]
    return replace(chain, steps=[*steps, EQUAL_NOISE], name=f"{own}-{other}")


def measured(microphones: Path, *bend: object) -> list[Chain]:
    """Each measured microphone response behind these steps."""
    files = sorted(microphones.glob("*.wav"))
    return [
        Chain([Resample(rate_hz=8000), *bend, Fir(file=file), EQUAL_NOISE], 88) for file in files
    ]


def right_pct(detector, chains: list[Chain], tests: list, is_carbon: bool) -> float:
    """Each test goes through two of the chains, taken in turn."""
    turns = (
        (chains[(at + step) % len(chains)], test)
        for at, test in enumerate(tests)
        for step in (0, 1)
    )
    heard = (chain(audio, key=f"{chain.name}/{key}") for chain, (key, audio) in turns)
    return 100 * np.mean([detector.is_carbon(audio) == is_carbon for audio in heard])


@benchmark
def detector_accuracy(
    front_end: str | None = None, components: int = DETECTOR_COMPONENTS, jobs: int | None = None
) -> None:
    """The handset detector on speakers and simulated handsets that it was not trained on.

    Half of AN4's speakers train it. The tests are the last two files of each of the others.
    """
    an4 = open_corpus(AN4)
    names = list(an4.speakers)
    tests = [(test.key, test.read()) for name in names[1::2] for test in an4.speakers[name][-2:]]
    other_form = Saturate(drive_db=12), Polynomial(coefficients=(0, 1, 0.6))
    heading("Trained on", "Tested on", "Carbon %", "Electret %", "Both %")
    for carbon, electret, new_carbon, new_electret in (
        (("cb1", "cb3"), ("el1", "el2"), ("cb2", "cb4"), ("el3", "el4")),
        (("cb2", "cb4"), ("el3", "el4"), ("cb1", "cb3"), ("el1", "el2")),
        (("cb3", "cb4"), ("el1", "el2"), ("cb1", "cb2"), ("el3", "el4")),
    ):
        detector = train_detector(
            an4,
            carbon=carbon,
            electret=electret,
            simulate=True,
            front_end=front_end,
            components=components,
            selection=Selection(speakers=tuple(names[::2])),
            jobs=jobs,
        ).detector
        cases = {
            "the other four": [list(map(load_chain, each)) for each in (new_carbon, new_electret)],
            "those, with the other type's training responses and equal noise": [
                list(map(with_response_of, new_carbon, electret)),
                list(map(with_response_of, new_electret, carbon)),
            ],
            "measured microphones, with and without `carbon`": [
                measured(MICROPHONES, Carbon()),
                measured(MICROPHONES),
            ],
            "the same, with a lopsided curve for `carbon`": [
                measured(MICROPHONES, *other_form),
                measured(MICROPHONES),
            ],
        }
        for name, (carbons, electrets) in cases.items():
            right = (
                right_pct(detector, carbons, tests, True),
                right_pct(detector, electrets, tests, False),
            )
            row(
                ", ".join(carbon + electret),
                name,
                *(f"{each:.1f}" for each in (*right, np.mean(right))),
            )
