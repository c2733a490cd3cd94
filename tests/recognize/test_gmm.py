from dataclasses import replace

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from handsetlab.recognize import gmm
from handsetlab.recognize.background import adapt, log_ratios, train_background
from handsetlab.recognize.gmm import Gmm, train_gmm
from handsetlab.recognize.likelihood import mean_log_likelihoods
from handsetlab.recognize.mixtures import GmmRecognizer
from handsetlab.runtime.errors import HandsetlabError, UsageError


def clusters(seed, frames=3000, width=12, offset=0.0):
    rng = np.random.default_rng(seed)
    centres = rng.normal(offset, 2, (6, width))
    return (centres[rng.integers(6, size=frames)] + rng.normal(size=(frames, width))).astype("f4")


def trained(frames, components=8, **options):
    return train_gmm(frames, components, np.random.default_rng(0), **options)


def in_sklearn(model):
    mixture = GaussianMixture(len(model.weights), covariance_type="diag")
    mixture.weights_, mixture.means_ = model.weights.astype(float), model.means.astype(float)
    mixture.precisions_cholesky_ = model.variances.astype(float) ** -0.5
    return mixture


@pytest.mark.parametrize("offset", [0, 500])
def test_likelihoods_agree_with_scikit_learn(offset):
    models = [trained(clusters(seed, offset=offset)) for seed in range(5)]
    tests = [clusters(seed, frames, offset=offset) for seed, frames in enumerate([1, 257, 1500])]
    expected = [[in_sklearn(model).score(test.astype(float)) for model in models] for test in tests]
    assert mean_log_likelihoods(models, tests) == pytest.approx(np.array(expected), rel=1e-5)


def test_frames_whose_densities_leave_float32_still_agree():
    wide = trained(clusters(0))
    spike = replace(wide, variances=wide.variances * np.float32(1e-2), means=wide.means + 30)
    tests = [clusters(1, 50) * 40, spike.means]
    expected = [
        [in_sklearn(each).score(test.astype(float)) for each in (wide, spike)] for test in tests
    ]
    assert mean_log_likelihoods([wide, spike], tests) == pytest.approx(
        np.array(expected), 1e-4, 0.1
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_one_em_step_agrees_with_scikit_learn():
    frames = clusters(0)
    start = trained(frames, 4, iterations=0)
    peer = GaussianMixture(
        4,
        covariance_type="diag",
        max_iter=1,
        reg_covar=0,
        weights_init=start.weights / start.weights.sum(dtype=float),
        means_init=start.means,
        precisions_init=1 / start.variances,
    ).fit(frames.astype(float))
    centre = np.zeros(12, "f4")
    sums = gmm.accumulate(start.coefficients(centre), gmm.moment_blocks(frames, centre, 4))
    weights, means, variances = gmm.maximise(sums, np.zeros(12), prior_frames=0)
    assert weights == pytest.approx(peer.weights_, abs=1e-5)
    assert means == pytest.approx(peer.means_, abs=1e-4)
    assert variances == pytest.approx(peer.covariances_, rel=1e-3)


def test_training_fits_new_frames_as_well_as_scikit_learn():
    frames = clusters(0, 4000)
    train, test = frames[:3000], frames[3000:]
    peer = GaussianMixture(32, covariance_type="diag", random_state=0).fit(train)
    assert mean_log_likelihoods([trained(train, 32)], [test])[0, 0] > peer.score(test) - 0.05


def test_more_iterations_fit_the_training_frames_better():
    frames = clusters(3)
    fits = mean_log_likelihoods([trained(frames, iterations=n) for n in (0, 2, 10)], [frames])[0]
    assert fits[0] < fits[1] < fits[2]


@pytest.mark.parametrize("equal", [450, 500])
def test_mostly_equal_frames_give_finite_models_and_scores(equal):
    frames = clusters(0, 500)
    frames[:equal] = frames[0]
    model = trained(frames, 32)
    assert np.isfinite([model.means, model.variances]).all()
    assert model.weights.sum() == pytest.approx(1)
    assert (model.variances >= 0.999 * gmm.VARIANCE_FLOOR * frames.var(axis=0, dtype=float)).all()
    assert np.isfinite(mean_log_likelihoods([model], [frames, clusters(1, 99)])).all()


def test_too_few_frames_name_the_speaker_and_both_counts():
    with pytest.raises(HandsetlabError, match=r"speaker alice: 30 frames .* 32 Gaussians"):
        GmmRecognizer().enrol("alice", [clusters(0, 30)], 0)


def test_a_model_past_the_limit_is_refused():
    with pytest.raises(UsageError, match="from 1 to 4096"):
        GmmRecognizer(components=5000)


def test_a_test_with_no_frames_scores_the_same_for_everybody():
    models, empty = [trained(clusters(seed)) for seed in (0, 1)], np.empty((0, 12), "f4")
    assert mean_log_likelihoods(models, [empty]).tolist() == [[0, 0]]
    assert log_ratios(models[0], [models[1].means], [empty]).tolist() == [[0]]


def test_map_adaptation_moves_a_mean_by_its_share_of_the_evidence():
    background = Gmm(np.full(2, 0.5, "f4"), np.array([[0], [100]], "f4"), np.ones((2, 1), "f4"))
    # 48 frames against a relevance of 16 go three quarters of the way.
    adapted = adapt(background, background.sums([np.full((48, 1), 2, "f4")]))
    assert adapted.means[:, 0] == pytest.approx([1.5, 100], abs=1e-3)


@pytest.mark.parametrize(("components", "tolerance"), [(4, 1e-4), (32, 0.02)])
def test_scoring_on_the_best_components_is_close_to_scoring_on_all(components, tolerance):
    frames = clusters(0, 6000)
    background = train_background([frames], components, np.random.default_rng(0))
    speakers = [background.sums([frames[:500] + shift]) for shift in np.float32([-0.2, 0.1, 0.3])]
    models = [
        Gmm(background.weights, adapt(background, sums).means, background.variances)
        for sums in speakers
    ]
    tests = [frames[500:900] + np.float32(0.1), frames[:0], frames[900:901]]
    full = mean_log_likelihoods([*models, background], tests)
    fast = log_ratios(background, [model.means for model in models], tests)
    assert fast == pytest.approx(full[:, :-1] - full[:, -1:], abs=tolerance)


def test_the_compiled_exponential_is_exact_to_float32():
    from handsetlab.recognize.quick_exp import sum_powers

    octaves, sums = np.linspace(-150, 126, 100_001, dtype="f4"), np.empty((1, 100_001), "f4")
    sum_powers(octaves[None, None], sums)
    np.testing.assert_allclose(sums[0], 2 ** np.maximum(octaves.astype(float), -125), rtol=3e-7)


def test_a_large_study_scores_as_scikit_learn_does():
    models = [trained(clusters(seed)) for seed in range(3)]
    # The second test is so far off that its densities leave float32.
    tests = [clusters(0, 700), clusters(1, 90, offset=40)]
    large = GmmRecognizer(components=8).for_workload(10**9)
    assert type(large) is not GmmRecognizer
    expected = [[in_sklearn(model).score(test.astype(float)) for model in models] for test in tests]
    np.testing.assert_allclose(large.score(models, tests), expected, rtol=1e-5)
