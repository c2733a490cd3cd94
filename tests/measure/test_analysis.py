import json
from pathlib import Path

import numpy as np
import pytest
from bench_devices import (
    amplitude,
    band,
    band_db,
    quadratic,
    record_all,
    recorded,
    second_harmonic_db,
)

from handsetlab import Audio, read, write
from handsetlab.measure.analysis import analyse
from handsetlab.measure.results import Measurement
from handsetlab.measure.signals import Signal, calibration_signals
from handsetlab.measure.sweeps import analyse_expsweep, analyse_sweep
from handsetlab.measure.tones import analyse_tone
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.results import load_result

ANALYSED = ["tone", "twotone", "sweep", "expsweep"]
TONE = Signal("tone", 98, (1000,))


def cubic(audio):
    x = audio.samples.astype(float)
    return audio.with_samples(x + 0.2 * x**2 + 0.1 * x**3)


def in_band(response):
    hz = np.array(response.frequency_hz)
    inside = (hz >= 300) & (hz <= 3400)
    return hz[inside], np.array(response.gain_db)[inside]


@pytest.fixture(scope="module", params=[(1.0, 100, -1), (0.013, -100, 1)])
def elsewhere(request, tmp_path_factory):
    """Everything through x + 0.1 x^2 and a band-pass, on a late, drifting, noisy 8 kHz recorder."""
    recorder = dict(zip(("delay_s", "drift_ppm", "polarity"), request.param, strict=True))
    signals = calibration_signals(kinds=ANALYSED)
    folder = tmp_path_factory.mktemp("elsewhere")
    record_all(folder, signals, lambda audio: band(quadratic(audio)), floor_db=37, **recorder)
    return analyse(folder), recorder


def test_tones_above_the_floor_are_within_half_a_decibel(elsewhere):
    measured, _ = elsewhere
    assert len(measured.tones) == 15
    for tone in measured.tones:
        first_db, second_db = band_db([tone.frequency_hz, 2 * tone.frequency_hz])
        harmonic_db = second_harmonic_db(tone.input_db) + second_db
        assert tone.fundamental_db == pytest.approx(tone.input_db + first_db, abs=0.1)
        assert tone.noise_floor_db == pytest.approx(37, abs=0.5)
        assert tone.at_floor == [harmonic_db < 37] + [True] * (len(tone.at_floor) - 1)
        if harmonic_db > 37:
            assert tone.harmonics_db[0] == pytest.approx(harmonic_db, abs=0.5)


def test_delay_and_drift_are_found(elsewhere):
    measured, recorder = elsewhere
    assert measured.latency_s == pytest.approx(recorder["delay_s"], abs=0.001)
    assert measured.drift_ppm == pytest.approx(recorder["drift_ppm"], abs=2)
    assert measured.missing == measured.problems == measured.warnings == []


def test_responses_are_the_filters(elsewhere):
    assert [response.input_db for response in elsewhere[0].responses] == [68, 78, 88, 98, 108]
    for response in elsewhere[0].responses:
        hz, gain_db = in_band(response)
        np.testing.assert_allclose(gain_db, band_db(hz), atol=0.3)


def test_sum_and_difference_tones(elsewhere):
    # 0.1 (a sin u + a sin v)^2 holds 0.1 a^2 at each of u + v and v - u.
    products = {product.name: product for product in elsewhere[0].two_tones[-1].products}
    expected_db = 114 + 20 * np.log10(0.1 * (amplitude(108) / 2) ** 2 / np.sqrt(2))
    for name, hz in {"f2-f1": 1200, "f1+f2": 2600}.items():
        assert products.pop(name).level_db == pytest.approx(expected_db + band_db(hz)[0], abs=0.1)
    assert all(product.at_floor for product in products.values())


def test_harmonics_and_thd_of_a_cubic():
    # At amplitude 1, x + 0.2 x^2 + 0.1 x^3 has harmonics of 1.075, 0.1 and 0.025.
    signal = Signal("tone", 114 - 10 * np.log10(2), (600,))
    tone = analyse_tone(cubic(signal.audio()), signal)
    levels_db = np.array([tone.fundamental_db, *tone.harmonics_db[:2]])
    np.testing.assert_allclose(amplitude(levels_db), [1.075, 0.1, 0.025], rtol=1e-3)
    assert tone.thd_pct == pytest.approx(9.589, abs=0.01)
    assert tone.at_floor[:3] == [False, False, True]


