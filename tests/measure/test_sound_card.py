"""Real sounddevice and PortAudio, against a JACK server whose client is the device."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from bench_devices import second_harmonic_db
from jack_loop import jack_loop, start, wait_for

PROGRESS = ("Playing", "Samples", "Recording")
ONE_TONE = ("--frequencies", 1000, "--levels", 88, "--only", "tone")


def results(folder):
    return json.loads((folder / "results.json").read_text())


def one_message(stderr):
    [message] = [
        line for line in filter(None, stderr.splitlines()) if not line.startswith(PROGRESS)
    ]
    assert message.startswith("handsetlab: ")
    return message


@pytest.mark.parametrize("rate_hz", [48000, 44100])
def test_the_second_harmonic_is_the_closed_form(cli, tmp_path, rate_hz):
    signals = ("--frequencies", 675, "--levels", "68,108", "--only", "tone,sweep")
    with jack_loop(rate_hz=rate_hz) as loop:
        assert "dut" in cli("devices", env=loop.env).stdout
        options = ("--device", "dut", "--out", tmp_path, *signals)
        done = cli("measure", *options, env=loop.env, stdin=subprocess.DEVNULL)
    saved = results(tmp_path)
    assert [tone["input_db"] for tone in saved["tones"]] == [68, 108]
    for tone in saved["tones"]:
        assert tone["fundamental_db"] == pytest.approx(tone["input_db"], abs=0.02)
        expected_db = second_harmonic_db(tone["input_db"])
        assert tone["harmonics_db"][0] == pytest.approx(expected_db, abs=0.2)
    assert max(map(abs, saved["responses"][0]["gain_db"])) < 0.1
    assert saved["latency_s"] == pytest.approx(1024 / rate_hz, abs=1e-4)
    assert "up to 108 dB" in done.stderr
    assert "Levels are nominal" in done.stdout


def test_calibration_guides_and_trims_the_level(cli, tmp_path):
    with jack_loop() as loop:
        options = ("--device", "1", "--out", tmp_path, "--calibrate", *ONE_TONE)
        done = cli("measure", *options, env=loop.env, input="\n84 dB\n\n88,4\n\n")
    assert "up by 4.0 dB" in done.stdout
    assert "nominal" not in done.stdout
    assert results(tmp_path)["tones"][0]["fundamental_db"] == pytest.approx(87.6, abs=0.02)


def test_a_dropout_is_played_again(cli, tmp_path):
    with jack_loop("once") as loop:
        done = cli("measure", "--device", "dut", "--out", tmp_path, *ONE_TONE, env=loop.env)
    assert "playing that again" in done.stderr
    assert results(tmp_path)["tones"][0]["fundamental_db"] == pytest.approx(88, abs=0.01)


@pytest.mark.parametrize(
    ("behaviour", "options", "status", "message"),
    [
        ("quadratic", ["--device", "nothing"], 2, "no input device matches 'nothing'"),
        ("quadratic", ["--device", "jack"], 2, "several input devices"),
        ("quadratic", ["--device", "dut", "--input-channel", 2], 2, "channels 1 to 1"),
        ("quadratic", ["--device", "dut", "--card-rate-hz", 8000], 2, "8000 Hz is refused"),
        ("quadratic", ["--input-device", "dut", "--output-device", "system"], 1, "is silent"),
        ("clipping", ["--device", "dut"], 1, "Turn the input gain down"),
    ],
)
def test_a_wrong_set_up_gets_one_message(cli, tmp_path, behaviour, options, status, message):
    with jack_loop(behaviour) as loop:
        done = cli("measure", *options, *ONE_TONE, "--out", tmp_path, env=loop.env, status=status)
    assert message in one_message(done.stderr)


@pytest.mark.parametrize("fate", [signal.SIGTERM, signal.SIGSTOP], ids=["ended", "frozen"])
def test_a_dead_server_gets_one_message_and_loses_no_take(tmp_path, fate):
    with jack_loop() as loop:
        measuring = start(loop, "measure", "--device", "dut", "--out", tmp_path)
        first = wait_for(lambda: next(tmp_path.rglob("*.wav"), None))
        time.sleep(0.5)
        loop.server.send_signal(fate)
        _, stderr = measuring.communicate(timeout=40)
    assert measuring.returncode == 1
    assert one_message(stderr).count("the sound card") == 1
    assert first.exists()


def test_ctrl_c_stops_and_a_rerun_goes_on(cli, tmp_path):
    options = ("--device", "dut", "--out", tmp_path, "--levels", 88, "--only", "tone")
    with jack_loop() as loop:
        measuring = start(loop, "measure", *options)
        first = wait_for(lambda: next(tmp_path.rglob("*.wav"), None))
        made_at = first.stat().st_mtime_ns
        measuring.send_signal(signal.SIGINT)
        assert "interrupted" in measuring.communicate(timeout=20)[1]
        assert "Going on after" in cli("measure", *options, env=loop.env).stderr
    assert first.stat().st_mtime_ns == made_at
    assert len(results(tmp_path)["tones"]) == 3


def test_with_no_device_there_is_one_message(cli):
    with jack_loop() as loop:
        pass
    listed = subprocess.run(
        [sys.executable, "-m", "sounddevice"], env=loop.env, capture_output=True, text=True
    )
    if listed.stdout.strip():
        pytest.skip("this machine has a sound card")
    assert "no sound card was found" in one_message(cli("devices", env=loop.env, status=1).stderr)


def test_without_portaudio_only_the_sound_card_is_lost(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes.util as u\n"
        "find = u.find_library\n"
        "u.find_library = lambda name: None if 'portaudio' in name else find(name)\n"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert "apt install libportaudio2" in one_message(cli("devices", env=env, status=1).stderr)
    cli("measure", "--through", "nohs", *ONE_TONE, "--out", tmp_path / "out", env=env)
