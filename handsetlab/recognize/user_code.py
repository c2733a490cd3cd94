"""Finding a user's own code by `module:name`, and reporting its faults without a traceback."""

import ast
import importlib.util
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from handsetlab.recognize.weight_files import OpenedFiles, imported_by_plug_ins, weights_at
from handsetlab.runtime.errors import HandsetlabError, UsageError, unknown
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.user_modules import forget, user_modules
from handsetlab.runtime.user_objects import spelt_out
from handsetlab.runtime.writing import unique_name

ENTRY_POINT_GROUP = "handsetlab.recognizers"

_loading = threading.RLock()
_folders: set[Path] = set()
_packages: set[str] = set()


@dataclass(frozen=True)
class Reference:
    """An object in a module. It travels to workers as a name, so the object need not pickle.

    Its module is imported afresh for each `run`, so a study meets the code as it now is.
    """

    text: str
    folder: Path
    module: str
    name: str
    run: str = field(repr=False)

    @classmethod
    def parse(cls, text: str, run: str | None = None, known: Sequence[str] = ()) -> "Reference":
        """From `module:name`, with the module looked for here first, or `path/file.py:name`.

        A bare name is that of an installed package's entry point, or else a slip for one `known`.
        """
        installed = {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
        value = installed.get(text.strip(), text)
        place, _, name = (part.strip() for part in value.rpartition(":"))
        if not place or not all(part.isidentifier() for part in name.split(".")):
            names = [f"{name}MODEL" if name.endswith(":") else name for name in known]
            raise UsageError(
                f"{unknown('recogniser', text, [*names, *installed])} For your own, write "
                "module:name or file.py:name, such as my_system:embed."
            )
        run = run or unique_name()
        if not place.endswith(".py") and Path(place).name == place:
            return cls(text, Path.cwd(), place, name, run)
        file = Path(place.removesuffix(".py") + ".py").expanduser().absolute()
        if not file.is_file():
            raise UsageError(f"there is no file {file}.")
        return cls(text, file.parent, file.stem, name, run)

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def load(self) -> Any:
        """The object; for a class, its one instance in this process."""
        return self._loaded().target

    @property
    def opened(self) -> OpenedFiles:
        """Objects with code in common share these, since only the first to need a file reads it."""
        return self._loaded().opened

    def sources(self) -> list[str]:
        """The object's name, and each of the user's modules with its hash when it was loaded.

        A copy of the code elsewhere is another recogniser, since it may read what lies beside it.
        """
        return [self.name, *map(ascii, self._loaded().source_hashes.items())]

    def _loaded(self) -> "_Loaded":
        with _loading:
            loaded = _loaded_in(self.run)
            if self not in loaded:
                for other in loaded:
                    _refuse_late_namesakes(self, other)
                _folders.add(self.folder)
                _packages.add(self.package)
                # Two folders may each have a module of one name, such as two checkpoints' model.py.
                if not loaded or next(reversed(loaded)).folder != self.folder:
                    _forget_plug_ins_imports()
                _forget_callers_imports(self)
                with (own := OpenedFiles()).watching():
                    target = _load(self)
                hashes = {file: file_hash(file) for file in _source_files(self.package)}
                own.add(_named_weights(hashes, sys.modules[self.module], self.folder))
                related = (one for one in loaded.values() if one.source_hashes.keys() & hashes)
                opened = next((one.opened for one in related), OpenedFiles())
                opened.add(file for file in own.read if file not in hashes)
                opened.wrote |= own.wrote
                loaded[self] = _Loaded(target, hashes, opened)
            return loaded[self]


@dataclass(frozen=True, eq=False)
class UserObject:
    """An object that was passed from Python, with all that a `Reference` has."""

    text: str
    target: Any
    opened: OpenedFiles = field(default_factory=OpenedFiles)

    def load(self) -> Any:
        return self.target

    def sources(self) -> list[str]:
        return list(spelt_out(self.target))


class _Loaded(NamedTuple):
    target: Any
    source_hashes: dict[Path, str]
    opened: OpenedFiles


@lru_cache(maxsize=2)
def _loaded_in(run: str) -> dict[Reference, _Loaded]:
    return {}


def _source_files(own: str) -> list[Path]:
    """Those of the plug-in's `own` module or package, and the user's others that those import."""
    roots = {found.root for found in user_modules().values()}
    files: list[Path] = []
    packages = [own]
    for package in packages:
        # One that is imported inside a function has not been loaded yet, so it is looked for.
        spec = None if package in sys.stdlib_module_names else importlib.util.find_spec(package)
        if spec is None or not (spec.has_location or spec.submodule_search_locations):
            continue
        places = [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]]
        if files and places[0].parent not in roots:
            continue
        for file in (file for place in places for file in sorted(place.rglob("*.py")) or [place]):
            files.append(file)
            packages += sorted(_imported_by(_nodes(file)).difference(packages))
    return files


