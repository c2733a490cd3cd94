"""Accuracy against the number of speakers: Figure 1 of the 1995 paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.recognize.catalogue import RecognizerLike, mixture_options
from handsetlab.recognize.interface import Recognizer
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.randomness import generator
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.comparison import REAL, Comparison, Procedure
from handsetlab.study.core.engine import Engine
from handsetlab.study.core.protocols import Plan
from handsetlab.study.core.recognizers import recognizer_list, require_speakers, side_by_side
from handsetlab.study.core.scores import Run, StudyResult
from handsetlab.study.core.sources import CLEAN

SETS_PER_SIZE = 50


@dataclass(frozen=True)
class Curve:
    """The accuracy on the speech `name` among each of the numbers of speakers `sizes`.

    `accuracy_pct` is the mean over the random sets of a size, and `sd_pct` is their deviation.
    """

    name: str
    sizes: tuple[int, ...]
    accuracy_pct: tuple[float, ...]
    sd_pct: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class PopulationResult(StudyResult):
    """What `study_population` finds: `curves` for clean, simulated and any real speech."""

    command: str = "study population"
    curves: tuple[Curve, ...]


@checked
def study_population(
    corpus: CorpusLike,
    chain: ChainLike = "ntimit",
    *,
    real: CorpusLike | None = None,
    sizes: Sequence[int] | None = None,
    selection: Selection = EVERYONE,
    recognizer: RecognizerLike = None,
    speech_db: float | None = None,
    rotate: bool = False,
    seed: int = 0,
    jobs: Jobs = None,
    cache: StrPath | None = None,
) -> PopulationResult:
    """Accuracy among 50 random sets of speakers of each size: clean, simulated and real.

    For `gmm` and `ubm`, telephone speech gets the paper's NTIMIT front end unless another is named.
    `recognizer` and `cache` are as for `study_steps`.
    """
    loaded, engine = load_chain(chain, speech_db=speech_db), Engine(seed, jobs, cache)
    comparison = Comparison.open(
        corpus,
        loaded,
        Procedure(rotate),
        engine,
        real=real,
        selection=selection,
        recognizer=recognizer,
    )
    require_speakers(comparison.recognizers)
    most = len(comparison.splits)
    if sizes is not None and not (sizes and all(2 <= size <= most for size in sizes)):
        raise UsageError(f"--sizes must be from 2 to {most}, the number of speakers.")
    by_telephone = {
        system: options.over("1995-ntimit") if (options := mixture_options(given)) else system
        for given, system in zip(recognizer_list(recognizer), comparison.recognizers, strict=True)
    }

    def plan(system: Recognizer[Any]) -> Plan:
        degraded = {"simulated": comparison.simulated()} | ({"real": REAL} if real else {})
        return {"clean": comparison.experiment(system, CLEAN)} | {
            name: comparison.experiment(by_telephone[system], source)
            for name, source in degraded.items()
        }

    results = []
    for system, run in comparison.run(plan):
        total, telephone = len(run.speakers), by_telephone[system].settings()
        chosen = tuple(sorted({min(size, total) for size in sizes or default_sizes(total)}))
        curves = tuple(
            population_curve(name, run, at, chosen, seed) for at, name in enumerate(run.experiments)
        )
        common = comparison.provenance(system, run, sizes=chosen, telephone_recognizer=telephone)
        results.append(PopulationResult(**common, curves=curves))
    return side_by_side(results)


def default_sizes(total: int) -> list[int]:
    """Round numbers up to the whole population. For TIMIT's 630 they are the paper's."""
    step = next(
        factor * 10**power
        for power in range(9)
        for factor in (1, 2, 5)
        if 9 * factor * 10**power >= total
    )
    return [max(2, step // 10), *range(max(2, step), total, step), total]


def population_curve(
    name: str, run: Run, experiment: int, sizes: Sequence[int], seed: int
) -> Curve:
    beaten, total = run.beaten_by(experiment).astype(np.float32), len(run.speakers)
    means, deviations = [], []
    for size in sizes:
        # Every curve meets the same sets.
        rng = generator(seed, "population", size)
        members = rng.permuted(np.tile(np.arange(total) < size, (SETS_PER_SIZE, 1)), axis=1).T
        tested = members[run.truth]
        right = tested & (beaten @ members.astype(np.float32) == 0)
        counts = tested.sum(axis=0)
        accuracy_pct = 100 * right.sum(axis=0)[counts > 0] / counts[counts > 0]
        means.append(float(accuracy_pct.mean()))
        deviations.append(float(accuracy_pct.std()))
    return Curve(name, tuple(sizes), tuple(means), tuple(deviations))
