"""One channel of one utterance through a chain's steps: the loop for files and streams alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from handsetlab.audio.levels import FULL_SCALE_DB
from handsetlab.audio.processors import Gain, Processor, Series
from handsetlab.audio.signal import Audio, Samples, is_finite, join_channels
from handsetlab.degrade.incoming import Held, Incoming, Reopening, Replay
from handsetlab.degrade.step import Draw, Step, is_built_in
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning

Origin = tuple[int, str, int]
"""The seed, the utterance's key and the audio channel, which together key every draw."""

_Route = tuple[tuple[int, ...], ...]
"""For each processor in turn, the positions of its steps. One with no steps is the levelling."""


class SettledStep(NamedTuple):
    """A step as one channel of one utterance meets it, with its drawn fields `settled`."""

    position: int
    step: Step
    identity: tuple[int, str, int, str, int]
    """What keys its draws."""
    settled: Mapping[str, Any]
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


def saturating(entries: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, int]]:
    """The name of each logged step that speech overloaded, such as a codec, with the samples."""
    for entry in entries:
        if samples := entry.get("clipped_samples"):
            yield entry["name"], int(samples)
        # A choice logs the steps of the option that it took.
        yield from saturating(entry.get("steps", ()))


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
        with np.errstate(over="ignore", invalid="ignore"):
            if self.needs_levelling(uses):
                incoming, gain_db = self.levelled(incoming)
            for at, (step, draw) in enumerate(then, start=len(self._steps)):
                place = concerning(f"then {step.label}")
                uses.append(SettledStep(at, step, draw.identity, draw.values, place))
            for joined in joined_runs(uses):
                incoming = self.after(incoming, joined, draws)
        for at, (_, draw) in enumerate(then, start=len(self._steps)):
            draw.values = draws[at].values
        log = self.log(range(len(self._steps)), origin, draws, gain_db)
        return unlevelled(incoming, gain_db), log

    def uses(self, origin: Origin) -> list[SettledStep]:
        """The steps that chance gives to this channel of this utterance."""
        uses = []
        for at, step in enumerate(self._steps):
            identity, place = origin + self._names[at], self._places[at]
            if step.is_certain:
                uses.append(SettledStep(at, step, identity, {}, place))
                continue
            draw = Draw(*identity)
            if step.probability == 1 or draw.stream("applies").random() < step.probability:
                with place:
                    uses.append(SettledStep(at, step.settled(draw), identity, draw.values, place))
        return uses

    def needs_levelling(self, uses: Iterable[SettledStep]) -> bool:
        return bool(self._speech_db) and any(use.step.depends_on_level() for use in uses)

    def levelled(self, incoming: Incoming) -> tuple[Incoming, float]:
        return incoming.levelled((self._speech_db or 0) - FULL_SCALE_DB)

    def after(
        self, incoming: Incoming, joined: Sequence[SettledStep], draws: dict[int, Draw]
    ) -> Incoming:
        """What comes out of steps that share one processor. Their draws are put into `draws`."""
        processor = _open(incoming, joined, draws)
        latest: dict[int, Draw] = {}
        again = Reopening(partial(_open, incoming, joined, latest), partial(draws.update, latest))
        with joined[0].place:
            return incoming.after(processor, again)

    def log(
        self,
        positions: Iterable[int],
        origin: Origin,
        draws: Mapping[int, Draw],
        gain_db: float | None,
    ) -> Log:
        used = [(self._steps[at], origin[2], draws.get(at)) for at in positions]
        return Log([] if gain_db is None else [gain_db], used)


def _open(incoming: Incoming, joined: Sequence[SettledStep], draws: dict[int, Draw]) -> Processor:
    drawn = []
    for at, step, identity, settled, place in joined:
        draws[at] = draw = Draw(*identity)
        draw.values.update(settled)
        with place:
            step.draw(draw)
        drawn.append((step, draw))
    first, draw = drawn[0]
    with joined[0].place:
        if len(drawn) > 1:
            return first.open_joined(incoming, draw, drawn[1:])
        if first.takes_whole_signal:
            return _applied(first, incoming.whole(), draw)
        processor = first.open(incoming, draw)
        if is_built_in(type(first)):
            return processor
        return _HeldToContract(processor, incoming.rate_hz)


def joined_runs(uses: Iterable[SettledStep]) -> list[list[SettledStep]]:
    """The steps, grouped into those that share a processor."""
    runs: list[list[SettledStep]] = []
    for use in uses:
        if runs and _joins(runs[-1][-1].step, use.step):
            runs[-1].append(use)
        else:
            runs.append([use])
    return runs


def _joins(step: Step, following: Step) -> bool:
    return not (step.takes_whole_signal or following.takes_whole_signal) and step.joins(following)


def unlevelled(incoming: Incoming, gain_db: float | None) -> Incoming:
    return (
        incoming.after(Gain(-gain_db), Reopening(partial(Gain, -gain_db))) if gain_db else incoming
    )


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


class _Waypoint(NamedTuple):
    """The audio part of the way along a route, with the draws and any levelling that led to it."""

    incoming: Incoming
    draws: dict[int, Draw]
    gain_db: float | None = None


def run_conditions(
    runner: Runner, audio: Audio, conditions: Sequence[Sequence[int]], origin: Origin
) -> Iterator[Degraded]:
    """The output of the steps at each condition's positions, with shared work done once.

    Each condition goes through the same processors as a chain of only its steps would, so that a
    study and `degrade` give the same audio.
    """
    uses = {use.position: use for use in runner.uses(origin)}
    routes: list[_Route] = []
    for condition in conditions:
        chosen = [uses[at] for at in condition if at in uses]
        route = tuple(tuple(use.position for use in run) for run in joined_runs(chosen))
        routes.append(((), *route) if runner.needs_levelling(chosen) else route)
    starts = _shared_starts(routes)
    # A stage is kept only until the last route that starts from it.
    last_needed = {start: number for number, start in enumerate(starts)}
    kept: dict[_Route, _Waypoint] = {(): _Waypoint(Held(audio), {})}
    for number, (condition, route, start) in enumerate(
        zip(conditions, routes, starts, strict=True)
    ):
        incoming, draws, gain_db = kept.pop(start) if last_needed[start] == number else kept[start]
        for end in range(len(start), len(route)):
            if route[end]:
                draws = dict(draws)
                with np.errstate(over="ignore", invalid="ignore"):
                    incoming = runner.after(incoming, [uses[at] for at in route[end]], draws)
            else:
                incoming, gain_db = runner.levelled(incoming)
            if route[: end + 1] in last_needed:
                kept[route[: end + 1]] = _Waypoint(incoming, draws, gain_db)
        log = runner.log(condition, origin, draws, gain_db)
        yield Degraded.of(audio, unlevelled(incoming, gain_db), log)


def _shared_starts(routes: Sequence[_Route]) -> list[_Route]:
    """For each route, the longest beginning that an earlier route has been along."""
    travelled: set[_Route] = {()}
    starts = []
    for route in routes:
        beginnings = [route[:end] for end in range(len(route) + 1)]
        starts.append(max(travelled.intersection(beginnings), key=len))
        travelled.update(beginnings)
    return starts
