"""From a protocol's raw scores to each system's trials: identifications and claims."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handsetlab.recognize import normalisation
from handsetlab.recognize.likelihood import Scores
from handsetlab.recognize.normalisation import Indices, Mask
from handsetlab.study.compensation.protocol import Protocol
from handsetlab.study.compensation.protocol_run import Array, ProtocolRun
from handsetlab.study.compensation.systems import System
from handsetlab.study.core.takes import Take

STRANGER = -1
_MIN_SAME_SEX = 5


@dataclass(frozen=True, eq=False)
class Outcome:
    """One system's decisions, by (enrolment, test), and its claims, by (enrolment, test, claimant).

    A tie is a wrong identification. A claim that is no trial is NaN.
    """

    identified: Indices
    right: Mask
    claims: Array


@dataclass(frozen=True, eq=False)
class Trials:
    """The speakers and tests that remain once those that failed are left out."""

    protocol: Protocol
    run: ProtocolRun

    @cached_property
    def speakers(self) -> list[str]:
        return [self.protocol.speakers[at] for at in np.flatnonzero(self.run.enrolled).tolist()]

    @cached_property
    def _test_rows(self) -> Indices:
        # A speaker who could not be enrolled everywhere may be in some background all the same.
        dropped = set(self.protocol.speakers) - set(self.speakers)
        kept = np.array([take.speaker not in dropped for take in self.protocol.tests], bool)
        return np.flatnonzero(self.run.tests.usable & kept)

    @cached_property
    def _cohort_rows(self) -> Indices:
        return np.flatnonzero(self.run.cohort.usable & (self._owners(self.protocol.cohort) >= 0))

    @cached_property
    def tests(self) -> list[Take]:
        return [self.protocol.tests[at] for at in self._test_rows]

    @cached_property
    def truth(self) -> Indices:
        """The column of each test's own speaker, or STRANGER."""
        return self._owners(self.tests)

    @cached_property
    def matched(self) -> Mask:
        """For each enrolment and test, whether the test's speaker trained on its handset."""
        heard = [
            {(take.speaker, take.handset) for takes in each.values() for take in takes}
            for each in self.run.trained_on
        ]
        return np.array(
            [[(take.speaker, take.handset) in each for take in self.tests] for each in heard]
        )

    @cached_property
    def group_of(self) -> Indices:
        group = {name: at for at, names in enumerate(self.protocol.groups) for name in names}
        return np.array([group[name] for name in self.speakers])

    @cached_property
    def is_target(self) -> Mask:
        return self.truth[:, None] == np.arange(len(self.speakers))

    @cached_property
    def is_impostor(self) -> Mask:
        """For each test and claimant, whether the test's speaker is from outside the group."""
        own_group = np.where(self.truth == STRANGER, STRANGER, self.group_of[self.truth])
        return own_group[:, None] != self.group_of

    def outcome(self, system: System) -> Outcome:
        everyone = np.zeros_like(self.group_of)
        identified, right, claims = [], [], []
        for enrolment in range(len(self.protocol.enrolments)):
            scores = self._scores(system, enrolment, 0, everyone)
            rivals = np.where(self.is_target, -np.inf, scores).max(axis=1)
            identified.append(scores.argmax(axis=1))
            right.append((self.is_target & (scores > rivals[:, None])).any(axis=1))
            scores = self._scores(system, enrolment, -1, self.group_of)
            claims.append(np.where(self.is_target | self.is_impostor, scores, np.nan).astype("f4"))
        return Outcome(np.array(identified), np.array(right), np.array(claims))

    def _owners(self, takes: Sequence[Take]) -> Indices:
        column = {name: at for at, name in enumerate(self.speakers)}
        return np.array([column.get(take.speaker, STRANGER) for take in takes], np.intp)

    def _scores(self, system: System, enrolment: int, view: int, group_of: Indices) -> Scores:
        """The system's final scores, with each claimant helped only by others of its group."""
        run, enrolled = self.run, self.run.enrolled
        peers = (group_of[:, None] == group_of) & ~np.eye(len(group_of), dtype=bool)
        if system.against == "bkg":
            own_speech = run.own_speech[enrolment][system.method][enrolled][:, enrolled]
            peers = _background_sets(
                normalisation.speaker_distances(own_speech.astype(float)), peers
            )

        def ratios(raw: Array, owners: Indices | None = None) -> Scores:
            scores = raw[:, enrolled].astype(float)
            if system.norm == "tnorm":
                # Any background term is the same for every model, and so cancels.
                return normalisation.t_norm(scores, scores, peers)
            if system.against:
                return normalisation.against_background(scores, scores, peers, owners)
            return scores

        scores = ratios(run.tests.scores[system.method][view, enrolment, self._test_rows])
        if not system.needs_cohort:
            return scores
        rows = self._cohort_rows
        owners = self._owners(self.protocol.cohort)[rows]
        cohort = ratios(run.cohort.scores[system.method][view, enrolment, rows], owners)
        usable = self._impostors_like(group_of)[owners]
        if system.norm == "znorm":
            return normalisation.z_norm(scores, cohort, usable)
        labels = run.tests.is_carbon[self._test_rows]
        return normalisation.h_norm(scores, labels, cohort, run.cohort.is_carbon[rows], usable)

    def _impostors_like(self, group_of: Indices) -> Mask:
        """Whose speech normalises whose model: the group's others, of the same sex if it can."""
        peers = (group_of[:, None] == group_of) & ~np.eye(len(group_of), dtype=bool)
        sexes = np.array([self.protocol.sexes.get(name, "") for name in self.speakers])
        alike = peers & (sexes[:, None] == sexes)
        return np.where(alike.sum(axis=0) >= _MIN_SAME_SEX, alike, peers)


def _background_sets(distances: Scores, peers: Mask) -> Mask:
    sets = np.zeros_like(peers)
    for claimant, candidates in enumerate(peers):
        sets[
            claimant, normalisation.background_set(distances, claimant, np.flatnonzero(candidates))
        ] = True
    return sets
