"""The whole loop on synthetic voices and a simulated handset, with no data and no sound card."""

from dataclasses import dataclass, fields
from pathlib import Path

from handsetlab.corpus.selection import EVERYONE
from handsetlab.corpus.voices import write_voices
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.files.whole_corpus import degrade_corpus
from handsetlab.fit.twin.fit import fit_twin
from handsetlab.measure.results import Measurement
from handsetlab.measure.session import measure_channel
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.folders import hold
from handsetlab.runtime.progress import Say, silently
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.beside_real import GapModel, gap_row
from handsetlab.study.core.comparison import REAL, Comparison
from handsetlab.study.core.engine import Experiment
from handsetlab.study.core.sources import Source
from handsetlab.study.steps import StepsResult, study_steps

HANDSET = "carb"


@dataclass(frozen=True, kw_only=True)
class DemoResult(StepsResult):
    """The loss study, the stand-in handset's measurement, and the handset beside its models."""

    command: str = "demo"
    measurement: Measurement
    models: tuple[GapModel, ...]


@checked
def run_demo(
    out: StrPath, *, seed: int = 0, jobs: Jobs = None, say: Say = silently, overwrite: bool = False
) -> DemoResult:
    """Make voices and study their loss; then measure a handset, fit it, degrade, score, compare."""
    with hold(out, DemoResult.command, overwrite=overwrite):
        return _demo(Path(out), seed, jobs, say)


def _demo(root: Path, seed: int, jobs: Jobs, say: Say) -> DemoResult:
    say("1/5 Making synthetic voices")
    voices = write_voices(root / "voices", seed=seed, jobs=jobs)
    say("2/5 Scoring them after each step of a simulated telephone channel")
    steps = study_steps(voices, seed=seed, jobs=jobs)
    say(f"3/5 Playing tones and sweeps through {HANDSET}, a simulated handset")
    measurement = measure_channel(HANDSET, root / "measurement", seed=seed, jobs=jobs)
    say("4/5 Fitting a linear model and a twin to those recordings")
    fits = [
        fit_twin(recordings=root / "measurement", model=model, seed=seed, jobs=jobs)
        for model in ("linear", "twin")
    ]
    for fit in fits:
        fit.save(root / fit.model)
    say("5/5 Sending the voices through the handset and through both models, and comparing")
    degrade_corpus(voices, root / "through-handset", HANDSET, seed=seed, jobs=jobs)
    # Every sentence is tested in turn, since two from each speaker cannot tell the models apart.
    comparison = Comparison.open(
        voices,
        root / "through-handset",
        Chain(()),
        EVERYONE,
        None,
        rotate=True,
        seed=seed,
        jobs=jobs,
    )
    sources = {"handset": REAL} | {fit.model: Source(0, fit.fitted, side=fit.model) for fit in fits}
    models = _compare(comparison, sources)
    shared = {
        each.name: getattr(steps, each.name) for each in fields(steps) if each.name != "command"
    }
    return DemoResult(**shared, measurement=measurement, models=models)


def _compare(comparison: Comparison, sources: dict[str, Source]) -> tuple[GapModel, ...]:
    in_band = comparison.recognizers[0].within(comparison.band_hz(REAL))
    pairs = list(
        dict.fromkeys((train, test) for test in sources.values() for train in (test, REAL))
    )
    plan = {str(index): Experiment(*pair, in_band) for index, pair in enumerate(pairs)}
    [(_, run)] = comparison.run(lambda _: plan)
    tallies = {pair: run.tally(index) for index, pair in enumerate(pairs)}
    return tuple(
        gap_row(name, tallies[source, source], tallies[REAL, source], tallies[REAL, REAL])
        for name, source in sources.items()
    )
