"""The AN4 figures of docs/studies.md, blame.md and recognizer.md, the same on any machine.

Usage: python benchmarks/study_figures.py
"""

import tempfile
from pathlib import Path
from statistics import mean

import handsetlab as hl

AN4 = Path(__file__).resolve().parents[2] / "shared" / "data" / "an4"
LINEAR = ["band", "band+line", "band+line+noise"]


def identify_by_telephone() -> None:
    corpus = hl.open_corpus(AN4)
    tests, chain = [own[-1] for own in corpus.speakers.values()], hl.load_chain("ntimit")
    with tempfile.TemporaryDirectory() as calls:
        for test in tests:
            hl.write(Path(calls, f"{test.speaker}.wav"), chain(test.read(), key=test.key))
        for front_end in ("cep", "1997"):
            models = hl.enrol(corpus.where(lambda spoken: spoken not in tests), front_end=front_end)
            matches = hl.identify(models, [calls]).matches
            right = mean(Path(match.file).stem == match.speaker for match in matches)
            print(f"identify by telephone, enrolled with {front_end}: {100 * right:.0f}%")


def main() -> None:
    identify_by_telephone()
    runs = [hl.study_steps(AN4, seed=seed).conditions for seed in range(5)]
    for by_seed in zip(*runs, strict=True):
        found = [condition.accuracy_pct for condition in by_seed]
        clean_trained = mean(condition.clean_trained_pct for condition in by_seed)
        print(
            f"| `{by_seed[0].name}` | {mean(found):.1f} | {min(found):.1f} to {max(found):.1f} | "
            f"{clean_trained:.1f} |"
        )
    for curve in hl.study_population(AN4).curves:
        print(
            curve.name,
            {n: round(pct, 1) for n, pct in zip(curve.sizes, curve.accuracy_pct, strict=True)},
        )

    cms = hl.GmmRecognizer(hl.parse_front_end("1995+cms"))
    plain = {condition.name: condition for condition in runs[0]}
    for with_cms in hl.study_steps(AN4, conditions=LINEAR, recognizer=cms).conditions:
        without = plain[with_cms.name]
        print(
            f"{with_cms.name}: {without.accuracy_pct:.1f}, with CMS {with_cms.accuracy_pct:.1f}; "
            f"trained clean {without.clean_trained_pct:.1f} and {with_cms.clean_trained_pct:.1f}"
        )
    [noisier] = hl.study_sweep(AN4, vary="noise.snr_db.mean=31.5").points
    print(f"5 dB more noise: {noisier.accuracy_pct:.1f}")
    print(*hl.study_blame(AN4, "ntimit", beyond=["band"]).shares, sep="\n")


if __name__ == "__main__":
    main()
