from itertools import permutations

import numpy as np
import pytest

from handsetlab.runtime.errors import UsageError
from handsetlab.study.core.shapley import Apportioning


def random_errors(sharing, seed=0, idle=None):
    rng = np.random.default_rng(seed)
    drawn = {}
    return {
        condition: drawn.setdefault(condition - {idle}, rng.integers(0, 8, 30))
        for condition in sharing.conditions()
    }


def test_the_1995_table_beyond_band_limiting():
    accuracy_pct = {(): 95.2, ("noise",): 93.8, ("line",): 89.9, ("line", "noise"): 85.1}
    errors = {frozenset(names): [100 - pct] for names, pct in accuracy_pct.items()}
    sharing = Apportioning(["line", "noise"])
    line, noise = sharing.shares(errors, [100])
    assert (line.loss_pts, noise.loss_pts) == pytest.approx((7.0, 3.1))
    assert line.interval_pts is None
    assert sharing.interactions(errors, [100])[0].loss_pts == pytest.approx(3.4)


def test_exact_shares_are_the_mean_over_every_order():
    sharing = Apportioning(list("abcde"))
    errors = random_errors(sharing)
    added = dict.fromkeys("abcde", 0)
    for order in permutations("abcde"):
        for at, name in enumerate(order):
            added[name] += np.sum(
                errors[frozenset(order[: at + 1])] - errors[frozenset(order[:at])]
            )
    shares = sharing.shares(errors, np.full(30, 10))
    assert [share.loss_pts for share in shares] == pytest.approx(
        [100 * total / 120 / 300 for total in added.values()]
    )


@pytest.mark.parametrize("names", ["a", "abc", "abcdef", "abcdefg", "abcdefghijkl"])
def test_shares_sum_to_the_total_and_an_idle_step_gets_exactly_zero(names):
    sharing = Apportioning(list(names))
    errors = random_errors(sharing, idle="a")
    shares = sharing.shares(errors, np.full(30, 10))
    total = np.sum(errors[frozenset(names)] - errors[frozenset()]) / 3
    assert sum(share.loss_pts for share in shares) == pytest.approx(total, abs=1e-9)
    assert (shares[0].loss_pts, shares[0].interval_pts) == (0, (0, 0))
    pairs = sharing.interactions(errors, np.full(30, 10))
    assert all(pair.loss_pts == 0 for pair in pairs if "a" in pair.names)
    assert sharing.exact == (len(errors) == 2 ** len(names)) == (len(names) <= 6)


@pytest.mark.parametrize("names", ["abcd", "abcdefgh"])
def test_interactions_of_a_game_with_known_terms(names):
    # A term for a pair is its interaction; one for three gives each pair among them half.
    sharing = Apportioning(list(names))
    errors = {
        condition: [len(condition) + 5 * (condition >= set("ab")) + 4 * (condition >= set("bcd"))]
        for condition in sharing.conditions()
    }
    found = {"".join(pair.names): pair.loss_pts for pair in sharing.interactions(errors, [100])}
    assert found == pytest.approx(dict.fromkeys(found, 0) | {"ab": 5, "bc": 2, "bd": 2, "cd": 2})


@pytest.mark.parametrize(("count", "speakers", "runs"), [(3, 20, 300), (3, 168, 300), (8, 80, 50)])
def test_intervals_cover_a_known_answer_92_to_98_times_in_100(count, speakers, runs):
    # A trial fails when its difficulty is under the condition's error rate, scaled by the speaker's
    # frailty, whose mean is 1. The first three impairments share one further term equally.
    names = list("abcdefgh"[:count])
    own = dict(zip(names, np.linspace(0.03, 0.06, count), strict=True))
    truth = [100 * (own[name] + 0.02 * (name in "abc")) for name in names]
    rng = np.random.default_rng(1)
    covered = []
    for seed in range(runs):
        sharing = Apportioning(names, seed=seed)
        frailty = rng.uniform(0.2, 1.8, (speakers, 1))
        difficulty = rng.random((speakers, 4))
        errors = {}
        for on in sharing.conditions():
            rate = 0.05 + sum(own[name] for name in on) + 0.06 * (on >= set("abc"))
            # Some trials go their own way in each condition, as retrained models make them.
            trial = np.where(rng.random((speakers, 4)) < 0.2, rng.random((speakers, 4)), difficulty)
            errors[on] = np.sum(trial < rate * frailty, axis=1)
        for share, true_pts in zip(
            sharing.shares(errors, np.full(speakers, 4)), truth, strict=True
        ):
            covered.append(share.interval_pts[0] <= true_pts <= share.interval_pts[1])
    assert 0.92 <= np.mean(covered) <= 0.98


def test_each_share_has_the_impairments_cost_alone_beside_it():
    errors = {(): [1, 1], ("a",): [2, 3], ("b",): [1, 1], ("a", "b"): [9, 7]}
    errors = {frozenset(names): counts for names, counts in errors.items()}
    a, b = Apportioning(["a", "b"]).shares(errors, [10, 10])
    assert (a.alone_pts, a.loss_pts, b.alone_pts, b.loss_pts) == pytest.approx((15, 42.5, 0, 27.5))
    assert b.alone_interval_pts[0] < 0 < b.alone_interval_pts[1]


def test_no_interval_of_two_speakers_passes_the_whole_scale():
    errors = {(): [0, 0], ("a",): [2, 0], ("b",): [0, 1], ("a", "b"): [2, 0]}
    errors = {frozenset(names): counts for names, counts in errors.items()}
    sharing = Apportioning(["a", "b"])
    figures = [*sharing.shares(errors, [2, 2]), *sharing.interactions(errors, [2, 2])]
    assert [figure.interval_pts for figure in figures] == [(-100, 100)] * 3


def test_too_many_impairments_are_refused_at_once():
    with pytest.raises(UsageError, match="Give neighbouring steps one name"):
        Apportioning([str(number) for number in range(25)])
