"""Both sides of a live session, as a pair of files that no later session replaces."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from handsetlab.audio import wav
from handsetlab.audio.encodings import Storage, encode
from handsetlab.audio.signal import Samples
from handsetlab.runtime.folders import Folder
from handsetlab.runtime.writing import writing_to

SIDES = ("clean", "degraded")
# Under the 4 GB at which a WAV header has to grow, by more than a moment's audio.
MAX_FRAMES = 1_000_000_000
# Floats, since a chain's output may pass full scale.
_STORAGE = Storage("wav", "float")


def next_paths(held: Folder) -> list[Path]:
    """`clean/take-N.wav` and `degraded/take-N.wav`, for the first N that is free."""
    pairs = ([held.path / side / f"take-{number}.wav" for side in SIDES] for number in count(1))
    return next(pair for pair in pairs if not any(map(os.path.lexists, pair)))


@contextmanager
def recording(paths: list[Path], rate_hz: int) -> Iterator[Callable[[Samples, Samples], None]]:
    """A function that adds to both files. Each is whole after every call, despite a kill."""
    frames = dict.fromkeys(paths, 0)
    files: dict[Path, BinaryIO] = {}

    def header(length: int) -> bytes:
        return wav.make_header(_STORAGE, rate_hz, 1, length)

    def add(*blocks: Samples) -> None:
        for path, block in zip(paths, blocks, strict=True):
            if len(block):
                with writing_to(path):
                    if path not in files:
                        path.parent.mkdir(exist_ok=True)
                        files[path] = stack.enter_context(path.open("xb"))
                    file = files[path]
                    file.seek(len(header(0)) + block.itemsize * frames[path])
                    file.write(encode(block, _STORAGE))
                    frames[path] += len(block)
                    file.seek(0)
                    file.write(header(frames[path]))
                    file.flush()

    with ExitStack() as stack:
        yield add
