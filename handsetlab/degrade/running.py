"""One channel of one utterance through a chain's steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from handsetlab.audio.filters import Filter, apply_filters
from handsetlab.audio.levels import FULL_SCALE_DB, gain_to_active_db
from handsetlab.audio.signal import Audio, is_finite
from handsetlab.degrade.routes import Pass, plan_routes
from handsetlab.degrade.step import Draw, LinearStep, Step
from handsetlab.runtime.errors import HandsetlabError, concerning


@dataclass(frozen=True)
class Degraded:
    """A chain's output, and for each step and channel the values drawn and achieved."""

    audio: Audio
    steps: list[dict[str, Any]]
    speech_gain_db: list[float]


@dataclass
class Passage:
    """The steps, and all that keys their draws. `counts` tells apart steps of the same name."""

    steps: Sequence[Step]
    counts: Sequence[int]
    seed: int
    key: str
    channel: int

    def outputs(
        self, audio: Audio, speech_db: float | None, conditions: Sequence[Sequence[int]]
    ) -> Iterator[Degraded]:
        """The output of the steps at each condition's positions."""
        gain_db = 0.0 if speech_db is None else gain_to_active_db(audio, speech_db - FULL_SCALE_DB)
        routes = plan_routes(
            tuple([isinstance(step, LinearStep) for step in self.steps]),
            tuple([tuple(filter(self._applies, condition)) for condition in conditions]),
        )
        kept: dict[tuple[Pass, ...], tuple[Audio, dict[int, Draw]]] = {}
        for condition, route in zip(conditions, routes, strict=True):
            levelled = bool(gain_db and route.passes)
            if route.shared:
                current, draws = kept[route.passes[: route.shared]]
            else:
                current, draws = audio.scaled(gain_db) if levelled else audio, {}
            kept = {start: state for start, state in kept.items() if start in route.wanted_later}
            for end, positions in enumerate(route.passes[route.shared :], start=route.shared + 1):
                draws = draws | {at: self._draw(at) for at in positions}
                current = self._apply(positions, current, draws)
                if route.passes[:end] in route.wanted_later:
                    kept[route.passes[:end]] = current, draws
            # Scaling also copies, so that the caller's array is never handed back.
            if levelled or current.samples is audio.samples:
                current = current.scaled(-gain_db * levelled)
            if not is_finite(current):
                raise HandsetlabError("the chain's output overflowed. Lower its gains.")
            log = [self._entry(at, draws.get(at)) for at in condition]
            yield Degraded(current, log, [] if speech_db is None else [gain_db])

    def _draw(self, at: int) -> Draw:
        return Draw(self.seed, self.key, self.channel, self.steps[at].label, self.counts[at])

    def _applies(self, at: int) -> bool:
        probability = self.steps[at].probability
        return probability == 1 or self._draw(at).stream("applies").random() < probability

    def _apply(self, positions: Pass, audio: Audio, draws: dict[int, Draw]) -> Audio:
        filters: list[Filter] = []
        rate_hz = audio.rate_hz
        for at in positions:
            step, draw = self.steps[at], draws[at]
            with concerning(f"step {at + 1}: {step.label}"):
                step.draw(draw)
                if not isinstance(step, LinearStep):
                    return _apply_alone(step, audio, draw)
                filters.append(step.design(rate_hz, draw))
                rate_hz = filters[-1].out_rate_hz or rate_hz
        return apply_filters(audio, tuple(filters))

    def _entry(self, at: int, draw: Draw | None) -> dict[str, Any]:
        step = self.steps[at]
        entry: dict[str, Any] = {"name": step.label, "kind": step.kind, "channel": self.channel + 1}
        if step.probability < 1:
            entry["applied"] = draw is not None
        return entry | draw.values if draw else entry


def _apply_alone(step: Step, audio: Audio, draw: Draw) -> Audio:
    if len(audio) == 0:
        return audio
    with np.errstate(over="ignore", invalid="ignore"):
        out = step.apply(audio, draw)
    if isinstance(out, Audio):
        error_s = abs(out.duration_s - audio.duration_s)
        if error_s * min(out.rate_hz, audio.rate_hz) < 0.999:
            return out
    raise HandsetlabError("a step must return Audio as long as its input, so that labels hold.")
