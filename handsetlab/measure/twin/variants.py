"""One channel fitted with every set of the twin's parts, to show what each part is worth."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

from threadpoolctl import threadpool_limits

from handsetlab.corpus.model import Corpus
from handsetlab.degrade.chain import Chain
from handsetlab.measure.twin.held_out import HeldOut, held_out, passes
from handsetlab.measure.twin.model import PARTS
from handsetlab.measure.twin.paired import open_pairs
from handsetlab.measure.twin.pairs import Typical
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
    typical: Typical
    left_out: list[str]
    settings: dict[str, Any]


def fit_variants(
    clean: Corpus, real: Corpus, *, minutes: float, speech_db: float | None, seed: int, jobs: Jobs
) -> Variants:
    with threadpool_limits(1):
        speech = open_pairs(clean, real, minutes=minutes, speech_db=speech_db, seed=seed, jobs=jobs)
        fitter, material = speech.fitter, speech.fitter.material
        whole = fitter.model(PARTS)
        models = {
            frozenset(parts): fitter.model(parts)
            for size in range(len(whole.parts))
            for parts in combinations(whole.parts, size)
        }
        models[frozenset(whole.parts)] = whole
        chains = {parts: speech.chain("twin", model) for parts, model in models.items()}
        errors = {
            parts: held_out(material, material.check, passes(material, material.check, each, seed))
            for parts, each in models.items()
        }
        linear = speech.chain("linear", models[frozenset()])
    return Variants(
        whole.parts,
        linear,
        chains[frozenset(whole.parts)],
        chains,
        errors,
        material.setting.coherent,
        speech.typical,
        [each.left_out for each in speech.pairs if each.left_out],
        {"minutes": minutes, "speech_db": speech_db},
    )
