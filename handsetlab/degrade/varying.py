"""A chain with one field changed, named as in `noise.snr_db`."""

import re
from dataclasses import replace

from handsetlab.degrade.chain import Chain
from handsetlab.degrade.fields import field_types, tidy_keys
from handsetlab.degrade.strength import Normal, Uniform
from handsetlab.runtime.errors import UsageError, concerning, unknown

Value = float | bool | str
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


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

    The step goes by its impairment's name, or by its kind.
    """
    if _key(path) == "speech_db":
        return replace(chain, speech_db=value)  # type: ignore[arg-type]
    owner, _, name = path.rpartition(".")
    part = None
    if _key(name) in ("mean", "sd", "min", "max") and "." in owner:
        part, (owner, _, name) = _key(name), owner.rpartition(".")
    if not owner:
        raise UsageError(f"write step.field. This chain has: {', '.join(chain.impairments)}.")
    name = _key(name)
    index = _step_with(chain, owner, name)
    step, setting = chain.steps[index], value
    if part:
        rule = getattr(step, name)
        if not isinstance(rule, Normal | Uniform) or not hasattr(rule, part):
            raise UsageError(f"{name} has no {part} in this chain. Vary {owner}.{name} itself.")
        setting = vars(rule) | {part: value}  # type: ignore[assignment]
    with concerning(step.label):
        changed = replace(step, **{name: setting})  # type: ignore[arg-type]
    return replace(chain, steps=(*chain.steps[:index], changed, *chain.steps[index + 1 :]))


def _key(text: str) -> str:
    return next(iter(tidy_keys({text: None})))


def _step_with(chain: Chain, owner: str, name: str) -> int:
    named = [label for label in chain.impairments if _key(label) == _key(owner)]
    of_kind = [at for at, step in enumerate(chain.steps) if _key(step.kind) == _key(owner)]
    candidates = chain.indices_of(named) or of_kind
    if not candidates:
        mistake = unknown("step", owner, chain.impairments)
        raise UsageError(f"{mistake} Those are the steps of {chain.name}; --chain names another.")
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
