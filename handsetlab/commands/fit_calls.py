"""`fit calls`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands.output import Overwrite, publish, reporting

app = typer.Typer()


@app.command("calls")
def from_calls(
    calls: Annotated[Path, typer.Argument(metavar="CALLS", help="Recordings of real calls.")],
    clean: Annotated[Path, o.option("The speech that the chain is for.", "CORPUS")],
    out: o.Out,
    model: Annotated[
        str, o.option("auto adds a twin where that helps, and steps never does.", "auto|steps")
    ] = "auto",
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a chain that makes clean speech sound like your calls, and save it as DIR/chain.toml.

    The calls need no clean copies and no transcripts, and their speakers and words may differ from
    the clean corpus's. --subset, --sex and --speakers choose among the clean speech.

    Example: handsetlab fit calls calls --clean speech --out my-calls
    """
    from handsetlab.fit.calls.fit import fit_calls

    selection = o.selection(subset, sex, speakers, channel)
    with reporting(out, "fit calls", calls, clean, overwrite=overwrite):
        fit = fit_calls(calls, clean, model=model, selection=selection, seed=seed, jobs=jobs)
        publish(out, fit, fit.left_out)
