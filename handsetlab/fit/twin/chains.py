"""A twin as an ordinary chain."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from handsetlab.audio.filter_design import resampler
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import CHAIN_FILE, chain_text
from handsetlab.degrade.step import Step
from handsetlab.degrade.steps.resample import Resample
from handsetlab.degrade.steps.twin import TwinStep
from handsetlab.degrade.twin.blocks import RATE_HZ, Fir
from handsetlab.degrade.twin.model import TWIN_FILE, Twin
from handsetlab.fit.twin.optimiser import OUTPUT

# 18 dB. More would raise the aliases that the change of rate is there to stop.
_MOST_LIFT = 8.0


def twin_chain(
    twin: Twin, name: str, description: str, rate_hz: int, speech_db: float | None
) -> Chain:
    """The twin, ending at the real channel's rate if that is lower than its own."""
    if rate_hz < RATE_HZ:
        twin = _lifted(twin, rate_hz)
    steps: list[Step] = [TwinStep(text=twin.json.decode(), name=name)]
    if rate_hz < RATE_HZ:
        steps = [Resample(rate_hz=RATE_HZ, name=name), *steps, Resample(rate_hz=rate_hz, name=name)]
    return Chain(steps, speech_db, name, description)


def _lifted(twin: Twin, rate_hz: int) -> Twin:
    """Make up for the last step's roll-off, since the twin has the channel's own already."""

    def lift(fir: Fir, lead: int) -> Fir:
        size = 4 * len(fir.taps)
        design = resampler(RATE_HZ, rate_hz)
        passed = np.abs(Fir(design.taps, design.delay).response(size))
        gains = passed / (passed**2 + (0.5 / _MOST_LIFT) ** 2 * (1 - np.minimum(passed, 1)))
        return Fir.from_response(fir.response(size) * gains, lead, len(fir.taps))

    lifted = {
        node.name: lift(node.block, max(node.block.lead, 64))
        for node in twin.handset.nodes
        if isinstance(node.block, Fir) and node.name.startswith((OUTPUT, "noise colour"))
    }
    return replace(twin, handset=twin.handset.with_blocks(lifted), steady=lift(twin.steady, 64))


def twin_of(chain: Chain) -> Twin:
    return next(step.twin for step in chain.steps if isinstance(step, TwinStep))


def with_twin_fields(chain: Chain, **fields: Any) -> Chain:
    """The chain with these fields of its twin step changed."""
    steps = [
        replace(step, **fields) if isinstance(step, TwinStep) else step for step in chain.steps
    ]
    return replace(chain, steps=steps)


def in_folder(chain: Chain, folder: Path) -> Chain:
    """The chain as it is once its twin has been saved in `folder`."""
    return with_twin_fields(chain, file=folder.absolute() / TWIN_FILE, text=None)


def saved_table(chain: Chain) -> dict[str, Any]:
    """The contents of `chain.toml`."""
    return in_folder(chain, Path.cwd()).to_table(Path.cwd())


def chain_files(chain: Chain, folder: Path) -> dict[str, bytes]:
    """`chain.toml` and any twin beside it, as they are to stand in `folder`."""
    text = chain_text(in_folder(chain, folder), folder)
    has_twin = any(isinstance(step, TwinStep) for step in chain.steps)
    return {CHAIN_FILE: text.encode()} | ({TWIN_FILE: twin_of(chain).json} if has_twin else {})
