"""Channels that move a tone's frequency, and harmonics that lie under the noise floor."""

import numpy as np
import pytest
from bench_devices import amplitude, quadratic, record_all, recorded, second_harmonic_db
from scipy.signal import hilbert

import handsetlab as hl
from handsetlab.measure.tones import analyse_tone
from handsetlab.report.measurement_figures import tones_figure

SIGNALS = hl.calibration_signals(levels_db=[78, 98], kinds=["tone", "twotone", "sweep", "expsweep"])
TONE = hl.Signal("tone", 88, (1000,))


def shifted(audio, shift_hz):
    times_s = np.arange(len(audio)) / audio.rate_hz
    turned = hilbert(audio.samples - audio.samples.mean()) * np.exp(2j * np.pi * shift_hz * times_s)
    return audio.with_samples(turned.real)


@pytest.mark.parametrize(
    ("shift_hz", "bends_first"), [(5, True), (5, False), (-0.7, True), (-40, False), (170, True)]
)
def test_a_shift_is_reported_and_moves_no_level(tmp_path, shift_hz, bends_first):
    def device(audio):
        if bends_first:
            return shifted(quadratic(audio), shift_hz)
        return quadratic(shifted(audio, shift_hz))

    record_all(tmp_path, SIGNALS, device, rate_hz=16000, drift_ppm=80, floor_db=20)
    measured = hl.analyse(tmp_path)
    assert measured.frequency_shift_hz == pytest.approx(shift_hz, abs=0.03)
    assert measured.drift_ppm == pytest.approx(80, abs=5)
    assert measured.latency_s == pytest.approx(0.3, abs=0.001)
    assert f"frequency shift of {shift_hz:+.1f} Hz" in measured.warnings[0]
    for tone in measured.tones:
        assert tone.fundamental_db == pytest.approx(tone.input_db, abs=0.05)
        assert tone.noise_floor_db == pytest.approx(20, abs=1)
        if tone.input_db == 98:
            assert tone.level_db(2) == pytest.approx(second_harmonic_db(98), abs=0.1)
    assert measured.responses[-1].gain_at([300, 1000, 3000]) == pytest.approx(0, abs=0.2)
    # Tones of A / 2 each give a difference tone of 0.1 (A / 2)^2: half the second harmonic of A.
    difference = measured.two_tones[-1].products[0]
    assert difference.level_db == pytest.approx(second_harmonic_db(98) - 6.02, abs=0.1)


def test_noise_is_found_again_through_a_shift_on_the_bench(tmp_path):
    signals = hl.calibration_signals(levels_db=[88], kinds=["tone", "noise"])
    measured = hl.measure_channel(lambda audio: shifted(audio, 5), tmp_path, signals=signals)
    assert measured.frequency_shift_hz == pytest.approx(5, abs=0.01)
    assert (tmp_path / "recordings/noise_088db.wav").exists()


@pytest.mark.parametrize(("kind", "shift_hz"), [("sweep", 5), ("expsweep", -0.5), ("sweep", 0)])
def test_sweeps_alone_report_a_shift(tmp_path, kind, shift_hz):
    signals = hl.calibration_signals(levels_db=[88], kinds=[kind])
    measured = hl.measure_channel(lambda sent: shifted(sent, shift_hz), tmp_path, signals=signals)
    assert measured.frequency_shift_hz == pytest.approx(shift_hz, abs=0.02)
    assert measured.responses[0].gain_at([300, 1000, 3000]) == pytest.approx(0, abs=0.1)
    assert (measured.tones, measured.missing) == ([], [])


def test_a_louder_hum_is_not_taken_for_a_shifted_tone():
    heard = recorded(TONE.audio())
    hum = amplitude(98) * np.sin(2 * np.pi * 900 * np.arange(len(heard)) / 8000)
    tone = analyse_tone(heard.with_samples(heard.samples + hum), TONE)
    assert tone.fundamental_db == pytest.approx(88, abs=0.05)


def test_flutter_takes_nothing_from_a_tones_level(tmp_path):
    def flutter(audio):
        times = np.arange(len(audio))
        late = 5 * np.sin(2 * np.pi * 6 * times / audio.rate_hz)
        return audio.with_samples((hilbert(audio.samples) * np.exp(-2j * np.pi * late / 16)).real)

    measured = hl.analyse(record_all(tmp_path, [TONE], flutter))
    assert measured.tones[0].fundamental_db == pytest.approx(88, abs=0.1)
    assert "wavers" in measured.warnings[0]


def test_a_harmonic_under_the_floor_is_read_and_drawn_hollow(tmp_path):
    # Second harmonics of -1, 39 and 79 dB: lost in the noise, under the floor, and over it.
    signals = hl.calibration_signals([1000], [68, 88, 108], ["tone"])
    measured = hl.analyse(record_all(tmp_path, signals, quadratic, floor_db=45))
    lost, faint, loud = measured.tones
    assert (lost.reading_db(2), faint.level_db(2)) == (None, None)
    assert faint.reading_db(2) == pytest.approx(second_harmonic_db(88), abs=0.5)
    fills = {
        x: line.get_markerfacecolor()
        for line in tones_figure([measured]).axes[0].lines
        for x, y in line.get_xydata()
        if line.get_marker() == "s" and np.isfinite(y)
    }
    assert fills.keys() == {88, 108}
    assert fills[88] == "white" != fills[108]
    assert loud.reading_db(2) == loud.level_db(2)


@pytest.mark.parametrize(("harmonic", "linear"), [(True, False), (False, True)])
def test_noise_does_not_make_a_device_linear_nor_hum_nonlinear(tmp_path, harmonic, linear):
    for level_db in (68, 78):
        sent = hl.Signal("tone", level_db, (400,))
        line_db = level_db - 25 if harmonic else 43
        heard = recorded(sent.audio(), floor_db=57)
        line = amplitude(line_db) * np.sin(2 * np.pi * 800 * np.arange(len(heard)) / 8000)
        hl.write(tmp_path / f"{sent.name}.wav", heard.with_samples(heard.samples + line))
    assert hl.analyse(tmp_path).linearity.linear is linear
