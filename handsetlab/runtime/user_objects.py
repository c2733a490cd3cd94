"""Telling whether a user's object, such as a step or a recogniser, is still the one that it was."""

import dataclasses
import io
import pickle
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash

from handsetlab.runtime.tensors import is_tensor

_PLAIN = (str, bytes, int, float, complex, range, Path, np.generic, type(None))


def spelt_out(value: object, classes: Iterable[type] = ()) -> Iterator[str]:
    """Texts that change with `value`. The packages of `classes` count as the user's own code."""
    return _UsersCode({_package(cls) for cls in classes}).parts(value)


class _UsersCode:
    """Spells out a user's object with all the code and values that it reaches.

    It reads the code that is loaded and not its file, which a notebook lacks and an editor may have
    changed since. Installed libraries, other than the `packages` of the steps, go by name.
    """

    def __init__(self, packages: Set[str]) -> None:
        self._packages = packages
        self._seen: dict[int, object] = {}

    def parts(self, value: Any) -> Iterator[str]:
        if isinstance(value, _PLAIN):
            yield ascii(value)
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype}{value.shape}{xxhash.xxh3_64_hexdigest(value.tobytes())}"
        elif not isinstance(value, tuple) and id(value) in self._seen:
            yield "again"
        else:
            self._seen[id(value)] = value
            yield type(value).__qualname__
            for inner in self._inside(value):
                yield from self.parts(inner)

    def _inside(self, value: Any) -> Sequence[Any]:
        if isinstance(value, list | tuple):
            return [len(value), *value]
        if isinstance(value, Set):
            return sorted(map(ascii, value))
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, type | FunctionType) and not self._is_users(value):
            return value.__module__, value.__qualname__, getattr(value, "__wrapped__", None)
        if isinstance(value, type):
            members = vars(value).items()
            return value.__bases__, {name: item for name, item in members if _acts(name)}
        if isinstance(value, FunctionType):
            return value.__code__, value.__defaults__, value.__kwdefaults__, self._reached(value)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, partial | cached_property):
            return [getattr(value, name, None) for name in ("func", "args", "keywords")]
        if isinstance(value, property):
            return [value.fget]
        if hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        if dataclasses.is_dataclass(value) or self._is_users(type(value)):
            return type(value), _state(value)
        return [_pickled(value)]

    def _reached(self, function: FunctionType) -> list[Any]:
        """The variables that a function takes from around it, or from the user's other modules."""
        names = list(dict.fromkeys(_names(function.__code__)))
        reached = [function.__globals__[name] for name in names if name in function.__globals__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                reached.append(cell.cell_contents)
        opened = set()
        for value in reached:
            if isinstance(value, ModuleType) and value not in opened and self._is_users(value):
                opened.add(value)
                reached.extend(vars(value)[name] for name in names if name in vars(value))
        return reached

    def _is_users(self, value: type | FunctionType | ModuleType) -> bool:
        package = _package(value)
        if package in self._packages:
            return True
        if package == "handsetlab" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return not file.startswith(_library_folders())


def _package(value: type | FunctionType | ModuleType) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__
    return str(name).partition(".")[0]


@cache
def _library_folders() -> tuple[str, ...]:
    import site

    return sysconfig.get_path("platlib"), site.getusersitepackages(), *site.getsitepackages()


def _acts(member: str) -> bool:
    """Whether a class's member is the user's, and not Python's own bookkeeping."""
    return member in ("__call__", "__post_init__") or not member.startswith(("__", "_abc_"))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _state(value: object) -> dict[str, Any]:
    """An object's attributes, less those that it only remembers."""
    own = type(value)
    names = dict.fromkeys([*getattr(value, "__dict__", ()), *getattr(own, "__slots__", ())])
    return {
        name: getattr(value, name, None)
        for name in names
        if not isinstance(getattr(own, name, None), cached_property)
    }


def _pickled(value: object) -> str:
    """A library's object by its content, where it can say that."""
    stream = io.BytesIO()
    try:
        _ContentPickler(stream).dump(value)
    except Exception:  # Any class may refuse in its own way, as locks and open files do.
        return ""
    return xxhash.xxh3_64_hexdigest(stream.getbuffer())


class _ContentPickler(pickle.Pickler):
    """A torch tensor's pickle holds its address, and a set's order differs between processes."""

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, set | frozenset) and all(isinstance(one, _PLAIN) for one in value):
            return ascii(sorted(map(ascii, value)))
        if is_tensor(value):
            # A view of the bytes serves the types that numpy lacks, such as bfloat16.
            flat = value.detach().cpu().contiguous().reshape(-1)
            content = flat.view(sys.modules["torch"].uint8).numpy()
            return f"{value.dtype}{value.shape}{xxhash.xxh3_64_hexdigest(content)}"
        return None
