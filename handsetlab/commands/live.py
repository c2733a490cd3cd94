"""`live`."""

import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from handsetlab.commands import bench_options as b
from handsetlab.commands import options as o

if TYPE_CHECKING:
    from handsetlab.measure.live.session import LiveStatus

app = typer.Typer()


@app.command()
def live(
    chain: o.ChainOption = "ntimit-carbon",
    device: Annotated[
        str | None, o.option("The sound card: see `devices`.  [default: the system's]", "D")
    ] = None,
    input_device: b.InputDevice = None,
    output_device: b.OutputDevice = None,
    input_channel: b.InputChannel = 1,
    output_channel: Annotated[
        int | None, o.option("Play on this output alone.  [default: 1 and 2]", "N", min=1)
    ] = None,
    card_rate_hz: b.CardRate = None,
    buffer_ms: Annotated[
        float | None, o.option("The card's buffer; more cures dropouts.  [default: 30]", "MS")
    ] = None,
    volume_db: Annotated[float, o.option("The gain into the headphones.", "DB")] = -6.0,
    speech_dbov: Annotated[float, o.option("The level of your speech at the input.", "DB")] = -26.0,
    speech_db: o.SpeechDb = None,
    record: Annotated[
        Path | None,
        typer.Option("--record", "--out", metavar="DIR", help="Keep both sides in this folder."),
    ] = None,
    seconds: Annotated[
        float | None, o.option("Stop after this long.  [default: at Ctrl-C]", "S")
    ] = None,
    seed: o.Seed = 0,
) -> None:
    """Hear your microphone through a chain. Wear headphones.

    It shows the level, the latency and any dropouts. The sound fades in, and is turned down if it
    feeds back.

    Example: handsetlab live --chain carb --record my-call
    """
    from handsetlab.degrade.chain_file import load_chain
    from handsetlab.measure.card.portaudio import default_device
    from handsetlab.measure.card.soundcard import SoundCard
    from handsetlab.measure.live.session import run_live

    source, sink = b.sides(device, input_device, output_device)
    loaded = load_chain(chain, speech_db=speech_db)
    loaded.require_live()
    card = SoundCard.open(
        source or default_device("input"),
        sink or default_device("output"),
        input_channel=input_channel,
        output_channel=output_channel or 1,
        rate_hz=card_rate_hz,
        buffer_ms=buffer_ms,
    )
    # Ctrl-C is the usual way to end, and must not strike between the writes of the two sides.
    stop = threading.Event()
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, lambda *_: stop.set())
    display = _Display()
    try:
        done = run_live(
            loaded,
            card,
            seconds=seconds,
            record=record,
            speech_dbov=speech_dbov,
            volume_db=volume_db,
            both_ears=output_channel is None,
            seed=seed,
            stop=stop,
            say=display.say,
            show=display.show,
        )
    finally:
        display.end_line()
    typer.echo(
        f"{done.duration_s:.1f} s through {loaded.name}. Latency: {1000 * done.chain_latency_s:.0f}"
        f" ms in the chain, and about {1000 * done.card_latency_s:.0f} ms in the card. Dropouts: "
        f"{done.dropouts}."
    )
    if done.recordings:
        typer.echo(f"Recorded: {' and '.join(map(str, done.recordings))}")


class _Display:
    """One line that is drawn again and again on a terminal; elsewhere, a line each second."""

    def __init__(self) -> None:
        self._is_drawn = False
        self._next_s = 0.0

    def show(self, status: "LiveStatus") -> None:
        from handsetlab.measure.collect.terminal import level_bar

        latency_ms = 1000 * (status.chain_latency_s + status.card_latency_s)
        line = (
            f"level {level_bar(status.input_peak_dbov, 20)}  latency {latency_ms:3.0f} ms  "
            f"dropouts {status.dropouts}  {status.duration_s:4.0f} s"
        )
        if sys.stderr.isatty():
            self._is_drawn = True
            typer.echo(f"\r{line}", nl=False, err=True)
        elif status.duration_s > self._next_s:
            self._next_s += 1
            typer.echo(line, err=True)

    def say(self, message: str) -> None:
        self.end_line()
        typer.echo(message, err=True)

    def end_line(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            typer.echo(err=True)
