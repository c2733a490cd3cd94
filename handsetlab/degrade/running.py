"""One channel of one utterance through a chain's steps: the loop for files and streams alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from handsetlab.audio.levels import FULL_SCALE_DB
from handsetlab.audio.processors import Gain, Processor, Series
from handsetlab.audio.signal import Audio, Samples, is_finite, join_channels
from handsetlab.degrade.incoming import Incoming, Replay
from handsetlab.degrade.step import Draw, Step, is_built_in
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning

Origin = tuple[int, str, int]
"""The seed, the utterance's key and the audio channel, which together key every draw."""


class Use(NamedTuple):
    """A step as one channel of one utterance meets it, with its drawn fields settled in `draw`."""

    position: int
    step: Step
    draw: Draw
    place: concerning
    """Names the step in any error."""


@dataclass(frozen=True)
class Log:
    """What a run drew and achieved. `speech_gain_db` has each levelled channel's gain."""

    speech_gain_db: list[float] = field(default_factory=list)
    used: list[tuple[Step, int, Draw | None]] = field(default_factory=list)

    def __add__(self, other: "Log") -> "Log":
        return Log(self.speech_gain_db + other.speech_gain_db, self.used + other.used)

    @property
    def steps(self) -> list[dict[str, Any]]:
        return [_entry(step, channel, draw) for step, channel, draw in self.used]


def _entry(step: Step, channel: int, draw: Draw | None) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": step.label, "kind": step.kind, "channel": channel + 1}
    if step.probability < 1:
        entry["applied"] = draw is not None
    for name, value in draw.values.items() if draw else ():
        entry[name] = value.steps if isinstance(value, Log) else value
    return entry


@dataclass(frozen=True)
class Degraded:
    """A chain's output."""

    audio: Audio
    log: Log = field(repr=False)

    @property
    def steps(self) -> list[dict[str, Any]]:
        """For each step and channel, the values drawn and achieved."""
        return self.log.steps

    @property
    def speech_gain_db(self) -> list[float]:
        """Each channel's gain, if it was levelled."""
        return self.log.speech_gain_db

    @staticmethod
    def of(given: Audio, out: Incoming, log: Log) -> "Degraded":
        audio = out.whole()
        require_no_overflow(audio)
        if np.may_share_memory(audio.samples, given.samples):
            audio = audio.with_samples(audio.samples.copy())
        return Degraded(audio, log)

    @staticmethod
    def joined(*sides: "Degraded") -> "Degraded":
        common_rate_hz(side.audio.rate_hz for side in sides)
        audio = join_channels([side.audio for side in sides])
        return Degraded(audio, sum((side.log for side in sides), Log()))


def common_rate_hz(channel_rates_hz: Iterable[int]) -> int:
    """Each channel has its own draws, so a drawn `resample` can leave them at different rates."""
    rate_hz, *others = set(channel_rates_hz)
    if others:
        raise UsageError(
            "the channels came out at different rates. End the chain with a resample step that "
            "has one rate_hz and no probability."
        )
    return rate_hz


def require_no_overflow(audio: Audio) -> None:
    if not is_finite(audio):
        raise HandsetlabError("the chain's output overflowed. Lower its gains.")


