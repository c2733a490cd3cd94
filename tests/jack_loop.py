"""A JACK dummy server with a nonlinear client as the device, for real PortAudio to talk to.

Run as a script, this file is that device.
"""

import ctypes.util
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import pytest

DEVICE = "dut"


@dataclass
class Loop:
    """`env` is the environment in which a process finds the device."""

    env: dict
    server: subprocess.Popen
    device: subprocess.Popen


@contextmanager
def jack_loop(behaviour="quadratic", rate_hz=48_000, speech=None, listening=None):
    """Start the server and the device `dut`, and stop both on leaving. Skips where it cannot.

    The device gives x + 0.1 x^2. It can instead be "silent" or "clipping", lose a buffer
    "once", or be a "talker" that plays the audio file `speech` over and over. What it was
    sent is saved as `listening` when it stops.
    """
    if not (shutil.which("jackd") and ctypes.util.find_library("portaudio")):
        pytest.skip("needs jackd2 and libportaudio2")
    # JACK has eight server slots, and a killed server holds its own until that name starts again.
    name = os.environ.get("HANDSETLAB_TEST_JACK", "handsetlab")
    name += "-" + os.environ.get("PYTEST_XDIST_WORKER", "main")
    env = os.environ | {
        "JACK_DEFAULT_SERVER": name,
        "JACK_NO_START_SERVER": "1",
        "JACK_NO_AUDIO_RESERVATION": "1",
        # A BLAS thread would take the device's SIGTERM and die of it, which hangs the server.
        "OPENBLAS_NUM_THREADS": "1",
    }
    # In synchronous mode (-S) the server waits for a slow client instead of losing its block.
    server = ["jackd", "-n", name, "--no-realtime", "-S", "-t", "1000"]
    server += ["-d", "dummy", "-r", str(rate_hz), "-p", "1024"]
    with ExitStack() as running:
        jackd = running.enter_context(_process(server, env, subprocess.DEVNULL, 2))
        subprocess.run(["jack_wait", "-w", "-t", "20"], env=env, check=True, capture_output=True)
        assert jackd.poll() is None, f"another JACK server is named {name}"
        client = [sys.executable, __file__, behaviour, str(speech), str(listening or "")]
        device = running.enter_context(
            _process(client, env, subprocess.PIPE, 8 if listening else 2)
        )
        assert device.stdout.readline() == b"ready\n"
        yield Loop(env, jackd, device)


def start(loop, *arguments):
    """Run the command line in the background, on the loop."""
    command = [sys.executable, "-m", "handsetlab", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=loop.env, text=True, **pipes)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


@contextmanager
def _process(command, env, stdout, patience_s):
    with subprocess.Popen(command, env=env, stdout=stdout, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)
            try:
                # A server that has lost a client, or a device whose server has, may never end.
                process.wait(patience_s)
            except subprocess.TimeoutExpired:
                process.kill()


def _be_the_device(behaviour, speech, listening):
    import jack

    from handsetlab.audio.files import read, write
    from handsetlab.audio.filter_design import resample
    from handsetlab.audio.signal import Audio

    stops = {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    client = jack.Client(DEVICE, use_exact_name=True, no_start_server=True)
    heard, played = client.inports.register("in"), client.outports.register("out")
    voice = resample(read(speech), client.samplerate).samples if behaviour == "talker" else None
    blocks = sounding_blocks = 0
    sent = []

    @client.set_process_callback
    def process(frames):
        nonlocal blocks, sounding_blocks
        x = heard.get_array()
        if listening:
            sent.append(x.copy())
        if voice is not None:
            x = voice.take(blocks * frames + np.arange(frames), mode="wrap")
        blocks, sounding_blocks = blocks + 1, sounding_blocks + x.any()
        lost = {"silent": True, "once": sounding_blocks == 30}
        y = np.clip(30 * x, -1, 1) if behaviour == "clipping" else x + 0.1 * x * x
        played.get_array()[:] = 0 if lost.get(behaviour) else y

    with client:
        print("ready", flush=True)
        signal.sigwait(stops)
        if listening:
            write(listening, Audio(np.concatenate(sent[:]), client.samplerate), encoding="float")


if __name__ == "__main__":
    _be_the_device(*sys.argv[1:])
