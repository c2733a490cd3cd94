"""The recognisers' commands and the studies: their figures on AN4, and their speed."""

import json
from pathlib import Path
from statistics import mean

import numpy as np

import handsetlab as hl
from benchmarks.harness import (
    AN4,
    HANDSETLAB,
    WORKERS,
    benchmark,
    cost,
    costs,
    heading,
    peer,
    race,
    ratios,
    row,
    scratch,
    speech,
    write_corpus,
    write_long,
)
from handsetlab.corpus.handset_trees import PAPER_HANDSETS
from handsetlab.report.pages.handsets import LLHDB_MEN_PCT

FIVE = "clean,band,band+noise,band+line,band+line+noise"
PEER = "kaldi-native-fbank with scikit-learn"
LINEAR = ["band", "band+line", "band+line+noise"]


def write_without_copies(speakers: int) -> Path:
    """Ten files of 3 s a speaker. A reader's speech is looped, each time a little faster.

    A study would find plain loops to be copies of its tests, and be spared training on them.
    """
    root, voices = scratch(), speech()
    for speaker in range(speakers):
        turn, voice = divmod(speaker, len(voices))
        laps = range(1 + 40 * 16000 // len(voices[voice]))
        rates_hz = (16000 + 320 * lap + 80 * turn for lap in laps)
        played = [hl.resample(hl.Audio(voices[voice], rate), 16000).samples for rate in rates_hz]
        for number, samples in enumerate(np.resize(np.concatenate(played), (10, 48000))):
            hl.write(root / f"s{speaker:04}" / f"u{number}.wav", hl.Audio(samples, 16000))
    return root


@benchmark
def study_speed(speakers: int = 168, rounds: int = 1, cpu: bool = False) -> None:
    """`study steps` beside kaldi-native-fbank with scikit-learn, which makes four passes of EM."""
    out = scratch() / "out"
    options = ["--conditions", FIVE, "--jobs", WORKERS, "--out", out]
    corpora = {"AN4": AN4, f"{speakers} speakers": write_without_copies(speakers)}
    for name, corpus in corpora.items():
        commands = {
            "handsetlab": [*HANDSETLAB, "study", "steps", corpus, *options],
            PEER: peer("study", "steps", corpus, FIVE),
        }
        ratios(f"`study steps`, {name}", race(commands, out, rounds, cpu))


@benchmark
def study_through_codecs(speakers: int = 216, cpu: bool = False) -> None:
    """`study steps`, clean and through all of `mobile`, beside the peer with libsndfile's GSM."""
    corpus, out = write_without_copies(speakers), scratch() / "out"
    whole = "+".join(hl.load_chain("mobile").impairments)
    options = ["--chain", "mobile", "--conditions", f"clean,{whole}", "--out", out]
    commands = {
        "handsetlab": [*HANDSETLAB, "study", "steps", corpus, *options, "--jobs", WORKERS],
        PEER: peer("study", "steps", corpus, "clean,mobile"),
    }
    ratios(f"{speakers / 2:g} minutes through `mobile`", race(commands, out, 1, cpu))


@benchmark
def identification_speed(rounds: int = 1, cpu: bool = False) -> None:
    """`enrol` and `identify` on AN4, beside the peer."""
    ours, theirs, one = scratch() / "models", scratch() / "models", next(AN4.glob("*/*.flac"))
    for work, words, peer_words in (
        ("`enrol`", ["enrol", AN4, "--out", ours], ["enrol", AN4, theirs]),
        ("`identify` one file", ["identify", ours, one], ["identify", theirs, one]),
        ("`identify` all", ["identify", ours, AN4], ["identify", theirs, AN4]),
    ):
        commands = {"handsetlab": [*HANDSETLAB, *words], PEER: peer("study", *peer_words)}
        ratios(work, race(commands, None, rounds, cpu))


@benchmark
def study_scale(speakers: int = 630) -> None:
    """Time and memory of `study steps` on a corpus, and on one ten times as large."""
    heading("Speakers", "Time", "Peak memory")
    for count in (speakers // 10, speakers):
        corpus = write_without_copies(count)
        row(count, *cost("study", "steps", corpus, "--jobs", WORKERS, "--out", scratch()))


@benchmark
def recognizer_speed(hours: float = 1) -> None:
    """Time and memory of `enrol`, `identify`, `verify` and the detector, small and large."""
    work, large, short = scratch(), write_corpus(630, 3), next(AN4.glob("*/*.flac"))
    long = write_long(work / "long.wav", 3600 * hours, 48_000)
    models, many, detector = work / "an4.models", work / "large.models", work / "detector"
    train = ["detector", "train", AN4, "--simulate", "--components", 1024, "--out", detector]
    commands = {
        "`enrol` AN4": ["enrol", AN4, "--out", models],
        "`enrol` 630 speakers": ["enrol", large, "--front-end", "1997", "--out", many],
        "`identify` one file among 82": ["identify", models, short],
        "`identify` one file among 630": ["identify", many, short],
        "`identify` all of AN4": ["identify", models, AN4],
        f"`identify` {hours:g} h at 48 kHz": ["identify", models, long],
        "`verify` one file": ["verify", models, short.parent.name, short],
        "`verify` one file among 630": ["verify", many, "s0000", short],
        f"`verify` {hours:g} h at 48 kHz": ["verify", models, short.parent.name, long],
        "`detector train`, 1024 Gaussians, 6 simulated hours": train,
        f"`detector label` {hours:g} h at 48 kHz": ["detector", "label", detector, long],
    }
    costs(commands)


@benchmark
def identify_by_telephone() -> None:
    """`identify` on AN4's last sentences through `ntimit`, with two front ends."""
    corpus, calls = hl.open_corpus(AN4), scratch()
    tests, chain = [own[-1] for own in corpus.speakers.values()], hl.load_chain("ntimit")
    for test in tests:
        hl.write(calls / f"{test.speaker}.wav", chain(test.read(), key=test.key))
    heading("Enrolled with", "Right (%)")
    for front_end in ("cep", "1997"):
        models = hl.enrol(corpus.where(lambda spoken: spoken not in tests), front_end=front_end)
        matches = hl.identify(models, [calls]).matches
        right = mean(Path(match.file).stem == match.speaker for match in matches)
        row(f"`{front_end}`", f"{100 * right:.0f}")


@benchmark
def verify_threshold(enrolled: int = 20, strangers: int = 40) -> None:
    """The errors of `verify` at its default threshold, on AN4's last two sentences."""
    speakers = hl.open_corpus(AN4).speakers
    names = np.random.default_rng(7).permutation(list(speakers)).tolist()
    known, unknown = names[:enrolled], names[-strangers:]
    speech = {name: [spoken.read() for spoken in speakers[name][:-2]] for name in known}
    heading("Recogniser", "Strangers accepted (%)", "True claims rejected (%)")
    for recognizer in ("gmm", "ubm", "robust"):
        models, accepted = hl.enrol(speech, recognizer=recognizer), []
        for name in known:
            files = [spoken.path for who in (name, *unknown) for spoken in speakers[who][-2:]]
            accepted.append([one.accepted for one in hl.verify(models, name, files).decisions])
        true_pct, false_pct = (100 * side.mean() for side in np.hsplit(np.array(accepted), [2]))
        row(f"`{recognizer}`", f"{false_pct:.1f}", f"{100 - true_pct:.1f}")


@benchmark
def study_figures(seeds: int = 5) -> None:
    """The 1995 paper's studies on AN4: steps, population, the side experiments and blame."""
    runs = [hl.study_steps(AN4, seed=seed).conditions for seed in range(seeds)]
    heading("Condition", "Mean", "Range over seeds", "Enrolled clean")
    for by_seed in zip(*runs, strict=True):
        found = [condition.accuracy_pct for condition in by_seed]
        clean_trained = mean(condition.clean_trained_pct for condition in by_seed)
        spread = f"{min(found):.1f} to {max(found):.1f}"
        row(f"`{by_seed[0].name}`", f"{mean(found):.1f}", spread, f"{clean_trained:.1f}")

    curves = hl.study_population(AN4).curves
    heading("Speakers", *curves[0].sizes)
    for curve in curves:
        row(curve.name, *(f"{pct:.1f}" for pct in curve.accuracy_pct))

    cms = hl.GmmRecognizer(hl.parse_front_end("1995+cms"))
    plain = {condition.name: condition for condition in runs[0]}
    heading("Condition", "Plain", "With CMS", "Enrolled clean", "The same with CMS")
    for with_cms in hl.study_steps(AN4, conditions=LINEAR, recognizer=cms).conditions:
        without = plain[with_cms.name]
        figures = (
            without.accuracy_pct,
            with_cms.accuracy_pct,
            without.clean_trained_pct,
            with_cms.clean_trained_pct,
        )
        row(f"`{with_cms.name}`", *(f"{pct:.1f}" for pct in figures))
    [noisier] = hl.study_sweep(AN4, vary="noise.snr_db.mean=31.5").points
    row("With 5 dB more noise", f"{noisier.accuracy_pct:.1f}", "", "", "")

    heading("Beyond `band`", "Share (points)", "95% interval")
    for share in hl.study_blame(AN4, "ntimit", beyond=["band"]).shares:
        row(
            f"`{share.name}`",
            f"{share.loss_pts:.1f}",
            "{:.1f} to {:.1f}".format(*share.interval_pts),
        )


def stand_in_tree() -> Path:
    """AN4 through each of the ten stand-in handsets."""
    tree = scratch()
    for seed, name in enumerate(PAPER_HANDSETS):
        hl.degrade_corpus(AN4, tree / name, name, seed=seed, format="wav")
    return tree


def run_study(study: str, *words: object) -> tuple[dict, str, str]:
    """A study's results, its time and its memory."""
    out = scratch()
    spent = cost("study", study, *words, "--out", out)
    return json.loads((out / "results.json").read_text()), *spent


@benchmark
def handset_matrix() -> None:
    """`study handsets` on AN4 through the ten stand-ins: its pattern and its time."""
    tree, across = stand_in_tree(), ~np.eye(len(PAPER_HANDSETS), dtype=bool)
    heading("Speakers", "Same %", "Cross %", "Ratio", "r with LLHDB", "Time", "Memory")
    # The second has as many men as the paper's table.
    for options in ([], ["--sex", "m", "--speakers", 23]):
        result, *spent = run_study("handsets", tree, "--front-end", "1997", *options)
        for name, errors in [(part["sex"], part) for part in result["by_sex"]] + [("all", result)]:
            same, cross = errors["same_error_pct"], errors["cross_error_pct"]
            r = np.corrcoef(np.array([errors["error_pct"], LLHDB_MEN_PCT])[:, across])[0, 1]
            figures = f"{same:.1f}", f"{cross:.1f}", f"{cross / same:.1f}", f"{r:.2f}"
            row(f"{errors['speakers']} {name}", *figures, *spent)
