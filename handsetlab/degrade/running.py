"""One channel of one utterance through a chain's steps."""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from handsetlab.audio.filters import Filter, apply_filters
from handsetlab.audio.levels import FULL_SCALE_DB, gain_to_active_db
from handsetlab.audio.signal import Audio, is_finite, join_channels
from handsetlab.degrade.routes import LEVELLING, Pass, plan_routes
from handsetlab.degrade.step import Draw, LinearStep, Step
from handsetlab.runtime.errors import HandsetlabError, concerning

Origin = tuple[int, str, int]
"""The seed, the utterance's key and the audio channel, which together key every draw."""

_routes = lru_cache(maxsize=256)(plan_routes)


@dataclass(frozen=True)
class Degraded:
    """A chain's output. `speech_gain_db` has each channel's gain, if it was levelled."""

    audio: Audio
    speech_gain_db: list[float]
    _used: list[tuple[Step, int, Draw | None]] = field(repr=False)

    @property
    def steps(self) -> list[dict[str, Any]]:
        """For each step and channel, the values drawn and achieved."""
        return [_entry(*each) for each in self._used]

    @staticmethod
    def joined(*sides: "Degraded") -> "Degraded":
        return Degraded(
            join_channels([side.audio for side in sides]),
            [gain_db for side in sides for gain_db in side.speech_gain_db],
            [each for side in sides for each in side._used],
        )


def _entry(step: Step, channel: int, draw: Draw | None) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": step.label, "kind": step.kind, "channel": channel + 1}
    if step.probability < 1:
        entry["applied"] = draw is not None
    return entry | draw.values if draw else entry


class _Stage(NamedTuple):
    """The audio after some passes, with the draws and any levelling that led to it."""

    audio: Audio
    draws: dict[int, Draw]
    gain_db: float | None = None


class Runner:
    """Runs a chain's steps. What is the same for every utterance is worked out once."""

    def __init__(self, steps: Sequence[Step], speech_db: float | None) -> None:
        labels = [step.label for step in steps]
        self._steps, self._speech_db = steps, speech_db or 0.0
        self._names = [(label, labels[:at].count(label)) for at, label in enumerate(labels)]
        self._places = [concerning(f"step {at + 1}: {name}") for at, name in enumerate(labels)]
        self._by_chance = any(step.probability < 1 for step in steps)
        self._linear = frozenset(
            at for at, step in enumerate(steps) if isinstance(step, LinearStep)
        )
        self._levelled = frozenset(
            at for at, step in enumerate(steps) if speech_db and step.depends_on_level()
        )

    def outputs(
        self, audio: Audio, conditions: tuple[Pass, ...], origin: Origin
    ) -> Iterator[Degraded]:
        """The output of the steps at each condition's positions."""
        applied = conditions
        if self._by_chance:
            applied = tuple(
                tuple(at for at in each if self._applies(at, origin)) for each in conditions
            )
        # Audio is held only while a pass needs it, so a long file is in memory at most twice.
        kept: dict[tuple[Pass, ...], _Stage] = {(): _Stage(audio, {})}
        given = weakref.ref(audio.samples)
        del audio
        for condition, route in zip(
            conditions, _routes(applied, self._linear, self._levelled), strict=True
        ):
            stage = kept[route.passes[: route.shared]]
            for stale in kept.keys() - route.wanted_later:
                del kept[stale]
            with np.errstate(over="ignore", invalid="ignore"):
                for end in range(route.shared, len(route.passes)):
                    stage = self._after(route.passes[end], stage, origin)
                    if route.passes[: end + 1] in route.wanted_later:
                        kept[route.passes[: end + 1]] = stage
            out, draws, gain_db = stage
            del stage
            # Scaling also copies, so that the caller's array is never handed back.
            if gain_db or out.samples is given():
                out = out.scaled(-(gain_db or 0))
            if not is_finite(out):
                raise HandsetlabError("the chain's output overflowed. Lower its gains.")
            used = [(self._steps[at], origin[2], draws.get(at)) for at in condition]
            yield Degraded(out, [] if gain_db is None else [gain_db], used)

    def _applies(self, at: int, origin: Origin) -> bool:
        chance = self._steps[at].probability
        return chance == 1 or Draw(*origin, *self._names[at]).stream("applies").random() < chance

    def _after(self, positions: Pass, stage: _Stage, origin: Origin) -> _Stage:
        audio, draws, gain_db = stage
        if positions == LEVELLING:
            gain_db = gain_to_active_db(audio, self._speech_db - FULL_SCALE_DB)
            return _Stage(audio.scaled(gain_db), draws, gain_db)
        filters: tuple[Filter, ...] = ()
        rate_hz, draws = audio.rate_hz, draws.copy()
        for at in positions:
            step = self._steps[at]
            draw = draws[at] = Draw(*origin, *self._names[at])
            with self._places[at]:
                step.draw(draw)
                if not isinstance(step, LinearStep):
                    return _Stage(_apply_alone(step, audio, draw), draws, gain_db)
                filters += (step.design(rate_hz, draw),)
                rate_hz = filters[-1].out_rate_hz or rate_hz
        return _Stage(apply_filters(audio, filters), draws, gain_db)


def _apply_alone(step: Step, audio: Audio, draw: Draw) -> Audio:
    if not audio.samples.size:
        return audio
    out = step.apply(audio, draw)
    if isinstance(out, Audio) and (
        (out.samples.shape == audio.samples.shape and out.rate_hz == audio.rate_hz)
        or abs(out.duration_s - audio.duration_s) * min(out.rate_hz, audio.rate_hz) < 0.999
    ):
        return out
    raise HandsetlabError("a step must return Audio as long as its input, so that labels hold.")
