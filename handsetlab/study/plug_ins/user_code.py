"""Finding a user's own code by `module:name`, and reporting its faults without a traceback."""

import importlib
import sys
import threading
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from handsetlab.runtime.errors import HandsetlabError, UsageError, unknown
from handsetlab.runtime.user_modules import forget, user_modules

ENTRY_POINT_GROUP = "handsetlab.recognizers"

_loading = threading.RLock()
_folders: set[Path] = set()


@dataclass(frozen=True)
class Reference:
    """An object in a module. It travels to workers as a name, so the object need not pickle.

    Each reference is loaded afresh, so a study meets the code and its files as they now are.
    """

    folder: Path
    module: str
    name: str
    run: str = field(default_factory=lambda: uuid.uuid4().hex, repr=False)

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """From `module:name`, with the module looked for here first, or `path/file.py:name`.

        A bare name is that of an installed package's entry point.
        """
        installed = entry_points(group=ENTRY_POINT_GROUP, name=text.strip())
        text = next((point.value for point in installed), text)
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
        with _loading:
            return _load(self)


def _forget_earlier_imports(reference: Reference) -> None:
    """Of the plug-in's package, and of the modules that lie beside it or beside an earlier one."""
    _folders.add(reference.folder)
    package = reference.module.partition(".")[0]
    forget(
        name
        for name, module in user_modules().items()
        if name.partition(".")[0] == package or module.root in _folders
    )
    beside = reference.folder / f"{package}.py"
    if package in sys.modules and beside.is_file():
        taken = getattr(sys.modules[package], "__file__", None)
        if not (taken and beside.samefile(taken)):
            raise UsageError(f"Python has another module named {package}. Rename {beside}.")


@lru_cache(maxsize=2)
def _load(reference: Reference) -> Any:
    _forget_earlier_imports(reference)
    folder = str(reference.folder)
    sys.path[:] = [folder, *(place for place in sys.path if place != folder)]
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
