"""Twins of real and of simulated devices."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.devices.telephones import DEVICES, KEPT_ASIDE, RATE_HZ
from benchmarks.harness import (
    AN4,
    DATA,
    HANDSETLAB,
    benchmark,
    costs,
    cpu_seconds,
    heading,
    row,
    scratch,
)
from handsetlab import (
    Audio,
    GmmRecognizer,
    calibration_signals,
    fit_twin,
    load_chain,
    open_corpus,
    write,
)
from handsetlab.audio.signal import TELEPHONE_BAND_HZ
from handsetlab.runtime.randomness import generator

PAIRS_S = 240
RECOGNIZER = GmmRecognizer().within(TELEPHONE_BAND_HZ)


def through(device, audio, rng):
    return Audio(device(audio.samples.astype(float), rng), RATE_HZ // 2)


def record(device, audio, rng):
    """As a recorder would have it: late, either way up, and with silence after."""
    padding = rng.integers(800, 8000, 2)
    heard = through(device, audio.with_samples(np.pad(audio.samples, padding)), rng)
    return heard.with_samples(heard.samples * rng.choice([-1, 1]))


def write_pairs(device, speakers, folder):
    """Four minutes of speech before and after the device."""
    rng, total_s = generator(0, "pairs"), 0.0
    for utterance in (each for turn in zip(*speakers, strict=False) for each in turn):
        audio, name = utterance.read(), f"{utterance.speaker}/{utterance.sentence}.wav"
        write(folder / "clean" / name, audio)
        write(folder / "real" / name, record(device, audio, rng), encoding="float")
        if (total_s := total_s + audio.duration_s) >= PAIRS_S:
            return


def fit_all(device, speakers, folder, jobs):
    write_pairs(device, speakers, folder)
    for signal in calibration_signals():
        heard = record(device, signal.audio(), generator(0, signal.name))
        write(folder / "bench" / f"{signal.name}.wav", heard, encoding="float")
    sides, started = (folder / "clean", folder / "real"), time.process_time()
    twin = fit_twin(*sides, jobs=jobs)
    print(f"  twin: {', '.join(twin.parts) or 'linear'}; {time.process_time() - started:.0f} s CPU")
    return {
        "linear": fit_twin(*sides, model="linear", jobs=jobs).fitted,
        "twin": twin.fitted,
        # The device gets each sentence at the level that it has, so the twin must too.
        "bench": fit_twin(recordings=folder / "bench", jobs=jobs).fitted.unlevelled(),
    }


def cepstra(channel, speech, rng):
    """Features of every sentence, speaker by speaker, with as many frames from any channel."""
    return [
        [
            RECOGNIZER.front_end.features(channel(audio, rng))[: len(audio) // 160 - 3]
            for audio in sentences
        ]
        for sentences in speech
    ]


def accuracies_pct(trained_on, tests, seed):
    """Rotated tests, two sentences at a time, of each set of features in `tests`."""
    hits = [[] for _ in tests]
    for fold in range(0, max(map(len, trained_on)), 2):
        models = [
            RECOGNIZER.enrol(str(speaker), own[:fold] + own[fold + 2 :], seed)
            for speaker, own in enumerate(trained_on)
        ]
        for found, features in zip(hits, tests, strict=True):
            trials = [(at, one) for at, own in enumerate(features) for one in own[fold : fold + 2]]
            scores = RECOGNIZER.score(models, [one for _, one in trials])
            found += list(scores.argmax(axis=1) == [at for at, _ in trials])
    return [100 * np.mean(each) for each in hits]


def distance(first, second):
    pairs = (
        pair for sides in zip(first, second, strict=False) for pair in zip(*sides, strict=False)
    )
    return np.sqrt(np.mean(np.concatenate([np.sum((a - b) ** 2, axis=1) for a, b in pairs])))


def score(device, chains, speech, seed):
    """For each channel: matched and real-trained accuracy, and the two cepstral distances."""
    channels = {"device": lambda audio, rng: through(device, audio, rng)}
    for name, chain in chains.items():
        channels[name] = lambda audio, rng, chain=chain: chain(audio, int(rng.integers(1 << 62)))
    few = [sentences[:3] for sentences in speech]
    first = {name: cepstra(each, speech, generator(seed, name)) for name, each in channels.items()}
    again = {name: cepstra(each, few, generator(seed, name, 2)) for name, each in channels.items()}
    crossed = accuracies_pct(first["device"], list(first.values()), seed)
    return {
        name: [
            real_trained if name == "device" else accuracies_pct(own, [own], seed)[0],
            real_trained,
            distance(first["device"], again[name]),
            distance(own, again[name]),
        ]
        for (name, own), real_trained in zip(first.items(), crossed, strict=True)
    }


def show(scores):
    means = {name: np.mean([each[name] for each in scores], axis=0) for name in scores[0]}
    floor, linear = means["device"][2], means["linear"][2]
    print("          matched  real-trained  distance  gap closed  two passes")
    for name, (matched, crossed, apart, repeat) in means.items():
        closed = (
            f"{100 * (linear - apart) / (linear - floor):.0f}%" if linear > 1.02 * floor else "-"
        )
        print(
            f"  {name:7} {matched:7.1f} {crossed:13.1f} {apart:9.3f} {closed:>11} "
            f"{repeat / floor:11.2f}",
            flush=True,
        )


@benchmark
def twin_simulated(
    device: list[str] | None = None,
    corpus: Path = AN4,
    speakers: int = 40,
    seeds: int = 1,
    jobs: int | None = None,
) -> None:
    """Twins against simulated devices, scored on speakers that no fit has heard.

    The corpus is clean 16 kHz speech with about ten sentences from each of 80 speakers.
    """
    devices, everyone = DEVICES | KEPT_ASIDE, list(open_corpus(corpus).speakers.values())
    # Even places hold the speakers that twins are fitted and developed on, odd ones the scored.
    fitted, scored = everyone[::4], everyone[1::2][:speakers]
    speech = [[utterance.read() for utterance in own] for own in scored]
    print(f"{len(scored)} speakers, {sum(map(len, scored))} trials, {seeds} seeds")
    for name in device or devices:
        print(f"{name} (kept aside)" if name in KEPT_ASIDE else name, flush=True)
        chains = fit_all(devices[name], fitted, scratch(), jobs)
        show([score(devices[name], chains, speech, seed) for seed in range(seeds)])


def fit_real(program, device, model, out):
    """The fit's results and the seconds that it took, or None if it failed."""
    sides = ["--clean", device / "fit/clean", "--real", device / "fit/real"]
    started = time.perf_counter()
    command = [program, "fit", "twin", *sides, "--model", model, "--out", out]
    if subprocess.run(command, capture_output=True).returncode:
        return None
    return json.loads((out / "results.json").read_text()), time.perf_counter() - started


