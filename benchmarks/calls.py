"""Chains fitted to calls that have no clean copies."""

from pathlib import Path

import numpy as np
from scipy import signal, stats

import handsetlab as hl
from benchmarks import twins
from benchmarks.devices.telephones import DEVICES, KEPT_ASIDE
from benchmarks.harness import AN4, DATA, benchmark, costs, heading, row, scratch
from handsetlab.degrade.chain_file import preset_names
from handsetlab.runtime.randomness import generator

CALLS, LIBRISPEECH = DATA / "calls", DATA / "librispeech-many"
RATE_HZ = 8000
EDGES_HZ = [100, 250, 400, 600, 850, 1150, 1500, 1900, 2400, 2900, 3400, 3900]


def measures(audio):
    """One recording's statistics, by other code and other definitions than the product's.

    The first set is of the kinds that the fit matches. It has nothing to do with the second.
    """
    samples = signal.resample_poly(audio.samples.astype(float), RATE_HZ, audio.rate_hz)
    samples -= samples.mean()
    framed = np.lib.stride_tricks.sliding_window_view(samples, 200)[::80]
    levels_db = 10 * np.log10(np.mean(framed**2, axis=1) + 1e-10)
    loud, quiet = (
        levels_db >= np.percentile(levels_db, 75),
        levels_db <= np.percentile(levels_db, 15),
    )
    spectra = np.abs(np.fft.rfft(framed * np.hamming(200), 256)) ** 2 + 1e-9
    bands = np.add.reduceat(spectra, np.array(EDGES_HZ) * 256 // RATE_HZ, axis=1)[:, :-1]
    speech_db, pause_db = (10 * np.log10(bands[chosen].mean(axis=0)) for chosen in (loud, quiet))
    matched = {
        "level": np.percentile(levels_db, 90),
        "range": np.percentile(levels_db, 95) - np.percentile(levels_db, 10),
        "crest factor": 20 * np.log10(np.abs(samples).max() / samples.std()),
        "speech spectrum": speech_db - speech_db.mean(),
        "pause spectrum": pause_db - pause_db.mean(),
    }
    inside, bands_db = spectra[:, 10:109], 10 * np.log10(bands)
    flatness = np.log(inside).mean(axis=1) - np.log(inside.mean(axis=1))
    crossings = np.mean(np.diff(framed > 0, axis=1), axis=1)
    unused = {
        "flatness of speech": flatness[loud].mean(),
        "flatness of pauses": flatness[quiet].mean(),
        "zero crossings": crossings[loud].mean(),
        "kurtosis": np.median(stats.kurtosis(framed[loud], axis=1)),
        "skew": abs(np.mean(stats.skew(framed[loud], axis=1))),
        "spectral flux": np.abs(bands_db[2:] - bands_db[:-2])[loud[2:]].mean(),
        "spread of spectra": (bands_db - bands_db.mean(axis=1, keepdims=True))[loud].std(0).mean(),
        "spread of pauses": levels_db[levels_db <= np.percentile(levels_db, 20)].std(),
    }
    return matched, unused


def distances(recordings, real):
    """For each of the two sets, each statistic's earth mover's distance in real deviations."""
    found = []
    for ours, theirs in zip(zip(*recordings, strict=True), zip(*real, strict=True), strict=True):
        found.append({})
        for name in theirs[0]:
            sides = (np.column_stack([one[name] for one in side]) for side in (ours, theirs))
            columns = zip(*sides, strict=True)
            found[-1][name] = np.mean(
                [stats.wasserstein_distance(*c) / c[1].std() for c in columns]
            )
    return found


def degraded(chain, corpus, most=240):
    chosen = corpus.utterances[:: -(-len(corpus.utterances) // most)]
    return [measures(chain(utterance.read(), 1, utterance.key)) for utterance in chosen]


@benchmark
def calls_distance(calls: Path = CALLS, clean: list[Path] | None = None, seed: int = 0) -> None:
    """Fit half of the real callers, and measure the saved chain against the other half."""
    corpus = hl.open_corpus(calls)
    names = generator(seed, "callers").permutation(list(corpus.speakers)).tolist()
    fitted, held_out = (corpus.of_speakers(names[half::2]) for half in (0, 1))
    real, others = ([measures(u.read()) for u in side.utterances] for side in (held_out, fitted))
    rows = {"other real callers": distances(others, real)}
    for speech in map(hl.open_corpus, clean or [LIBRISPEECH, AN4]):
        fit = hl.fit_calls(fitted, speech)
        preset = fit.likeness.matches[1].summary.name
        chains = {"clean": hl.Chain([]), preset: preset, "fit": fit.save(scratch())}
        for name, chain in chains.items():
            rows[f"{speech.name}, {name}"] = distances(degraded(hl.load_chain(chain), speech), real)
    for at, title in enumerate(("Matched statistics", "Unused statistics")):
        usual = rows["other real callers"][at]
        heading(title, "Distance", "Times real", *usual)
        for name, sets in rows.items():
            mean, parts = np.mean(list(sets[at].values())), sets[at].values()
            ratio = mean / np.mean(list(usual.values()))
            row(name, *(f"{figure:.2f}" for figure in (mean, ratio, *parts)))


def features(chain, speech):
    return twins.cepstra(lambda audio, rng: chain(audio, rng), speech, generator(0, "chain"))


@benchmark
def calls_simulated(
    device: list[str] | None = None, corpus: Path = AN4, speakers: int = 40, rivals: int = 3
) -> None:
    """Fit simulated devices with no pairs, and score speakers whom neither side of the fit has.

    The best preset is chosen on the test itself, among the --rivals that come nearest to the
    device in cepstral distance.
    """
    everyone = list(hl.open_corpus(corpus).speakers.values())
    callers, clean, scored = (
        [[utterance.read() for utterance in own] for own in group]
        for group in (everyone[::4], everyone[2::4], everyone[1::2][:speakers])
    )
    few = [sentences[:1] for sentences in scored[::2]]
    presets = {name: hl.load_chain(name) for name in preset_names()}
    glimpses = {name: features(chain, few) for name, chain in presets.items()}
    heard = {}
    heading(
        *("Device", "Twin", "Device %", "Real-trained: fit", "preset", "Enrolled through: fit"),
        *("best preset", "Extra errors removed"),
    )
    for name in device or DEVICES | KEPT_ASIDE:

        def channel(audio, rng, name=name):
            return twins.through((DEVICES | KEPT_ASIDE)[name], audio, rng)

        rng = generator(0, name)
        calls = {f"caller{n}": [channel(a, rng) for a in own] for n, own in enumerate(callers)}
        fit = hl.fit_calls(calls, {f"speaker{n}": own for n, own in enumerate(clean)})
        chain = hl.load_chain(fit.save(scratch()))
        real, simulated = twins.cepstra(channel, scored, rng), features(chain, scored)
        nearest = sorted(presets, key=lambda preset: twins.distance(real[::2], glimpses[preset]))
        for preset in nearest[:rivals]:
            heard[preset] = heard.get(preset) or features(presets[preset], scored)
        others = [heard[preset] for preset in nearest[:rivals]]
        own_pct, fit_pct, *trained_pct = twins.accuracies_pct(real, [real, simulated, *others], 0)
        enrolled_pct, *rivals_pct = (
            twins.accuracies_pct(side, [real], 0)[0] for side in (simulated, *others)
        )
        best_pct, best = max(zip(rivals_pct, nearest, strict=False))
        row(
            name,
            "yes" if any(step.kind == "twin" for step in chain.steps) else "no",
            *(f"{pct:.1f}" for pct in (own_pct, fit_pct, max(trained_pct), enrolled_pct)),
            f"{best_pct:.1f} ({best})",
            f"{100 * (enrolled_pct - best_pct) / (own_pct - best_pct):.0f}%",
        )


@benchmark
def calls_radio(
    device: Path = DATA / "devices/radio", scorer: Path = DATA.parent / "tools/score_twin.py"
) -> None:
    """A real radio link, fitted without its pairing and scored on pairs from another talker."""
    heading("Fitted to", "Level / spectrum / waveform error, dB")
    talkers = list(hl.open_corpus(device / "fit/real").speakers)
    choices = {
        "both talkers on both sides": (talkers, talkers),
        "one talker on each side": (talkers[:1], talkers[1:]),
    }
    for label, sides in choices.items():
        corpora = (hl.open_corpus(device / "fit" / side) for side in ("real", "clean"))
        fit = hl.fit_calls(*map(lambda c, names: c.of_speakers(names), corpora, sides))
        row(label, twins.scores(scorer, fit.save(scratch()).parent, device))


@benchmark
def calls_speed() -> None:
    """Time and memory to fit the real calls, and an hour through one simulated handset."""
    handset = scratch() / "handset"
    hl.degrade_corpus(AN4, handset, "cb3")
    fit = ["fit", "calls"]
    costs(
        {
            "55 minutes of real calls": [*fit, CALLS, "--clean", LIBRISPEECH, "--out", scratch()],
            "48 minutes through a handset": [*fit, handset, "--clean", AN4, "--out", scratch()],
            "inspect --against": ["inspect", AN4, "--against", CALLS, "--out", scratch()],
        }
    )
