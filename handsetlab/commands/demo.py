"""`demo`."""

from pathlib import Path

import typer

from handsetlab.commands import options as o
from handsetlab.commands.output import Overwrite, publish, reporting, say

app = typer.Typer()


@app.command()
def demo(
    out: o.Out = Path("demo"),
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    overwrite: Overwrite = False,
) -> None:
    """Try the whole loop, with no data and no sound card.

    It studies the loss on synthetic voices, measures a simulated handset, fits models of it
    from the bench and from its calls, and compares them with it.

    Example: handsetlab demo --out demo
    """
    from handsetlab.study.demo import run_demo

    with reporting(out, "demo", overwrite=overwrite):
        result = run_demo(out, seed=seed, jobs=jobs, say=say)
        publish(out, result, result.left_out)
