"""Audio through a chain as it comes, when there is no whole file to measure."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain as chained

from handsetlab.audio.levels import active_level_dbov
from handsetlab.audio.processors import joined
from handsetlab.audio.reader import AudioReader, join_blocks
from handsetlab.audio.signal import Samples
from handsetlab.degrade.chain import Chain, key_of_samples
from handsetlab.degrade.files.flows import HELD_SAMPLES, Flow, leading, no_samples
from handsetlab.degrade.incoming import USUAL_SPEECH_DBOV
from handsetlab.degrade.step import LinearStep
from handsetlab.runtime.progress import Say

# The draws are keyed by this much, so that files sent through one command line get their own.
_KEYED_S = 0.02
# Sentences of one talker differ by about this much, so a smaller error is not worth a word.
_LEVEL_TOLERANCE_DB = 3.0


def live_flow(
    reader: AudioReader, chain: Chain, seed: int, speech_dbov: float | None, say: Say
) -> Flow:
    """What `chain` makes of one pass. If no level is stated, `say` tells of a wrong guess."""
    blocks, frames = reader.blocks(), round(_KEYED_S * reader.rate_hz)
    opening = joined(leading(blocks, frames * reader.channels))
    if not opening.size:
        raise no_samples()
    key = key_of_samples(opening[:frames])
    stream = chain.stream(
        reader.rate_hz, seed, key, speech_dbov=speech_dbov, channels=reader.channels
    )
    blocks = chained([opening], blocks)
    if speech_dbov is not None or all(isinstance(step, LinearStep) for step in chain.steps):
        return Flow.through(stream, reader, blocks)
    kept: list[Samples] = []
    flow = Flow.through(stream, reader, _keeping_first(blocks, kept))

    def outputs() -> Iterator[Samples]:
        yield from flow.blocks
        sides = join_blocks(kept, reader.channels, reader.rate_hz).channels()
        levels = [level for side in sides if (level := active_level_dbov(side)) is not None]
        if levels and abs(max(levels) - USUAL_SPEECH_DBOV) > _LEVEL_TOLERANCE_DB:
            say(
                f"The speech was at {max(levels):.0f} dBov, and its noise and distortion were set "
                f"for {USUAL_SPEECH_DBOV:.0f}. Give --speech-dbov {max(levels):.0f}, or a file in "
                "place of either pipe."
            )

    return replace(flow, blocks=outputs())


def _keeping_first(blocks: Iterator[Samples], kept: list[Samples]) -> Iterator[Samples]:
    room = HELD_SAMPLES
    for block in blocks:
        if room > 0:
            kept.append(block)
            room -= block.size
        yield block