def test_a_lines_frequency_shift_moves_no_reading():
    times_s = np.arange(12000) / 8000
    waves = np.sin(2 * np.pi * np.outer([1002, 2002], times_s))
    tone = analyse_tone(Audio(amplitude(np.array([98, 70])) @ waves, 8000), TONE)
    assert (tone.fundamental_db, tone.harmonics_db[0]) == pytest.approx((98, 70), abs=0.02)


def test_harmonics_against_frequency():
    signal, a = Signal("expsweep", 108), amplitude(108)
    curves = analyse_expsweep(recorded(band(cubic(signal.audio())), rate_hz=16000), signal)
    for curve, peak in zip(curves, (a + 0.075 * a**3, 0.1 * a**2, 0.025 * a**3), strict=False):
        hz = curve.order * np.array(curve.frequency_hz)
        expected_db = 114 + 20 * np.log10(peak / np.sqrt(2)) + band_db(hz)
        assert not any(curve.at_floor)
        np.testing.assert_allclose(curve.level_db, expected_db, atol=0.3)
    assert all(curves[3].at_floor + curves[4].at_floor)


def test_strong_harmonics_stay_out_of_the_response():
    signal = Signal("sweep", 108)
    x = signal.audio().samples
    response, _ = analyse_sweep(Audio(x + x**2, 16000), signal)
    assert np.abs(in_band(response)[1]).max() < 0.05


def test_three_late_takes_are_each_aligned_from_their_own_recording(tmp_path):
    signal = Signal("sweep", 88)
    for number, late in enumerate((800, 837, 1200), start=1):
        samples = np.pad(signal.audio().samples, (late, 0))
        write(tmp_path / f"{signal.name}_take{number}.wav", Audio(samples, 16000))
    [response] = analyse(tmp_path).responses
    assert response.takes == 3
    assert response.frequency_hz[-1] == 3900
    assert np.abs(response.gain_db).max() < 0.1


def test_missing_and_damaged_recordings_are_named_and_the_rest_are_read(cli, tmp_path):
    signals = calibration_signals(levels_db=[88, 98], kinds=["tone", "sweep"])
    folder = record_all(tmp_path / "in", signals, quadratic, floor_db=30)
    (folder / "tone_0400hz_088db.wav").write_bytes(b"")
    write(folder / "tone_0400hz_098db.wav", Audio(np.zeros(16000), 8000))
    write(folder / "sweep_088db.wav", read(folder / "sweep_088db.wav", end_s=1.5))
    (folder / "tone_0675hz_088db.wav").rename(folder / "TONE_0675HZ_088DB.WAV")
    done = cli("analyse", folder, "--out", tmp_path / "out", status=1)
    for cause in ("0400hz_088db.wav: the file is empty", "098db.wav: it is silent", "at the end"):
        assert cause in done.stderr
    saved = json.loads((tmp_path / "out/results.json").read_text())
    assert (len(saved["tones"]), len(saved["responses"])) == (4, 1)
    assert "tone_1000hz_068db" in saved["missing"]
    assert "Levels are nominal" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("harm", "doubt"),
    [
        (lambda x: np.clip(9 * x, -1, 1), "clipped"),
        (lambda x: np.delete(x, slice(8000, 8171)), "dropout"),
    ],
)
def test_the_recorders_own_faults_are_pointed_out(tmp_path, harm, doubt):
    write(tmp_path / f"{TONE.name}.wav", Audio(harm(recorded(TONE.audio()).samples), 8000))
    assert doubt in analyse(tmp_path).warnings[0]


def test_a_recording_of_something_else_gives_no_reading(tmp_path):
    for signal in (TONE, Signal("sweep", 88)):
        write(tmp_path / f"{signal.name}.wav", Signal("noise", 88).audio())
    with pytest.raises(HandsetlabError, match="no recording can be analysed"):
        analyse(tmp_path)


def test_a_folder_without_the_signals_names_says_how_to_name_them(tmp_path):
    write(tmp_path / "take1.wav", TONE.audio())
    with pytest.raises(HandsetlabError, match="such as tone_1000hz_088db"):
        analyse(tmp_path)


def test_the_stored_format_still_opens():
    sample = Path(__file__).parents[1] / "samples/measurement"
    assert load_result(sample, Measurement).tones[0].frequency_hz == 1000
    assert analyse(sample).simulated
