"""A chain with one field changed, named as in `noise.snr_db`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from handsetlab.degrade.chain import Chain
from handsetlab.degrade.fields import field_types, tidy_keys
from handsetlab.degrade.parts.adding import AddedSound
from handsetlab.degrade.step import Step
from handsetlab.degrade.steps.choice import Choice
from handsetlab.degrade.strength import Normal, Uniform
from handsetlab.runtime.errors import UsageError, concerning, unknown

Value = float | bool | str
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_WAYS_TO_SET_A_LEVEL = ("snr_db", "level_dbov", "match")


def parse_values(listed: str) -> dict[str, Value]:
    """Each distinct value of a list such as `40, 30, 20`, under its text."""
    listed = listed.replace("\N{MINUS SIGN}", "-").strip(" []()")
    if re.fullmatch(rf"{_NUMBER}(\s+{_NUMBER})+", listed):
        listed = ",".join(listed.split())
    texts: dict[Value, str] = {}
    for text in filter(None, (part.strip(" '\"") for part in listed.split(","))):
        truth = {"true": True, "false": False}.get(text.lower(), text)
        texts.setdefault(float(text) if re.fullmatch(_NUMBER, text) else truth, text)
    return {text: value for value, text in texts.items()}


def varied(chain: Chain, path: str, value: Value) -> Chain:
    """`path` is `step.field`, `step.field.mean` for one part of a drawn strength, or `speech_db`.

    The step goes by its impairment's name, or by its kind. If the chain itself has no such step,
    it is changed in every option of a choice that has one.
    """
    if _key(path) == "speech_db":
        return replace(chain, speech_db=value)  # type: ignore[arg-type]
    owner, _, name = path.rpartition(".")
    part = None
    if _key(name) in ("mean", "sd", "min", "max") and "." in owner:
        part, (owner, _, name) = _key(name), owner.rpartition(".")
    chains = list(_with_options(chain))
    labels = dict.fromkeys(label for one in chains for label in one.impairments)
    if not owner:
        raise UsageError(f"write step.field. This chain has: {', '.join(labels)}.")
    if not any(_called(one, owner) for one in chains):
        mistake = unknown("step", owner, labels)
        raise UsageError(f"{mistake} Those are the steps of {chain.name}; --chain names another.")

    def steps_of(chain: Chain) -> tuple[Step, ...]:
        steps = list(chain.steps)
        if _called(chain, owner):
            at = _step_with(chain, owner, _key(name))
            steps[at] = _changed(steps[at], _key(name), part, value)
            return tuple(steps)
        for at, step in enumerate(steps):
            if isinstance(step, Choice):
                options = (replace(option, step=steps_of(option.chain)) for option in step.option)
                steps[at] = replace(step, option=tuple(options))
        return tuple(steps)

    return replace(chain, steps=steps_of(chain))


def _key(text: str) -> str:
    return next(iter(tidy_keys({text: None})))


def _with_options(chain: Chain) -> Iterator[Chain]:
    yield chain
    for step in chain.steps:
        for option in step.option if isinstance(step, Choice) else ():
            yield from _with_options(option.chain)


def _called(chain: Chain, owner: str) -> list[int]:
    named = [label for label in chain.impairments if _key(label) == _key(owner)]
    of_kind = [at for at, step in enumerate(chain.steps) if _key(step.kind) == _key(owner)]
    return chain.indices_of(named) or of_kind


def _step_with(chain: Chain, owner: str, name: str) -> int:
    candidates = _called(chain, owner)
    kinds: list[type] = [type(step) for step in chain.steps]
    having = [at for at in candidates if name in field_types(kinds[at])]
    if not having or name == "name":
        offered = (field for at in candidates for field in field_types(kinds[at]))
        raise unknown("field", name, dict.fromkeys(field for field in offered if field != "name"))
    if len(having) > 1:
        raise UsageError(
            f"steps {' and '.join(str(at + 1) for at in having)} both answer to {owner}. Give the "
            "one to vary a name of its own."
        )
    return having[0]


def _changed(step: Step, name: str, part: str | None, value: Value) -> Step:
    changes: dict[str, Any] = {name: value}
    if part:
        rule = getattr(step, name)
        if not isinstance(rule, Normal | Uniform) or not hasattr(rule, part):
            raise UsageError(
                f"{name} has no {part} in this chain. Vary {step.label}.{name} itself."
            )
        changes[name] = vars(rule) | {part: value}
    elif isinstance(step, AddedSound) and name in _WAYS_TO_SET_A_LEVEL:
        changes = {way: None for way in _WAYS_TO_SET_A_LEVEL if hasattr(step, way)} | changes
    with concerning(step.label):
        return replace(step, **changes)
