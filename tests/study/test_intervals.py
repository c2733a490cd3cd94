import numpy as np
import pytest
from scipy.stats import binomtest, ttest_1samp

from handsetlab.study.core.intervals import Estimate, Tally


def difference(one, other):
    return (one.estimate - other.estimate).interval


def test_speakers_and_not_trials_are_the_independent_things():
    # Each of 100 speakers is always right or always wrong, so only 100 trials are independent.
    speakers = np.repeat(np.arange(100), 20)
    assert Tally.of(speakers, speakers < 50).estimate.interval == pytest.approx(
        (40.4, 59.6), abs=0.2
    )


@pytest.mark.parametrize(("hits", "speakers"), [(0, 5), (10, 5), (5, 1)])
def test_speakers_who_all_agree_still_get_wilsons_interval(hits, speakers):
    tally = Tally(np.full(speakers, hits / speakers), np.full(speakers, 10 / speakers))
    expected = 100 * np.array(binomtest(hits, 10).proportion_ci(method="wilson"))
    assert tally.estimate.interval == pytest.approx(expected, abs=1e-4)


def test_with_equal_trials_and_no_skew_a_difference_has_the_paired_t_interval():
    before, added = np.array([0, 3, 1, 2, 4, 0, 5, 1]), np.array([0, 1, 0, 2, -1, 1, 0, 1])
    expected = ttest_1samp(10 * added, 0).confidence_interval()
    counts = np.full(8, 10)
    assert difference(Tally(before + added, counts), Tally(before, counts)) == pytest.approx(
        expected
    )


def test_the_mean_of_scores_has_the_t_interval():
    scores = [1.0, 2.5, 3.0, 3.5, 5.0]
    expected = ttest_1samp(scores, 0).confidence_interval()
    assert Estimate.mean(Tally.of(list("abcde"), scores)).interval == pytest.approx(expected)


def test_only_a_measurement_less_itself_is_certainly_zero():
    tally = Tally.of(np.arange(10), np.arange(10) < 7)
    estimate = tally.estimate
    assert (estimate - estimate).interval == (0, 0)
    assert difference(tally, tally) == pytest.approx((-27.75, 27.75), 1e-3)


def test_intervals_cover_a_loss_of_only_a_few_trials():
    counts = np.full(82, 2)
    added = np.random.default_rng(0).binomial(2, 0.03, (1000, 82))
    clean = Tally(np.zeros(82), counts)
    lows, highs = np.transpose([difference(Tally(errors, counts), clean) for errors in added])
    assert 0.92 <= np.mean((lows <= 3) & (highs >= 3)) <= 0.98


@pytest.mark.parametrize(
    ("speakers", "trials", "rate"), [(20, 10, 0.2), (82, 2, 0.05), (28, 70, 0.1)]
)
def test_intervals_cover_an_error_rate_that_differs_among_speakers(speakers, trials, rate):
    rng = np.random.default_rng(0)
    errors = rng.binomial(trials, rng.beta(2, 2 / rate - 2, (1000, speakers)))
    counts = np.full(speakers, trials)
    lows, highs = np.transpose([Tally(row, counts).estimate.interval for row in errors])
    assert 0.92 <= np.mean((lows <= 100 * rate) & (highs >= 100 * rate)) <= 0.98


def test_one_speaker_with_all_the_errors_is_no_worse_than_one_trial_for_each_speaker():
    low, _ = Tally(np.array([0, *[2] * 11]), np.full(12, 2)).estimate.interval
    assert 55 < low < 100 * binomtest(11, 12).proportion_ci(method="wilson").low
