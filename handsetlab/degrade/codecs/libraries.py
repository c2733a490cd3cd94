"""Codec libraries that are written in C, called through ctypes."""

import ctypes
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from handsetlab.runtime.errors import HandsetlabError

POINTER, INT, BYTE = ctypes.c_void_p, ctypes.c_int, ctypes.c_uint8


@dataclass(frozen=True)
class Library:
    """`lib<name>`, the version of its binary interface, and the packages that hold it.

    `bundled` is the path of a copy that came with a Python package, which is tried first.
    """

    name: str
    abi: int
    debian: str
    homebrew: str | None = None
    conda: str | None = None
    bundled: str | None = None

    def is_installed(self) -> bool:
        return _load(self) is not None

    def function(self, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
        """The C function of that name and those types, or an error that says what to install."""
        library = _load(self)
        if library is None:
            raise HandsetlabError(f"the library lib{self.name} is not installed. {self._advice()}")
        function = getattr(library, name)
        if function.argtypes is None:
            function.restype, function.argtypes = result, arguments
        return function

    def state(self, owner: object, address: int | None, free: str) -> int:
        """The address of a new encoder or decoder, which `free` releases when `owner` goes."""
        if not address:
            raise MemoryError
        weakref.finalize(owner, self.function(free, None, POINTER), address)
        return address

    def _advice(self) -> str:
        commands = {
            "Debian or Ubuntu": f"sudo apt install {self.debian}",
            "Homebrew": self.homebrew and f"brew install {self.homebrew}",
            "conda": self.conda and f"conda install -c conda-forge {self.conda}",
        }
        lines = [
            f"{system}: {command or 'has no package of it; build it from its source'}"
            for system, command in commands.items()
        ]
        return "\n  ".join(["Install it with:", *lines])


@cache
def _load(library: Library) -> ctypes.CDLL | None:
    stem = f"lib{library.name}"
    names = {
        # The loader searches /usr/local/lib, but not where Homebrew lives on Apple silicon.
        "darwin": [f"{folder}{stem}.{library.abi}.dylib" for folder in ("", "/opt/homebrew/lib/")],
        "win32": [f"{stem}-{library.abi}.dll", f"{stem}.dll"],
    }.get(sys.platform, [f"{stem}.so.{library.abi}"])
    for name in filter(None, (library.bundled, *names)):
        with suppress(OSError):
            return ctypes.CDLL(name)
    return None
