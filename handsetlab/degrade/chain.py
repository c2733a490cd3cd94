"""A chain of steps, and the one place that plans how they run."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from handsetlab.audio.filters import Filter, apply_filters
from handsetlab.audio.levels import FULL_SCALE_DB, gain_to_active_db
from handsetlab.audio.signal import Audio, Band, join_channels, require_finite
from handsetlab.degrade import fields
from handsetlab.degrade.step import Draw, LinearStep, Step
from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning, unknown

FORMAT_VERSION = 1
Stage = tuple[int, ...]


@dataclass(frozen=True)
class Degraded:
    """A chain's output, and for each step and channel the values drawn and achieved."""

    audio: Audio
    steps: list[dict[str, Any]]
    speech_gain_db: list[float]


@dataclass(frozen=True)
class Chain:
    """Steps in order. Call it on `Audio` to get `Audio`.

    With `speech_db`, speech is brought to that active level on the way in, and the gain is undone
    on the way out.
    """

    steps: Sequence[Step]
    speech_db: float | None = None
    name: str = field(default="chain", compare=False)
    description: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(self.steps))
        limits.require_at_most(len(self.steps), limits.MAX_STEPS, "steps")
        for step in self.steps:
            if not isinstance(step, Step):
                raise UsageError(f"{step!r} is not a step. Make it an instance of a Step subclass.")
        level = self.speech_db
        if level is not None and not (isinstance(level, int | float) and 20 <= level <= 130):
            raise UsageError(
                f"speech_db must be a level in dB SPL from 20 to 130, such as 88, not {level!r}."
            )

    def __call__(self, audio: Audio, seed: int = 0, key: str | None = None) -> Audio:
        """Degrade `audio`. Draws depend on `seed` and `key` alone; with no key, on the samples."""
        return self.run(audio, seed, key).audio

    def run(
        self, audio: Audio, seed: int = 0, key: str | None = None, *, channel: int = 0
    ) -> Degraded:
        """Like calling the chain, but with the log. `channel` numbers the first audio channel."""
        return next(self.run_conditions(audio, [self.impairments], seed, key, channel=channel))

    def run_conditions(
        self,
        audio: Audio,
        conditions: Sequence[Collection[str]],
        seed: int = 0,
        key: str | None = None,
        *,
        channel: int = 0,
    ) -> Iterator[Degraded]:
        """The output under each set of impairments, with work that they share done once."""
        if not isinstance(audio, Audio):
            raise UsageError("a chain takes Audio. Wrap an array as Audio(samples, rate_hz=...).")
        require_finite(audio)
        if key is None:
            key = xxhash.xxh3_128_hexdigest(audio.samples.data)
        sides = [
            self._run_side(side, conditions, seed, str(key), number)
            for number, side in enumerate(audio.channels(), start=channel)
        ]
        for outputs in zip(*sides, strict=True):
            mono = [output.audio for output in outputs]
            yield Degraded(
                mono[0] if audio.samples.ndim == 1 else join_channels(mono),
                [entry for output in outputs for entry in output.steps],
                [gain for output in outputs for gain in output.speech_gain_db],
            )

    @cached_property
    def _impairment_of_step(self) -> tuple[str, ...]:
        """Neighbours that share a name are one impairment; a later run of it is `name-2`."""
        names: list[str] = []
        runs: Counter[str] = Counter()
        for index, step in enumerate(self.steps):
            runs[step.label] += index == 0 or step.label != self.steps[index - 1].label
            names.append(
                step.label if runs[step.label] == 1 else f"{step.label}-{runs[step.label]}"
            )
        return tuple(names)

    @cached_property
    def _count_of_step(self) -> tuple[int, ...]:
        labels = [step.label for step in self.steps]
        return tuple(labels[:index].count(label) for index, label in enumerate(labels))

    @cached_property
    def impairments(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._impairment_of_step))

    def indices_of(self, impairments: Collection[str]) -> list[int]:
        """The positions of the steps that make up these impairments."""
        for name in impairments:
            if name not in self.impairments:
                raise unknown("impairment", name, self.impairments)
        return [index for index, name in enumerate(self._impairment_of_step) if name in impairments]

    def passband_hz(self, impairments: Collection[str] | None = None) -> Band | None:
        """The band that these impairments, by default all, leave; None if they limit nothing."""
        chosen = self.indices_of(self.impairments if impairments is None else impairments)
        return common_band([self.steps[index].passband_hz() for index in chosen])

    def check(self) -> None:
        """Raise now if any step lacks a file or a package that it needs."""
        for number, step in enumerate(self.steps, start=1):
            with concerning(f"step {number}: {step.label}"):
                step.check()

    def unlevelled(self) -> "Chain":
        """The chain as calibration signals meet it: at the level that they have."""
        return replace(self, speech_db=None)

    def files(self) -> list[Path]:
        return fields.paths_in(tuple(self.steps))

    def to_table(self, folder: Path | None = None) -> dict[str, Any]:
        """The chain as its file would hold it, with every default spelt out."""
        table = {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "description": self.description,
            "speech_db": self.speech_db,
            "step": fields.to_plain(tuple(self.steps), folder),
        }
        return {key: value for key, value in table.items() if value not in (None, "")}

    def _run_side(
        self, audio: Audio, conditions: Sequence[Collection[str]], seed: int, key: str, channel: int
    ) -> Iterator[Degraded]:
        gain_db = 0.0
        if self.speech_db is not None:
            gain_db = gain_to_active_db(audio, self.speech_db - FULL_SCALE_DB)

        def draw_for(index: int) -> Draw:
            return Draw(seed, key, channel, self.steps[index].label, self._count_of_step[index])

        passed_over = {
            index
            for index, step in enumerate(self.steps)
            if step.probability < 1
            and draw_for(index).stream("applies").random() >= step.probability
        }
        chosen = [self.indices_of(condition) for condition in conditions]
        plans = [self._stages([at for at in each if at not in passed_over]) for each in chosen]
        # Only outputs that a later condition starts from are kept, so that long files stay cheap.
        kept: dict[tuple[Stage, ...], tuple[Audio, dict[int, Draw]]] = {}
        for number, plan in enumerate(plans):
            later = {each[:end] for each in plans[number + 1 :] for end in range(len(each) + 1)}
            done = max((end for end in range(len(plan) + 1) if plan[:end] in kept), default=0)
            if done:
                current, draws = kept[plan[:done]]
            else:
                current, draws = audio.scaled(gain_db) if gain_db and plan else audio, {}
            kept = {stages: state for stages, state in kept.items() if stages in later}
            for end in range(done + 1, len(plan) + 1):
                draws = draws | {index: draw_for(index) for index in plan[end - 1]}
                current = self._apply(plan[end - 1], current, draws)
                if plan[:end] in later:
                    kept[plan[:end]] = current, draws
            if current.samples is audio.samples or (gain_db and plan):
                current = current.scaled(-gain_db if plan else 0)
            with concerning("the chain's output overflowed"):
                require_finite(current)
            log = [self._entry(index, channel, draws.get(index)) for index in chosen[number]]
            yield Degraded(current, log, [] if self.speech_db is None else [gain_db])

    def _stages(self, indices: Sequence[int]) -> tuple[Stage, ...]:
        """Steps grouped into passes over the audio: neighbouring linear ones share a pass."""
        stages: list[Stage] = []
        for index in indices:
            if stages and all(
                isinstance(self.steps[at], LinearStep) for at in (stages[-1][0], index)
            ):
                stages[-1] += (index,)
            else:
                stages.append((index,))
        return tuple(stages)

    def _apply(self, stage: Stage, audio: Audio, draws: dict[int, Draw]) -> Audio:
        filters: list[Filter] = []
        rate_hz = audio.rate_hz
        for index in stage:
            step, draw = self.steps[index], draws[index]
            with concerning(f"step {index + 1}: {step.label}"):
                step.draw(draw)
                if not isinstance(step, LinearStep):
                    return _apply_alone(step, audio, draw)
                filters.append(step.design(rate_hz, draw))
                rate_hz = filters[-1].out_rate_hz or rate_hz
        return apply_filters(audio, tuple(filters))

    def _entry(self, index: int, channel: int, draw: Draw | None) -> dict[str, Any]:
        step = self.steps[index]
        entry: dict[str, Any] = {"name": step.label, "kind": step.kind, "channel": channel + 1}
        if step.probability < 1:
            entry["applied"] = draw is not None
        return entry | (draw.values if draw else {})


def _apply_alone(step: Step, audio: Audio, draw: Draw) -> Audio:
    if len(audio) == 0:
        return audio
    with np.errstate(over="ignore", invalid="ignore"):
        out = step.apply(audio, draw)
    if (
        not isinstance(out, Audio)
        or abs(out.duration_s - audio.duration_s) * min(out.rate_hz, audio.rate_hz) >= 1
    ):
        raise HandsetlabError("a step must return Audio as long as its input, so that labels hold.")
    return out


def common_band(bands: Sequence[Band | None]) -> Band | None:
    """The band that all of `bands` share. None stands for no limit."""
    limited = [band for band in bands if band]
    if not limited:
        return None
    return max(low for low, _ in limited), min(high for _, high in limited)
