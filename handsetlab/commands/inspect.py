"""`inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands.output import Overwrite, publish, reporting

app = typer.Typer()


@app.command()
def inspect(
    corpus: o.CorpusArgument,
    out: o.Out,
    against: Annotated[Path | None, o.option("Real calls to compare it with.", "REAL")] = None,
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    jobs: o.JobsOption = None,
    scheduler: o.Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Say what a corpus holds, and what is wrong with it.

    The report gives the speakers, formats, levels, SNRs and bandwidths; lists the bad, duplicate
    and odd files, with players; and tests whether the pauses alone identify the speaker. With
    --against, it also says how far the corpus is from real calls, and where they differ. The exit
    status is 1 if any file cannot be read.

    Example: handsetlab inspect calls --out inspection
    """
    from handsetlab.study.inspection import inspect_corpus

    selection = o.selection(subset, sex, speakers, channel)
    with reporting(out, "inspect", corpus, against, overwrite=overwrite):
        result = inspect_corpus(
            corpus, against=against, selection=selection, jobs=o.workers(jobs, scheduler)
        )
        publish(out, result, result.left_out)
