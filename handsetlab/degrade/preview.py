"""One file after each of a chain's impairments in turn."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from handsetlab.audio.files import open_audio, uses_raw
from handsetlab.audio.levels import active_level_dbov
from handsetlab.audio.reader import AudioReader
from handsetlab.audio.signal import Audio
from handsetlab.degrade import fields
from handsetlab.degrade.chain import KEYED_SAMPLES, key_of_path, key_of_samples
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.running import Log
from handsetlab.degrade.step import Step
from handsetlab.degrade.steps.choice import Choice
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, UsageError, refuse_unused
from handsetlab.runtime.results import Result, attached
from handsetlab.runtime.writing import StrPath

# The page holds the sound of every stage, so the length sets its size.
USUAL_S = 20.0
MAX_S = 120.0


@dataclass(frozen=True)
class Stage:
    """The audio once an impairment has joined those before it.

    `steps` has the fields of that impairment's steps, with the values drawn and achieved.
    """

    name: str
    """The impairment, or `before` for the input."""
    active_dbov: float | None
    """The active speech level of ITU-T P.56, or None if nothing is active."""
    steps: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Preview(Result):
    """`stages` starts with the input, and `audio` has the sound of each."""

    command: str = "preview"
    stages: tuple[Stage, ...]
    duration_s: float
    """The length of the stretch that is heard."""
    is_excerpt: bool
    """Whether the file has more than that stretch."""
    channels: int
    """How many channels the file has. One of them is heard."""
    audio: tuple[Audio, ...] = attached(())


@checked
def preview(
    file: StrPath,
    chain: ChainLike = "ntimit",
    *,
    seed: int = 0,
    start_s: float = 0.0,
    duration_s: float = USUAL_S,
    channel: int = 1,
    raw: str | None = None,
    speech_db: float | None = None,
) -> Preview:
    """A stretch of one channel of `file`: as it came, and after each impairment in turn.

    The option that a `choice` draws is opened up into its own impairments. The draws are those of
    `degrade_file` with this seed, and for a whole file so is the last stage's audio.
    """
    if not 0 < duration_s <= MAX_S:
        raise UsageError(f"a preview lasts up to {MAX_S:g} seconds, not {duration_s:g}.")
    path, chain = Path(file), load_chain(chain, speech_db=speech_db)
    refuse_unused(f"{path} has a header", raw=raw and not uses_raw(path))
    with open_audio(path, raw) as reader:
        clean, is_excerpt = _stretch(reader, start_s, duration_s, channel)
        if chain.needs_key():
            key = key_of_path(path)
        else:
            opening = reader.read(0, KEYED_SAMPLES / reader.channels / reader.rate_hz + 1)
            key = key_of_samples(opening.samples)
    done = chain.run(clean, seed, key, channel=channel - 1)
    cuts = list(_cuts(done.log))
    audio = [clean]
    for cut in cuts[:-1]:
        so_far = replace(chain, steps=_shortened(chain.steps, cut.kept))
        audio.append(so_far.run(clean, seed, key, channel=channel - 1).audio)
    if cuts:
        audio.append(done.audio)
    return Preview(
        seed=seed,
        chain=chain.to_table(),
        settings={"file": str(path), "start_s": start_s, "channel": channel, "raw": raw},
        stages=tuple(
            Stage(cut.name, active_level_dbov(heard), cut.steps)
            for cut, heard in zip([_Cut("before", (), ()), *cuts], audio, strict=True)
        ),
        duration_s=clean.duration_s,
        is_excerpt=is_excerpt,
        channels=reader.channels,
        audio=tuple(audio),
    )


def _stretch(
    reader: AudioReader, start_s: float, duration_s: float, channel: int
) -> tuple[Audio, bool]:
    """That channel from `start_s`, and whether the file has more."""
    if not 1 <= channel <= reader.channels:
        raise UsageError(f"there is no channel {channel}: it has {reader.channels}.")
    heard = reader.read(start_s, start_s + duration_s + 1).mono(channel)
    if not len(heard):
        raise HandsetlabError(f"it has no audio from {start_s:g} s on.")
    wanted = max(1, round(duration_s * heard.rate_hz))
    return heard.with_samples(heard.samples[:wanted]), start_s > 0 or len(heard) > wanted


class _Cut(NamedTuple):
    name: str
    kept: tuple[int, ...]
    """How many of the chain's steps are kept; then, if the last is a choice, of its option's."""
    steps: tuple[dict[str, Any], ...]


def _cuts(log: Log) -> Iterator[_Cut]:
    """The end of each impairment that the run met."""
    count, runs = 0, Counter[str]()
    for label, run in groupby(zip(log.used, log.steps, strict=True), lambda pair: pair[1]["name"]):
        runs[label] += 1
        name = label if runs[label] == 1 else f"{label}-{runs[label]}"
        waiting: list[dict[str, Any]] = []
        for (step, _, draw), entry in run:
            count += 1
            inner = list(_cuts(draw["steps"])) if draw and isinstance(step, Choice) else []
            for cut in inner:
                inner_name = f"{cut.name} ({name}: {entry['option']})"
                yield _Cut(inner_name, (count, *cut.kept), (*waiting, *cut.steps))
                waiting = []
            if not inner:
                own = {} if isinstance(step, Choice) or not draw else fields.to_plain(step)
                waiting.append(own | entry)
        if waiting:
            yield _Cut(name, (count,), tuple(waiting))


def _shortened(steps: Sequence[Step], kept: Sequence[int]) -> tuple[Step, ...]:
    """The first steps. Draws are keyed by name, so they stay as they were in the whole chain."""
    first = tuple(steps[: kept[0]])
    if len(kept) == 1 or not (first and isinstance(choice := first[-1], Choice)):
        return first
    options = [replace(option, step=_shortened(option.step, kept[1:])) for option in choice.option]
    return *first[:-1], replace(choice, option=tuple(options))
