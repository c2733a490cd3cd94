import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.metrics import roc_curve

from handsetlab.recognize import normalisation
from handsetlab.recognize.metrics import bar_for, det_curve
from handsetlab.runtime.errors import HandsetlabError

tied_scores = st.lists(st.integers(0, 6), min_size=1, max_size=40)


@pytest.mark.parametrize(
    ("targets", "impostors", "eer_pct", "min_dcf"),
    [
        ([0.5] * 3, [0.5] * 5, 50, 1),
        ([1, 2], [0, 1], 25, 0.5),
        ([1, 2, 3, 4], [0, 1, 1, 2], 25, 0.5),
        ([1, 3], [0, 2], 50, 0.5),
        ([2], [1], 0, 0),
        ([1], [2], 100, 1),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_error_rates_worked_out_by_hand(targets, impostors, eer_pct, min_dcf, order):
    curve = det_curve(targets[::order], impostors[::order])
    assert (curve.eer_pct, curve.min_dcf()) == pytest.approx((eer_pct, min_dcf))


def test_gaussian_scores_give_the_rates_of_theory():
    impostors = norm.ppf((np.arange(20000) + 0.5) / 20000)
    curve = det_curve(impostors + 2, impostors)
    assert curve.eer_pct == pytest.approx(100 * norm.cdf(-1), abs=0.02)
    assert curve.fr_pct_at(3) == pytest.approx(100 * norm.cdf(norm.isf(0.03) - 2), abs=0.02)
    assert curve.fa_pct_at(10) == pytest.approx(100 * norm.sf(2 + norm.ppf(0.1)), abs=0.02)


@given(tied_scores, tied_scores)
def test_the_curve_is_scikit_learns_and_the_bar_lies_on_it(targets, impostors):
    curve = det_curve(targets, impostors)
    truth = [1] * len(targets) + [0] * len(impostors)
    accepted, hit, _ = roc_curve(truth, targets + impostors, drop_intermediate=False)
    assert curve.false_accept_pct == pytest.approx(100 * accepted[::-1])
    assert curve.false_reject_pct == pytest.approx(100 - 100 * hit[::-1])
    rejected = np.array(targets) <= bar_for(impostors, 25)
    assert 100 * rejected.mean() == pytest.approx(curve.fr_pct_at(25))


@pytest.mark.parametrize("targets", [[], [np.nan]])
def test_rates_need_scores_of_both_kinds(targets):
    with pytest.raises(HandsetlabError, match="finite scores of both"):
        det_curve(targets, [0])


def test_the_ratio_is_against_the_mean_likelihood_of_the_background():
    scores = np.random.default_rng(0).normal(-2000, 5, (3, 4))
    others = ~np.eye(4, dtype=bool)
    ratios = normalisation.against_background(scores, scores, others)
    assert ratios[:, 0] == pytest.approx(
        scores[:, 0] - logsumexp(scores[:, 1:], axis=1) + np.log(3)
    )
    as_strangers = normalisation.against_background(scores, scores, others, np.full(3, 3))
    expected = scores[:, 0] - logsumexp(scores[:, 1:3], axis=1) + np.log(2)
    assert as_strangers[:, 0] == pytest.approx(expected)


def test_a_background_set_is_half_close_and_half_far_and_avoids_twins():
    places = np.array([0, 1, 1.001, -1.1, *np.linspace(2, 3, 30), *np.linspace(50, 60, 30)])
    distances = np.abs(places[:, None] - places)
    chosen = normalisation.background_set(distances, 0, np.arange(1, len(places)))
    assert len(set(chosen)) == 10
    assert chosen[:2] == [1, 3]
    assert chosen[5] == len(places) - 1
    assert places[chosen[:5]].max() <= 3 < 50 <= places[chosen[5:]].min()


def test_the_distance_between_speakers_is_symmetric():
    distances = normalisation.speaker_distances(np.array([[-10.0, -13], [-25, -20]]))
    assert distances.tolist() == [[0, 8], [8, 0]]


def test_z_norm_uses_only_each_models_own_cohort():
    cohort = np.array([[1.0, 100], [3, 0], [100, 10]])
    usable = np.array([[True, False], [True, True], [False, True]])
    assert normalisation.z_norm(np.array([[4.0, 0]]), cohort, usable).tolist() == [[2, -1]]


def test_t_norm_uses_the_other_models_scores_of_the_same_test():
    scores = np.array([[7.0, 1, 3, 100]])
    cohort = np.array([[False, True, True, False]])
    assert normalisation.t_norm(scores[:, :1], scores, cohort).tolist() == [[5]]
    everyone = np.array([[False, True, True, True]])
    assert normalisation.t_norm(scores[:, :1], scores, everyone, np.array([3])).tolist() == [[5]]


def test_h_norm_removes_the_bias_of_a_handset_type():
    is_carbon = np.arange(12) < 6
    cohort = (np.tile([-1.0, 1], 6) + 10 * is_carbon)[:, None]
    usable = np.ones((12, 1), bool)
    tests, labels = np.array([[12.0], [2]]), np.array([True, False])
    assert normalisation.h_norm(tests, labels, cohort, is_carbon, usable).tolist() == [[2], [2]]
    one_type = normalisation.h_norm(tests, labels, cohort, np.zeros(12, bool), usable)
    assert one_type == pytest.approx(normalisation.z_norm(tests, cohort, usable))
