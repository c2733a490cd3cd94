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

from handsetlab.runtime.hashing import file_hash

# Compiled libraries read these without Python, so they are found by where they lie.
_WEIGHTS = (
    *(".bin", ".ckpt", ".gguf", ".h5", ".keras", ".mdl", ".nemo", ".onnx", ".pb", ".pt", ".pth"),
    *(".safetensors", ".tflite"),
)
_NOT_DATA = re.compile(r"^/(proc|sys|dev)/|[/\\]((site|dist)-packages|__pycache__)[/\\]|\.pyc?$")
_watching: list["OpenedFiles"] = []


@dataclass(eq=False)
class OpenedFiles:
    """The files that Python has opened to `read` and to write, while it was `watching`."""

    read: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen_for_opens()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    def hashes(self, named: Iterable[Path] = ()) -> list[tuple[str, str]]:
        """Of each file that was only read, and of weights beside a config.json or at `named` paths.

        A file that was also written is a log or a cache, and changes with every run.
        """
        ours = str(Path(__file__).parents[1]) + os.sep, sysconfig.get_path("stdlib") + os.sep
        files = {
            file
            for file in self.read - self.written
            if not (_NOT_DATA.search(str(file)) or str(file).startswith(ours))
        }
        for place in {*named, *(file.parent for file in files if file.name == "config.json")}:
            with suppress(OSError, ValueError):
                found = place.iterdir() if place.is_dir() else [place]
                files |= {file for file in found if file.suffix in _WEIGHTS} - self.written
        return sorted({(file.name, file_hash(file)) for file in filter(os.path.isfile, files)})


@cache
def _listen_for_opens() -> None:
    """Python cannot remove an audit hook, so there is one for all."""
    sys.addaudithook(_note_open)


def _note_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watching and not isinstance(arguments[0], int):
        path, _, flags = arguments
        for files in _watching:
            kind = files.written if flags & (os.O_WRONLY | os.O_RDWR) else files.read
            kind.add(Path(os.fsdecode(path)).absolute())
