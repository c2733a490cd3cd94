"""The handset detector on speakers and simulated handsets that it was not trained on.

    python benchmarks/handsets_detector.py

Half of an4's speakers train it. The tests are the last two files of each of the others.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import DATA, heading, row

from handsetlab.corpus.layouts import open_corpus
from handsetlab.corpus.selection import Selection
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import load_chain
from handsetlab.degrade.steps.carbon import Carbon
from handsetlab.degrade.steps.fir import Fir
from handsetlab.degrade.steps.noise import Noise
from handsetlab.degrade.steps.polynomial import Polynomial
from handsetlab.degrade.steps.resample import Resample
from handsetlab.degrade.steps.saturate import Saturate
from handsetlab.recognize.detector.fit import DETECTOR_COMPONENTS
from handsetlab.study.training.detector import train_detector

EQUAL_NOISE = Noise(level_dbov=-62, colour="telephone")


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


def main(data: Path, front_end: str | None, components: int, jobs: int | None) -> None:
    an4 = open_corpus(data / "an4")
    names = list(an4.speakers)
    tests = [(each.key, each.read()) for name in names[1::2] for each in an4.speakers[name][-2:]]
    microphones = data / "microphones"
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
                measured(microphones, Carbon()),
                measured(microphones),
            ],
            "the same, with a lopsided curve for `carbon`": [
                measured(microphones, *other_form),
                measured(microphones),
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--components", type=int, default=DETECTOR_COMPONENTS)
    parser.add_argument("--front-end")
    parser.add_argument("--jobs", type=int)
    main(**vars(parser.parse_args()))
