"""`study steps` and `study population`."""

from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands import recognizers as r
from handsetlab.commands.bundles import bundled
from handsetlab.commands.output import check_out, publish_study
from handsetlab.runtime.errors import UsageError

app = typer.Typer()


@app.command()
@bundled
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
    selection: o.Population,
    rotate: o.Rotate = False,
    recognizer: r.Recognizer,
    speech_db: o.SpeechDb = None,
    seed: o.Seed = 0,
    jobs: o.Workers,
) -> None:
    """The loss at each step: Table 1 of the 1995 paper.

    Example: handsetlab study steps TIMIT --subset test --out steps
    """
    from handsetlab.study.steps import study_steps

    check_out(out, "study steps", corpus, real)
    result = study_steps(
        corpus,
        chain,
        conditions=None if conditions is None else conditions.split(","),
        real=real,
        selection=selection,
        recognizer=recognizer,
        speech_db=speech_db,
        rotate=rotate,
        seed=seed,
        jobs=jobs,
    )
    from handsetlab.report.pages.steps import steps_page

    publish_study(out, result, steps_page(result))


@app.command()
@bundled
def population(
    *,
    corpus: o.CorpusArgument,
    out: o.Out,
    chain: o.ChainOption = "ntimit",
    real: o.Real = None,
    sizes: Annotated[
        str | None, o.option("Numbers of speakers, such as 10,100,200.", "LIST")
    ] = None,
    selection: o.Population,
    rotate: o.Rotate = False,
    recognizer: r.Recognizer,
    speech_db: o.SpeechDb = None,
    seed: o.Seed = 0,
    jobs: o.Workers,
) -> None:
    """Accuracy against the number of speakers: the paper's Figure 1.

    Example: handsetlab study population TIMIT --real NTIMIT --out population
    """
    from handsetlab.study.population import study_population

    check_out(out, "study population", corpus, real)
    listed = (sizes or "").replace(",", " ").split()
    if not all(size.isdecimal() for size in listed):
        raise UsageError(f"--sizes {sizes}: give whole numbers, such as 10,100,200.")
    result = study_population(
        corpus,
        chain,
        real=real,
        sizes=[int(size) for size in listed] or None,
        selection=selection,
        recognizer=recognizer,
        speech_db=speech_db,
        rotate=rotate,
        seed=seed,
        jobs=jobs,
    )
    from handsetlab.report.pages.population import population_page

    publish_study(out, result, population_page(result))
