import numpy as np
import pytest
from scipy.signal import welch
from sounds import amplitudes, db, tone

import handsetlab as hl
from handsetlab.degrade.steps.carbon import Carbon
from handsetlab.degrade.steps.clip import Clip
from handsetlab.degrade.steps.level import Level
from handsetlab.degrade.steps.polynomial import Polynomial
from handsetlab.degrade.steps.saturate import Saturate


def test_a_quadratic_makes_phantom_formants_at_the_sum_and_difference():
    # 2 c (a sin u)(b sin v) = c a b (cos(u - v) - cos(u + v))
    formants = hl.Audio(tone(700, 0.3).samples + tone(1800, 0.2).samples, 16000)
    spectrum = amplitudes(hl.Chain([Polynomial(coefficients=(0, 1, 0.5))])(formants))
    assert spectrum[[1100, 2500]] == pytest.approx(0.5 * 0.3 * 0.2, rel=1e-3)
    assert spectrum[[700, 1800]] == pytest.approx([0.3, 0.2], rel=1e-3)


def test_a_cubic_aliases_only_when_oversampling_is_off():
    # The third harmonic of 3100 Hz, c A^3 / 4, folds to 1300 Hz.
    spectra = [
        amplitudes(
            hl.Chain([Polynomial(coefficients=(0, 1, 0, 0.2), oversample=factor)])(
                tone(3100, 0.5, 8000)
            )
        )
        for factor in (1, None)
    ]
    assert spectra[0][1300] == pytest.approx(0.2 * 0.5**3 / 4, rel=1e-3)
    assert db(spectra[1][1300] / 0.5) < -100


def test_saturate_is_tanh():
    audio = tone(200, 0.5)
    expected = np.tanh(10 ** (6 / 20) * audio.samples)
    for factor in (1, 8):
        out = hl.Chain([Saturate(drive_db=6, oversample=factor)])(audio)
        np.testing.assert_allclose(out.samples[500:-500], expected[500:-500], atol=2e-4)


def test_a_clipped_sine_has_the_fundamental_that_fourier_gives():
    out = hl.Chain([Clip(limit_dbov=-20)])(tone(500, 0.2))
    angle = np.arcsin(0.1 / 0.2)
    expected = 0.2 * 2 / np.pi * (angle + np.sin(angle) * np.cos(angle))
    assert amplitudes(out)[500] == pytest.approx(expected, rel=2e-3)


def test_clip_leaves_alone_what_is_far_from_a_peak():
    samples = np.random.default_rng(0).uniform(-0.09, 0.09, 16000).astype(np.float32)
    samples[8000] = 0.5
    done = hl.Chain([Clip(limit_dbov=-20)]).run(hl.Audio(samples, 16000))
    changed = np.flatnonzero(done.audio.samples != samples)
    assert 7700 < changed.min() <= 8000 <= changed.max() < 8300
    assert done.steps[0]["clipped_pct"] == pytest.approx(100 / 16000)


def test_level_sets_a_steady_tone_to_its_rms():
    out = hl.Chain([Level(active_dbov=-26)])(tone(1000, 0.003, seconds=10))
    assert db(np.std(out.samples)) == pytest.approx(-26, abs=0.05)


def carbon_spectrum(frequency_hz, level_db, rate_hz=16000):
    """Levels in dB relative to the input tone."""
    amplitude = np.sqrt(2) * 10 ** ((level_db - 114) / 20)
    return db(amplitudes(hl.Chain([Carbon()])(tone(frequency_hz, amplitude, rate_hz))) / amplitude)


@pytest.mark.parametrize("rate_hz", [8000, 16000, 48000])
@pytest.mark.parametrize("hz", [300, 1000, 1700])
def test_carbon_is_flat_and_lopsided_at_88_db(hz, rate_hz):
    spectrum = carbon_spectrum(hz, 88, rate_hz)
    assert spectrum[hz] == pytest.approx(0, abs=0.2)
    assert spectrum[2 * hz] == pytest.approx(-26, abs=0.5)


def test_carbon_loses_gain_when_faint_and_compresses_when_loud():
    assert carbon_spectrum(400, 68)[400] == pytest.approx(-5, abs=0.5)
    assert carbon_spectrum(400, 108)[400] < -5


def test_carbons_response_changes_shape_with_level():
    tilts = [carbon_spectrum(2000, db)[2000] - carbon_spectrum(400, db)[400] for db in (68, 108)]
    assert tilts[0] - tilts[1] > 6


def test_carbons_noise_follows_the_signal():
    chain, audio = hl.Chain([Carbon(grain_db=-30)]), tone(1000, 0.0709, seconds=4)
    burst = audio.with_samples(audio.samples * (np.arange(64000) < 32000))
    grain = (chain(burst, seed=1).samples - chain(burst, seed=2).samples) / np.sqrt(2)
    hz, density = welch(grain[2000:30000], 16000)
    in_band_db = 10 * np.log10(density[hz <= 4000].sum() * hz[1])
    assert in_band_db == pytest.approx(-26 - 30, abs=1)
    assert np.abs(grain[36000:]).max() < 1e-6


def test_carbon_leaves_no_seams_in_long_audio():
    out = hl.Chain([Carbon(grain_db=-200)])(tone(1000, 0.3, 8000, seconds=40)).samples
    periods = out[4000:-4000].reshape(-1, 16)
    assert np.ptp(periods, axis=0).max() < 1e-4
