"""PortAudio's devices and streams, through sounddevice, with a deadline on every call.

When a card is unplugged or a sound server dies, PortAudio's calls may never return.
"""

import atexit
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

from handsetlab.runtime.errors import HandsetlabError, UsageError

T = TypeVar("T")
Direction = Literal["input", "output"]

PATIENCE_S = 6.0
# After one of its clients is killed, a JACK server may take 20 s to admit the next.
_START_UP_S = 30.0
_AFTER_STOPPING_S = 0.1
_USUAL_RATES_HZ = (48_000, 44_100, 96_000, 32_000, 16_000, 8_000)
# PortAudio may still call into a stream that could not be closed, so it must not be collected.
_open_streams: list[object] = []


class CardLostError(HandsetlabError):
    """PortAudio has failed or stopped answering, and is not to be called again."""


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    host: str
    inputs: int
    outputs: int
    rate_hz: int

    def __str__(self) -> str:
        return f"{self.name} ({self.host})"

    def channels(self, direction: Direction) -> int:
        return self.inputs if direction == "input" else self.outputs

    def to_open(self, direction: Direction, channel: int) -> int:
        """How many channels reach this one. Drivers may mix or copy both into a lone channel."""
        return min(self.channels(direction), max(2, channel))


def sounddevice() -> Any:
    """The module, which starts PortAudio and reads the list of devices when first imported."""
    # Its import sends standard error nowhere meanwhile, and for good if PortAudio hangs.
    stderr = os.dup(2)
    try:
        return _in_time(lambda: importlib.import_module("sounddevice"), _START_UP_S)
    except (OSError, ImportError):
        raise HandsetlabError(
            "the sound card needs the PortAudio library, which was not found. Install it with "
            "`apt install libportaudio2`, `dnf install portaudio` or `conda install portaudio`."
        ) from None
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def list_devices() -> list[Device]:
    """The sound cards that PortAudio saw when it started."""
    sd = sounddevice()
    devices = [
        Device(
            index,
            each["name"],
            sd.query_hostapis(each["hostapi"])["name"],
            each["max_input_channels"],
            each["max_output_channels"],
            round(each["default_samplerate"]),
        )
        for index, each in enumerate(sd.query_devices())
    ]
    if not devices:
        raise HandsetlabError(
            "no sound card was found. Plug one in or start its sound server, and run again."
        )
    return devices


def find_device(wanted: str | int, direction: Direction, channel: int) -> Device:
    """The device with this number, this name, or else all these words in its name and host."""
    able = [device for device in list_devices() if device.channels(direction)]
    text = str(wanted).strip().lower()
    if text.isdecimal():
        found = [device for device in able if device.index == int(text)]
    else:
        found = [device for device in able if text in (device.name.lower(), str(device).lower())]
        found = found or [d for d in able if all(word in str(d).lower() for word in text.split())]
    if len(found) != 1 or not text:
        cause = f"several {direction} devices match" if found else f"no {direction} device matches"
        choices = "; ".join(f"{device.index}: {device}" for device in found or able) or "none"
        raise UsageError(f"{cause} '{wanted}'. Give a number or a name from: {choices}.")
    if not 1 <= channel <= found[0].channels(direction):
        raise UsageError(
            f"--{direction}-channel {channel}: {found[0]} has {direction} channels 1 to "
            f"{found[0].channels(direction)}."
        )
    return found[0]


def common_rate(sides: Sequence[tuple[Device, Direction, int]], wanted_hz: int | None) -> int:
    """A rate that every device takes on that channel; their own comes first."""
    sd = sounddevice()

    def takes(rate_hz: int) -> bool:
        try:
            for device, direction, channel in sides:
                channels = device.to_open(direction, channel)
                check = getattr(sd, f"check_{direction}_settings")
                check(device=device.index, channels=channels, dtype="float32", samplerate=rate_hz)
        except sd.PortAudioError:
            return False
        return True

    usual = dict.fromkeys([*(device.rate_hz for device, _, _ in sides), *_USUAL_RATES_HZ])
    for rate_hz in [wanted_hz] if wanted_hz else usual:
        if _in_time(partial(takes, rate_hz)):
            return rate_hz
    names = " and ".join(dict.fromkeys(str(device) for device, _, _ in sides))
    if wanted_hz:
        raise UsageError(f"{names}: {wanted_hz} Hz is refused. Leave out --card-rate-hz.")
    raise HandsetlabError(
        f"{names}: no usual sample rate works. Close other programs that use the card, and set "
        "its input and output to one rate."
    )


@contextmanager
def streaming(kind: Literal["Stream", "InputStream"], **settings: Any) -> Iterator[None]:
    """Run a float32 callback stream. It stops on leaving, also on Ctrl-C."""
    sd = sounddevice()
    stream = _in_time(lambda: getattr(sd, kind)(dtype="float32", latency="high", **settings))
    _open_streams.append(stream)
    lost = False
    try:
        _in_time(stream.start)
        yield
    except CardLostError:
        lost = True
        raise
    finally:
        if not lost:
            # Stopping sends libjack's own thread through the list of ports, and closing frees that
            # list with no lock. Doing both at once can crash, so the first is given time to end.
            _in_time(stream.abort)
            time.sleep(_AFTER_STOPPING_S)
            _in_time(stream.close)
            _open_streams.remove(stream)


class Watchdog:
    """Raises once a stream's count of frames has stood still for too long."""

    def __init__(self) -> None:
        self._frames, self._moved_at = 0, time.monotonic()

    def check(self, frames: int) -> None:
        if frames != self._frames:
            self._frames, self._moved_at = frames, time.monotonic()
        elif time.monotonic() - self._moved_at > PATIENCE_S:
            raise _lost("stopped")


def _in_time(call: Callable[[], T], seconds: float = PATIENCE_S) -> T:
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        raise _lost("does not answer") from None
    except Exception as error:
        # By name, since the class is out of reach when the import itself has failed.
        if type(error).__name__ != "PortAudioError":
            raise
        raise _lost(f"failed ({error.args[0]})") from None


def _lost(cause: str) -> CardLostError:
    # sounddevice would shut PortAudio down at exit, and hang there.
    if shut_down := getattr(sys.modules.get("sounddevice"), "_exit_handler", None):
        atexit.unregister(shut_down)
    return CardLostError(
        f"the sound card {cause}. Check its cable and its sound server, and that no other program "
        "holds it; then run again."
    )
