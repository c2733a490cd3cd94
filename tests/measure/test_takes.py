"""Faults, repeats and resuming, on simulated devices that stand where the sound card would."""

import numpy as np
import pytest
from bench_devices import band, quadratic, recorded
from scipy.signal import oaconvolve
from sounds import tree

from handsetlab.corpus.layouts import open_corpus
from handsetlab.measure.recorder import Recorder
from handsetlab.measure.session import measure_channel
from handsetlab.measure.signals import Signal, calibration_signals
from handsetlab.runtime.errors import HandsetlabError, UsageError

TONES = calibration_signals([1000], [68, 88, 108], ["tone"])
SIGNALS = calibration_signals([400, 1000], [88], ["tone", "twotone", "sweep", "expsweep", "noise"])


class Device:
    """A noisy band-pass that counts its takes, and does `harm` to those that are numbered."""

    def __init__(self, harm=None, takes=(), delay_s=0.05):
        self.harm, self.takes, self.delay_s, self.peaks = harm, takes, delay_s, []

    def __call__(self, audio):
        self.peaks.append(float(np.abs(audio.samples).max()))
        number = len(self.peaks)
        heard = recorded(band(quadratic(audio)), delay_s=self.delay_s, floor_db=35, seed=number)
        samples = heard.samples[: len(audio) // 2].copy()
        return heard.with_samples(self.harm(samples) if number in self.takes else samples)


def hole(samples, start=7203):
    samples[start : start + 100] = 0
    return samples


def slip(samples):
    return np.delete(samples, slice(7203, 7374))


def interrupt(samples):
    raise KeyboardInterrupt


@pytest.mark.parametrize("signal", SIGNALS, ids=lambda signal: signal.name)
def test_a_good_take_is_played_once_and_one_with_a_hole_twice(signal):
    for device, takes in ((Device(), 1), (Device(hole, [1]), 2)):
        made = Recorder(device).take(signal.audio(), "", signal)
        assert (len(device.peaks), made.warning) == (takes, None)


def test_lost_samples_are_noticed_in_tones_sweeps_and_speech(voices):
    sentences = [each.read().samples for each in open_corpus(voices).utterances[:3]]
    speech = TONES[0].audio().with_samples(np.concatenate(sentences))
    played = [(signal.audio(), signal) for signal in (TONES[1], Signal("sweep", 88))]
    for sent, signal in [*played, (speech, None)]:
        for device, takes in ((Device(), 1), (Device(slip, [1]), 2)):
            Recorder(device).take(sent, "", signal)
            assert len(device.peaks) == takes


def test_slips_in_two_takes_running_are_not_put_down_to_the_device():
    noise = Signal("noise", 88)
    starts = iter((9_000, 21_000))
    device = Device(lambda x: np.delete(x, next(starts) + np.arange(171)), [1, 2])
    assert Recorder(device).take(noise.audio(), "", noise).warning is None
    assert len(device.peaks) == 3


def test_a_break_that_belongs_to_the_device_is_kept_and_reported():
    sweep, device = Signal("sweep", 88), Device(hole, range(9))
    assert "on every take" in Recorder(device).take(sweep.audio(), "", sweep).warning
    assert len(device.peaks) == 2


def test_a_rooms_echoes_are_no_dropout():
    echoes = np.random.default_rng(0).standard_normal(6000) * np.exp(-np.arange(6000) / 900)
    room, device = np.r_[0.5, 0.02 * echoes], Device()
    recorder = Recorder(lambda audio: device(audio.with_samples(oaconvolve(audio.samples, room))))
    signals = calibration_signals(levels_db=[88], kinds=["tone", "twotone", "sweep", "expsweep"])
    assert [recorder.take(s.audio(), "", s).warning for s in signals] == [None] * 6
    assert len(device.peaks) == 6


def test_a_long_latency_gets_a_longer_take():
    signal = Signal("sweep", 88)
    made = Recorder(Device(delay_s=2.5)).take(signal.audio(), "", signal)
    assert made.alignment.delay_s == pytest.approx(2.75, abs=0.001)


@pytest.mark.parametrize(
    ("harm", "advice"),
    [
        (hole, "dropouts spoilt 4 takes"),
        (lambda x: np.clip(40 * x, -1, 1), "Turn the input gain down"),
        (np.zeros_like, "the input is silent"),
        (lambda x: np.random.default_rng(0).normal(0, 0.01, len(x)), "only noise"),
    ],
)
def test_a_fault_that_stays_says_what_to_change(tmp_path, harm, advice):
    with pytest.raises(HandsetlabError, match=f"tone_1000hz_088db: .*{advice}"):
        measure_channel(Device(harm, range(2, 99)), tmp_path, signals=TONES)
    assert [path.name for path in tmp_path.rglob("*.wav")] == ["tone_1000hz_068db.wav"]


def test_it_says_how_loud_first_then_rises_and_ends_at_88_db(tmp_path):
    device, said = Device(lambda x: x * 0.8, [2, 4, 6, 7]), []
    measured = measure_channel(
        device,
        tmp_path,
        signals=TONES[::-1],
        repeats=2,
        say=lambda text: said.append((len(device.peaks), text)),
    )
    assert said[0][0] == 0
    assert "up to 108 dB" in said[0][1]
    assert device.peaks == [*sorted(device.peaks[:-1]), device.peaks[2]]
    loss_db = -20 * np.log10(0.8)
    assert [tone.spread_db for tone in measured.tones] == pytest.approx([loss_db] * 3, abs=0.02)
    assert measured.recheck.change_db == pytest.approx(-loss_db, abs=0.02)


def test_a_rerun_goes_on_and_keeps_takes_and_notes(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        measure_channel(Device(interrupt, [3]), tmp_path, signals=TONES, notes="2 cm away")
    before = {name: content for name, content in tree(tmp_path).items() if name.endswith(".wav")}
    assert len(before) == 2
    with pytest.raises(UsageError, match=r"changed by -6\.0 dB"):
        measure_channel(Device(lambda x: x / 2, [1]), tmp_path, signals=TONES)
    with pytest.raises(UsageError, match="made with another"):
        measure_channel("nohs", tmp_path, signals=TONES)
    device = Device()
    measured = measure_channel(device, tmp_path, signals=TONES)
    # The level check, the loudest tone and the closing check.
    assert len(device.peaks) == 3
    assert (len(measured.tones), measured.notes) == (3, "2 cm away")
    assert before.items() <= tree(tmp_path).items()
