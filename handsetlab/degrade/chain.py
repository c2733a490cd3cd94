"""A chain of steps."""

import reprlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import xxhash

from handsetlab.audio.background import BlockThreads
from handsetlab.audio.signal import (
    Audio,
    Band,
    Samples,
    common_band,
    require_audio,
    require_finite,
    require_size,
)
from handsetlab.corpus.model import key_of
from handsetlab.degrade import fields
from handsetlab.degrade.identity import fingerprint
from handsetlab.degrade.incoming import Held, Incoming, Reread, Resources, live_speech
from handsetlab.degrade.running import Degraded, Log, Origin, Runner, run_conditions
from handsetlab.degrade.step import Step
from handsetlab.degrade.stream import Stream
from handsetlab.runtime import limits
from handsetlab.runtime.errors import UsageError, concerning, unknown
from handsetlab.runtime.randomness import Seed, settled_seed

FORMAT_VERSION = 1
# Minutes of audio: enough to tell recordings apart, and no pass over a long one.
KEYED_SAMPLES = 1 << 22


@dataclass(frozen=True)
class Chain:
    """Steps in order. Call it on `Audio` to get `Audio`.

    With `speech_db`, speech is brought to that active level on the way in, and the gain is undone
    on the way out.
    """

    steps: Sequence[Step]
    """The steps, in the order in which the audio meets them."""
    speech_db: float | None = None
    """The speaking level in dB SPL, where 88 is -26 dBov. None leaves speech at its own level."""
    name: str = field(default="chain", compare=False)
    """What messages and reports call it. It has no bearing on the sound."""
    description: str = field(default="", compare=False)
    """A line on what it stands for."""

    def __post_init__(self) -> None:
        if isinstance(self.steps, str | Path):
            raise UsageError("Chain takes a list of steps. For a preset or a file, use load_chain.")
        object.__setattr__(
            self, "steps", tuple(self.steps) if isinstance(self.steps, Iterable) else (self.steps,)
        )
        limits.require_at_most(len(self.steps), limits.MAX_STEPS, "steps")
        for step in self.steps:
            if not isinstance(step, Step):
                raise UsageError(
                    f"{reprlib.repr(step)} is not a step. Give instances of Step subclasses, as in "
                    "Chain([Bandlimit(), *other_chain.steps])."
                )
        object.__setattr__(self, "speech_db", checked_speech_db(self.speech_db))

    def __call__(self, audio: Audio, seed: Seed = 0, key: str | None = None) -> Audio:
        """Degrade `audio`. Draws depend on `seed` and `key` alone; with no key, on the samples.

        A seed of None, or a numpy `Generator`, gives new draws at each call.
        """
        return self.run(audio, seed, key).audio

    def run(
        self, audio: Audio, seed: Seed = 0, key: str | None = None, *, channel: int = 0
    ) -> Degraded:
        """Like calling the chain, but with the log. `channel` numbers the first audio channel."""
        outputs = [
            Degraded.of(side, *self.runner.through(Held(side), origin))
            for side, origin in _sides(audio, seed, key, channel)
        ]
        return outputs[0] if audio.samples.ndim == 1 else Degraded.joined(*outputs)

    def run_conditions(
        self,
        audio: Audio,
        conditions: Sequence[Collection[str]],
        seed: Seed = 0,
        key: str | None = None,
        *,
        channel: int = 0,
    ) -> Iterator[Degraded]:
        """The output under each set of impairments, with work that they share done once."""
        positions = [self.indices_of(condition) for condition in _listed(conditions)]
        outputs = [
            run_conditions(self.runner, side, positions, origin)
            for side, origin in _sides(audio, seed, key, channel)
        ]
        return outputs[0] if audio.samples.ndim == 1 else map(Degraded.joined, *outputs)

    def stream(
        self,
        rate_hz: int,
        seed: Seed = 0,
        key: str = "",
        *,
        speech_dbov: float | None = None,
        channels: int = 1,
        like: Audio | None = None,
    ) -> Stream:
        """The chain for audio as it comes. A step that cannot run live is refused now.

        Live speech has no level yet, so `speech_dbov` states the active level that it will have,
        by default -26. Or give a recording `like` it, and every level is taken from that.

        Without `like`, any other level that a step needs is estimated from noise shaped like
        speech, and recorded noise is levelled over 10 s in place of that recording's length. The
        log has `achieved_dbov` but no `achieved_snr_db`, since the speech is never measured.
        """
        if not isinstance(channels, Integral) or channels < 1:
            raise UsageError(f"channels must be a whole number from 1 up, not {channels!r}.")
        require_size(0, channels, rate_hz)
        self.require_live()
        sides = live_speech(int(rate_hz), channels, speech_dbov, like)
        return self._stream(sides, seed, key, 0)

    def stream_over(
        self,
        read: Callable[[], Iterable[Samples]],
        rate_hz: int,
        seed: Seed = 0,
        key: str = "",
        *,
        channels: int = 1,
        channel: int = 0,
        threads: int = 1,
    ) -> Stream:
        """The chain for a recording too long to hold, whose blocks `read` gives anew at each call.

        It is read now for each level that a step needs. Given the same blocks, the stream then
        gives exactly what `run` would.
        """
        resources = Resources(BlockThreads(threads) if threads > 1 else None)
        sides = [Reread.of_channel(read, rate_hz, number, resources) for number in range(channels)]
        return self._stream(sides, seed, key, channel)

    def _stream(self, sides: Sequence[Incoming], seed: Seed, key: str, channel: int) -> Stream:
        settled = settled_seed(seed)
        processors, log = [], Log()
        for number, side in enumerate(sides, start=channel):
            out, its_log = self.runner.through(side, (settled, str(key), number))
            processors.append(out.processor_from(side))
            log += its_log
        return Stream(processors, log, sides[0].rate_hz, sides[0].live)

    @cached_property
    def runner(self) -> Runner:
        """What runs the steps. A step that holds a chain of its own uses it."""
        return Runner(self.steps, self.speech_db)

    @cached_property
    def _impairment_of_step(self) -> tuple[str, ...]:
        """Neighbours that share a name are one impairment; a later run of it is `name-2`."""
        names: list[str] = []
        runs: Counter[str] = Counter()
        for index, step in enumerate(self.steps):
            if index == 0 or step.label != self.steps[index - 1].label:
                runs[step.label] += 1
            names.append(
                step.label if runs[step.label] == 1 else f"{step.label}-{runs[step.label]}"
            )
        return tuple(names)

    @cached_property
    def impairments(self) -> tuple[str, ...]:
        """The names that a study turns on and off. Neighbouring steps of one name count as one."""
        return tuple(dict.fromkeys(self._impairment_of_step))

    def indices_of(self, impairments: Collection[str]) -> list[int]:
        """The positions of the steps that make up these impairments."""
        impairments = _listed(impairments)
        for name in impairments:
            if name not in self.impairments:
                raise unknown("impairment", name, self.impairments)
        return [index for index, name in enumerate(self._impairment_of_step) if name in impairments]

    def passband_hz(self, impairments: Collection[str] | None = None) -> Band | None:
        """The band that these impairments, by default all, leave; None if they limit nothing."""
        chosen = self.indices_of(self.impairments if impairments is None else impairments)
        return common_band(
            [step.passband_hz() for at in chosen for step in self.steps[at].variants()]
        )

    def check(self) -> None:
        """Raise now if any step lacks a file or a package that it needs."""
        self._ask_each(lambda step: step.check())

    def require_live(self) -> None:
        """Raise if any step cannot run on audio as it comes."""
        self._ask_each(lambda step: step.require_live())

    def _ask_each(self, question: Callable[[Step], None]) -> None:
        for number, step in enumerate(self.steps, start=1):
            with concerning(f"step {number}: {step.label}"):
                for variant in step.variants():
                    question(variant)

    def unlevelled(self) -> "Chain":
        """The chain as calibration signals meet it: at the level that they have."""
        return replace(self, speech_db=None)

    def needs_key(self) -> bool:
        """Whether a step looks utterances up by their place in a corpus."""
        return any(variant.needs_key() for step in self.steps for variant in step.variants())

    def files(self) -> list[Path]:
        """The files and folders that the steps read."""
        return fields.found_in(tuple(self.steps), Path)

    def fingerprint(self) -> str:
        """Changes with the steps and their code, the speaking level, and any file that is read."""
        return fingerprint(self.steps, self.speech_db)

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


