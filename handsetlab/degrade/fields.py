"""Turning the values of a chain file into a step's fields and back, guided by their types."""

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from handsetlab.degrade.strength import Normal, Rule, Strength, Uniform, Within
from handsetlab.runtime.errors import UsageError, concerning, unknown

T = TypeVar("T")

_SPELLINGS = {"color": "colour", "normalize": "normalise"}
_RULE_FORMS = (Normal, Uniform, Mapping, list, tuple, range)


@dataclasses.dataclass(frozen=True)
class FieldType:
    """An annotation taken apart."""

    base: Any
    within: Within | None = None
    optional: bool = False

    @property
    def is_strength(self) -> bool:
        return bool(self.base == Strength)

    @property
    def is_scalar(self) -> bool:
        """Whether it holds one plain value, so that a list for it can only be a choice."""
        return self.base in (int, float, str, bool, Path) or get_origin(self.base) is Literal


@cache
def field_type(annotation: Any) -> FieldType:
    if get_origin(annotation) is Annotated:
        inner, within = get_args(annotation)
        return dataclasses.replace(field_type(inner), within=within)
    options = get_args(annotation)
    if get_origin(annotation) in (Union, UnionType) and NoneType in options:
        rest = tuple(option for option in options if option is not NoneType)
        return dataclasses.replace(field_type(Union[rest]), optional=True)  # noqa: UP007
    return FieldType(annotation)


@cache
def field_types(record: type) -> dict[str, FieldType]:
    hints = get_type_hints(record, include_extras=True)
    return {each.name: field_type(hints[each.name]) for each in dataclasses.fields(record)}


def tidy_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Keys in the form that we use, whatever their case, dashes or national spelling."""
    tidy: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        name = _SPELLINGS.get(name, name)
        if name in tidy:
            raise UsageError(f"{name} is given twice.")
        tidy[name] = value
    return tidy


def from_table(record: type, table: Mapping[str, Any], folder: Path) -> Any:
    """Build the dataclass `record` from a table whose paths start at `folder`."""
    types, given = field_types(record), tidy_keys(table)
    for name in given:
        if name not in types:
            raise unknown("field", name, types)
    for each in dataclasses.fields(record):
        needed = each.default is each.default_factory is dataclasses.MISSING
        if needed and each.name not in given:
            raise UsageError(f"the field {each.name} is missing.")
    return record(**convert_fields(record, given, folder))


def convert_fields(record: type, given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    drawable = record.drawable_fields() if hasattr(record, "drawable_fields") else ()
    converted = {}
    for name, value in given.items():
        wanted = field_types(record)[name]
        if wanted.is_scalar or wanted.is_strength or get_origin(wanted.base) is tuple:
            value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        with concerning(name):
            if name in drawable and wanted.is_scalar and isinstance(value, _RULE_FORMS):
                converted[name] = _rule(value, wanted, folder)
            else:
                converted[name] = _convert(value, wanted, folder)
    return converted


def _convert(value: Any, wanted: FieldType, folder: Path) -> Any:
    base = wanted.base
    if value is None and wanted.optional:
        return None
    if wanted.is_strength:
        number = FieldType(float, wanted.within)
        return (_rule if isinstance(value, _RULE_FORMS) else _convert)(value, number, folder)
    if base in (int, float):
        return _number(value, base, wanted.within)
    if get_origin(base) is Literal:
        for option in get_args(base):
            if str(option).lower() == str(value).strip().lower():
                return option
        raise unknown("value", value, map(str, get_args(base)))
    if get_origin(base) is tuple:
        return _sequence(value, wanted, folder)
    if base is Path and isinstance(value, str | os.PathLike) and "\0" not in str(value):
        return (folder / os.path.expanduser(str(value).replace("\\", "/"))).absolute()  # noqa: PTH111
    if dataclasses.is_dataclass(base) and isinstance(base, type) and isinstance(value, Mapping):
        build = getattr(base, "from_table", None)
        return build(value, folder) if build else from_table(base, value, folder)
    if isinstance(base, type) and base is not Any and not isinstance(value, base):
        usual = f"a table or a Python {base.__name__}"
        expected = {bool: "true or false", str: "text", Path: "a path"}.get(base, usual)
        raise UsageError(f"expected {expected}, not {_shown(value)}.")
    return value


def _sequence(value: Any, wanted: FieldType, folder: Path) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple | np.ndarray):
        raise UsageError(f"expected a list in square brackets, not {_shown(value)}.")
    kinds = get_args(wanted.base)
    if kinds[-1] is Ellipsis:
        kinds = kinds[:1] * len(value)
    if len(kinds) != len(value):
        raise UsageError(f"expected {len(kinds)} values, not {_shown(value)}.")
    return tuple(
        _convert(item, field_type(kind), folder) for item, kind in zip(value, kinds, strict=True)
    )


def _number(value: Any, kind: Any, within: Within | None) -> Any:
    try:
        number = float(value) if isinstance(value, numbers.Real | str) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not math.isfinite(number) or kind(number) != number:
        raise UsageError(f"expected a {'whole ' * (kind is int)}number, not {_shown(value)}.")
    if within and not within.low <= number <= within.high:
        raise UsageError(f"{number:g} is outside the range {within.low:g} to {within.high:g}.")
    return kind(number)


def _rule(value: Any, wanted: FieldType, folder: Path) -> Rule:
    """A rule for drawing a field of the `wanted` type."""
    if isinstance(value, Normal | Uniform):
        value = dataclasses.asdict(value)
    if not isinstance(value, Mapping):
        if len(value) == 0:
            raise UsageError(f"expected a value or a list to draw from, not {_shown(value)}.")
        one = dataclasses.replace(wanted, optional=False)
        return tuple(_convert(item, one, folder) for item in value)
    if wanted.base not in (int, float):
        raise UsageError("only numbers have a range. Give one value, or a list to draw from.")
    rule = tidy_keys(value)
    if rule.keys() == {"mean", "sd"}:
        sd = _number(rule["sd"], float, Within(0, math.inf))
        return Normal(_number(rule["mean"], float, wanted.within), sd)
    if rule.keys() == {"min", "max"}:
        low, high = (_number(rule[end], wanted.base, wanted.within) for end in ("min", "max"))
        if low > high:
            raise UsageError(f"min ({low:g}) is above max ({high:g}).")
        return Uniform(low, high)
    raise UsageError(f"expected {{ mean, sd }} or {{ min, max }}, not {{ {', '.join(rule)} }}.")


def _shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) < 60 else text[:57] + "..."


def to_plain(value: Any, folder: Path | None = None) -> Any:
    """Plain data for TOML or JSON. Paths inside `folder` become relative to it."""
    if dataclasses.is_dataclass(value):
        kind = {"kind": value.kind} if hasattr(value, "kind") else {}
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return kind | {
            name: to_plain(item, folder) for name, item in fields.items() if item is not None
        }
    if isinstance(value, tuple | list):
        return [to_plain(item, folder) for item in value]
    if isinstance(value, Path):
        inside = folder is not None and value.is_relative_to(folder)
        return (value.relative_to(folder) if folder and inside else value).as_posix()
    return value


def found_in(value: Any, wanted: type[T]) -> list[T]:
    """Every `wanted` thing, such as a path, in a step or a tuple of steps, at any depth."""
    found = [value] if isinstance(value, wanted) else []
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, Mapping):
        value = list(value.values())
    for item in value if isinstance(value, tuple | list) else ():
        if not isinstance(item, float):
            found += found_in(item, wanted)
    return found
