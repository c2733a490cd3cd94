"""Users' own Python modules, which may be edited while a process that imported them lives on."""

import importlib
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")


class UserModule(NamedTuple):
    """A module's source, and the folder from which it was imported."""

    file: Path
    root: Path


def user_modules() -> dict[str, UserModule]:
    """Each imported module that is neither Python's, nor installed, nor ours, nor the script."""
    found = {}
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if package in sys.stdlib_module_names or package in ("handsetlab", "__main__"):
            continue
        # Asking a lazy module for an attribute could make it import something.
        spec: Any = getattr(module, "__dict__", {}).get("__spec__")
        source = str(getattr(spec, "origin", ""))
        if source.endswith(".py") and spec.name == name and not _INSTALLED.search(source):
            file = Path(source)
            depth = name.count(".") + (file.name == "__init__.py")
            found[name] = UserModule(file, file.parents[min(depth, len(file.parents) - 1)])
    return found


def forget(names: Iterable[str]) -> None:
    """Make the next import of these modules read their source again."""
    for name in names:
        spec = getattr(sys.modules.pop(name, None), "__spec__", None)
        if spec and spec.cached:
            # Python trusts its bytecode after an edit of the same length within the same second.
            with suppress(OSError):
                Path(spec.cached).unlink()
    importlib.invalidate_caches()
