"""`study gap`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands import recognizers as r
from handsetlab.commands.fit_twin import Minutes, PlayedDb
from handsetlab.commands.output import Overwrite, publish, reporting

app = typer.Typer()


@app.command()
def gap(
    *,
    clean: Annotated[Path, typer.Argument(metavar="CLEAN", help="Speech before the channel.")],
    real: Annotated[Path, typer.Argument(metavar="REAL", help="The same speech after it.")],
    out: o.Out,
    chain: Annotated[
        list[str] | None, o.option("A further chain to score; may be given again.", "C")
    ] = None,
    minutes: Minutes = 5.0,
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    rotate: o.Rotate = False,
    front_end: r.FrontEnd = None,
    band: r.Band = None,
    components: r.Components = None,
    recognizer: r.Recognizers = None,
    speech_db: PlayedDb = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    scheduler: o.Scheduler = None,
    cache: r.Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """How much of a real channel's loss each simulation explains.

    A linear model and a twin are fitted on some speakers and scored on others: on TIMIT, TRAIN and
    TEST. --subset, --sex and --speakers choose who is scored.

    Example: handsetlab study gap TIMIT NTIMIT --chain ntimit --out gap
    """
    from handsetlab.degrade.chain_file import chain_path, load_chain
    from handsetlab.study.gap import study_gap

    chains = [load_chain(name) for name in chain or ()]
    named = [*map(chain_path, chain or ()), *(path for rival in chains for path in rival.files())]
    with reporting(out, "study gap", clean, real, *named, overwrite=overwrite):
        result = study_gap(
            clean,
            real,
            chains,
            selection=o.selection(subset, sex, speakers, channel),
            recognizer=r.recognizers(front_end, band, components, recognizer),
            minutes=minutes,
            speech_db=speech_db,
            rotate=rotate,
            seed=seed,
            jobs=o.workers(jobs, scheduler),
            cache=r.cache(cache, out),
        )
        publish(out, result, result.left_out)