def _sides(audio: Audio, seed: Seed, key: str | None, channel: int) -> list[tuple[Audio, Origin]]:
    """Each channel, with what keys its draws."""
    require_finite(require_audio(audio))
    if not isinstance(channel, int | Integral):
        raise UsageError(f"channel must be a whole number, not {channel!r}.")
    settled = settled_seed(seed)
    key = key_of_samples(audio.samples) if key is None else str(key)
    return [(side, (settled, key, at)) for at, side in enumerate(audio.channels(), start=channel)]


def _listed(given: Any) -> list[Any]:
    """One name stands for a list of one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def key_of_samples(samples: Samples) -> str:
    """The key of audio that has no name: a hash of its first `KEYED_SAMPLES`."""
    return key_of_blocks([samples])


def key_of_blocks(blocks: Iterable[Samples]) -> str:
    digest, left = xxhash.xxh3_128(), KEYED_SAMPLES
    for block in blocks:
        digest.update(block.reshape(-1)[:left].data)
        if (left := left - block.size) <= 0:
            break
    return digest.hexdigest()


def key_of_path(file: Path) -> str:
    """The key of a file outside a corpus, for steps that need one: enough to tell its speaker."""
    return key_of("/".join(file.resolve().parts[1:][-3:]))


def checked_speech_db(level: object) -> float | None:
    if level is None:
        return None
    with suppress(ValueError, OverflowError):
        if isinstance(level, Real | str) and 20 <= float(level) <= 130:
            return float(level)
    raise UsageError(
        f"speech_db must be a level in dB SPL from 20 to 130, such as 88, not {level!r}."
    )
