"""Score twins against the simulated devices of twin_devices.py, on speakers that no fit has heard.

    python benchmarks/twin_accuracy.py CORPUS [--devices carbon,worn] [--seeds 3]

CORPUS is clean 16 kHz speech with about ten sentences from each of 80 speakers, such as AN4.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from twin_devices import DEVICES, KEPT_ASIDE, RATE_HZ

from handsetlab.audio.files import write
from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Audio
from handsetlab.corpus.layouts import open_corpus
from handsetlab.fit.twin.fit import fit_twin
from handsetlab.measure.signals import calibration_signals
from handsetlab.recognize.recognizer import GmmRecognizer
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
        [RECOGNIZER.features(channel(audio, rng))[: len(audio) // 160 - 3] for audio in sentences]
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


def main():
    devices = DEVICES | KEPT_ASIDE
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--devices", default=",".join(devices))
    parser.add_argument("--speakers", type=int, default=40, help="how many to score")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    speakers = list(open_corpus(options.corpus).speakers.values())
    # Even places hold the speakers that twins are fitted and developed on, odd ones the scored.
    fitted, scored = speakers[::4], speakers[1::2][: options.speakers]
    speech = [[utterance.read() for utterance in each] for each in scored]
    print(f"{len(scored)} speakers, {sum(map(len, scored))} trials, {options.seeds} seeds")
    for name in options.devices.split(","):
        print(name + " (kept aside)" * (name in KEPT_ASIDE), flush=True)
        with tempfile.TemporaryDirectory() as folder:
            chains = fit_all(devices[name], fitted, Path(folder), options.jobs)
        show([score(devices[name], chains, speech, seed) for seed in range(options.seeds)])


if __name__ == "__main__":
    main()
