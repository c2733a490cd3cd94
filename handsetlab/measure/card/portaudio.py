"""PortAudio, through sounddevice: every call on one thread, and with a deadline.

On Windows, PortAudio sets up COM only for the thread that started it. And when a card is unplugged
or a sound server dies, its calls may never return, so that thread cannot be the caller's.
"""

import atexit
import importlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, Literal, TypeVar

from handsetlab.measure.card.devices import Device, Direction, is_same_device, require_channel
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, UsageError

T = TypeVar("T")
Side = tuple[Device, Direction, int]
"""A device, and the direction and the channel that are used."""

# Three of the longest buffers.
PATIENCE_S = 6.0
# Python cannot fill a shorter buffer in time, and a longer one would hide a card that has stopped.
BUFFER_LIMITS_MS = (1, 2000)
# After one of its clients is killed, a JACK server may take 20 s to admit the next.
_START_UP_S = 30.0
_AFTER_STOPPING_S = 0.1
_USUAL_RATES_HZ = (48_000, 44_100, 96_000, 32_000, 16_000, 8_000)


class CardLostError(HandsetlabError):
    """PortAudio has failed or stopped answering."""


class _PortAudio:
    """The thread that makes every call, and what is known of PortAudio's state."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self.is_started = self.has_failed = False
        self.running = 0
        # PortAudio may still call into a stream that could not be closed, so it is never collected.
        self.unclosed: list[object] = []
        threading.Thread(target=self._serve, name="PortAudio", daemon=True).start()
        atexit.register(self._shut_down, os.getpid())

    def call(self, function: Callable[[], T], seconds: float = PATIENCE_S) -> T:
        outcome: Future[T] = Future()
        self._calls.put((function, outcome))
        try:
            return outcome.result(seconds)
        except TimeoutError:
            outcome.cancel()
            raise self.lost("does not answer") from None
        except Exception as error:
            # By name, since the class is out of reach when the import itself has failed.
            if type(error).__name__ != "PortAudioError":
                raise
            raise self.lost(f"failed ({error.args[0]})") from None

    def lost(self, cause: str) -> CardLostError:
        self.has_failed = True
        return CardLostError(
            f"the sound card {cause}. Check its cable and its sound server, and that no other "
            "program holds it; then run again."
        )

    def module(self, *, rescan: bool = False) -> Any:
        """sounddevice. It reads the list of devices only as it starts, so `rescan` restarts it."""
        restart = (rescan or self.has_failed) and self.is_started and not self.running
        # Starting sends standard error nowhere meanwhile, and for good if PortAudio hangs.
        stderr = os.dup(2)
        try:
            return self.call(partial(self._start, restart), _START_UP_S)
        except (OSError, ImportError):
            raise HandsetlabError(
                "the sound card needs the PortAudio library, which was not found. Install it with "
                "`apt install libportaudio2`, `dnf install portaudio` or `conda install portaudio`."
            ) from None
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)

    def _start(self, restart: bool) -> Any:
        try:
            sd = importlib.import_module("sounddevice")
        finally:
            # Its own handler would stop PortAudio from the main thread, and hang after a failure.
            if handler := getattr(sys.modules.get("sounddevice"), "_exit_handler", None):
                atexit.unregister(handler)
        # sounddevice has no public way to do this.
        if restart and hasattr(sd, "_terminate"):
            sd._terminate()
            sd._initialize()
        self.is_started, self.has_failed = True, self.has_failed and not restart
        return sd

    def _serve(self) -> None:
        while True:
            function, outcome = self._calls.get()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(function())
                except Exception as error:
                    outcome.set_exception(error)

    def _shut_down(self, owner: int) -> None:
        handler = getattr(sys.modules.get("sounddevice"), "_exit_handler", None)
        if handler and owner == os.getpid() and not self.has_failed:
            with suppress(CardLostError):
                self.call(handler)


@cache
def _of_process(pid: int) -> _PortAudio:
    return _PortAudio()


def _portaudio() -> _PortAudio:
    """A forked process has none of its parent's threads, and so gets one of its own."""
    return _of_process(os.getpid())


@checked
def list_devices(*, rescan: bool = False) -> list[Device]:
    """The sound cards that PortAudio saw when it started; with `rescan`, those there now."""
    sd = _portaudio().module(rescan=rescan)

    def listed() -> list[Device]:
        return [
            Device(
                index,
                entry["name"],
                sd.query_hostapis(entry["hostapi"])["name"],
                entry["max_input_channels"],
                entry["max_output_channels"],
                round(entry["default_samplerate"]),
            )
            for index, entry in enumerate(sd.query_devices())
        ]

    if devices := _portaudio().call(listed):
        return devices
    raise HandsetlabError(
        "no sound card was found. Plug one in or start its sound server, and run again."
    )


def found_among_devices(choose: Callable[[Sequence[Device]], T]) -> T:
    """What `choose` makes of the devices. If it fails on an old list, it is given a new one."""
    if _portaudio().is_started:
        with suppress(HandsetlabError):
            return choose(list_devices())
    return choose(list_devices(rescan=True))


