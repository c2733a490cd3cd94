"""Sound cards as Windows, macOS and ALSA list them. No real one of those was tried."""

import inspect
import re
import sys
import threading

import pytest
from fake_sounddevice import DIRECT, MACOS, WASAPI, FakeSoundDevice, linux, windows
from sounds import tone

import handsetlab as hl
from handsetlab.commands import bench_options
from handsetlab.measure.card import portaudio
from handsetlab.measure.card.devices import inputs_for
from handsetlab.measure.signals import calibration_signals
from handsetlab.runtime.errors import UsageError


@pytest.fixture
def machine(monkeypatch):
    def having(devices):
        portaudio._of_process.cache_clear()
        monkeypatch.setitem(sys.modules, "sounddevice", FakeSoundDevice(devices))
        return sys.modules["sounddevice"]

    yield having
    portaudio._of_process.cache_clear()


def tones(*levels_db):
    return hl.calibration_signals([1000], levels_db, ["tone"])


@pytest.mark.parametrize(
    ("devices", "host"),
    [
        (windows(), WASAPI),
        (windows("2- "), WASAPI),
        (windows(wasapi_output_hz=44100), DIRECT),
        (MACOS, "Core Audio"),
    ],
)
def test_the_readmes_name_measures_with_every_call_on_one_thread(machine, tmp_path, devices, host):
    fake = machine(devices)
    card = hl.SoundCard.open("USB Audio")
    measured = hl.measure_channel(card, tmp_path, signals=tones(88))
    assert measured.tones[0].fundamental_db == pytest.approx(88, abs=0.05)
    assert card.input.host == card.output.host == host
    [thread] = fake.threads
    assert thread is not threading.main_thread()


@pytest.mark.parametrize("devices", [windows(), windows("2- "), MACOS])
def test_every_number_of_the_card_gives_both_of_its_sides(machine, devices):
    machine(devices)
    for number, (_, host, *_, card) in enumerate(devices):
        if card == "usb":
            opened = hl.SoundCard.open(str(number))
            sides = [devices[side.index] for side in (opened.input, opened.output)]
            assert [(side[1], side[5]) for side in sides] == [(host, "usb")] * 2
            assert opened.input.inputs
            assert opened.output.outputs
            assert inputs_for(hl.list_devices(), number) == [opened.input]


def test_every_number_that_a_message_offers_works(machine):
    machine(windows())
    with pytest.raises(UsageError, match="several output devices") as refusal:
        hl.SoundCard.open("Realtek")
    numbers = re.findall(r"(\d+): ", str(refusal.value))
    outputs = [hl.SoundCard.open("Realtek", number).output.name for number in numbers]
    assert outputs == ["Speakers (Realtek(R) Audio)", "Headphones (Realtek(R) Audio)"]


def test_a_host_can_be_named_and_two_hosts_cannot_be_mixed(machine):
    machine(windows())
    assert hl.SoundCard.open("usb mme").output.host == "MME"
    with pytest.raises(UsageError, match="cannot run together"):
        hl.SoundCard.open("usb mme", "usb wasapi")


@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        (linux(1), linux(2), "usb"),
        (windows(), windows("2- "), "usb"),
        (windows("3- "), windows(), "usb mme"),
    ],
)
def test_a_measurement_goes_on_after_the_card_is_plugged_in_again(
    machine, tmp_path, before, after, name
):
    machine(before)
    hl.measure_channel(hl.SoundCard.open(name), tmp_path, signals=tones(88))
    machine(after)
    card, said = hl.SoundCard.open(name, buffer_ms=250), []
    measured = hl.measure_channel(card, tmp_path, signals=tones(88, 98), say=said.append)
    assert len(measured.tones) == 2
    assert said[0].startswith("Going on after 2 takes")
    with pytest.raises(UsageError, match="made with another input"):
        hl.measure_channel(hl.SoundCard.open(name, input_channel=2), tmp_path, signals=tones(88))


def test_one_process_finds_a_card_again_under_its_new_number(machine):
    fake = machine(linux(1))
    card = hl.SoundCard.open("usb")
    fake.plugged_in = linux(2)
    with pytest.raises(hl.HandsetlabError, match="Device unavailable"):
        card(tone(1000, seconds=0.2))
    assert card(tone(1000, seconds=0.2)).samples.any()
    assert fake.opened[-1].output[0] == "USB Audio: - (hw:2,0)"


def test_a_card_plugged_in_after_the_first_look_is_found(machine):
    fake = machine(MACOS[2:])
    assert len(hl.list_devices()) == 2
    fake.plugged_in = MACOS
    assert hl.SoundCard.open("usb").input.index == 1


def channel_opener(**given):
    unset = dict.fromkeys(inspect.signature(bench_options.channel_opener).parameters)
    return bench_options.channel_opener(**unset | {"input_channel": 1, "output_channel": 1} | given)


def test_the_buffer_option_reaches_the_driver(machine):
    fake = machine(MACOS)
    for buffer_ms in (None, 250):
        channel_opener(device="usb", buffer_ms=buffer_ms)(0)(tone(1000, seconds=0.1))
    assert [stream.latency for stream in fake.opened] == ["high", 0.25]


@pytest.mark.parametrize(
    "options",
    [
        {"through": "carb", "card_rate_hz": 48000},
        {"through": "carb", "input_channel": 2},
        {"device": "a", "input_device": "b", "output_device": "c"},
        {"device": "a", "calibrate": True, "meter_db": 88},
    ],
)
def test_options_that_would_do_nothing_are_refused(options):
    with pytest.raises(UsageError, match="would do nothing"):
        channel_opener(**options)


def test_an_idle_option_is_refused_by_the_command_and_not_by_the_library():
    with pytest.raises(UsageError, match="--seed would do nothing"):
        channel_opener(device="usb", calibrate=True)(1)
    with pytest.raises(UsageError, match="--frequencies would do nothing"):
        bench_options.chosen_signals("675", "88", "sweep")
    assert [signal.kind for signal in calibration_signals((675,), (88,), ["sweep"])] == ["sweep"]
