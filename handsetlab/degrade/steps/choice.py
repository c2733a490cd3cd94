import dataclasses
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from handsetlab.audio.filter_design import resampler
from handsetlab.audio.filters import Filtering
from handsetlab.audio.processors import InBlocks, Processor
from handsetlab.audio.signal import Band, Samples, common_band
from handsetlab.degrade import fields
from handsetlab.degrade.chain import Chain, checked_speech_db
from handsetlab.degrade.chain_file import chain_path, load_chain, preset_names
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, LinearStep, Step
from handsetlab.degrade.strength import Within
from handsetlab.runtime import limits
from handsetlab.runtime.errors import UsageError, concerning

# Far deeper than any real chain, and so the sign of a file that names itself.
_MAX_DEPTH = 10
_depth = ContextVar("depth", default=0)


@dataclass(frozen=True, kw_only=True)
class Option:
    """One of the chains among which a `choice` draws.

    In a chain file, `chain` may name a preset or another file in place of `step`.
    """

    name: str | None = None
    """What the log calls this option."""
    weight: Annotated[float, Within(0, 1e9)] = 1.0
    """How often it is drawn, relative to the other options."""
    speech_db: float | None = None
    """The speaking level inside this option."""
    step: tuple[Step, ...] = ()
    """Its steps. With none, the utterance is left as it is."""

    def __post_init__(self) -> None:
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if isinstance(self.step, Chain):
            raise UsageError("give Option(step=chain.steps, speech_db=chain.speech_db).")
        if isinstance(self.step, Step):
            given["step"] = (self.step,)
        for name, value in fields.convert_fields(Option, given, Path()).items():
            object.__setattr__(self, name, value)
        checked_speech_db(self.speech_db)

    @classmethod
    def from_table(cls, table: Mapping[str, Any], folder: Path) -> "Option":
        given = fields.tidy_keys(table)
        if _depth.get() >= _MAX_DEPTH:
            raise UsageError(f"choices nest over {_MAX_DEPTH} deep. Does a file name itself?")
        token = _depth.set(_depth.get() + 1)
        try:
            if "chain" in given:
                if "step" in given:
                    raise UsageError("give chain or step, not both.")
                chain = _named_chain(given.pop("chain"), folder)
                whole = {"name": chain.name, "speech_db": chain.speech_db, "step": chain.steps}
                given = whole | given
            option: Option = fields.from_table(cls, given, folder)
            return option
        finally:
            _depth.reset(token)

    @cached_property
    def chain(self) -> Chain:
        return Chain(self.step, self.speech_db)

    def only(self, impairment: str) -> "Option":
        """With just the steps of that impairment, if it has any."""
        places = self.chain.indices_of({impairment}.intersection(self.chain.impairments))
        return dataclasses.replace(self, step=tuple(self.step[at] for at in places))


def _named_chain(source: Any, folder: Path) -> Chain:
    if isinstance(source, Chain):
        return source
    name = str(source).replace("\\", "/")
    beside = folder / Path(name).expanduser()
    is_file = name.lower() not in preset_names() and (beside.exists() or beside.suffix)
    return load_chain(chain_path(beside) if is_file else name)


@dataclass(frozen=True, kw_only=True)
class Choice(Step):
    """Send each utterance through one of several chains, drawn by weight.

    The audio comes back at the rate that it had, and a study counts the choice as one impairment
    unless it is `split`. The log has the `option` that was drawn, with the draws of its `steps`.
    """

    kind = "choice"
    option: tuple[Option, ...]
    """The chains to draw from."""
    split: bool | None = None
    """Whether `study steps` and `study blame` count each name among the options' steps as an
    impairment of its own. The options must have those names in one order."""
    linked: str | None = None
    """Choices that have the same word here, and the same weights, draw the same option."""

    def validate(self) -> None:
        if not any(option.weight > 0 for option in self.option):
            raise UsageError("give at least one [[step.option]] with a weight above 0.")
        limits.require_at_most(_size(self), limits.MAX_STEPS, "steps in a choice")

    def parts(self) -> list["Choice"]:
        """A linked choice for each impairment of the options. In a row, they draw as this does."""
        if self.probability < 1:
            raise UsageError("in a split choice, give an option with no steps, not a probability.")
        order = TopologicalSorter[str]()
        for option in self.option:
            for at, name in enumerate(option.chain.impairments):
                order.add(name, *option.chain.impairments[:at])
        try:
            names = list(order.static_order())
        except CycleError:
            raise UsageError("to be split, the options need their steps in one order.") from None
        return [
            Choice(
                name=name,
                option=tuple(option.only(name) for option in self.option),
                linked=self.linked or self.label,
            )
            for name in names
        ]

    def check(self) -> None:
        for number, option in enumerate(self.option, start=1):
            with concerning(f"option {option.name or number}"):
                option.chain.check()

    def passband_hz(self) -> Band | None:
        return common_band([option.chain.passband_hz() for option in self.option if option.weight])

    def needs_key(self) -> bool:
        return any(option.chain.needs_key() for option in self.option)

    def require_live(self) -> None:
        for number, option in enumerate(self.option, start=1):
            if option.weight:
                with concerning(f"option {option.name or number}"):
                    option.chain.require_live()

    def joins(self, following: Step) -> bool:
        """Packet loss after a choice of codecs must reach the decoder that was chosen."""
        steps = (step for option in self.option for step in option.step)
        return not isinstance(following, LinearStep) and any(
            step.joins(following) for step in steps
        )

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        return self.open_joined(incoming, draw, ())

    def open_joined(
        self, incoming: Incoming, draw: Draw, joined: Sequence[tuple[Step, Draw]]
    ) -> Processor:
        weights = np.array([option.weight for option in self.option])
        own = Draw(*draw.identity[:3], self.linked, 0) if self.linked else draw
        index = int(own.rng.choice(len(weights), p=weights / weights.sum()))
        option = self.option[index]
        draw["option"] = option.name or index + 1
        origin = (own.inner_seed(), draw.key, draw.channel)
        with concerning(f"option {draw['option']}"):
            out, log = option.chain.runner.through(incoming, origin, joined)
        draw["steps"] = log
        if log.speech_gain_db:
            draw["speech_gain_db"] = log.speech_gain_db[0]
        inner = out.processor_from(incoming)
        if out.rate_hz == incoming.rate_hz:
            return inner
        return _BackToRate(inner, out.rate_hz, incoming)


def with_choices_split(chain: Chain) -> Chain:
    """The chain as a study takes it, with its `parts` in place of each choice that is `split`."""
    steps: list[Step] = []
    for step in chain.steps:
        with concerning(step.label):
            steps += step.parts() if isinstance(step, Choice) and step.split else [step]
    return dataclasses.replace(chain, steps=steps)


class _BackToRate(Processor):
    """Undoes an option's change of rate, to the input's exact length."""

    def __init__(self, inner: Processor, inner_hz: int, incoming: Incoming) -> None:
        self._inner, self._received = inner, 0
        self._back = Filtering(inner_hz, (resampler(inner_hz, incoming.rate_hz),))
        self._paced = self._back if incoming.live else InBlocks(self._back)
        self.latency_s = inner.latency_s + self._back.latency_s

    def process(self, block: Samples, last: bool = False) -> Samples:
        self._received += len(block)
        self._back.length = self._received
        return self._paced.process(self._inner.process(block, last), last)


def _size(step: Step) -> int:
    if not isinstance(step, Choice):
        return 1
    return sum(max(1, sum(map(_size, option.step))) for option in step.option)