def default_device(direction: Direction) -> int:
    """The number of the device that the system records from, or plays on."""
    list_devices()
    sd = _portaudio().module()
    index = _portaudio().call(lambda: sd.default.device[direction == "output"])
    if not isinstance(index, int) or index < 0:
        raise UsageError(f"the system has no default {direction}. Give --{direction}-device.")
    return index


def first_that_works(
    choices: Sequence[Sequence[Side]], wanted_hz: int | None
) -> tuple[list[Device], int]:
    """The first set of devices that all take one rate, and that rate. Their own comes first."""
    sd = _portaudio().module()

    def takes(sides: Sequence[Side], rate_hz: int) -> bool:
        try:
            for device, direction, channel in sides:
                channels = device.to_open(direction, channel)
                check = getattr(sd, f"check_{direction}_settings")
                check(device=device.index, channels=channels, dtype="float32", samplerate=rate_hz)
        except sd.PortAudioError:
            return False
        return True

    # One host may offer more of a card's channels than another.
    able = [sides for sides in choices if all(1 <= c <= d.channels(way) for d, way, c in sides)]
    for side in () if able else choices[0]:
        require_channel(*side)
    for sides in able:
        usual = dict.fromkeys([*(device.rate_hz for device, _, _ in sides), *_USUAL_RATES_HZ])
        for rate_hz in [wanted_hz] if wanted_hz else usual:
            if _portaudio().call(partial(takes, sides, rate_hz)):
                return [device for device, _, _ in sides], rate_hz
    names = " and ".join(dict.fromkeys(str(device) for device, _, _ in able[0]))
    if wanted_hz:
        raise UsageError(f"{names}: {wanted_hz} Hz is refused. Leave out --card-rate-hz.")
    raise HandsetlabError(
        f"{names}: no usual sample rate works. Close other programs that use the card, and set "
        "its input and output to one rate."
    )


def require_buffer(buffer_ms: float | None) -> None:
    low_ms, high_ms = BUFFER_LIMITS_MS
    if buffer_ms is not None and not low_ms <= buffer_ms <= high_ms:
        raise UsageError(f"--buffer-ms {buffer_ms:g}: choose from {low_ms} to {high_ms}.")


@contextmanager
def streaming(
    sides: Sequence[Side], rate_hz: int, buffer_ms: float | None, callback: Callable[..., None]
) -> Iterator[float]:
    """Run a float32 callback stream on an input, and on any output. It stops on leaving.

    It gives the latency that the driver claims, in seconds, which may be far from true.
    """
    portaudio = _portaudio()
    indices = found_among_devices(lambda devices: [_index_now(devices, *side) for side in sides])
    channels = [device.to_open(direction, channel) for device, direction, channel in sides]
    kind: Literal["Stream", "InputStream"] = "Stream" if len(sides) == 2 else "InputStream"
    opening = partial(
        getattr(portaudio.module(), kind),
        device=tuple(indices) if len(sides) == 2 else indices[0],
        channels=tuple(channels) if len(sides) == 2 else channels[0],
        samplerate=rate_hz,
        dtype="float32",
        latency="high" if buffer_ms is None else buffer_ms / 1000,
        callback=callback,
    )
    stream = portaudio.call(opening)
    portaudio.unclosed.append(stream)
    portaudio.running += 1
    try:
        portaudio.call(stream.start)
        claimed_s = portaudio.call(lambda: getattr(stream, "latency", 0.0))
        yield sum(claimed_s) if isinstance(claimed_s, tuple) else claimed_s
    finally:
        portaudio.running -= 1
        if not portaudio.has_failed:
            # Stopping sends libjack's own thread through the list of ports, and closing frees that
            # list with no lock. Doing both at once can crash, so the first is given time to end.
            portaudio.call(stream.abort)
            time.sleep(_AFTER_STOPPING_S)
            portaudio.call(stream.close)
            portaudio.unclosed.remove(stream)


def _index_now(devices: Sequence[Device], device: Device, direction: Direction, _: int) -> int:
    """Numbers change when cards come and go, and the old one may now be a loudspeaker's."""
    if device in devices:
        return device.index
    same = [
        entry
        for entry in devices
        if entry.channels(direction) and is_same_device(str(entry), str(device))
    ]
    if len(same) != 1:
        raise HandsetlabError(f"{device} is no longer there. Plug it in, and run again.")
    return same[0].index


class Watchdog:
    """Raises once a stream's count of frames has stood still for too long."""

    def __init__(self) -> None:
        self._frames, self._moved_at = 0, time.monotonic()

    def check(self, frames: int) -> None:
        if frames != self._frames:
            self._frames, self._moved_at = frames, time.monotonic()
        elif time.monotonic() - self._moved_at > PATIENCE_S:
            raise _portaudio().lost("stopped")
