"""Remedies for a change of handset: the papers' compensation, `robust` and the detector."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
import typer

from benchmarks.devices.handsets import HANDSETS
from benchmarks.devices.telephones import RATE_HZ
from benchmarks.harness import AN4, DATA, benchmark, costs, heading, row, scratch, write_corpus
from benchmarks.harness import speech as read_speech
from benchmarks.studies import run_study
from handsetlab import (
    Audio,
    Carbon,
    Chain,
    CompensationResult,
    Fir,
    GmmRecognizer,
    Noise,
    Polynomial,
    Resample,
    Saturate,
    Selection,
    load_chain,
    open_corpus,
    parse_front_end,
    resample,
    study_compensation,
    study_steps,
    train_detector,
    write,
)
from handsetlab.audio.levels import gain_to_active_db
from handsetlab.recognize.detector.fit import DETECTOR_COMPONENTS
from handsetlab.recognize.robust.features import BAND_HZ
from handsetlab.runtime.randomness import generator
from handsetlab.study.compensation.systems import BEST_LINEAR, ROBUST

MICROPHONES = DATA / "microphones"
EQUAL_NOISE = Noise(level_dbov=-62, colour="telephone")
# The papers' strongest system in our table, on their band and then on that of `robust`.
SAME_BAND = "cep+dcep-bl{:g}:{:g}-cms+rasta".format(*BAND_HZ)
RIVALS = (f"{BEST_LINEAR}-hnorm", f"{SAME_BAND}-hnorm", f"{SAME_BAND}-ubm-hnorm")


@benchmark
def compensation(enrol_on: str | None = None) -> None:
    """The whole of `study compensation` on AN4 through the ten stand-ins, with its time."""
    options = ["--enrol-on", enrol_on] if enrol_on else []
    result, *spent = run_study("compensation", AN4, "--simulate", *options)
    keys = {"Identification": "id_error_pct", "FR at 3% FA": "fr_at_fa3_pct", "EER": "eer_pct"}
    keys["FA at 10% FR"] = "fa_at_fr10_pct"
    heading("System", *keys)
    for system in result["systems"]:
        figures = (
            "{matched:.1f} / {mismatched:.1f}".format(**system[key]) for key in keys.values()
        )
        row(f"`{system['name']}`", *figures)
    print("", *spent)


@benchmark
def compensation_memory(speakers: int = 4, minutes: list[float] | None = None) -> None:
    """The memory of `study compensation` as each speaker's minutes of speech grow."""
    systems = "--systems", "1996,1996-ubm,robust", "--chain", "el1", "--jobs", 1
    corpora = {length: write_corpus(speakers, 6 * length) for length in minutes or (4, 16, 32)}
    # Looped files are copies of each other, which would never train for a test among them.
    for corpus in corpora.values():
        for at, test in enumerate(sorted(corpus.glob("*/u[89].wav"))):
            write(test, Audio(read_speech()[-1 - at][:48000], 16000))
    costs(
        {
            f"{length:g} minutes": ["study", "compensation", corpus, *systems, "--out", scratch()]
            for length, corpus in corpora.items()
        }
    )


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


def errors_pct(result: CompensationResult, name: str, speakers: Sequence[str]) -> list[float]:
    """A system's matched and mismatched errors on these speakers' tests, among all the speakers."""
    chosen = np.isin([take.speaker for take in result.design.tests], speakers)
    wrong, matched = ~result.outcomes[name].right, result.design.matched
    return [100 * wrong[chosen & kind].mean() for kind in (matched, ~matched)]


@benchmark
def robust_errors(
    speech: Path = AN4,
    speakers: int | None = None,
    chain: list[str] | None = None,
    rival: list[str] | None = None,
    jobs: int | None = None,
) -> None:
    """`robust` beside the papers' strongest systems, on handsets kept out of its design.

    Each --chain, such as a twin that `twin-real --keep` has left, is a handset in place of the six.
    The exit status is 1 if the mismatched error is over twice the matched.
    """
    selection, folder = Selection(speakers=speakers), scratch()
    if not chain:
        record(speech, selection, MICROPHONES, folder)
    # Twins all have one name, so each is told apart by its place.
    chains = [replace(load_chain(path), name=f"chain{at}") for at, path in enumerate(chain or ())]
    result = study_compensation(
        speech if chain else folder,
        simulate=chains,
        systems=[*(rival or RIVALS), ROBUST],
        every_frame=True,
        selection=selection,
        jobs=jobs,
    )
    # The design was chosen on the training sentences of the first speaker, the third, and so on.
    unseen = sorted(result.design.speakers)[1::2]
    heading("System", "Identification", "Its 95% intervals", "Unseen speakers", "EER")
    for system in result.systems:
        errors, eer, bounds = system.id_error_pct, system.eer_pct, system.id_interval_pct
        row(
            f"`{system.name}`",
            f"{errors.matched:.1f} / {errors.mismatched:.1f}",
            "{:.0f} to {:.0f} / {:.0f} to {:.0f}".format(*bounds.matched, *bounds.mismatched),
            "{:.1f} / {:.1f}".format(*errors_pct(result, system.name, unseen)),
            f"{eer.matched:.1f} / {eer.mismatched:.1f}",
        )
    heading("`robust`, enrolled on", *result.handsets)
    heard_on = np.array([take.handset for take in result.design.tests])
    for name, right in zip(result.enrolments, result.outcomes[ROBUST].right, strict=True):
        row(name, *(f"{100 - 100 * right[heard_on == on].mean():.1f}" for on in result.handsets))
    if errors.mismatched > 2 * errors.matched:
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
    front_end: str | None = None,
    components: int = DETECTOR_COMPONENTS,
    separate: bool = False,
    jobs: int | None = None,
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
            separate=separate,
            selection=Selection(speakers=tuple(names[::2])),
            jobs=jobs,
        ).detector
        cases = {
            "the other four": [list(map(load_chain, kind)) for kind in (new_carbon, new_electret)],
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
                *(f"{pct:.1f}" for pct in (*right, np.mean(right))),
            )


@benchmark
def paper_filters() -> None:
    """Table 1 of 1995 on AN4, with our filters and band limits and then with the paper's."""
    ours = study_steps(AN4, conditions=["clean", "band", "band+line+noise"]).conditions
    papers = [
        condition
        for name, conditions in (("1995-timit", ["clean"]), ("1995+mel24", ["clean", "line+noise"]))
        for condition in study_steps(
            AN4, recognizer=GmmRecognizer(parse_front_end(name)), conditions=conditions
        ).conditions
    ]
    heading("Accuracy %", "Clean", "Band limits", "With line and noise")
    for name, conditions in (("Our filters", ours), ("The paper's 24", papers)):
        row(name, *(f"{condition.accuracy_pct:.1f}" for condition in conditions))
