"""What a step is. A new impairment is one subclass, in `steps/` or in a user's own program."""

import dataclasses
import importlib
import itertools
import math
import pkgutil
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, cast

import numpy as np

from handsetlab.audio.filters import Filter, Filtering, live_filtering
from handsetlab.audio.processors import Processor
from handsetlab.audio.signal import Audio, Band
from handsetlab.degrade import fields, steps
from handsetlab.degrade.incoming import Held, Incoming
from handsetlab.degrade.strength import RULES, Rule, Within, draw_value, extremes, held_to_extremes
from handsetlab.runtime import limits
from handsetlab.runtime.errors import UsageError, concerning, unknown
from handsetlab.runtime.randomness import derive_seed, generator

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

PRESET_FOLDER = Path(__file__).parent / "presets"
PLUG_IN_GROUP = "handsetlab.steps"

_BUILT_IN_KINDS: dict[str, type["Step"]] = {}
_USERS_KINDS: dict[str, type["Step"]] = {}
# Each combination of drawn fields is checked on loading, which must stay quick.
_MAX_VARIANTS = 10_000


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("handsetlab.")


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
        """The step's own generator, keyed by the seed, the utterance, the channel and its name."""
        self._rng = self._rng or generator(*self.identity)
        return self._rng

    def stream(self, purpose: str) -> np.random.Generator:
        """A generator that is independent of `rng` and of how much of it has been used."""
        return generator(*self.identity, purpose)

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

    A subclass sets `kind` and defines either `open`, which makes it a stream, or `apply`, which
    gets a whole signal. Both take one channel and keep its duration and timing. Fields are
    converted and checked by their annotations, and any of them may hold a rule for drawing it.

    With no `kind`, the class `LoudNoise` is `own-loud-noise`. On a long file, each level that a
    step asks for may open the earlier steps again, with the same draws.
    """

    kind: ClassVar[str]
    fixed_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that may not be drawn."""
    takes_whole_signal: ClassVar[bool] = True
    """Whether the class's own way of working is `apply`, and not `open`."""
    name: str | None = None
    """What logs and studies call the step, by default its kind. It also keys the draws."""
    probability: Annotated[float, Within(0, 1)] = 1.0
    """The chance that the step applies to an utterance."""

    def __init_subclass__(cls) -> None:
        if not is_built_in(cls):
            # With its parent's kind, a subclass would be saved, logged and loaded as its parent.
            cls.kind = vars(cls).get("kind") or _kind_from_name(cls.__name__)
            _USERS_KINDS[_tidy_kind(cls.kind)] = cls
        elif "kind" in vars(cls):
            _BUILT_IN_KINDS[cls.kind] = cls
        nearest = next(vars(base) for base in cls.__mro__ if {"open", "apply"} & set(vars(base)))
        cls.takes_whole_signal = "open" not in nearest

    def __post_init__(self) -> None:
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for name, value in fields.convert_fields(type(self), given, Path()).items():
            object.__setattr__(self, name, value)
        for variant in self.variants():
            variant.validate()

    @classmethod
    def drawable_fields(cls) -> set[str]:
        """The fields that may hold a rule for drawing them."""
        own: type = cls
        return {*fields.field_types(own)} - {"name", "probability", *cls.fixed_fields}

    @classmethod
    def from_table(cls, table: Mapping[str, Any], folder: Path) -> "Step":
        """The step that a chain file's table describes; its paths start at `folder`."""
        given = fields.tidy_keys(table)
        if "kind" not in given:
            raise UsageError(f"the field kind is missing. Choose from: {', '.join(step_kinds())}.")
        kind = str(given.pop("kind"))
        chosen = step_class(kind, built_in=folder == PRESET_FOLDER)
        with concerning(given.get("name") or chosen.kind):
            step: Step = fields.from_table(chosen, given, folder)
            return step

    @property
    def label(self) -> str:
        """Its name, or its kind if it has none."""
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

    def require_live(self) -> None:
        """Raise if the step cannot run on audio as it comes."""
        if self.takes_whole_signal:
            raise UsageError(
                "it defines only apply, which needs the whole signal, so it cannot run live. Run "
                "it on a file, or give it an open method."
            )

    def variants(self) -> list[Self]:
        """The step with each combination of its drawn fields' choices and ends of ranges."""
        rules = self._rules(strengths=False)
        options = [extremes(rule, kind.within, kind.base) for _, rule, kind in rules]
        limits.require_at_most(math.prod(map(len, options)), _MAX_VARIANTS, "combinations")
        names = [name for name, _, _ in rules]
        return [
            self._with(dict(zip(names, row, strict=True))) for row in itertools.product(*options)
        ]

    def settled(self, draw: Draw) -> Self:
        """The step with one value drawn, and logged, for each plain field that holds a rule.

        So a step's code never meets a rule. Only a `Strength` stays as it is, for `draw`.
        """
        if not self._drawn_fields:
            return self
        values = {
            name: draw_value(
                rule, draw.stream(name), held_to_extremes(rule, kind.within, kind.base), kind.base
            )
            for name, rule, kind in self._drawn_fields
        }
        draw.values |= {name: fields.to_plain(value) for name, value in values.items()}
        step = self._with(values)
        step.validate()
        return step

    def _with(self, values: dict[str, Any]) -> Self:
        if not values:
            return self
        step = object.__new__(type(self))
        for field in dataclasses.fields(self):
            object.__setattr__(step, field.name, values.get(field.name, getattr(self, field.name)))
        return step

    def draw(self, draw: Draw) -> None:
        """Draw this utterance's strengths. Subclasses may extend this with values of their own."""
        for name, strength, kind in self._strengths:
            fixed = isinstance(strength, float)
            draw.values[name] = (
                strength if fixed else draw_value(strength, draw.stream(name), kind.within, float)
            )

    @cached_property
    def is_certain(self) -> bool:
        """Whether it always applies, and has no field for `settled` to draw."""
        return self.probability == 1 and not self._drawn_fields

    @cached_property
    def _strengths(self) -> list[tuple[str, Rule, fields.FieldType]]:
        return self._rules(strengths=True)

    @cached_property
    def _drawn_fields(self) -> list[tuple[str, Rule, fields.FieldType]]:
        return self._rules(strengths=False)

    def _rules(self, strengths: bool) -> list[tuple[str, Rule, fields.FieldType]]:
        own: type = type(self)
        return [
            (name, value, kind)
            for name, kind in fields.field_types(own).items()
            if (value := getattr(self, name)) is not None
            and (kind.is_strength if strengths else kind.is_scalar and isinstance(value, RULES))
        ]

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        """A new processor for one channel. It may be asked for again, with an equal `draw`."""
        raise UsageError(f"{type(self).__name__} must define apply(audio, draw) or open.")

    def joins(self, following: "Step") -> bool:
        """Whether the next step runs in the same processor as this one."""
        return False

    def open_joined(
        self, incoming: Incoming, draw: Draw, joined: Sequence[tuple["Step", Draw]]
    ) -> Processor:
        """One processor for this step and those that join on to it."""
        raise NotImplementedError

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        """One whole channel through the step."""
        return self.open(Held(audio), draw).run(audio)


