"""Check values from the ITU-T Software Tool Library, and from statistics."""

import zlib

import numpy as np
import pytest
from scipy import stats
from sounds import tone

from handsetlab.audio import g711
from handsetlab.audio.gaussian import gaussian_noise
from handsetlab.audio.levels import active_level_dbov, sine_amplitude


@pytest.mark.parametrize(
    ("law", "encode_crc", "decode_crc"),
    [("ulaw", 0x6399D432, 0x0C847A9F), ("alaw", 0x9133796E, 0x9D764657)],
)
def test_g711_tables_are_the_itus(law, encode_crc, decode_crc):
    codes = g711.compress(np.arange(-32768, 32768).astype(np.int16), law)
    values = g711.expand(np.arange(256).astype(np.uint8), law)
    assert (zlib.crc32(codes), zlib.crc32(values.astype("<i2"))) == (encode_crc, decode_crc)


@pytest.mark.parametrize(
    ("rate_hz", "amplitude", "on_s", "period_s", "active_dbov"),
    [
        (8000, 0.1, 1, 1, -23.000),
        (8000, 0.1, 1, 2, -24.077),
        (16000, 0.1, 1, 2, -24.084),
        (8000, 0.01, 1, 2, -44.071),
        (8000, 0.1, 0.1, 0.2, -26.013),
        (8000, 0.1, 0.25, 1, -26.340),
        (8000, 0.1, 1, 10, -24.077),
    ],
)
def test_active_level_is_p56s(rate_hz, amplitude, on_s, period_s, active_dbov):
    audio = tone(1000, amplitude, rate_hz, 10)
    on = np.arange(len(audio)) % round(period_s * rate_hz) < on_s * rate_hz
    measured = active_level_dbov(audio.with_samples(audio.samples * on))
    assert measured == pytest.approx(active_dbov, abs=0.05)


def test_silence_has_no_active_level():
    assert active_level_dbov(tone(1000, 0)) is None


def test_a_sine_at_108_db_has_the_documented_amplitude():
    assert sine_amplitude(108) == pytest.approx(0.709, abs=5e-4)


def test_the_noise_is_white_and_normal():
    noise = gaussian_noise(np.random.default_rng(0), 200_001).astype(float)
    assert stats.kstest(noise, "norm").pvalue > 0.01
    assert stats.kurtosis(noise) == pytest.approx(0, abs=0.04)
    correlations = np.fft.irfft(np.abs(np.fft.rfft(noise)) ** 2)[1:1000] / len(noise)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(len(noise))
