"""A stand-in for sounddevice, whose devices are listed as on Windows, macOS or Linux.

The lists and refusals follow PortAudio's source, and are not taken from real machines. Each card's
output is wired to its own input.
"""

import threading
import time
from types import SimpleNamespace

import numpy as np

MME, DIRECT, WASAPI, KERNEL = "MME", "Windows DirectSound", "Windows WASAPI", "Windows WDM-KS"


def windows(number="", wasapi_output_hz=48000):
    """Rows of name, host, inputs, outputs, rate and card."""
    usb = f"{number}USB Audio CODEC Pro"
    ends = [
        ("Microphone Array (Realtek(R) Audio)", 2, 0, "onboard"),
        (f"Microphone ({usb})", 4, 0, "usb"),
        ("Speakers (Realtek(R) Audio)", 0, 2, "onboard"),
        ("Headphones (Realtek(R) Audio)", 0, 2, "onboard"),
        (f"Speakers ({usb})", 0, 4, "usb"),
    ]
    return [
        ("Microsoft Sound Mapper - Input", MME, 2, 0, 44100, "onboard"),
        ("Microsoft Sound Mapper - Output", MME, 0, 2, 44100, "onboard"),
        *((name[:31], MME, ins, outs, 44100, card) for name, ins, outs, card in ends),
        *((name, DIRECT, ins, outs, 44100, card) for name, ins, outs, card in ends),
        *(
            (name, WASAPI, ins, outs, wasapi_output_hz if outs else 48000, card)
            for name, ins, outs, card in ends
        ),
        (f"Speakers ({usb}) [Loopback]", WASAPI, 4, 0, 48000, "loopback"),
        ("Microphone (USB Audio CODEC Pro)", KERNEL, 2, 0, 44100, "usb"),
        ("Speakers (USB Audio CODEC Pro)", KERNEL, 0, 2, 44100, "usb"),
    ]


MACOS = [
    ("USB Audio CODEC ", "Core Audio", 0, 2, 48000, "usb"),
    ("USB Audio CODEC ", "Core Audio", 2, 0, 48000, "usb"),
    ("MacBook Pro Microphone", "Core Audio", 1, 0, 48000, "onboard"),
    ("MacBook Pro Speakers", "Core Audio", 0, 2, 48000, "onboard"),
]


def linux(number):
    cards = [("HDA Intel PCH: ALC257 Analog", "onboard")] * number + [("USB Audio: -", "usb")]
    return [
        (f"{name} (hw:{at},0)", "ALSA", 2, 2, 48000, card) for at, (name, card) in enumerate(cards)
    ]


class PortAudioError(Exception):
    pass


class FakeSoundDevice:
    """`plugged_in` is what the machine has, which PortAudio learns only as it starts."""

    PortAudioError = PortAudioError

    def __init__(self, plugged_in):
        self.plugged_in = self.listed = plugged_in
        self.threads, self.opened = set(), []

    def _called(self):
        self.threads.add(threading.current_thread())

    def _terminate(self):
        self._called()

    def _initialize(self):
        self._called()
        self.listed = self.plugged_in

    def query_devices(self):
        self._called()
        keys = "name", "hostapi", "max_input_channels", "max_output_channels", "default_samplerate"
        return [dict(zip(keys, row, strict=False)) for row in self.listed]

    def query_hostapis(self, host):
        self._called()
        return {"name": host}

    def check_input_settings(self, *, device, channels, samplerate, dtype):
        self._called()
        _, host, inputs, outputs, rate_hz, _ = self.listed[device]
        if self.listed[device] not in self.plugged_in:
            raise PortAudioError("Device unavailable")
        if host == WASAPI and (channels, samplerate) != (inputs + outputs, rate_hz):
            raise PortAudioError("Invalid device")

    check_output_settings = check_input_settings

    def Stream(self, *, device, channels, samplerate, dtype, latency, callback):
        for index, count in zip(device, channels, strict=True):
            self.check_input_settings(
                device=index, channels=count, samplerate=samplerate, dtype=dtype
            )
        source, sink = (self.listed[index] for index in device)
        assert source[1] == sink[1]
        self.opened.append(SimpleNamespace(input=source, output=sink, latency=latency))
        stopping = threading.Event()

        def run():
            heard, played = (np.zeros((2048, count), np.float32) for count in channels)
            while not stopping.is_set():
                callback(heard, played, len(heard), None, 0)
                heard[:, 0] = played[:, 0] * (source[5] == sink[5])
                time.sleep(0.0005)

        running = threading.Thread(target=run, daemon=True)
        return SimpleNamespace(
            start=lambda: (self._called(), running.start()),
            abort=lambda: (self._called(), stopping.set(), running.join()),
            close=self._called,
        )