class Runner:
    """Runs a chain's steps. What is the same for every utterance is worked out once."""

    def __init__(self, steps: Sequence[Step], speech_db: float | None) -> None:
        labels = [step.label for step in steps]
        self._steps, self._speech_db = steps, speech_db
        self._names = [(label, labels[:at].count(label)) for at, label in enumerate(labels)]
        self._places = [concerning(f"step {at + 1}: {name}") for at, name in enumerate(labels)]

    def through(
        self, incoming: Incoming, origin: Origin, then: Sequence[tuple[Step, Draw]] = ()
    ) -> tuple[Incoming, Log]:
        """What comes out of the chain, and the log.

        `then` are steps of an outer chain that run here, so that they can join this one's last.
        """
        uses = self.uses(origin)
        draws: dict[int, Draw] = {}
        gain_db = None
        if self.needs_levelling(uses):
            incoming, gain_db = self.levelled(incoming)
        guests = [
            Use(at, step, draw, concerning(f"then {step.label}"))
            for at, (step, draw) in enumerate(then, start=len(self._steps))
        ]
        for joined in joined_runs(uses + guests):
            incoming, drawn = self.after(incoming, joined)
            draws |= drawn
        for guest in guests:
            guest.draw.values = draws[guest.position].values
        log = self.log(range(len(self._steps)), origin, draws, gain_db)
        return unlevelled(incoming, gain_db), log

    def uses(self, origin: Origin) -> list[Use]:
        """The steps that chance gives to this channel of this utterance."""
        uses = []
        for at, step in enumerate(self._steps):
            draw = Draw(*origin, *self._names[at])
            if step.probability == 1 or draw.stream("applies").random() < step.probability:
                with self._places[at]:
                    uses.append(Use(at, step.settled(draw), draw, self._places[at]))
        return uses

    def needs_levelling(self, uses: Iterable[Use]) -> bool:
        return bool(self._speech_db) and any(use.step.depends_on_level() for use in uses)

    def levelled(self, incoming: Incoming) -> tuple[Incoming, float]:
        return incoming.levelled((self._speech_db or 0) - FULL_SCALE_DB)

    def after(self, incoming: Incoming, joined: Sequence[Use]) -> tuple[Incoming, dict[int, Draw]]:
        """What comes out of steps that share one processor, and the draws that it logs in."""
        with np.errstate(over="ignore", invalid="ignore"):
            processor, draws = self._open(incoming, joined)
            with joined[0].place:
                return incoming.after(processor, lambda: self._open(incoming, joined)[0]), draws

    def _open(self, incoming: Incoming, joined: Sequence[Use]) -> tuple[Processor, dict[int, Draw]]:
        draws = {}
        for at, step, settled, place in joined:
            draws[at] = Draw(*settled.identity)
            draws[at].values |= settled.values
            with place:
                step.draw(draws[at])
        (first, draw), *rest = [(use.step, draws[use.position]) for use in joined]
        with joined[0].place:
            if rest:
                return first.open_joined(incoming, draw, rest), draws
            if first.takes_whole_signal:
                return _applied(first, incoming.whole(), draw), draws
            processor = first.open(incoming, draw)
            if not is_built_in(type(first)):
                processor = _HeldToContract(processor, incoming.rate_hz)
            return processor, draws

    def log(
        self,
        positions: Iterable[int],
        origin: Origin,
        draws: Mapping[int, Draw],
        gain_db: float | None,
    ) -> Log:
        used = [(self._steps[at], origin[2], draws.get(at)) for at in positions]
        return Log([] if gain_db is None else [gain_db], used)


def joined_runs(uses: Iterable[Use]) -> list[list[Use]]:
    """The steps, grouped into those that share a processor."""
    runs: list[list[Use]] = []
    for use in uses:
        if runs and _joins(runs[-1][-1].step, use.step):
            runs[-1].append(use)
        else:
            runs.append([use])
    return runs


def _joins(step: Step, following: Step) -> bool:
    return not (step.takes_whole_signal or following.takes_whole_signal) and step.joins(following)


def unlevelled(incoming: Incoming, gain_db: float | None) -> Incoming:
    return incoming.after(Gain(-gain_db), partial(Gain, -gain_db)) if gain_db else incoming


def _applied(step: Step, audio: Audio, draw: Draw) -> Processor:
    if not len(audio):
        return Series()
    out = step.apply(audio, draw)
    if (
        isinstance(out, Audio)
        and out.samples.ndim == 1
        and abs(out.duration_s - audio.duration_s) * min(out.rate_hz, audio.rate_hz) < 0.999
    ):
        return Replay(out, audio.rate_hz)
    raise HandsetlabError(
        "a step must return one channel of Audio as long as its input, so that labels hold."
    )


class _HeldToContract(Processor):
    """A user's processor, whose output is made float32 and must last as long as its input."""

    def __init__(self, inner: Processor, rate_hz: int) -> None:
        if not isinstance(inner, Processor):
            raise HandsetlabError(f"open must return a Processor, not {type(inner).__name__}.")
        self._inner, self._rate_hz = inner, rate_hz
        self.latency_s, self.out_rate_hz = inner.latency_s, inner.out_rate_hz
        self._received = self._given = 0

    def process(self, block: Samples, last: bool = False) -> Samples:
        out = np.asarray(self._inner.process(block, last), np.float32, order="C")
        self._received, self._given = self._received + len(block), self._given + out.size
        due = self._received * (self.out_rate_hz or self._rate_hz) / self._rate_hz
        if out.ndim != 1 or self._given >= due + 1 or (last and self._given <= due - 1):
            raise HandsetlabError(
                f"{type(self._inner).__name__}.process must return one channel, as long as its "
                "input in all, so that labels hold. Give what it holds back when last is true."
            )
        return out
