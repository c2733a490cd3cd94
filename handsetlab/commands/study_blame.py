"""`study blame` and `study sweep`."""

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
    selection: o.Population,
    rotate: o.Rotate = False,
    recognizer: r.Recognizer,
    speech_db: o.SpeechDb = None,
    seed: o.Seed = 0,
    jobs: o.Workers,
) -> None:
    """Each impairment's fair share of the loss.

    Example: handsetlab study blame TIMIT --chain mobile --out blame
    """
    from handsetlab.study.blame import study_blame

    check_out(out, "study blame", corpus, real)
    result = study_blame(
        corpus,
        chain,
        real=real,
        beyond=[name.strip() for name in beyond.replace("+", ",").split(",") if name.strip()],
        orders=orders,
        selection=selection,
        recognizer=recognizer,
        speech_db=speech_db,
        rotate=rotate,
        seed=seed,
        jobs=jobs,
    )
    from handsetlab.report.pages.blame import blame_page

    publish_study(out, result, blame_page(result))


@app.command()
@bundled
def sweep(
    *,
    corpus: o.CorpusArgument,
    vary: Annotated[list[str], o.option("Such as noise.snr_db=40,30,20.", "STEP.FIELD=LIST")],
    out: o.Out,
    chain: o.ChainOption = "ntimit",
    selection: o.Population,
    rotate: o.Rotate = False,
    recognizer: r.Recognizer,
    speech_db: o.SpeechDb = None,
    seed: o.Seed = 0,
    jobs: o.Workers,
) -> None:
    """Accuracy against one field of one step.

    Example: handsetlab study sweep TIMIT --vary noise.snr_db=40,30,20 --out sweep
    """
    from handsetlab.study.sweep import study_sweep

    if len(vary) > 1:
        raise UsageError("--vary takes one field. Run a sweep for each.")
    check_out(out, "study sweep", corpus)
    result = study_sweep(
        corpus,
        chain,
        vary=vary[0],
        selection=selection,
        recognizer=recognizer,
        speech_db=speech_db,
        rotate=rotate,
        seed=seed,
        jobs=jobs,
    )
    from handsetlab.report.pages.sweep import sweep_page

    publish_study(out, result, sweep_page(result))
