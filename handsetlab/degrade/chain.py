"""A chain of steps."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import xxhash

from handsetlab.audio.signal import Audio, Band, common_band, require_finite
from handsetlab.corpus.walk import walk
from handsetlab.degrade import fields
from handsetlab.degrade.routes import Pass
from handsetlab.degrade.running import Degraded, Runner
from handsetlab.degrade.step import Step
from handsetlab.runtime import limits
from handsetlab.runtime.errors import UsageError, concerning, unknown
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.results import to_json

FORMAT_VERSION = 1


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
        object.__setattr__(
            self, "steps", tuple(self.steps) if isinstance(self.steps, Iterable) else (self.steps,)
        )
        limits.require_at_most(len(self.steps), limits.MAX_STEPS, "steps")
        for step in self.steps:
            if not isinstance(step, Step):
                raise UsageError(f"{step!r} is not a step. Make it an instance of a Step subclass.")
        object.__setattr__(self, "speech_db", checked_speech_db(self.speech_db))

    def __call__(self, audio: Audio, seed: int = 0, key: str | None = None) -> Audio:
        """Degrade `audio`. Draws depend on `seed` and `key` alone; with no key, on the samples."""
        return self.run(audio, seed, key).audio

    def run(
        self, audio: Audio, seed: int = 0, key: str | None = None, *, channel: int = 0
    ) -> Degraded:
        """Like calling the chain, but with the log. `channel` numbers the first audio channel."""
        return next(self._outputs(audio, (tuple(range(len(self.steps))),), seed, key, channel))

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
        positions = tuple(tuple(self.indices_of(condition)) for condition in conditions)
        return self._outputs(audio, positions, seed, key, channel)

    def _outputs(
        self, audio: Audio, conditions: tuple[Pass, ...], seed: int, key: str | None, channel: int
    ) -> Iterator[Degraded]:
        if not isinstance(audio, Audio):
            raise UsageError("a chain takes Audio. Wrap an array as Audio(samples, rate_hz=...).")
        require_finite(audio)
        key = xxhash.xxh3_128_hexdigest(audio.samples.data) if key is None else str(key)
        if audio.samples.ndim == 1:
            return self._runner.outputs(audio, conditions, (seed, key, channel))
        sides = [
            self._runner.outputs(side, conditions, (seed, key, number))
            for number, side in enumerate(audio.channels(), start=channel)
        ]
        return map(Degraded.joined, *sides)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.steps, self.speech_db)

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

    def needs_key(self) -> bool:
        """Whether a step looks utterances up by their place in a corpus."""
        return any(step.needs_key() for step in self.steps)

    def files(self) -> list[Path]:
        return fields.paths_in(tuple(self.steps))

    def fingerprint(self) -> str:
        """Changes with the steps, the speaking level, and any file that the steps read."""
        digest = xxhash.xxh3_64(to_json([self.speech_db, fields.to_plain(tuple(self.steps))]))
        for path in self.files():
            digest.update(file_hash(path).encode())
            for prefix, audio, _ in walk(path) if path.is_dir() else ():
                found = (path / (prefix + name) for name in audio)
                stamps = [
                    (each.name, each.stat().st_size, each.stat().st_mtime_ns)
                    for each in found
                    if each.exists()
                ]
                digest.update(ascii((prefix, stamps)).encode())
        return digest.hexdigest()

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


def checked_speech_db(level: object) -> float | None:
    if level is None:
        return None
    if isinstance(level, Real) and 20 <= float(level) <= 130:
        return float(level)
    raise UsageError(
        f"speech_db must be a level in dB SPL from 20 to 130, such as 88, not {level!r}."
    )
