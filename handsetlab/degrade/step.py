"""What a step is. A new impairment is one subclass, in `steps/` or in a user's own program."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np

from handsetlab.audio.filters import Filter, apply_filters
from handsetlab.audio.signal import Audio, Band
from handsetlab.degrade import fields, steps
from handsetlab.degrade.strength import Strength, Within, draw_strength
from handsetlab.runtime.errors import UsageError, concerning, unknown
from handsetlab.runtime.randomness import derive_seed, quick_generator

_KINDS: dict[str, type["Step"]] = {}


class Draw:
    """One step's randomness for one channel of one utterance, and its entry in the log.

    `draw["snr_db"]` reads a drawn value; assigning to it logs a drawn or an achieved one.
    """

    _rng: np.random.Generator | None = None

    def __init__(self, seed: int, key: str, channel: int, name: str, count: int) -> None:
        self.key, self.channel = key, channel
        self.values: dict[str, Any] = {}
        self.identity = (seed, key, channel, name, count)

    @property
    def rng(self) -> np.random.Generator:
        self._rng = self._rng or quick_generator(*self.identity)
        return self._rng

    def stream(self, purpose: str) -> np.random.Generator:
        """A generator that is independent of `rng` and of how much of it has been used."""
        return quick_generator(*self.identity, purpose)

    def inner_seed(self) -> int:
        """A seed for a chain that runs inside this step."""
        return derive_seed(*self.identity, "inner")

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.values[name] = value


@dataclass(frozen=True, kw_only=True)
class Step:
    """An impairment: a frozen dataclass whose fields are its table in a chain file.

    A subclass sets `kind` and defines `apply`, which gets one channel and keeps its duration and
    timing. Fields are converted and checked by their annotations, and each `Strength` field is
    drawn afresh for every utterance.
    """

    kind: ClassVar[str]
    name: str | None = None
    probability: Annotated[float, Within(0, 1)] = 1.0

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    def __post_init__(self) -> None:
        given = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        for name, value in fields.convert_fields(type(self), given, Path()).items():
            object.__setattr__(self, name, value)
        self.validate()

    @classmethod
    def from_table(cls, table: Mapping[str, Any], folder: Path) -> "Step":
        """The step that a chain file's table describes; its paths start at `folder`."""
        given = fields.tidy_keys(table)
        if "kind" not in given:
            raise UsageError(f"the field kind is missing. Choose from: {', '.join(step_kinds())}.")
        kind = str(given.pop("kind")).strip().lower().replace("_", "-")
        kinds = step_kinds(kind)
        if kind not in kinds:
            raise unknown("kind", kind, kinds)
        with concerning(given.get("name") or kind):
            step: Step = fields.from_table(kinds[kind], given, folder)
            return step

    @property
    def label(self) -> str:
        return self.name or self.kind

    def validate(self) -> None:
        """Raise UsageError if the fields, each valid alone, do not go together."""

    def check(self) -> None:
        """Raise if a file or a package that the step needs is missing. Runs before any work."""

    def passband_hz(self) -> Band | None:
        """The band to which the step confines speech, so that a study analyses no other."""
        return None

    def needs_key(self) -> bool:
        """Whether the step looks utterances up by their place in a corpus."""
        return False

    def depends_on_level(self) -> bool:
        """Whether louder input would change more than the output's level."""
        return True

    def draw(self, draw: Draw) -> None:
        """Draw this utterance's values. Subclasses may extend this with values of their own."""
        for name, strength, within in self._strengths:
            fixed = isinstance(strength, float)
            draw.values[name] = (
                strength if fixed else draw_strength(strength, draw.stream(name), within)
            )

    @cached_property
    def _strengths(self) -> list[tuple[str, Strength, Within | None]]:
        own: type = type(self)
        return [
            (name, getattr(self, name), kind.within)
            for name, kind in fields.field_types(own).items()
            if kind.is_strength and getattr(self, name) is not None
        ]

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        raise NotImplementedError(f"{type(self).__name__} must define apply(audio, draw).")


@dataclass(frozen=True, kw_only=True)
class LinearStep(Step):
    """A step that is a filter. A chain applies neighbouring ones together, in one pass."""

    def depends_on_level(self) -> bool:
        return False

    def design(self, rate_hz: int, draw: Draw) -> Filter:
        """The filter for audio at `rate_hz`. Cache a design that does not depend on the draw."""
        raise NotImplementedError

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        return apply_filters(audio, (self.design(audio.rate_hz, draw),))


def step_kinds(wanted: str | None = None) -> dict[str, type[Step]]:
    """The known kinds of step: all of them, or at least the `wanted` one if there is one."""
    # Most kinds have a module of their own name, which spares importing the rest at each start.
    for module in sorted(_step_modules(), key=lambda name: name.replace("_", "-") != wanted):
        if wanted in _KINDS:
            break
        importlib.import_module(f"{steps.__name__}.{module}")
    return dict(sorted(_KINDS.items()))


@cache
def _step_modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(steps.__path__)]
