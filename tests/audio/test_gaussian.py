import numpy as np
import pytest
from scipy.signal import welch

from handsetlab.audio.gaussian import GaussianNoise
from handsetlab.degrade.steps.noise import named_colour


@pytest.mark.parametrize("name", ["pink", "brown", "telephone"])
def test_coloured_noise_has_its_filters_spectrum(name):
    colour = named_colour(name, 16000)
    noise = GaussianNoise(np.random.default_rng(0), colour).take(2_000_000)
    hz, density = welch(noise, 16000, nperseg=2048)
    wanted = np.abs(colour.response(hz)) ** 2 / 8000
    heard = (hz > 100) & (hz < 7900) & (wanted > 1e-7 * wanted.max())
    assert np.abs(10 * np.log10(density / wanted)[heard]).max() < 0.6


def test_coloured_noise_is_steady_from_its_start_and_across_its_frames():
    colour = named_colour("telephone", 8000)
    takes = [GaussianNoise(np.random.default_rng(seed), colour).take(16000) for seed in range(300)]
    assert np.square(takes).reshape(300, -1, 64).mean(axis=(0, 2)) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("name", ["white", "pink"])
def test_noise_is_one_sequence_however_it_is_taken(name):
    whole, cut = (GaussianNoise(np.random.default_rng(0), named_colour(name, 8000)) for _ in "ab")
    pieces = [cut.take(count) for count in (1, 2, 2047, 9001, 30_000, 3)]
    np.testing.assert_array_equal(np.concatenate(pieces), whole.take(41_054))
