import numpy as np
import pytest
import scipy.fft
import scipy.signal
from sounds import tone

from handsetlab.audio.filter_design import resample, windowed_band
from handsetlab.audio.signal import Audio
from handsetlab.corpus.layouts import open_corpus
from handsetlab.recognize import compensation, filterbank
from handsetlab.recognize.filterbank import Filters, mel_powers_in
from handsetlab.recognize.front_end import NAMED, FrontEnd, features_together, parse_front_end
from handsetlab.recognize.pitch import log_pitch
from handsetlab.recognize.speech import leading_speech
from handsetlab.recognize.speech_detector import HANGOVER_FRAMES, speech_mask
from handsetlab.runtime.errors import HandsetlabError, UsageError

TELEPHONE = FrontEnd((300, 3400))
EVERYTHING = "cep+dcep+pit-bl-cms10+rasta"


@pytest.fixture(scope="module")
def speech(voices):
    return open_corpus(voices).utterances[0].read()


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f4")


@pytest.mark.parametrize("rate_hz", [8000, 16000, 44100])
def test_a_tone_puts_its_mean_square_in_the_filters_around_it(rate_hz):
    powers = filterbank.mel_powers(tone(2000, 0.1, rate_hz), (300, 3400))
    centres_hz = filterbank.centres_hz((300, 3400))
    assert len(centres_hz) == 20
    assert powers.sum(axis=1) == pytest.approx(0.1**2 / 2, rel=1e-3)
    # Triangles interpolate linearly, so their centres, weighted by power, give the frequency back.
    assert powers[0] @ centres_hz / powers[0].sum() == pytest.approx(2000, abs=1)


def test_cepstra_are_the_cosine_transform_without_c0():
    powers = np.exp(noise(5, 20))
    expected = scipy.fft.dct(np.log(powers), norm="ortho")[:, 1:]
    assert filterbank.cepstra(powers) == pytest.approx(expected, abs=1e-5)


def test_features_do_not_depend_on_the_level(speech):
    front_end = NAMED["1997"]
    assert front_end.features(speech.scaled(-40)) == pytest.approx(
        front_end.features(speech), abs=1e-3
    )


def test_band_limited_speech_has_the_same_features_at_8_and_16_khz(speech):
    narrow = windowed_band(200, 3500, 200, 80, 16000)(speech)
    wide, low = TELEPHONE.features(narrow), TELEPHONE.features(resample(narrow, 8000))
    assert np.abs(wide - low)[2:-2].max() < 0.01 * wide.std()


def test_sound_outside_the_band_is_not_heard():
    hiss = Audio(0.01 * noise(32000), 16000)
    with_tone = hiss.with_samples(hiss.samples + tone(4500).samples)
    assert TELEPHONE.features(with_tone) == pytest.approx(TELEPHONE.features(hiss), abs=0.01)


def test_a_band_above_the_audio_is_refused():
    with pytest.raises(HandsetlabError, match="nothing above 4000 Hz"):
        FrontEnd((0, 8000)).features(tone(500, rate_hz=8000))


def test_deltas_are_the_slope_of_a_line():
    ramp = np.outer(np.arange(20), [1, -3]).astype("f4")
    assert compensation.deltas(ramp)[2:-2] == pytest.approx(np.tile([1, -3], (16, 1)))


def test_rasta_is_the_published_filter_less_its_delay():
    features = noise(700, 3)
    padded = np.pad(features, ((0, 2), (0, 0)))
    expected = scipy.signal.lfilter([0.2, 0.1, 0, -0.1, -0.2], [1, -0.98], padded, axis=0)[2:]
    filtered = compensation.rasta(features + 7, np.full(3, 7, "f4"))
    assert filtered == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("remedy", ["cms", "rasta", "cms+rasta"])
def test_each_remedy_removes_a_smooth_filter(speech, remedy):
    tilted = speech.with_samples(scipy.signal.lfilter([1, -0.7], 1, speech.samples))

    def change(name):
        front_end = parse_front_end(f"cep-bl-nosad-{name}")
        return np.abs(front_end.features(tilted) - front_end.features(speech)).max(axis=1).mean()

    assert change(remedy) < 0.05 * change("cep")


