"""What a speaker is asked to say in `collect live`."""

import re
from dataclasses import dataclass
from pathlib import Path

from handsetlab.runtime.arguments import checked, checked_fields
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.tables import read_text
from handsetlab.runtime.writing import StrPath

# A take is held in memory until it ends.
LONGEST_S = 600


@checked_fields
@dataclass(frozen=True)
class Prompt:
    """A text to read aloud, or with `seconds`, a subject to talk about for that long."""

    name: str
    """The name of its recording, without the suffix."""
    text: str
    """What the speaker is shown."""
    seconds: float | None = None


_PASSAGE = (
    "Each Thursday the ferry leaves the village at dawn, while the harbour is still grey and cold. "
    "It carries cheese, young apple trees, a few sleepy children, and the usual bags of mail. "
    "Beyond the point the water grows rough, so the captain checks his chart and eases the engine. "
    "Gulls follow in a noisy cloud, hoping for fish. By noon the island rises out of the haze, and "
    "people gather on the jetty to catch the ropes. They enjoy the visit, but nobody lingers, for "
    "the boat must be home before the tide turns."
)
_SENTENCES = (
    "Judge the weight of each pumpkin before you choose one.",
    "A thin yellow fox vanished behind the garage.",
    "Those boys should measure the roof with a longer tape.",
    "My neighbour hums old songs while she waters her beans.",
    "Five quick zebras crossed the shallow river at night.",
    "Would you put the blue jug back on the kitchen shelf?",
    "Thunder woke the whole farm just after three.",
    "Our guide pointed out a huge nest among the rocks.",
    "Fresh bread and smooth butter make a good, cheap lunch.",
    "The last train south was nearly an hour late again.",
)
_PICTURE = (
    "Describe the picture that you have been given, in your own words. If you have none, describe "
    "a room that you know well."
)
PROMPTS = (
    Prompt("passage", _PASSAGE),
    *(Prompt(f"sentence{number:02}", text) for number, text in enumerate(_SENTENCES, start=1)),
    Prompt("picture", _PICTURE, 40),
)


@checked
def read_prompts(path: StrPath) -> list[Prompt]:
    """One prompt a line. One that ends like `[40 s]` is a subject to talk about for that long.

    Lines that start with `#` are ignored.
    """
    lines = [" ".join(line.split()) for line in read_text(Path(path)).splitlines()]
    prompts = []
    for number, line in enumerate((x for x in lines if x and not x.startswith("#")), start=1):
        timed = re.fullmatch(r"(?i)(.*?)\s*\[\s*(\d+(?:[.,]\d+)?)\s*s[a-z]*\s*\]", line)
        seconds = float(timed[2].replace(",", ".")) if timed else None
        if seconds is not None and not 1 <= seconds <= LONGEST_S:
            raise UsageError(f"{path}: prompt {number} must last from 1 to {LONGEST_S} seconds.")
        prompts.append(Prompt(f"prompt{number:03}", timed[1] if timed else line, seconds))
    if not prompts:
        raise UsageError(f"{path}: no prompts. Write one on each line.")
    return prompts
