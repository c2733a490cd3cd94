"""Checking what Python callers pass, so that a wrong kind of argument gets advice."""

import inspect
import os
import reprlib
from collections import abc
from collections.abc import Callable
from functools import cache, wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from handsetlab.runtime.errors import UsageError

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_IN_WORDS = {
    NoneType: "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    os.PathLike: "a path",
    abc.Callable: "a function",
    abc.Mapping: "a dict",
}


class _Misfit(Exception):
    """A value is not of the kind that its annotation names."""


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Hold a public function's arguments to its annotations.

    What plainly stands for the right kind is converted: numpy's numbers, any iterable for a
    sequence, and one item for a sequence of one. Anything else raises `UsageError`.
    """

    @cache
    def declared() -> tuple[inspect.Signature, dict[str, Any]]:
        return inspect.signature(function), get_type_hints(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        signature, hints = declared()
        owner = function.__qualname__.removesuffix(".__init__")
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            return function(*args, **kwargs)  # Python's own message is the one that people know.
        for name, value in bound.arguments.items():
            if value is signature.parameters[name].default:
                continue
            try:
                bound.arguments[name] = _fitted(value, hints.get(name, Any))
            except _Misfit:
                raise UsageError(
                    f"{owner}: {name} should be {_described(hints[name])}, not "
                    f"{reprlib.repr(value)} ({type(value).__name__})."
                ) from None
        return function(*bound.args, **bound.kwargs)

    return call


def checked_fields(cls: type[T]) -> type[T]:
    """Like `checked`, for the constructor of a public dataclass."""
    cls.__init__ = checked(cls.__init__)  # type: ignore[method-assign]
    return cls


def _fitted(value: Any, hint: Any) -> Any:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        for part in parts:
            try:
                return _fitted(value, part)
            except _Misfit:
                continue
    elif kind is Literal:
        if isinstance(value, str) and value in parts:
            return value
    elif kind in (bool, int, float):
        return _number(value, kind)
    elif kind in (abc.Sequence, tuple):
        return _items(value, kind, parts)
    elif kind is abc.Mapping and isinstance(value, abc.Mapping):
        return {_fitted(key, parts[0]): _fitted(item, parts[1]) for key, item in value.items()}
    elif kind is Any or not isinstance(kind, type) or isinstance(value, kind):
        return value
    raise _Misfit


def _number(value: Any, kind: type) -> Any:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if kind is bool:
        fits = isinstance(value, Integral) and value in (0, 1)
    else:
        is_number = isinstance(value, Real) and not isinstance(value, bool) and value == value
        fits = is_number and (kind is float or value % 1 == 0)
    if not fits:
        raise _Misfit
    return value if kind is float else kind(value)


def _items(value: Any, kind: type, parts: tuple[Any, ...]) -> Any:
    is_many = isinstance(value, abc.Iterable) and not isinstance(value, str | bytes | abc.Mapping)
    items = list(value) if is_many else [value]
    if isinstance(value, abc.Set):
        items.sort(key=str)
    kinds = parts if kind is tuple and ... not in parts else parts[:1] * len(items)
    if len(kinds) != len(items):
        raise _Misfit
    fitted = map(_fitted, items, kinds)
    return tuple(fitted) if kind is tuple or isinstance(value, tuple) else list(fitted)


def _described(hint: Any) -> str:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return " or ".join(dict.fromkeys(map(_described, parts)))
    if kind is Literal:
        return f"one of {', '.join(parts)}"
    if kind in (abc.Sequence, tuple):
        count = f" of {len(parts)}" if kind is tuple and ... not in parts else ""
        return f"a list{count} (each {_described(parts[0])})"
    if kind is abc.Mapping:
        return f"a dict whose values are {_described(parts[1])}"
    return _IN_WORDS.get(kind) or f"{'an' if kind.__name__[0] in 'AEIOU' else 'a'} {kind.__name__}"
