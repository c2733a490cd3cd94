"""One session of `live`, from opening the stream to closing the recordings."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import BinaryIO

import numpy as np

from handsetlab.audio import wav
from handsetlab.audio.encodings import Storage, encode
from handsetlab.audio.levels import active_level_dbov, measured_snr_db, to_db
from handsetlab.audio.processors import NO_SAMPLES, joined
from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.steps.resample import Resample
from handsetlab.degrade.stream import Stream
from handsetlab.measure.card.portaudio import Watchdog, streaming
from handsetlab.measure.card.soundcard import SoundCard
from handsetlab.measure.live.relay import Relay, Volume
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.folders import Folder, hold
from handsetlab.runtime.progress import Say, silently
from handsetlab.runtime.writing import StrPath, writing_to

SPEECH_DBOV, VOLUME_DB, BUFFER_MS = -26.0, -6.0, 30.0
_VOLUME_LIMITS_DB = (-60, 20)
_TICK_S = 0.1
# A driver that claims more than both sides' longest buffers is wrong.
_LONGEST_CLAIM_S = 5.0
# The speaking level is judged on stretches of this length that plainly hold speech. A talker moves
# by a few decibels from one to the next, so only more is worth a word.
_JUDGED_S, _SPEECH_SNR_DB, _LEVEL_SLACK_DB = 5.0, 15.0, 6.0
# Under one step of 16 bits, which any live microphone passes.
_SILENT_DBOV = -100.0
SIDES = ("clean", "degraded")
# Under the 4 GB at which a WAV header has to grow, by more than a moment's audio.
MAX_FRAMES = 1_000_000_000
# Floats, since a chain's output may pass full scale.
_STORAGE = Storage("wav", "float")


@dataclass(frozen=True)
class LiveStatus:
    """How a session of `live` stands."""

    duration_s: float
    """How long it has run."""
    input_peak_dbov: float
    """The input's peak in the last moment."""
    output_peak_dbov: float
    """The output's peak in the last moment."""
    chain_latency_s: float
    """The chain's latency, which is exact."""
    card_latency_s: float
    """What the driver claims, or two of its blocks if that cannot be true."""
    dropouts: int
    """How many blocks the driver lost samples in. A chain's own lost packets do not count."""
    volume_db: float
    """The gain into the headphones, after any cuts for feedback."""
    recordings: tuple[Path, ...]
    """The clean and the degraded file, if they are kept."""


@checked
def run_live(
    chain: ChainLike,
    card: SoundCard,
    *,
    seconds: float | None = None,
    record: StrPath | None = None,
    speech_dbov: float = SPEECH_DBOV,
    volume_db: float = VOLUME_DB,
    both_ears: bool = True,
    seed: int = 0,
    stop: threading.Event | None = None,
    say: Say = silently,
    show: Callable[[LiveStatus], object] | None = None,
) -> LiveStatus:
    """Play a card's input through a chain on its output, until `seconds`, `stop` or Ctrl-C.

    `speech_dbov` states the active level at which the input will speak. `both_ears` plays on the
    card's output channel and the next. `say` gets warnings, and `show` the status ten times a
    second.

    The sound fades in over two seconds. If the input stays loud and level for 0.4 s, the output is
    muted for as long. An input that falls with it was feedback, and the volume is cut by 10 dB.

    `record` is a folder for both sides, as float WAV, in step and without the volume or the fade.
    They are written as they come, so a kill loses only the last moment.
    """
    if seconds is not None and not seconds > 0:
        raise UsageError(f"--seconds {seconds:g}: give a time above 0.")
    if not _VOLUME_LIMITS_DB[0] <= volume_db <= _VOLUME_LIMITS_DB[1]:
        low_db, high_db = _VOLUME_LIMITS_DB
        raise UsageError(f"--volume-db {volume_db:g}: choose from {low_db} to {high_db}.")
    loaded, rate_hz = load_chain(chain), card.rate_hz
    stream, volume = _opened(loaded, rate_hz, seed, speech_dbov), Volume(volume_db, rate_hz)
    last_output = min(card.output_channel + both_ears, card.output.outputs)
    sinks = slice(card.output_channel - 1, last_output)
    relay = Relay(stream, volume, card.input_channel - 1, sinks)
    with ExitStack() as stack:
        paths = [] if record is None else next_paths(stack.enter_context(hold(record, "live")))
        keep = stack.enter_context(recording(paths, rate_hz)) if paths else lambda *blocks: None
        longest_s = min(seconds or math.inf, MAX_FRAMES / rate_hz if paths else math.inf)
        watcher = _Watcher(relay, volume, stream, speech_dbov, tuple(paths), keep, say)
        stack.callback(watcher.finish)
        say(
            f"{card.input} through {loaded.name} to {card.output}, as a simulation. Wear "
            "headphones: a loudspeaker feeds back into the microphone. The sound fades in, and "
            "Ctrl-C stops it."
        )
        sides = replace(card, output_channel=last_output).sides
        buffer_ms = card.buffer_ms or BUFFER_MS
        with suppress(KeyboardInterrupt), streaming(sides, rate_hz, buffer_ms, relay) as claimed_s:
            watcher.claimed_s, watchdog = claimed_s, Watchdog()
            while relay.frames < longest_s * rate_hz and not (stop and stop.is_set()):
                time.sleep(_TICK_S)
                status = watcher.catch_up()
                if relay.error:
                    raise relay.error
                watchdog.check(relay.frames)
                if show:
                    show(status)
            if paths and relay.frames >= MAX_FRAMES:
                say("The recordings have reached the size limit of WAV. Run again for more.")
        return watcher.catch_up()


