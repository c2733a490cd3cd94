"""One channel fitted with every set of the twin's parts, to show what each part is worth."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

from handsetlab.corpus.model import Corpus
from handsetlab.degrade.chain import Chain
from handsetlab.fit.twin.held_out import HeldOut, Passes
from handsetlab.fit.twin.paired import open_pairs
from handsetlab.fit.twin.threads import threads
from handsetlab.runtime.workers import Jobs


@dataclass(frozen=True, eq=False)
class Variants:
    """`parts` are those that the whole fit found; there is a chain for each subset of them."""

    parts: tuple[str, ...]
    linear: Chain
    twin: Chain
    chains: dict[frozenset[str], Chain]
    held_out: dict[frozenset[str], HeldOut]
    coherent: bool
    left_out: list[str]
    settings: dict[str, Any]


def fit_variants(
    clean: Corpus, real: Corpus, *, minutes: float, speech_db: float | None, seed: int, jobs: Jobs
) -> Variants:
    with threads(jobs):
        speech = open_pairs(clean, real, minutes=minutes, speech_db=speech_db, seed=seed, jobs=jobs)
        whole = speech.fitter.fitted()[0]
        models = {
            frozenset(parts): speech.fitter.fitted(parts)[0]
            for size in range(len(whole.parts))
            for parts in combinations(whole.parts, size)
        }
        models[frozenset(whole.parts)] = whole
        chains = {parts: speech.chain("twin", fitted) for parts, fitted in models.items()}
        errors = {
            parts: Passes(chains[parts], fitted.training.passages, seed).errors("")
            for parts, fitted in models.items()
        }
    linear = frozenset[str]()
    if errors[linear].beats(errors[frozenset(whole.parts)]):
        whole, chains, errors = models[linear], {linear: chains[linear]}, {linear: errors[linear]}
    return Variants(
        whole.parts,
        speech.chain("linear", models[linear]),
        chains[frozenset(whole.parts)],
        chains,
        errors,
        whole.training.coherent,
        [pair.left_out for pair in speech.pairs if pair.left_out],
        {"minutes": minutes, "speech_db": speech_db},
    )
