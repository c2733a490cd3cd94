"""A twin as an ordinary chain."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from handsetlab.audio.filter_design import resampler
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import CHAIN_FILE, chain_text
from handsetlab.degrade.step import Step
from handsetlab.degrade.steps.resample import Resample
from handsetlab.degrade.steps.twin import TwinStep
from handsetlab.degrade.twin.model import TWIN_FILE, Twin
from handsetlab.degrade.twin.parts import RATE_HZ, Fir

_MOST_LIFT = 8.0


def twin_chain(
    twin: Twin, name: str, description: str, rate_hz: int, speech_db: float | None
) -> Chain:
    """The twin, ending at the real channel's rate if that is lower than its own."""
    if rate_hz < RATE_HZ:
        twin = _lifted(twin, rate_hz)
    steps: list[Step] = [TwinStep.holding(twin, file=Path(TWIN_FILE), name=name)]
    if rate_hz < RATE_HZ:
        steps = [Resample(rate_hz=RATE_HZ, name=name), *steps, Resample(rate_hz=rate_hz, name=name)]
    return Chain(steps, speech_db, name, description)


def _lifted(twin: Twin, rate_hz: int) -> Twin:
    """Make up for the last step's roll-off, since the twin has the channel's own already."""

    def lift(fir: Fir) -> Fir:
        hz = np.fft.rfftfreq(len(fir.taps), 1 / RATE_HZ)
        passed = np.abs(resampler(RATE_HZ, rate_hz).response(hz))
        gains = passed / (passed**2 + (0.5 / _MOST_LIFT) ** 2 * (1 - np.minimum(passed, 1)))
        return Fir.from_response(fir.response() * gains)

    return replace(
        twin,
        handset=replace(twin.handset, output=lift(twin.handset.output)),
        modulated=tuple(replace(each, colour=lift(each.colour)) for each in twin.modulated),
        steady=lift(twin.steady),
    )


def twin_of(chain: Chain) -> Twin:
    return next(step.twin for step in chain.steps if isinstance(step, TwinStep))


def with_twin_fields(chain: Chain, **fields: object) -> Chain:
    """The chain with these fields of its twin step changed."""
    twin = twin_of(chain)
    steps = [
        TwinStep.holding(twin, **{"file": step.file, "name": step.name, **fields})
        if isinstance(step, TwinStep)
        else step
        for step in chain.steps
    ]
    return replace(chain, steps=steps)


def chain_files(chain: Chain, folder: Path) -> dict[str, bytes]:
    """`chain.toml` and the twin beside it, as they are to stand in `folder`."""
    placed = with_twin_fields(chain, file=folder.absolute() / TWIN_FILE)
    return {CHAIN_FILE: chain_text(placed, folder).encode(), TWIN_FILE: twin_of(chain).to_json()}
