import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.metrics import roc_curve

from benchmarks.trial_scores import simulated_trials
from handsetlab.study.core.detection import Design, equal_error_rate, least_cost


@pytest.mark.parametrize("decimals", [8, 0])
def test_the_figures_are_those_of_scikit_learns_roc(decimals):
    design, noise = simulated_trials(30, 2000, 0.3, np.random.default_rng(0))
    scores = (noise + 3 * design.is_target).round(decimals)
    accepts, hits, _ = roc_curve(design.is_target, scores)
    eer = brentq(lambda rate: 1 - rate - np.interp(rate, accepts, hits), 0, 1)
    assert equal_error_rate(design, scores).value == pytest.approx(100 * eer)
    assert least_cost(design, scores, 0.05).value == pytest.approx(np.min(1 - hits + 19 * accepts))


@pytest.mark.parametrize(("speakers", "trials", "shared"), [(30, 1500, 0.3), (200, 600, 0)])
def test_intervals_cover_a_known_equal_error_rate_92_to_98_times_in_100(speakers, trials, shared):
    rng, covered = np.random.default_rng(0), []
    for _ in range(500):
        design, noise = simulated_trials(speakers, trials, shared, rng)
        low, high = equal_error_rate(design, noise + 2 * norm.isf(0.1) * design.is_target).interval
        covered.append(low <= 10 <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_intervals_cover_a_difference_of_two_detection_costs_on_a_short_list():
    rng, covered, thresholds = np.random.default_rng(0), [], np.linspace(0, 9, 2000)
    true = [np.min(norm.cdf(thresholds - gap) + 99 * norm.sf(thresholds)) for gap in (3.2, 2.7)]
    for _ in range(200):
        design, noise = simulated_trials(40, 400, 0.2, rng)
        better = least_cost(design, noise + 3.2 * design.is_target, 0.01)
        noise = 0.9 * noise + rng.normal(0, 0.19**0.5, 400)
        low, high = (least_cost(design, noise + 2.7 * design.is_target, 0.01) - better).interval
        covered.append(low <= true[1] - true[0] <= high)
    assert 0.92 <= np.mean(covered) <= 0.99
    assert (better - better).interval == (0, 0)


def test_listing_every_trial_ten_times_makes_no_interval_narrower():
    design, noise = simulated_trials(20, 1000, 0.5, np.random.default_rng(0))
    scores = noise + 2 * design.is_target
    again = Design(
        *(np.tile(side, 10) for side in (design.is_target, design.claimed, design.speaking))
    )
    once = equal_error_rate(design, scores).interval
    assert equal_error_rate(again, np.tile(scores, 10)).interval == pytest.approx(once)


@pytest.mark.parametrize(("gap", "eer", "cost"), [(1, 0, 0), (0, 50, 1), (-1, 100, 1)])
@pytest.mark.parametrize("speakers", [2, 10])
def test_scores_with_no_spread_still_get_an_interval(speakers, gap, eer, cost):
    design, _ = simulated_trials(speakers, 40, 0, np.random.default_rng(0))
    scores = gap * design.is_target.astype(float)
    for found, value in (
        (equal_error_rate(design, scores), eer),
        (least_cost(design, scores, 0.01), cost),
    ):
        low, high = found.interval
        assert found.value == value
        assert found.bounds[0] <= low <= value <= high <= found.bounds[1] and low < high
