import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from handsetlab.audio.signal import Audio
from handsetlab.recognize.robust.eigenchannels import Eigenchannels, train_eigenchannels
from handsetlab.recognize.robust.features import GUIDE_CEPSTRA, band_powers, features_of, streams
from handsetlab.recognize.robust.models import against_the_rest
from handsetlab.recognize.robust.pitch_profile import pitch_profiles, pitch_scores
from handsetlab.recognize.robust.supervectors import Sessions


def drawn_sessions(rng, offsets, directions, count):
    """Statistics of utterances that follow the model exactly."""
    counts = rng.uniform(2, 10, (count, len(offsets)))
    channels = np.einsum("kdr,nr->nkd", directions, rng.normal(size=(count, directions.shape[2])))
    noise = rng.normal(size=channels.shape) * np.sqrt(counts)[..., None]
    sums = counts[..., None] * (offsets + channels) + noise
    return Sessions(counts.astype(np.float32), sums.astype(np.float32))


def test_log_ratios_equal_those_of_the_full_gaussian():
    # An utterance's mean offsets are normal about the speaker's, with covariance UU' + 1 / counts.
    rng = np.random.default_rng(0)
    directions, offsets = rng.normal(size=(4, 3, 2)), rng.normal(size=(5, 4, 3))
    tests = drawn_sessions(rng, offsets[0], directions, 6)
    flat = directions.reshape(12, 2)
    expected = []
    for counts, sums in zip(tests.counts, tests.sums, strict=True):
        noise = np.diag(1 / np.repeat(counts, 3))
        density, bare = (multivariate_normal(cov=each) for each in (flat @ flat.T + noise, noise))
        means = (sums / counts[:, None]).ravel()
        expected.append(density.logpdf(means - offsets.reshape(5, 12)) - bare.logpdf(means))
    found = Eigenchannels(directions.astype(np.float32)).log_ratios(offsets, tests)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_training_finds_the_channel_directions_and_the_speakers():
    rng = np.random.default_rng(1)
    directions, offsets = rng.normal(size=(16, 8, 3)), rng.normal(0, 0.3, (30, 16, 8))
    speakers = [drawn_sessions(rng, own, directions, 40) for own in offsets]
    channels = train_eigenchannels(speakers, rng)
    strongest = np.linalg.svd(channels.directions.reshape(128, -1))[0][:, :3]
    truth = np.linalg.qr(directions.reshape(128, 3))[0]
    assert np.linalg.svd(truth.T @ strongest)[1].min() > 0.99

    enrolled = np.stack([channels.speaker(own)[0] for own in speakers])
    for speaker, own in enumerate(offsets):
        tests = drawn_sessions(rng, own, 3 * directions, 3)
        assert (channels.log_ratios(enrolled, tests).argmax(axis=1) == speaker).all()


@pytest.mark.parametrize("speakers", [2, 7])
def test_each_score_is_set_against_the_mean_of_the_others(speakers):
    logs = np.random.default_rng(2).normal(0, 400, (5, speakers))
    others = [logsumexp(np.delete(logs, at, 1), 1, 1 / (speakers - 1)) for at in range(speakers)]
    np.testing.assert_allclose(against_the_rest(logs), logs - np.transpose(others))


def test_pitch_is_matched_without_the_fundamental():
    def voice(pitch_hz, lowest_hz):
        harmonics_hz = [hz for hz in range(pitch_hz, 3400, pitch_hz) if hz >= lowest_hz]
        phases = 2 * np.pi * np.outer(np.arange(8000) / 8000, harmonics_hz)
        return features_of(Audio(0.01 * np.sin(phases).sum(axis=1), 8000)).pitch_counts

    pitches_hz = [100, 115, 200, 230]
    profiles = pitch_profiles(np.stack([voice(hz, 0) for hz in pitches_hz]))
    assert [pitch_scores(profiles, voice(hz, 300)).argmax() for hz in pitches_hz] == [0, 1, 2, 3]


def test_a_gain_in_each_filter_shifts_the_compared_features_and_spares_the_guide():
    rng = np.random.default_rng(3)
    powers = band_powers(Audio(rng.normal(0, 0.1, 16000), 8000))
    gains = np.geomspace(0.3, 3, powers.shape[1], dtype=np.float32)
    (guide, compared), (tilted_guide, tilted) = streams(powers), streams(powers * gains)
    np.testing.assert_allclose(tilted_guide, guide, atol=1e-3)
    shift = (tilted - compared)[:, :GUIDE_CEPSTRA]
    assert np.ptp(shift, axis=0).max() < 1e-3 < 1 < abs(shift[0, 1])
