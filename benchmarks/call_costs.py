"""What each codec and preset costs in intelligibility and in identification.

python benchmarks/call_costs.py [ROW...] [--jobs N] [--data FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
from harness import DATA, heading, row
from pystoi import stoi

import handsetlab as hl
from handsetlab.degrade.chain_file import preset_names

CODECS = [
    *[(name, 64) for name in ("ulaw", "alaw", "g722")],
    ("g726", 32),
    ("gsm", 13),
    ("g729", 8),
    ("g723.1", 6.3),
    *[("amr-nb", kbps) for kbps in (12.2, 4.75)],
    *[("amr-wb", kbps) for kbps in (12.65, 6.6)],
    *[("opus", kbps) for kbps in (16, 8)],
    *[("mp3", kbps) for kbps in (32, 16)],
    ("aac", 32),
]
CALLS = ["landline", "mobile", "voip", "mobile-3g", "volte", "speakerphone", "call-centre"]
SENTENCES, SENTENCE_S = 40, 8


def chains() -> dict[str, hl.Chain]:
    coded = {
        f"`{name}`, {kbps:g} kbit/s": [hl.Codec(codec=name, bitrate_kbps=kbps)]
        for name, kbps in CODECS
    }
    for words, fec in ("", False), (", `fec`", True):
        steps = [hl.Codec(codec="opus", bitrate_kbps=24, fec=fec), hl.PacketLoss(loss_pct=10)]
        coded[f"`opus`, 24 kbit/s, 10% lost{words}"] = steps
    presets = {f"`{name}`": hl.load_chain(name) for name in [*CALLS, *preset_names()]}
    return {name: hl.Chain(steps) for name, steps in ({"Clean": []} | coded).items()} | presets


def intelligibility(chain: hl.Chain, sentences: list[hl.Audio]) -> float:
    heard = (hl.resample(chain(clean), clean.rate_hz) for clean in sentences)
    pairs = zip(sentences, heard, strict=True)
    return np.mean([stoi(clean.samples, out.samples, clean.rate_hz) for clean, out in pairs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[""], help="words in the rows to measure")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--data", type=Path, default=DATA, help="holds an4/ and librispeech-many/")
    options = parser.parse_args()
    readers = hl.open_corpus(options.data / "librispeech-many").utterances[:SENTENCES]
    sentences = [hl.read(utterance.path, 0, SENTENCE_S) for utterance in readers]
    heading("Codec or preset", "STOI", "Enrolled alike (%)", "Enrolled clean (%)")
    for name, chain in chains().items():
        if any(word in name for word in options.rows):
            whole = "+".join(chain.impairments) or "clean"
            study = hl.study_steps(
                options.data / "an4", chain, conditions=[whole], jobs=options.jobs
            )
            (heard,) = study.conditions
            accuracies = (f"{pct:.0f}" for pct in (heard.accuracy_pct, heard.clean_trained_pct))
            row(name, f"{intelligibility(chain, sentences):.3f}", *accuracies)


if __name__ == "__main__":
    main()
