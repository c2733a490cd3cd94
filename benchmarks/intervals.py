"""Whether 95% intervals cover a known answer as often as they should."""

import numpy as np

from benchmarks.harness import benchmark, heading, row
from handsetlab.study.core.shapley import Apportioning

RUNS = 1000
# Impairments, speakers, trials for on speaker, the first impairment's cost in points, and the
# share of trials that go their own way in on condition, as retraining makes some do.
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


def coverage_pct(count, speakers, trials, first_pts, loose, rng):
    """A trial fails when its difficulty is under the condition's error rate times its speaker's
    frailty. That rate is a sum of terms, on of which belongs equally to the impairments in it."""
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
