import numpy as np
import pytest
from scipy.signal import lfilter, welch
from scipy.stats import multivariate_normal

from handsetlab.audio.signal import Audio
from handsetlab.recognize.robust.eigenchannels import Eigenchannels, Sessions, principal_directions
from handsetlab.recognize.robust.features import normalised_frames
from handsetlab.recognize.robust.pitch_profile import LOG_HZ, pitch_counts
from handsetlab.recognize.robust.random_handsets import SNR_DB, random_handset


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
    drawn = [drawn_sessions(rng, own, directions, 40) for own in offsets]
    speakers = [
        Sessions(own.counts.reshape(20, 2, 16), own.sums.reshape(20, 2, 16, 8)) for own in drawn
    ]
    found = principal_directions([own.less(own.mean_offsets()) for own in speakers], rng)
    strongest, sizes, _ = np.linalg.svd(found.reshape(128, -1))
    truth, true_sizes, _ = np.linalg.svd(directions.reshape(128, 3), full_matrices=False)
    assert np.linalg.svd(truth.T @ strongest[:, :3])[1].min() > 0.99
    assert sizes[:3] == pytest.approx(true_sizes, rel=0.15)

    channels = Eigenchannels(found)
    enrolled = np.stack([channels.speaker_offsets(own) for own in speakers])
    for speaker, own in enumerate(offsets):
        tests = drawn_sessions(rng, own, 3 * directions, 3)
        assert (channels.log_ratios(enrolled, tests).argmax(axis=1) == speaker).all()


@pytest.mark.parametrize("pitch_hz", [100, 115, 200, 230])
def test_pitch_is_found_without_the_fundamental_and_through_a_resonance(pitch_hz):
    # The pitch glides by a tenth each way, as a voice's does.
    cycles = np.cumsum(pitch_hz * np.geomspace(0.9, 1 / 0.9, 8000)) / 8000
    harmonics = np.arange(400 // pitch_hz + 1, 3400 // pitch_hz)
    voice = np.sin(2 * np.pi * np.outer(cycles, harmonics)).sum(axis=1)
    counts = pitch_counts(Audio(lfilter([1e-3], [1, -1.5, 0.97], voice), 8000))
    assert counts[np.abs(LOG_HZ - np.log(pitch_hz)) < 0.12].sum() > 0.9 * counts.sum() > 10


def test_a_fixed_response_leaves_the_frames_as_they_were():
    rng = np.random.default_rng(3)
    speech = rng.normal(0, 0.1, 24000) * (1.05 + np.sin(np.arange(24000) / 300))
    coloured = lfilter([1, 0, 0, 0, 0.6], [1, -0.7], speech)
    before, after = (normalised_frames(Audio(samples, 8000)) for samples in (speech, coloured))
    count = min(len(before), len(after))
    assert abs(len(before) - len(after)) < 10
    spread = np.sort(before, axis=0)[count // 10 : -count // 10 : 20][:10]
    assert np.sort(after, axis=0)[count // 10 : -count // 10 : 20][:10] == pytest.approx(
        spread, abs=0.4
    )


def test_random_handsets_differ_and_keep_their_noise_in_its_range():
    tone = Audio(np.sin(2 * np.pi * 1000 * np.arange(16384) / 8000), 8000)
    ratios_db = []
    for seed in range(40):
        hz, powers = welch(random_handset(tone, seed).samples, 8000, nperseg=2048)
        lines = np.abs(hz - 1000 * np.rint(hz / 1000)) < 15
        ratios_db.append(10 * np.log10(powers[lines].sum() / powers[~lines].sum()))
    # Grain adds to the noise of some, and so only the upper end is exact.
    assert SNR_DB[1] - 6 < max(ratios_db) < SNR_DB[1] + 0.5
    assert min(ratios_db) < SNR_DB[0] + 4
