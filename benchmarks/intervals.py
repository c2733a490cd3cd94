"""Whether 95% intervals cover a known answer as often as they should."""

import numpy as np
from scipy.stats import norm

from benchmarks.harness import benchmark, heading, row
from benchmarks.trial_scores import simulated_trials
from handsetlab.study.core.detection import equal_error_rate, least_cost
from handsetlab.study.core.intervals import Tally
from handsetlab.study.core.shapley import Apportioning

RUNS = 1000
# Impairments, speakers, trials for each speaker, the first impairment's cost in points, and the
# share of trials that go their own way in each condition, as retraining makes some do.
CASES = [
    (1, 82, 2, 1, 0),
    (2, 20, 2, 10, 0.2),
    (2, 40, 2, 10, 0),
    (3, 28, 50, 2, 0),
    (4, 82, 2, 1, 0.2),
    (4, 82, 2, 3, 0),
    (3, 168, 2, 2, 0),
    (3, 168, 2, 3, 1),
    (8, 82, 2, 3, 0.2),
]
# Speakers, trials for each, and the mean error rate.
RATES = [(10, 10, 0.1), (20, 10, 0.2), (28, 70, 0.1), (82, 2, 0.05), (82, 2, 0.15), (168, 2, 0.02)]
# Speakers, trials, the equal error rate, and the share of a score's variance that speakers cause.
LISTS = [
    (10, 1000, 0.1, 0.3),
    (25, 2000, 0.2, 0.5),
    (40, 4000, 0.05, 0),
    (40, 4000, 0.05, 0.3),
    (100, 4000, 0.02, 0.3),
    (300, 600, 0.1, 0.1),
    (20, 200, 0.05, 0.3),
]


def coverage_pct(count, speakers, trials, first_pts, loose, rng):
    """A trial fails when its difficulty is under the condition's error rate times its speaker's
    frailty. That rate is a sum of terms, each of which belongs equally to the impairments in it."""
    names = [str(number) for number in range(count)]
    own = dict(zip(names, np.linspace(first_pts, 5, count) / 100, strict=True))
    joint, together = set(names[-3:]), 0.03
    truth = [100 * (own[name] + (name in joint) * together / len(joint)) for name in names]
    covered = []
    for seed in range(RUNS):
        sharing = Apportioning(names, seed=seed)
        conditions = sharing.conditions()
        rates = [0.02 + sum(map(own.get, on)) + together * (on >= joint) for on in conditions]
        shape = (len(conditions), speakers, trials)
        difficulty = np.where(rng.random(shape) < loose, rng.random(shape), rng.random(shape[1:]))
        limits = np.multiply.outer(rates, rng.uniform(0.2, 1.8, (speakers, 1)))
        errors = dict(zip(conditions, np.sum(difficulty < limits, axis=2), strict=True))
        shares = sharing.shares(errors, np.full(speakers, trials))
        lows, highs = np.transpose([share.interval_pts for share in shares])
        covered.append((lows <= truth) & (truth <= highs))
    return 100 * np.mean(covered, axis=0)


@benchmark
def blame_coverage() -> None:
    """How often the intervals of `study blame` cover a known share, on simulated trials."""
    rng = np.random.default_rng(0)
    heading("Impairments", "Speakers", "Trials for each", "Coverage of each share (%)")
    for case in CASES:
        row(*case[:3], ", ".join(f"{pct:.1f}" for pct in coverage_pct(*case, rng)))


@benchmark
def accuracy_coverage() -> None:
    """How often an accuracy's interval covers a known rate that differs among speakers."""
    rng = np.random.default_rng(0)
    heading("Speakers", "Trials for each", "Error rate (%)", "Coverage (%)")
    for speakers, trials, rate in RATES:
        errors = rng.binomial(trials, rng.beta(2, 2 / rate - 2, (2 * RUNS, speakers)))
        counts = np.full(speakers, trials)
        lows, highs = np.transpose([Tally(wrong, counts).estimate.interval for wrong in errors])
        covered = (lows <= 100 * rate) & (highs >= 100 * rate)
        row(speakers, trials, f"{100 * rate:g}", f"{100 * covered.mean():.1f}")


@benchmark
def trial_coverage(runs: int = 500) -> None:
    """How often the intervals of a trial list cover known figures, on simulated scores."""
    rng = np.random.default_rng(0)
    thresholds = np.linspace(-3, 9, 4000)
    figures = ("EER", "Difference of two", "Minimum DCF", "Difference of two")
    heading("Speakers", "Trials", "True EER (%)", "Variance from speakers (%)", *figures)
    for speakers, trials, eer, shared in LISTS:
        gap, worse_gap = 2 * norm.isf(eer), 2 * norm.isf(1.5 * eer)
        least, worse_least = (
            np.min(norm.cdf(thresholds - mean) + 99 * norm.sf(thresholds))
            for mean in (gap, worse_gap)
        )
        truths = 100 * eer, 50 * eer, least, worse_least - least
        covered = []
        for _ in range(runs):
            design, noise = simulated_trials(speakers, trials, shared, rng)
            scores = noise + gap * design.is_target
            worse = 0.9 * noise + rng.normal(0, 0.19**0.5, trials) + worse_gap * design.is_target
            rate, cost = equal_error_rate(design, scores), least_cost(design, scores, 0.01)
            found = [rate, equal_error_rate(design, worse) - rate]
            found += [cost, least_cost(design, worse, 0.01) - cost]
            lows, highs = np.transpose([figure.interval for figure in found])
            covered.append((lows <= truths) & (truths <= highs))
        shares = (f"{pct:.1f}" for pct in 100 * np.mean(covered, axis=0))
        row(speakers, f"{trials:,}", f"{100 * eer:g}", f"{100 * shared:g}", *shares)
