"""A step's fields, from the values of a chain file or a caller and back to plain data.

msgspec converts and checks numbers, text, paths and lists of them. Particular to us are the rules
for drawing a field, steps inside steps, and tolerance of letter case.
"""

import dataclasses
import math
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from handsetlab.degrade.strength import Normal, Rule, Strength, Uniform, Within
from handsetlab.runtime.errors import UsageError, concerning, unknown

T = TypeVar("T")

_SPELLINGS = {"color": "colour", "normalize": "normalise"}
_RULE_FORMS = (Normal, Uniform, Mapping, list, tuple, range)
# msgspec's names for types, in a user's words.
_IN_WORDS = {
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
    "str": "text",
    "Path": "a path",
    "array": "a list in square brackets",
}
_FAULT = re.compile(
    r"Expected `(?P<kind>\w+)`(?: of length (?P<length>\d+)| (?P<bound>[<>]= \S+))?"
)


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
    return {field.name: field_type(hints[field.name]) for field in dataclasses.fields(record)}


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
    for field in dataclasses.fields(record):
        needed = field.default is field.default_factory is dataclasses.MISSING
        if needed and field.name not in given:
            raise UsageError(f"the field {field.name} is missing.")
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
    if schema := _schema(wanted):
        return _by_schema(value, schema, wanted.within, folder)
    if get_origin(base) is Literal:
        for option in get_args(base):
            if str(option).lower() == str(value).strip().lower():
                return option
        raise unknown("value", value, map(str, get_args(base)))
    if get_origin(base) is tuple:
        kinds = get_args(base)
        shape = GenericAlias(tuple, tuple(kind if kind is ... else Any for kind in kinds))
        items = _checked(value, shape)
        return tuple(
            _convert(item, field_type(kinds[0 if ... in kinds else at]), folder)
            for at, item in enumerate(items)
        )
    if dataclasses.is_dataclass(base) and isinstance(base, type) and isinstance(value, Mapping):
        build = getattr(base, "from_table", None)
        return build(value, folder) if build else from_table(base, value, folder)
    if isinstance(base, type) and base is not Any and not isinstance(value, base):
        raise UsageError(f"expected a table or a Python {base.__name__}, not {_shown(value)}.")
    return value


@cache
def _schema(wanted: FieldType) -> Any:
    """The type for msgspec to convert to, with our range as its constraint; None if it has none."""
    base, within = wanted.base, wanted.within
    if base in (int, float):
        # Any bounds at all refuse NaN and infinity. Those of an integer must fit in 64 bits.
        most = sys.maxsize if base is int else sys.float_info.max
        low, high = (max(within.low, -most), min(within.high, most)) if within else (-most, most)
        if base is int:
            low, high = math.ceil(low), math.floor(high)
        return Annotated[base, msgspec.Meta(ge=low, le=high)]
    if get_origin(base) is tuple:
        parts = [kind if kind is ... else _schema(field_type(kind)) for kind in get_args(base)]
        has_gaps = any(kind is not ... and field_type(kind).optional for kind in get_args(base))
        return GenericAlias(tuple, tuple(parts)) if all(parts) and not has_gaps else None
    return base if base in (bool, str, Path) else None


def _by_schema(value: Any, schema: Any, within: Within | None, folder: Path) -> Any:
    with suppress(TypeError, ValueError):
        value = msgspec.to_builtins(value, enc_hook=_as_builtin)
        # msgspec reads a quoted number only as JSON spells it, and people write "+3" and ".5".
        if isinstance(value, str) and get_origin(schema) is Annotated:
            value = float(value)
    return _checked(value, schema, within, folder)


def _as_builtin(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else float(value)


def _checked(value: Any, schema: Any, within: Within | None = None, folder: Path = Path()) -> Any:
    try:
        return msgspec.convert(value, schema, strict=False, dec_hook=partial(_path, folder))
    except msgspec.ValidationError as error:
        raise UsageError(_explained(str(error), value, within)) from None


def _path(folder: Path, _: type, text: Any) -> Path:
    if not isinstance(text, str) or "\0" in text:
        raise TypeError("Expected `Path`")
    return (folder / os.path.expanduser(text.replace("\\", "/"))).absolute()  # noqa: PTH111


def _explained(fault: str, value: Any, within: Within | None) -> str:
    """One of msgspec's messages, in the terms of a chain file and with the value at fault."""
    for index in re.findall(r"\[(\d+)\]", fault.partition(" - at ")[2]):
        value = value[int(index)]
    found = _FAULT.match(fault)
    if found is None or found["kind"] not in _IN_WORDS:
        return f"{_shown(value)} cannot be used: {fault}."
    if found["bound"] and abs(value := float(value)) < math.inf:
        span = f"{within.low:g} to {within.high:g}" if within else found["bound"]
        return f"{value:g} is outside the range {span}."
    expected = f"{found['length']} values" if found["length"] else _IN_WORDS[found["kind"]]
    return f"expected {expected}, not {_shown(value)}."


def _rule(value: Any, wanted: FieldType, folder: Path) -> Rule:
    """A rule for drawing a field of the `wanted` type."""
    one = dataclasses.replace(wanted, optional=False)
    if isinstance(value, Normal | Uniform):
        value = dataclasses.asdict(value)
    if not isinstance(value, Mapping):
        if len(value) == 0:
            raise UsageError(f"expected a value or a list to draw from, not {_shown(value)}.")
        return tuple(_convert(item, one, folder) for item in value)
    if wanted.base not in (int, float):
        raise UsageError("only numbers have a range. Give one value, or a list to draw from.")
    rule = tidy_keys(value)
    if rule.keys() == {"mean", "sd"}:
        sd = _convert(rule["sd"], FieldType(float, Within(0, math.inf)), folder)
        return Normal(_convert(rule["mean"], FieldType(float, wanted.within), folder), sd)
    if rule.keys() == {"min", "max"}:
        low, high = (_convert(rule[end], one, folder) for end in ("min", "max"))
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
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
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
