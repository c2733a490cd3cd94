"""Finding a user's own code by `module:name`, and reporting its faults without a traceback."""

import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any

from handsetlab.runtime.errors import HandsetlabError, UsageError, unknown


@dataclass(frozen=True)
class Reference:
    """An object in a module. It travels to workers as a name, so the object need not pickle."""

    folder: Path
    module: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """From `module:name`, with the module looked for here first, or `path/file.py:name`."""
        place, _, name = (part.strip() for part in text.rpartition(":"))
        if not place or not all(part.isidentifier() for part in name.split(".")):
            raise UsageError("write module:name or file.py:name, such as my_system:embed.")
        if not place.endswith(".py") and Path(place).name == place:
            return cls(Path.cwd(), place, name)
        file = Path(place.removesuffix(".py") + ".py").expanduser().absolute()
        if not file.is_file():
            raise UsageError(f"there is no file {file}.")
        return cls(file.parent, file.stem, name)

    def load(self) -> Any:
        """The object; for a class, its one instance in this process."""
        return _load(self)


@cache
def _load(reference: Reference) -> Any:
    if str(reference.folder) not in sys.path:
        sys.path.insert(0, str(reference.folder))
    with reporting_faults("importing it"):
        try:
            module = importlib.import_module(reference.module)
        except ModuleNotFoundError as error:
            if f"{reference.module}.".startswith(f"{error.name}."):
                raise UsageError(
                    f"no module {error.name} is in {reference.folder} or installed. Run from its "
                    "folder, or give its path as file.py:name."
                ) from None
            raise HandsetlabError(
                f"it imports {error.name}, which is not installed. Install that with pip, in the "
                "environment that handsetlab runs in."
            ) from None
    try:
        found = reduce(getattr, reference.name.split("."), module)
    except AttributeError:
        names = [name for name in vars(module) if not name.startswith("_")]
        where = getattr(module, "__file__", reference.module)
        raise UsageError(f"{where}: {unknown('name', reference.name, names)}") from None
    with reporting_faults(f"{reference.name}() with no arguments"):
        return found() if isinstance(found, type) else found


@contextmanager
def reporting_faults(doing: str) -> Iterator[None]:
    """Turn what a user's code raises into our error, with the places where it happened."""
    try:
        yield
    except (HandsetlabError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        ours = (str(Path(__file__).parents[1]), str(Path(importlib.__file__).parent), "<frozen")
        theirs = [
            f"{frame.filename}, line {frame.lineno}"
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith(ours)
        ]
        where = f" (at {', then '.join(dict.fromkeys(theirs[:1] + theirs[-1:]))})" * bool(theirs)
        cause = f"{type(error).__name__}: {error}".rstrip(". ")
        raise HandsetlabError(f"{doing} raised {cause}{where}.") from error
