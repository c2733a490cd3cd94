"""`fit filter`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import bench_options as b
from handsetlab.commands import options as o
from handsetlab.commands.output import Overwrite, publish, reporting

app = typer.Typer()


@app.command("filter")
def fit_filter(
    recordings: Annotated[
        list[Path], typer.Argument(metavar="RECORDING...", help="Recorded sweeps, or folders.")
    ],
    out: o.Out,
    stimulus: Annotated[
        Path | None, o.option("The sweep that was played.  [default: worked out]", "FILE")
    ] = None,
    table: Annotated[Path | None, o.option("A table of utterance and line.", "FILE")] = None,
    rig: b.Rig = None,
    taps: Annotated[
        int | None, o.option("The filter's length.  [default: enough for 0.1 dB]", "N", min=1)
    ] = None,
    channel: o.Side = None,
    jobs: o.JobsOption = None,
    overwrite: Overwrite = False,
) -> None:
    """Design FIR filters from recorded sweeps, and save them as DIR/chain.toml.

    Each filter has the least mean square error against its sweep's magnitude spectrum. Many
    recordings give a bank of lines, from which the chain draws one for each utterance.

    Example: handsetlab fit filter recorded.wav --stimulus sweep_088db.wav --out line
    """
    from handsetlab.degrade.chain_file import load_chain
    from handsetlab.fit.filter.fit import fit_filter

    with reporting(out, "fit filter", *recordings, stimulus, table, rig, overwrite=overwrite):
        fit = fit_filter(
            recordings,
            stimulus=stimulus,
            table=table,
            rig=rig,
            taps=taps,
            channel=channel,
            jobs=jobs,
        )
        publish(out, fit, fit.problems)
        # The table can only be checked against the filters once they are written.
        load_chain(out)
