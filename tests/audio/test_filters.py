from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from sounds import amplitudes, db, tone

from handsetlab import Audio
from handsetlab.audio.filter_design import resample, resampler
from handsetlab.audio.filters import Filter, Filtering, apply_filters
from handsetlab.audio.oversampling import oversampling
from handsetlab.audio.processors import outputs_of

RATES = [(16000, 8000), (44100, 8000), (48000, 16000), (8000, 16000), (8000, 44100), (11127, 8000)]


@given(st.integers(0, 70_000), st.integers(1, 700), st.floats(0, 1))
def test_filtering_is_convolution(length, size, place):
    rng = np.random.default_rng(length)
    samples, taps, delay = rng.normal(size=length), rng.normal(size=size), int(place * (size - 1))
    expected = np.convolve(np.append(samples, 0), taps)[delay : delay + length]
    filtered = Filter(taps, delay, 8000)(Audio(samples, 8000))
    np.testing.assert_allclose(filtered.samples, expected, atol=2e-4)


@pytest.mark.parametrize(("from_hz", "to_hz"), RATES)
@pytest.mark.parametrize("share", [0.05, 0.85])
def test_a_resampled_tone_is_that_tone_in_level_and_phase(from_hz, to_hz, share):
    hz = round(share * min(from_hz, to_hz) / 2)
    error = resample(tone(hz, 1, from_hz), to_hz).samples - tone(hz, 1, to_hz).samples
    assert db(np.abs(error[1000:-1000]).max()) < -80


@pytest.mark.parametrize(("from_hz", "to_hz"), RATES[:3])
@pytest.mark.parametrize("above_hz", [1, 50, 400, 3000])
def test_aliases_are_80_db_down(from_hz, to_hz, above_hz):
    aliased = resample(tone(to_hz // 2 + above_hz, 1, from_hz), to_hz)
    assert db(np.abs(aliased.samples[1000:-1000]).max()) < -80


@pytest.mark.parametrize(
    ("from_hz", "to_hz"),
    [*RATES[:4], (48000, 8000), (96000, 8000), (22050, 8000), (16000, 48000), (48000, 32000)],
)
@pytest.mark.parametrize("block", [37, 4000, 50_000])
def test_a_change_of_rate_is_its_sum_over_the_taps_however_the_input_is_cut(from_hz, to_hz, block):
    samples = np.random.default_rng(0).normal(0, 0.1, 9001).astype(np.float32)
    design, up, down = resampler(from_hz, to_hz), *Fraction(to_hz, from_hz).as_integer_ratio()
    factor = from_hz * up // design.rate_hz
    taps = signal.resample(np.pad(design.taps, 99), factor * (len(design.taps) + 198))
    centre = (design.delay + 99) * factor
    lead = -centre % down
    expected = signal.upfirdn(np.pad(taps, (lead, 0)), samples, up, down) * design.rate_hz / from_hz
    blocks = np.split(samples, range(block, len(samples), block))
    out = np.concatenate(list(outputs_of(Filtering(from_hz, (design,)), blocks)))
    assert len(out) == int(len(samples) * to_hz / from_hz + 0.5)
    np.testing.assert_allclose(out, expected[(centre + lead) // down :][: len(out)], atol=2e-5)


def test_filters_in_a_row_keep_the_ringing_that_passes_the_signals_ends():
    rng = np.random.default_rng(0)
    samples, short, long = rng.normal(size=3000), rng.normal(size=21), rng.normal(size=901)
    filters = (Filter(short, 10, 8000), Filter(short, 3, 8000), Filter(long, 450, 8000))
    expected = np.convolve(np.convolve(np.convolve(samples, short), short), long)[463:][:3000]
    for order in (filters, filters[::-1]):
        out = apply_filters(Audio(samples, 8000), order)
        np.testing.assert_allclose(out.samples, expected, atol=2e-3)


def test_oversampling_leaves_no_seams_between_blocks():
    audio = tone(1000, 0.5, 8000, seconds=20)
    squared = oversampling(np.square, audio.rate_hz, 8).run(audio).samples
    np.testing.assert_allclose(squared[500:-500], audio.samples[500:-500] ** 2, atol=1e-4)


def test_oversampling_keeps_harmonics_from_folding_back():
    spectrum = amplitudes(
        oversampling(lambda x: np.tanh(3 * x), 8000, 8).run(tone(3100, 0.8, 8000))
    )
    assert db(np.delete(spectrum, 3100).max() / spectrum[3100]) < -80


@pytest.mark.parametrize("factor", [3, 4, 6, 8, 32])
def test_oversampling_gives_a_cubes_own_terms_under_the_nyquist_frequency(factor):
    # sin^3 = (3 sin t - sin 3t) / 4, of which only the first term fits at 8 kHz.
    audio = tone(3700, 1, 8000)
    cubed = oversampling(lambda samples: samples**3, 8000, factor).run(audio)
    np.testing.assert_allclose(cubed.samples[500:-500], 0.75 * audio.samples[500:-500], atol=3e-4)
