"""A recogniser's figures against one field of one step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.trials import TrialsLike
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.varying import parse_values, varied
from handsetlab.recognize.catalogue import RecognizerLike
from handsetlab.runtime import limits
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning, refuse_unused
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.comparison import Comparison, Procedure
from handsetlab.study.core.conditions import Condition, errors_and_losses, measure_conditions
from handsetlab.study.core.engine import Engine
from handsetlab.study.core.recognizers import side_by_side
from handsetlab.study.core.scores import HeardResult
from handsetlab.study.core.sources import CLEAN

MAX_POINTS = 100


@dataclass(frozen=True, kw_only=True)
class Point(Condition):
    """The whole chain with the field at `value`. Its loss is from clean speech."""

    value: float | bool | str


@dataclass(frozen=True, kw_only=True)
class SweepResult(HeardResult):
    """What `study_sweep` finds: the figures on `clean` speech, and at `points` of the `field`."""

    command: str = "study sweep"
    field: str
    clean: Condition
    points: tuple[Point, ...]


@checked
def study_sweep(
    corpus: CorpusLike,
    chain: ChainLike = "ntimit",
    *,
    vary: str,
    values: Sequence[float | bool | str] | None = None,
    selection: Selection = EVERYONE,
    recognizer: RecognizerLike = None,
    enrol: str = "matched",
    trials: TrialsLike | None = None,
    target_prior: float | None = None,
    speech_db: float | None = None,
    rotate: bool = False,
    seed: int = 0,
    jobs: Jobs = None,
    cache: StrPath | None = None,
) -> SweepResult:
    """Accuracy through the whole chain at each value of one field, with the same draws at each.

    `vary` is `noise.snr_db=40,30,20`, or `noise.snr_db` with the `values` apart. With `enrol`
    `clean`, speakers are enrolled on clean speech. `recognizer`, `trials`, `target_prior` and
    `cache` are as for `study_steps`.
    """
    loaded = load_chain(chain, speech_db=speech_db)
    field, _, listed = (part.strip() for part in vary.partition("="))
    with concerning(f"--vary {field}"):
        if listed and values is not None:
            raise UsageError("the values are given twice. Give them in vary or in values.")
        if field.lower().replace("-", "_") == "speech_db":
            refuse_unused("the sweep sets the speaking level", speech_db=speech_db is not None)
        chosen = parse_values(listed if values is None else ",".join(map(str, values)))
        if not chosen:
            raise UsageError("give the values too, as in noise.snr_db=40,30,20.")
        limits.require_at_most(len(chosen), MAX_POINTS, "values")
        chains = {
            f"{field} = {text}": load_chain(varied(loaded, field, value))
            for text, value in chosen.items()
        }
    procedure, engine = Procedure(rotate, enrol, trials, target_prior), Engine(seed, jobs, cache)
    comparison = Comparison.open(
        corpus, loaded, procedure, engine, selection=selection, recognizer=recognizer
    )
    sources = {"clean": CLEAN} | {
        name: comparison.through(replace(point, name=name)) for name, point in chains.items()
    }
    results = []
    for (clean, *rest), common in measure_conditions(
        comparison, sources, vary=f"{field}={','.join(chosen)}"
    ):
        points = zip(rest, chosen.values(), strict=True)
        valued = tuple(Point(**vars(point), value=value) for point, value in points)
        results.append(SweepResult(**common, field=field, clean=clean, points=valued))
    return side_by_side(results, errors_and_losses)