def scores(scorer, out, device, program=HANDSETLAB[0]):
    command = [sys.executable, scorer, out / "chain.toml", device / "test"]
    # The scorer runs whichever handsetlab comes first on the PATH.
    env = os.environ | {"PATH": os.pathsep.join([str(Path(program).parent), *os.get_exec_path()])}
    found = json.loads(subprocess.run(command, check=True, capture_output=True, env=env).stdout)
    return "{level_db:.1f} / {spectrum_db:.2f} / {waveform_db:.1f}".format(**found)


@benchmark
def twin_real(
    device: list[str] | None = None,
    devices: Path = DATA / "devices",
    scorer: Path = DATA.parent / "tools/score_twin.py",
    program: str = HANDSETLAB[0],
    keep: Path | None = None,
) -> None:
    """Twins of real devices with default options, scored on pairs that no fit has read.

    --devices has a folder for each device, with fit/ and test/, each with clean/ and real/.
    --scorer is an independent script, called as SCORER CHAIN TEST, that prints level_db,
    spectrum_db and waveform_db as JSON. --program may be the command of an earlier release, and
    --keep a new folder for the fits.
    """
    heading("Device", "Linear", "Twin", "Reported", "Verdict", "Pairs left out", "Fit")
    for name in device or sorted(path.parent.name for path in devices.glob("*/fit")):
        folder, cells = (keep or scratch()) / name, []
        for model in ("linear", "twin"):
            fit = fit_real(program, devices / name, model, folder / model)
            cells.append(
                scores(scorer, folder / model, devices / name, program) if fit else "fails"
            )
        if fit:
            results, seconds = fit
            cells.append(f"{results['held_out'][-1]['error_db']:.2f}")
            cells.append((results.get("verdict") or {}).get("grade", ""))
            cells += [len(results["left_out"]), f"{seconds:.0f} s"]
        row(name, *cells)


@benchmark
def twin_speed(device: str = "worn") -> None:
    """`fit twin` on four minutes of pairs, and the twin that it makes on one core.

    The worn button is the simulated device that calls for the largest twin.
    """
    speakers, folder = list(open_corpus(AN4).speakers.values()), scratch()
    write_pairs(DEVICES[device], speakers[::4], folder)
    sides = ["--clean", folder / "clean", "--real", folder / "real"]
    costs({f"A fit to {PAIRS_S} s of pairs": ["fit", "twin", *sides, "--out", folder / "twin"]})
    speech = [utterance.read() for own in speakers[1:21:2] for utterance in own]
    with threadpool_limits(1):
        spent_s = cpu_seconds(list, map(load_chain(folder / "twin"), speech))
    speed = sum(audio.duration_s for audio in speech) / spent_s
    print(f"\nThe twin on one core: {speed:.0f} times real time")
