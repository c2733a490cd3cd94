"""`inspect`."""

import typer

from handsetlab.commands import options as o
from handsetlab.commands.output import Overwrite, publish, reporting

app = typer.Typer()


@app.command()
def inspect(
    corpus: o.CorpusArgument,
    out: o.Out,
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
    and odd files, with players; and tests whether the pauses alone identify the speaker. The exit
    status is 1 if any file cannot be read.

    Example: handsetlab inspect calls --out inspection
    """
    from handsetlab.study.inspection import inspect_corpus

    selection = o.selection(subset, sex, speakers, channel)
    with reporting(out, "inspect", corpus, overwrite=overwrite):
        result = inspect_corpus(corpus, selection=selection, jobs=o.workers(jobs, scheduler))
        publish(out, result, result.left_out)