def _files_of(package: str, folder: Path) -> list[Path]:
    return [*folder.glob(f"{package}.py"), *(folder / package).rglob("*.py")]


def _reached_from(reference: Reference) -> list[str]:
    """The plug-in's package, and all that it imports, itself or through modules beside it."""
    packages = [reference.package]
    for package in packages:
        for file in _files_of(package, reference.folder):
            packages += sorted(_imported_by(_nodes(file)).difference(packages))
    return packages


def _imported_late(reference: Reference) -> set[str]:
    """The packages that the plug-in imports inside functions."""
    late = set()
    for package in _reached_from(reference):
        for file in _files_of(package, reference.folder):
            functions = (node for node in _nodes(file) if isinstance(node, ast.FunctionDef))
            nodes = [node for function in functions for node in ast.walk(function)]
            late |= _imported_by(nodes)
            if any(isinstance(node, ast.ImportFrom) and node.level for node in nodes):
                late.add(package)
    return late


def _refuse_late_namesakes(first: Reference, second: Reference) -> None:
    """Python holds one module of each name, so a late import could get the other folder's."""
    if first.folder.resolve() == second.folder.resolve():
        return
    for package in sorted(_imported_late(first) | _imported_late(second)):
        if _files_of(package, first.folder) and _files_of(package, second.folder):
            raise UsageError(
                f"{first.folder} and {second.folder} each have a module named {package}, which is "
                "imported inside a function, so one recogniser would run the other's code. Import "
                "it at the top of the file, or rename one."
            )


def _imported_by(nodes: Iterable[ast.AST]) -> set[str]:
    names = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names} - {"__main__"}


def _named_weights(files: Iterable[Path], module: ModuleType, folder: Path) -> list[Path]:
    """Those that a text in the source or in a variable names, as a path from here or `folder`."""
    nodes = (node for file in files for node in _nodes(file))
    values = [node.value for node in nodes if isinstance(node, ast.Constant)]
    values += vars(module).values()
    texts = {value for value in values if isinstance(value, str | Path) and value}
    places = {start / text for text in texts for start in (Path.cwd(), folder)}
    return [file for place in places for file in weights_at(place)]


def _nodes(file: Path) -> Iterable[ast.AST]:
    with suppress(SyntaxError, ValueError, OSError):
        return ast.walk(ast.parse(file.read_bytes()))
    return ()


def _forget_plug_ins_imports() -> None:
    """Of the modules beside plug-ins, and of the plug-ins' own packages wherever they lie."""
    forget(
        name
        for name, module in user_modules().items()
        if module.file in imported_by_plug_ins
        and (module.root in _folders or name.partition(".")[0] in _packages)
    )


def _forget_callers_imports(reference: Reference) -> None:
    """Only of what this plug-in uses, which may have been edited since. The rest stay theirs."""
    package, *reached = _reached_from(reference)
    forget(
        name
        for name, module in user_modules().items()
        if module.file not in imported_by_plug_ins
        and (
            (top := name.partition(".")[0]) == package
            or (top in reached and module.root in _folders)
        )
    )
    beside = reference.folder / f"{package}.py"
    if package in sys.modules and beside.is_file():
        taken = getattr(sys.modules[package], "__file__", None)
        if not (taken and beside.samefile(taken)):
            raise UsageError(f"Python has another module named {package}. Rename {beside}.")


def _load(reference: Reference) -> Any:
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
        where = f" (at {', then '.join(dict.fromkeys(theirs[:1] + theirs[-1:]))})" if theirs else ""
        cause = f"{type(error).__name__}: {error}".rstrip(". ")
        raise HandsetlabError(f"{doing} raised {cause}{where}.") from error