def _opened(chain: Chain, rate_hz: int, seed: int, speech_dbov: float) -> Stream:
    """The chain from the card's rate to the card's rate, with its first, slow calls behind it."""
    trial = chain.stream(rate_hz, seed, "live", speech_dbov=speech_dbov)
    if trial.out_rate_hz != rate_hz:
        back = replace(chain, steps=[*chain.steps, Resample(rate_hz=rate_hz, name="playback")])
        return _opened(back, rate_hz, seed, speech_dbov)
    for _ in range(12):
        trial.process(np.zeros(rate_hz // 50, np.float32))
    return chain.stream(rate_hz, seed, "live", speech_dbov=speech_dbov)


class _Watcher:
    """All that is too slow for the callback: recording, metering and advice."""

    def __init__(
        self,
        relay: Relay,
        volume: Volume,
        stream: Stream,
        speech_dbov: float,
        paths: tuple[Path, ...],
        keep: Callable[[Samples, Samples], None],
        say: Say,
    ) -> None:
        self._relay, self._volume, self._stream, self._paths = relay, volume, stream, paths
        self._speech_dbov, self._keep, self._say = speech_dbov, keep, say
        self._unjudged: deque[Samples] = deque()
        self._said: set[str] = set()
        self._howls = 0
        self.claimed_s = 0.0

    def catch_up(self) -> LiveStatus:
        relay, rate_hz = self._relay, self._stream.rate_hz
        blocks = [relay.passed.popleft() for _ in range(len(relay.passed))]
        heard, degraded = (joined([pair[side] for pair in blocks]) for side in (0, 1))
        self._keep(heard, degraded)
        self._advise(heard)
        least_s = 2 * relay.block_frames / rate_hz
        return LiveStatus(
            relay.frames / rate_hz,
            _peak_dbov(heard),
            _peak_dbov(degraded),
            self._stream.latency_s,
            self.claimed_s if least_s < self.claimed_s < _LONGEST_CLAIM_S else least_s,
            relay.dropouts,
            self._volume.target_db,
            self._paths,
        )

    def finish(self) -> None:
        """Keep what is still in the chain, however the session has ended."""
        self.catch_up()
        if not self._relay.error:
            self._keep(NO_SAMPLES, self._stream.flush())

    def _advise(self, heard: Samples) -> None:
        if self._volume.howls > self._howls:
            self._howls = self._volume.howls
            self._say(
                f"Feedback: the microphone hears the output. The volume is now "
                f"{self._volume.target_db:.0f} dB. Use headphones."
            )
        # One or two may be an accident.
        if self._relay.dropouts >= 3:
            self._once("dropouts", "The card is losing samples. Try a larger --buffer-ms.")
        if _peak_dbov(heard) > -0.1:
            self._once("clipping", "The input clips. Turn the microphone's gain down.")
        self._unjudged.append(heard)
        if sum(map(len, self._unjudged)) >= _JUDGED_S * self._stream.rate_hz:
            self._judge_level(Audio(joined(list(self._unjudged)), self._stream.rate_hz))
            self._unjudged.clear()

    def _judge_level(self, heard: Audio) -> None:
        if _peak_dbov(heard.samples) < _SILENT_DBOV:
            self._once(
                "silence",
                "The input is silent. Check --input-channel, and on macOS let the terminal use the "
                "microphone.",
            )
        elif measured_snr_db(heard) > _SPEECH_SNR_DB:
            level_dbov = active_level_dbov(heard)
            if level_dbov is not None and abs(level_dbov - self._speech_dbov) > _LEVEL_SLACK_DB:
                self._once(
                    "level",
                    f"You speak at {level_dbov:.0f} dBov, but the chain's noise and distortion are "
                    f"set for {self._speech_dbov:g}. Change the microphone's gain, or run again "
                    f"with --speech-dbov {level_dbov:.0f}.",
                )

    def _once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._say(message)


def _peak_dbov(samples: Samples) -> float:
    return to_db(float(np.abs(samples).max(initial=0)) ** 2)


def next_paths(held: Folder) -> list[Path]:
    """`clean/take-N.wav` and `degraded/take-N.wav`, for the first N that is free."""
    pairs = ([held.path / side / f"take-{number}.wav" for side in SIDES] for number in count(1))
    return next(pair for pair in pairs if not any(map(os.path.lexists, pair)))


@contextmanager
def recording(paths: list[Path], rate_hz: int) -> Iterator[Callable[[Samples, Samples], None]]:
    """A function that adds to both files. Each is whole after every call, despite a kill."""
    frames = dict.fromkeys(paths, 0)
    files: dict[Path, BinaryIO] = {}

    def header(length: int) -> bytes:
        return wav.make_header(_STORAGE, rate_hz, 1, length)

    def add(*blocks: Samples) -> None:
        for path, block in zip(paths, blocks, strict=True):
            if len(block):
                with writing_to(path):
                    if path not in files:
                        path.parent.mkdir(exist_ok=True)
                        files[path] = stack.enter_context(path.open("xb"))
                    file = files[path]
                    file.seek(len(header(0)) + block.itemsize * frames[path])
                    file.write(encode(block, _STORAGE))
                    frames[path] += len(block)
                    file.seek(0)
                    file.write(header(frames[path]))
                    file.flush()

    with ExitStack() as stack:
        yield add