@dataclass(frozen=True, kw_only=True)
class LinearStep(Step):
    """A step that is a filter. Neighbouring ones join, and are applied in one pass."""

    def depends_on_level(self) -> bool:
        return False

    def design(self, rate_hz: int, draw: Draw) -> Filter:
        """The filter for audio at `rate_hz`. Cache a design that does not depend on the draw."""
        raise UsageError(f"{type(self).__name__} must define design(rate_hz, draw).")

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        return self.open_joined(incoming, draw, ())

    def joins(self, following: Step) -> bool:
        return type(self).open is type(following).open is LinearStep.open

    def open_joined(
        self, incoming: Incoming, draw: Draw, joined: Sequence[tuple[Step, Draw]]
    ) -> Processor:
        filters = [self.design(incoming.rate_hz, draw)]
        rate_hz = incoming.rate_hz
        for step, its_draw in joined:
            rate_hz = filters[-1].out_rate_hz or rate_hz
            with concerning(f"then {step.label}"):
                filters.append(cast(LinearStep, step).design(rate_hz, its_draw))
        filtering = live_filtering if incoming.live else Filtering
        return filtering(incoming.rate_hz, tuple(filters))


def step_class(kind: str, built_in: bool = False) -> type[Step]:
    """The class that a chain file means by `kind`. A user's own comes first, except in presets."""
    kind = _tidy_kind(kind)
    if kind in _USERS_KINDS and not built_in:
        return _USERS_KINDS[kind]
    # Most kinds have a module of their own name, which spares importing the rest at each start.
    for module in sorted(_step_modules(), key=lambda name: _tidy_kind(name) != kind):
        if kind not in _BUILT_IN_KINDS:
            importlib.import_module(f"{steps.__name__}.{module}")
    if kind in _BUILT_IN_KINDS:
        return _BUILT_IN_KINDS[kind]
    plug_ins = _plug_ins()
    if kind not in plug_ins:
        raise unknown("kind", kind, [*step_kinds(), *plug_ins])
    try:
        plug_ins[kind].load()
    except Exception as error:  # It is someone else's code.
        raise UsageError(
            f"the plug-in {plug_ins[kind].value} cannot be loaded: {error!r}"
        ) from None
    if kind not in _USERS_KINDS:
        raise UsageError(f'the plug-in {plug_ins[kind].value} has no step with kind = "{kind}".')
    return _USERS_KINDS[kind]


def step_kinds() -> dict[str, type[Step]]:
    """The built-in kinds of step, and those that this program has defined."""
    for module in _step_modules():
        importlib.import_module(f"{steps.__name__}.{module}")
    return dict(sorted((_BUILT_IN_KINDS | _USERS_KINDS).items()))


def _plug_ins() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    return {_tidy_kind(point.name): point for point in entry_points(group=PLUG_IN_GROUP)}


def _tidy_kind(kind: str) -> str:
    return kind.strip().lower().replace("_", "-")


def _kind_from_name(class_name: str) -> str:
    """`own-loud-noise` for `LoudNoise`. No built-in kind starts that way."""
    return "own-" + _tidy_kind(re.sub("(?<=[a-z0-9])(?=[A-Z])", "-", class_name))


@cache
def _step_modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(steps.__path__)]
