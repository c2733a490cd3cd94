"""Which of PortAudio's devices a user means.

Windows lists a card again for each host (MME, DirectSound, WASAPI and more), with its input and
its output as separate devices. macOS may split a card too. A stream needs both from one host.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from handsetlab.runtime.errors import UsageError

Direction = Literal["input", "output"]
Wanted = str | int

# Best first. WASAPI has the least in its path of those that share a card; WDM-KS and ASIO seize it.
_HOSTS = ("core audio", "alsa", "jack", "wasapi", "directsound", "mme", "wdm-ks", "asio")
# MME cuts every name to this.
_MME_NAME_LENGTH = 31
# What a system may change when a card is plugged in again: ALSA's number, and Windows's "2- ".
_SOCKET = re.compile(r"(?<=\(hw:)\d+|(?:(?<=\()|^)\d+ ?- ")
_ROLE = re.compile(r"\b(microphone|mic|speakers?|headphones?|input|output|capture|playback)\b")


@dataclass(frozen=True)
class Device:
    """A sound card, or one side of one, as PortAudio lists it."""

    index: int
    """Its number in `handsetlab devices`."""
    name: str
    """Its name there."""
    host: str
    """The system through which it is reached. Of several, we take the first of Core Audio, ALSA,
    JACK, WASAPI, DirectSound, MME, WDM-KS and ASIO in which both sides accept one rate."""
    inputs: int
    """How many channels it records."""
    outputs: int
    """How many channels it plays."""
    rate_hz: int
    """Its default sample rate."""

    def __str__(self) -> str:
        return f"{self.name} ({self.host})"

    def channels(self, direction: Direction) -> int:
        """How many channels it has in this direction."""
        return self.inputs if direction == "input" else self.outputs

    def to_open(self, direction: Direction, channel: int) -> int:
        """How many channels reach this one. Drivers may mix or copy both into a lone channel, and
        WASAPI may refuse any count but the device's own."""
        available = self.channels(direction)
        return available if "WASAPI" in self.host else min(available, max(2, channel))

    @property
    def card(self) -> str:
        """The name less its role: "usb audio" for "Speakers (USB Audio)" on Windows."""
        name = self.name.lower()
        if "(" in name and (self.host == "MME" or self.host.startswith("Windows")):
            return name.partition("(")[2].removesuffix(")").strip()
        return " ".join(_ROLE.sub(" ", name).split())

    def shares_card_with(self, other: "Device") -> bool:
        """Whether the two are sides of one card, in one host."""
        cut = any(len(entry.name) >= _MME_NAME_LENGTH for entry in (self, other))
        length = min(len(self.card), len(other.card)) if cut and self.host == "MME" else None
        return self.host == other.host and self.card[:length] == other.card[:length]


def is_same_device(described: str, other: str) -> bool:
    """Whether two texts name one device, though it may have been plugged in elsewhere since."""
    (name, host), (other_name, other_host) = (
        _SOCKET.sub("", text).rpartition(" (")[::2] for text in (described, other)
    )
    if host.startswith("MME") and len(longer := max(name, other_name, key=len)) > 20:
        # MME cuts names short, so a number in front takes letters off the end.
        return host == other_host and longer.startswith(min(name, other_name, key=len))
    return (name, host) == (other_name, other_host)


def named(devices: Sequence[Device], wanted: Wanted) -> list[Device]:
    """The devices with this number, or else this name, or else all these words in name and host."""
    text = " ".join(str(wanted).lower().split())
    if text.isdecimal():
        return [device for device in devices if device.index == int(text)]
    # WASAPI offers each output again as an input, which hears nothing from outside.
    real = [
        entry for entry in devices if "[loopback]" not in entry.name.lower() or "loopback" in text
    ]
    spelt = {device: " ".join(str(device).lower().split()) for device in real if text}
    return (
        [entry for entry in spelt if text in (" ".join(entry.name.lower().split()), spelt[entry])]
        or [entry for entry in spelt if text in entry.name.lower()]
        or [entry for entry in spelt if all(word in spelt[entry] for word in text.split())]
    )


def inputs_for(devices: Sequence[Device], wanted: Wanted) -> list[Device]:
    """The input that is meant, once for each host that has it, with the best host first."""
    found = _side(devices, wanted, "input")
    return [_only(in_host, wanted, "input") for in_host in _unambiguous(_by_host(found))]


def pairs_for(
    devices: Sequence[Device], source: Wanted, sink: Wanted
) -> list[tuple[Device, Device]]:
    """The input and output that are meant, once for each host that has both, the best first."""
    inputs, outputs = _side(devices, source, "input"), _side(devices, sink, "output")
    hosts = _by_host([entry for entry in inputs if any(entry.host == out.host for out in outputs)])
    if not hosts:
        raise UsageError(
            f"{inputs[0]} and {outputs[0]} cannot run together. Choose two devices of one host, as "
            "`handsetlab devices` lists them."
        )
    pairs: list[tuple[Device, Device]] = []
    for in_host in _unambiguous(hosts):
        heard = _only(in_host, source, "input")
        played = [entry for entry in outputs if entry.host == heard.host]
        if source == sink:
            played = [entry for entry in played if entry.shares_card_with(heard)] or played
        if not pairs or len(played) == 1:
            pairs.append((heard, _only(played, sink, "output")))
    return pairs


def require_channel(device: Device, direction: Direction, channel: int) -> None:
    if not 1 <= channel <= device.channels(direction):
        raise UsageError(
            f"--{direction}-channel {channel}: {device} has {direction} channels 1 to "
            f"{device.channels(direction)}."
        )


def _side(devices: Sequence[Device], wanted: Wanted, direction: Direction) -> list[Device]:
    """Those named that work in this direction; failing that, the other side of the same card."""
    able = [device for device in devices if device.channels(direction)]
    if found := named(able, wanted):
        return found
    others = named(devices, wanted)
    sides = [entry for entry in able if "[Loopback]" not in entry.name]
    if found := [entry for entry in sides if any(map(entry.shares_card_with, others))]:
        return found
    raise UsageError(
        f"no {direction} device matches '{wanted}'. Give --{direction}-device a number or a name "
        f"from: {_listed(able) or 'none'}."
    )


def _by_host(devices: Sequence[Device]) -> list[list[Device]]:
    def rank(host: str) -> int:
        return next((at for at, name in enumerate(_HOSTS) if name in host.lower()), len(_HOSTS))

    hosts = sorted(dict.fromkeys(device.host for device in devices), key=rank)
    return [[device for device in devices if device.host == host] for host in hosts]


def _unambiguous(hosts: list[list[Device]]) -> list[list[Device]]:
    """The best host, which has to be clear, and those others that are."""
    return [hosts[0], *(found for found in hosts[1:] if len(found) == 1)]


def _only(found: Sequence[Device], wanted: Wanted, direction: Direction) -> Device:
    if len(found) > 1:
        raise UsageError(
            f"several {direction} devices match '{wanted}'. Give --{direction}-device a number or "
            f"a name from: {_listed(found)}."
        )
    return found[0]


def _listed(devices: Sequence[Device]) -> str:
    return "; ".join(f"{device.index}: {device}" for device in devices)
