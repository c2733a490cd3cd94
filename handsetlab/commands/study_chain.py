"""The studies of one chain on one corpus: `steps`, `population`, `blame` and `sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands import recognizers as r
from handsetlab.commands.output import Overwrite, publish, reporting
from handsetlab.runtime.errors import UsageError

app = typer.Typer()

Trials = Annotated[
    Path | None,
    o.option("Verify speakers on this VoxCeleb or Kaldi trial list, for EER and DCF.", "FILE"),
]
TargetPrior = Annotated[
    float | None,
    o.option("The share of true claims that the minimum DCF assumes.  [default: 0.01]", "P"),
]


@app.command()
def steps(
    *,
    corpus: o.CorpusArgument,
    out: o.Out,
    chain: Annotated[
        str | None,
        o.option(
            "Add this chain's impairments one at a time.  [default: the paper's conditions]", "C"
        ),
    ] = None,
    conditions: Annotated[str | None, o.option("Such as clean,band,band+noise.", "LIST")] = None,
    real: o.Real = None,
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    rotate: o.Rotate = False,
    front_end: r.FrontEnd = None,
    band: r.Band = None,
    components: r.Components = None,
    recognizer: r.Recognizers = None,
    enrol: r.Enrol = "matched",
    trials: Trials = None,
    target_prior: TargetPrior = None,
    speech_db: o.SpeechDb = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    scheduler: o.Scheduler = None,
    cache: r.Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """The loss at each step: Table 1 of the 1995 paper.

    Example: handsetlab study steps TIMIT --subset test --out steps
    """
    from handsetlab.study.steps import study_steps

    with reporting(out, "study steps", corpus, real, overwrite=overwrite):
        result = study_steps(
            corpus,
            chain,
            conditions=None if conditions is None else o.comma_separated(conditions),
            real=real,
            selection=o.selection(subset, sex, speakers, channel),
            rotate=rotate,
            recognizer=r.recognizers(front_end, band, components, recognizer),
            enrol=enrol,
            trials=trials,
            target_prior=target_prior,
            speech_db=speech_db,
            seed=seed,
            jobs=o.workers(jobs, scheduler),
            cache=r.cache(cache, out),
        )
        publish(out, result, result.left_out)


@app.command()
def population(
    *,
    corpus: o.CorpusArgument,
    out: o.Out,
    chain: o.ChainOption = "ntimit",
    real: o.Real = None,
    sizes: Annotated[
        str | None, o.option("Numbers of speakers, such as 10,100,200.", "LIST")
    ] = None,
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    rotate: o.Rotate = False,
    front_end: r.FrontEnd = None,
    band: r.Band = None,
    components: r.Components = None,
    recognizer: r.Recognizers = None,
    speech_db: o.SpeechDb = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    scheduler: o.Scheduler = None,
    cache: r.Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Accuracy against the number of speakers: the paper's Figure 1.

    Example: handsetlab study population TIMIT --real NTIMIT --out population
    """
    from handsetlab.study.population import study_population

    with reporting(out, "study population", corpus, real, overwrite=overwrite):
        counts = o.numbers("--sizes", sizes or "")
        if not all(count.is_integer() for count in counts):
            raise UsageError(f"--sizes {sizes}: give whole numbers, such as 10,100,200.")
        result = study_population(
            corpus,
            chain,
            real=real,
            sizes=list(map(int, counts)) or None,
            selection=o.selection(subset, sex, speakers, channel),
            rotate=rotate,
            recognizer=r.recognizers(front_end, band, components, recognizer),
            speech_db=speech_db,
            seed=seed,
            jobs=o.workers(jobs, scheduler),
            cache=r.cache(cache, out),
        )
        publish(out, result, result.left_out)


@app.command()
def blame(
    *,
    corpus: o.CorpusArgument,
    out: o.Out,
    chain: o.ChainOption = "ntimit-carbon",
    real: o.Real = None,
    beyond: Annotated[
        str, o.option("Impairments to keep on throughout, such as band.", "LIST")
    ] = "",
    orders: Annotated[int, o.option("Random orders to try, past six impairments.", "N")] = 16,
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    rotate: o.Rotate = False,
    front_end: r.FrontEnd = None,
    band: r.Band = None,
    components: r.Components = None,
    recognizer: r.Recognizers = None,
    enrol: r.Enrol = "matched",
    trials: Trials = None,
    target_prior: TargetPrior = None,
    speech_db: o.SpeechDb = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    scheduler: o.Scheduler = None,
    cache: r.Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Each impairment's fair share of the loss.

    Example: handsetlab study blame TIMIT --chain mobile --out blame
    """
    from handsetlab.study.blame import study_blame

    with reporting(out, "study blame", corpus, real, overwrite=overwrite):
        result = study_blame(
            corpus,
            chain,
            real=real,
            beyond=o.comma_separated(beyond.replace("+", ",")),
            orders=orders,
            selection=o.selection(subset, sex, speakers, channel),
            rotate=rotate,
            recognizer=r.recognizers(front_end, band, components, recognizer),
            enrol=enrol,
            trials=trials,
            target_prior=target_prior,
            speech_db=speech_db,
            seed=seed,
            jobs=o.workers(jobs, scheduler),
            cache=r.cache(cache, out),
        )
        publish(out, result, result.left_out)


@app.command()
def sweep(
    *,
    corpus: o.CorpusArgument,
    vary: Annotated[list[str], o.option("Such as noise.snr_db=40,30,20.", "STEP.FIELD=LIST")],
    out: o.Out,
    chain: o.ChainOption = "ntimit",
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    rotate: o.Rotate = False,
    front_end: r.FrontEnd = None,
    band: r.Band = None,
    components: r.Components = None,
    recognizer: r.Recognizers = None,
    enrol: r.Enrol = "matched",
    trials: Trials = None,
    target_prior: TargetPrior = None,
    speech_db: o.SpeechDb = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    scheduler: o.Scheduler = None,
    cache: r.Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """A recogniser's figures against one field of one step.

    Example: handsetlab study sweep TIMIT --vary noise.snr_db=40,30,20 --out sweep
    """
    from handsetlab.study.sweep import study_sweep

    if len(vary) > 1:
        raise UsageError("--vary takes one field. Run a sweep for each.")
    with reporting(out, "study sweep", corpus, overwrite=overwrite):
        result = study_sweep(
            corpus,
            chain,
            vary=vary[0],
            selection=o.selection(subset, sex, speakers, channel),
            rotate=rotate,
            recognizer=r.recognizers(front_end, band, components, recognizer),
            enrol=enrol,
            trials=trials,
            target_prior=target_prior,
            speech_db=speech_db,
            seed=seed,
            jobs=o.workers(jobs, scheduler),
            cache=r.cache(cache, out),
        )
        publish(out, result, result.left_out)