@pytest.mark.parametrize(
    ("kind", "ranges"),
    [("cms10", np.arange(200) // 20), ("cms5dB", (199 - np.arange(200)) // 40)],
)
def test_energy_dependent_means_remove_an_offset_that_follows_the_level(kind, ranges):
    order = np.random.default_rng(0).permutation(200)
    levels_db = np.arange(200, dtype="f4")[order] / 8
    wiggle = np.where(order % 2, 1, -1)[:, None]
    features = (wiggle + noise(10, 4)[ranges[order]]).astype("f4")
    left = compensation.subtract_means(features, levels_db, kind)
    assert left == pytest.approx(np.tile(wiggle, 4), abs=1e-5)


@pytest.mark.parametrize(("pitch_hz", "rate_hz"), [(85, 8000), (137, 44100), (310, 16000)])
def test_pitch_is_found_with_no_fundamental(pitch_hz, rate_hz):
    harmonics = [each * pitch_hz for each in range(2, 30) if 300 < each * pitch_hz < 3400]
    voice = Audio(sum(tone(each, 0.02, rate_hz).samples for each in harmonics), rate_hz)
    assert np.exp(log_pitch(voice, 190))[3:] == pytest.approx(pitch_hz, rel=0.01)


def test_the_speech_detector_follows_a_rising_noise_floor():
    frame = np.arange(6000)
    spoken = frame % 200 >= 120
    # The last pauses are louder than the first words, so no fixed threshold could do this.
    levels_db = (-70 + frame / 200 + 20 * spoken + 0.5 * noise(6000)).astype("f4")
    kept = speech_mask(levels_db)
    near = np.convolve(spoken, np.ones(2 * HANGOVER_FRAMES + 3), "same") > 0
    assert kept[spoken].all()
    assert not kept[~near].any()


def test_a_limit_in_seconds_counts_speech_and_not_pauses():
    loud = np.arange(80000) % 16000 >= 8000
    audio = Audio(noise(80000) * np.where(loud, 0.1, 1e-4), 8000)
    start, spoken_s = leading_speech(audio, 2)
    assert spoken_s == 2
    assert 3.5 < start.duration_s < 4


@pytest.mark.parametrize(
    "samples", [np.zeros(0), np.ones(10), np.zeros(8000), noise(200), noise(400)]
)
def test_odd_audio_gives_finite_features_of_the_usual_width(samples):
    features = parse_front_end(EVERYTHING).features(Audio(samples, 8000))
    assert features.shape[1] == 2 * 18 + 1
    assert features.dtype == np.float32
    assert np.isfinite(features).all()


def test_digital_silence_adds_no_frames(speech):
    padded = speech.with_samples(np.pad(speech.samples, 16000))
    assert len(TELEPHONE.features(padded)) <= len(TELEPHONE.features(speech)) + 6


@pytest.mark.parametrize(
    "name", [*NAMED, EVERYTHING, "CEP + DCEP - BL - CMS5DB", "1995+cms", "1995 NTIMIT"]
)
def test_a_front_end_is_read_back_from_its_name(name):
    front_end = parse_front_end(name)
    assert parse_front_end(front_end.name) == front_end


def test_the_papers_front_ends():
    assert parse_front_end("cep+dcep-bl-cms+rasta") == parse_front_end("1996")
    assert parse_front_end("1997", "300 - 3100 Hz") == parse_front_end("1996")
    assert parse_front_end("1995") == TELEPHONE == FrontEnd((0, 3400)).within((300, 4000))


@pytest.mark.parametrize(
    ("name", "band", "message"),
    [
        ("cep-rastra", None, "Did you mean 'rasta'"),
        ("cep-cms-cms10", None, "contradicts"),
        ("cep", "3400-300", "low edge first"),
        ("cep", "wide", "two edges"),
    ],
)
def test_a_mistyped_front_end_is_explained(name, band, message):
    with pytest.raises(UsageError, match=message):
        parse_front_end(name, band)


def test_sharing_spectra_changes_no_front_ends_features():
    audio = Audio(np.random.default_rng(0).normal(0, 0.1, 200_000), 16000)
    front_ends = [parse_front_end(name) for name in ("1995", "plain", "1997", "1995")]
    for front_end, shared in zip(front_ends, features_together(front_ends, audio), strict=True):
        np.testing.assert_array_equal(shared, front_end.features(audio))


def test_the_1995_papers_filters_are_24_and_a_band_only_chooses_among_them():
    everything, telephone = Filters((0, 8000), mel24=True), Filters((300, 3400), mel24=True)
    noise = Audio(np.random.default_rng(0).normal(0, 0.1, 8000), 16000)
    powers = mel_powers_in(noise, [everything, telephone])
    assert powers[everything].shape[1] == 24
    # The centres are 100, 200, ... 1000 Hz, and then 1000 * 2 ** (k / 5); 3031 is the 18th.
    np.testing.assert_allclose(powers[telephone], powers[everything][:, 2:18], rtol=1e-5)
    for name, cepstra in {"1995-timit": 23, "1995+mel24": 15, "1995-ntimit+mel24": 15}.items():
        front_end = parse_front_end(name)
        assert front_end.features(noise).shape[1] == front_end.width == cepstra
        assert parse_front_end(front_end.name) == front_end
