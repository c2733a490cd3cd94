from pathlib import Path

import numpy as np
import pytest
from scipy.signal import hilbert
from sounds import amplitudes, db

from handsetlab import read, write
from handsetlab.measure.signals import Signal, calibration_signals, signal_named, write_signals
from handsetlab.runtime.errors import UsageError

COMMITTED = Path(__file__).parents[2] / "calibration_signals"


def test_the_repository_holds_what_signals_writes(tmp_path):
    written = write_signals(tmp_path)
    assert sorted(path.name for path in COMMITTED.iterdir()) == sorted(p.name for p in written)
    for path in written:
        # Another processor may round a sample the other way.
        np.testing.assert_allclose(
            read(COMMITTED / path.name).samples, read(path).samples, atol=1.01 / 32768
        )


def test_a_tone_at_108_db_has_amplitude_0_709():
    assert amplitudes(Signal("tone", 108, (675,)).audio())[675] == pytest.approx(0.709, abs=5e-4)


@pytest.mark.parametrize(
    ("kind", "seconds", "law"),
    [
        ("sweep", 2, lambda t: 10 + 1995 * t),
        ("sweep4s", 4, lambda t: 1000 * t),
        ("expsweep", 0.68 * np.log(80), lambda t: 50 * np.exp(t / 0.68)),
    ],
)
def test_sweeps_follow_their_laws(kind, seconds, law):
    audio = Signal(kind, 88).audio()
    hz = np.diff(np.unwrap(np.angle(hilbert(audio.samples.astype(float))))) * 16000 / (2 * np.pi)
    assert audio.duration_s == pytest.approx(seconds, abs=1e-4)
    for time_s in (0.5, 1.0, 1.8):
        at = round(time_s * 16000)
        assert hz[at - 80 : at + 80].mean() == pytest.approx(law(time_s), rel=2e-3)


def test_noise_is_five_seconds_at_88_db():
    noise = Signal("noise", 88).audio()
    assert (noise.duration_s, db(noise.samples.std()) + 114) == pytest.approx((5, 88), abs=0.05)


def test_names_give_back_their_signals_and_levels_rise():
    signals = calibration_signals([1004.5, 300], [98, 73.25])
    assert [signal_named(f"Rec {signal.name.upper()} (1).FLAC") for signal in signals] == signals
    assert [s.level_db for s in signals] == sorted(s.level_db for s in signals)
    assert max(signal.level_db for signal in signals) == 98


def test_options_change_frequencies_and_levels(cli, tmp_path):
    cli("signals", tmp_path, "--frequencies", "500 Hz; 800", "--levels", "80dB", "--only", "Tones")
    names = sorted(path.name for path in tmp_path.glob("[!.]*"))
    assert names == ["tone_0500hz_080db.wav", "tone_0800hz_080db.wav"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels_db": [120]}, "--levels"),
        ({"frequencies_hz": [float("nan")]}, "frequencies_hz"),
        ({"kinds": ["swep"]}, "Did you mean 'sweep'"),
    ],
)
def test_impossible_signals_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        calibration_signals(**options)


def test_a_recording_under_a_signals_name_is_never_replaced(tmp_path):
    signals = [Signal("sweep", 88)]
    [path] = write_signals(tmp_path, signals)
    write_signals(tmp_path, signals)
    write(path, read(path).scaled(-3))
    with pytest.raises(UsageError, match="so it is kept"):
        write_signals(tmp_path, signals)
