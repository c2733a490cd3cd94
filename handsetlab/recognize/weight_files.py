"""The files that a user's recogniser depends on, such as its weights.

Its answers on trial cannot show every change to them: two checkpoints of a transcriber agree on
clean speech, and differ on the degraded speech that a study is about.
"""

import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

# Compiled libraries read these without Python, so they are found by where they lie.
_WEIGHTS = (
    *(".arpa", ".bin", ".ckpt", ".fst", ".gguf", ".h5", ".hdf5", ".keras", ".mdl", ".model"),
    *(".nemo", ".onnx", ".ort", ".pb", ".pt", ".pth", ".safetensors", ".tflite"),
)
_NOT_THE_USERS = re.compile(r"^/(proc|sys|dev)/|[/\\](site|dist)-packages[/\\]")
_OURS = str(Path(__file__).parents[1]) + os.sep, sysconfig.get_path("stdlib") + os.sep
_BYTECODE = re.compile(r"__pycache__[/\\]([^./\\]+)\.[^/\\]+$")
_watching: list["OpenedFiles"] = []
imported_by_plug_ins: set[Path] = set()


@dataclass(eq=False)
class OpenedFiles:
    """The files that some code has `read` while it was watched, in order.

    One that it also `wrote` is a log or a cache, which changes with every run and is no input.
    """

    read: list[Path] = field(default_factory=list)
    wrote: set[Path] = field(default_factory=set)
    seen: set[Path] = field(default_factory=set)

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen_for_opens()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    def add(self, files: Iterable[Path]) -> None:
        for file in files:
            if file not in self.seen:
                self.seen.add(file)
                self.read.append(file)
                if file.name == "config.json":
                    self.add(weights_at(file.parent))

    def inputs(self, start: int = 0) -> list[Path]:
        return [file for file in self.read[start:] if file not in self.wrote]


def weights_at(place: Path) -> list[Path]:
    """The file of weights that `place` is, or those that it holds."""
    with suppress(OSError, ValueError):
        found = place.iterdir() if place.is_dir() else [place]
        return [file for file in found if file.suffix in _WEIGHTS and file.is_file()]
    return []


@cache
def _listen_for_opens() -> None:
    """Python cannot remove an audit hook, so there is one for all."""
    sys.addaudithook(_note_open)


def _note_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _watching or isinstance(arguments[0], int):
        return
    path, _, flags = arguments
    name = str(Path(os.fsdecode(path)).absolute())
    if _NOT_THE_USERS.search(name) or name.startswith(_OURS):
        return
    source = Path(_BYTECODE.sub(r"\1.py", name))
    if source.suffix == ".py":
        imported_by_plug_ins.add(source)
    for files in _watching:
        if flags & (os.O_WRONLY | os.O_RDWR):
            files.wrote.add(Path(name))
        else:
            files.add([source])
