"""The whole loop on synthetic voices and a simulated handset, with no data and no sound card."""

from dataclasses import dataclass, replace
from pathlib import Path

from handsetlab.corpus.layouts import open_corpus
from handsetlab.corpus.selection import Selection
from handsetlab.corpus.voices import write_voices
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.files.whole_corpus import degrade_corpus
from handsetlab.fit.calls.distance import Likeness
from handsetlab.fit.calls.fit import fit_calls
from handsetlab.fit.twin.fit import fit_twin
from handsetlab.measure.results import Measurement
from handsetlab.measure.session import measure_channel
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.folders import hold
from handsetlab.runtime.progress import Say, silently
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.beside_real import GapModel, gap_row, plan_beside_real
from handsetlab.study.core.comparison import REAL, Comparison, Procedure
from handsetlab.study.core.engine import Engine
from handsetlab.study.core.sources import Source
from handsetlab.study.steps import StepsResult, study_steps

HANDSET = "carb"


@dataclass(frozen=True, kw_only=True)
class DemoResult(StepsResult):
    """The loss study, the stand-in handset's `measurement`, and the handset beside its `models`."""

    command: str = "demo"
    measurement: Measurement
    models: tuple[GapModel, ...]
    likeness: Likeness | None = None
    """How near the chain that was fitted to calls alone came to other callers."""


@checked
def run_demo(
    out: StrPath, *, seed: int = 0, jobs: Jobs = None, say: Say = silently, overwrite: bool = False
) -> DemoResult:
    """Make voices and study their loss; then measure a handset, fit it, degrade, score, compare."""
    with hold(out, DemoResult.command, overwrite=overwrite):
        return _demo(Path(out), seed, jobs, say)


def _demo(root: Path, seed: int, jobs: Jobs, say: Say) -> DemoResult:
    say("1/6 Making synthetic voices")
    voices = write_voices(root / "voices", seed=seed, jobs=jobs)
    say("2/6 Scoring them after each step of a simulated telephone channel")
    steps = study_steps(voices, seed=seed, jobs=jobs)
    say(f"3/6 Playing tones and sweeps through {HANDSET}, a simulated handset")
    measurement = measure_channel(HANDSET, root / "measurement", seed=seed, jobs=jobs)
    say("4/6 Fitting a linear model and a twin to those recordings")
    fits = [
        fit_twin(recordings=root / "measurement", model=model, seed=seed, jobs=jobs)
        for model in ("linear", "twin")
    ]
    for fit in fits:
        fit.save(root / fit.model)
    say("5/6 Sending the voices through the handset, and fitting half of them as calls")
    degrade_corpus(voices, root / "through-handset", HANDSET, seed=seed, jobs=jobs)
    speakers, heard = list(open_corpus(voices).speakers), open_corpus(root / "through-handset")
    blind = fit_calls(
        heard.of_speakers(speakers[::2]),
        voices,
        selection=Selection(speakers=tuple(speakers[1::2])),
        seed=seed,
        jobs=jobs,
    )
    blind.save(root / "calls")
    say("6/6 Comparing the handset with its three models")
    # Every sentence is tested in turn, since two from each speaker cannot tell the models apart.
    comparison = Comparison.open(
        voices, Chain(()), Procedure(rotate=True), Engine(seed, jobs), real=heard
    )
    chains = {fit.model: fit.fitted for fit in fits} | {"calls": blind.fitted}
    sources = {name: Source(0, chain, side=name) for name, chain in chains.items()}
    band_hz = comparison.band_hz(REAL)
    [(_, run)] = comparison.run(lambda gmm: plan_beside_real(gmm.within(band_hz), sources, sources))
    handset, *models = (gap_row(run, name) for name in (REAL.name, *sources))
    return DemoResult(
        **{name: value for name, value in vars(steps).items() if name != "command"},
        measurement=measurement,
        models=(replace(handset, name="handset"), *models),
        likeness=blind.likeness,
    )
