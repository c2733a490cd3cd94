"""`study gap`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands import recognizers as r
from handsetlab.commands.bundles import bundled
from handsetlab.commands.fit_twin import Minutes, PlayedDb
from handsetlab.commands.output import check_out, publish_study

app = typer.Typer()


@app.command()
@bundled
def gap(
    *,
    clean: Annotated[Path, typer.Argument(metavar="CLEAN", help="Speech before the channel.")],
    real: Annotated[Path, typer.Argument(metavar="REAL", help="The same speech after it.")],
    out: o.Out,
    chain: Annotated[
        list[str] | None, o.option("A further chain to score; may be given again.", "C")
    ] = None,
    minutes: Minutes = 5.0,
    selection: o.Population,
    rotate: o.Rotate = False,
    recognizer: r.Recognizer,
    speech_db: PlayedDb = None,
    seed: o.Seed = 0,
    jobs: o.Workers,
) -> None:
    """How much of a real channel's loss each simulation explains.

    A linear model and a twin are fitted on some speakers and scored on others: on TIMIT, TRAIN and
    TEST. --subset, --sex and --speakers choose who is scored.

    Example: handsetlab study gap TIMIT NTIMIT --chain ntimit --out gap
    """
    from handsetlab.degrade.chain_file import chain_path, load_chain
    from handsetlab.study.gap import study_gap

    named = [path for each in chain or () for path in (chain_path(each), *load_chain(each).files())]
    check_out(out, "study gap", clean, real, *named)
    result = study_gap(
        clean,
        real,
        chain or (),
        selection=selection,
        recognizer=recognizer,
        minutes=minutes,
        speech_db=speech_db,
        rotate=rotate,
        seed=seed,
        jobs=jobs,
    )
    from handsetlab.report.pages.gap import gap_page

    publish_study(out, result, gap_page(result), result.files(out))
