"""The adjustable parts of a handset: how the output moves with each, and how each is moved."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from handsetlab.degrade.twin.handset import Handset
from handsetlab.degrade.twin.parts import (
    LEVELS_DB,
    Backlash,
    Curve,
    Fir,
    Response,
    Values,
    hats,
)
from handsetlab.measure.twin.frames import FRAME, Spectra
from handsetlab.measure.twin.slopes import FRONT_KNOTS, Slopes, bumps

OUTPUT_KNOTS = 34


def _complex_shape(step: Values, size: int) -> Response:
    half = len(step) // 2
    return (step[:half] + 1j * step[half:]) @ bumps(half, size)


class Block(ABC):
    """Some numbers of a handset that a fit may move together."""

    @abstractmethod
    def columns(self, slopes: Slopes) -> Spectra:
        """The change in the weighted prediction for each number, by frame and bin."""

    @abstractmethod
    def moved(self, handset: Handset, step: Values) -> Handset: ...

    @abstractmethod
    def prior(self, handset: Handset) -> tuple[Values, Values]:
        """A matrix M and a vector v, by which a step s is charged the squared length of M s + v."""


def _smooth_step(knots: int) -> tuple[Values, Values]:
    one = np.vstack([2 * np.eye(knots), 6 * np.diff(np.eye(knots), axis=0)])
    matrix = np.kron(np.eye(2), one)
    return matrix, np.zeros(len(matrix))


def _scaled(fir: Fir, step: Values) -> Fir:
    return Fir.from_response(fir.response() * np.exp(_complex_shape(step, len(fir.taps))))


class Output(Block):
    """The output filter's log gain and phase."""

    def columns(self, slopes: Slopes) -> Spectra:
        bands = bumps(OUTPUT_KNOTS, FRAME)[:, None, slopes.bins]
        return np.concatenate([bands, 1j * bands]).astype(np.complex64) * slopes.predicted

    def moved(self, handset: Handset, step: Values) -> Handset:
        return replace(handset, output=_scaled(handset.output, step))

    def prior(self, handset: Handset) -> tuple[Values, Values]:
        return _smooth_step(OUTPUT_KNOTS)


class Front(Block):
    """The front filter's log gain and phase.

    In logs, trading response between the front and the output is a straight line, which the
    solver can follow in a few long steps.
    """

    def columns(self, slopes: Slopes) -> Spectra:
        return slopes.heard(slopes.subbands * slopes.to_sum)

    def moved(self, handset: Handset, step: Values) -> Handset:
        return replace(handset, front=_scaled(handset.front, step))

    def prior(self, handset: Handset) -> tuple[Values, Values]:
        return _smooth_step(FRONT_KNOTS)


@dataclass(frozen=True)
class FeedFilter(Block):
    """A side feed's filter, to which shares of the front's response are added."""

    feed: int

    def columns(self, slopes: Slopes) -> Spectra:
        filtered = slopes.framed(slopes.trace.filtered[self.feed])
        steepness = slopes.steepness(slopes.handset.feeds[self.feed].curve, filtered)
        return slopes.heard(slopes.subbands * (slopes.to_feed(self.feed) * steepness))

    def moved(self, handset: Handset, step: Values) -> Handset:
        feeds, size = list(handset.feeds), len(handset.front.taps)
        added = Fir.from_response(handset.front.response() * _complex_shape(step, size))
        feeds[self.feed] = replace(
            feeds[self.feed], fir=Fir(feeds[self.feed].fir.taps + added.taps)
        )
        return replace(handset, feeds=tuple(feeds))

    def prior(self, handset: Handset) -> tuple[Values, Values]:
        return _smooth_step(FRONT_KNOTS)


@dataclass(frozen=True)
class Bend(Block):
    """The main curve, or that of a side feed."""

    feed: int | None = None

    def _curve(self, handset: Handset) -> Curve:
        curve = handset.curve if self.feed is None else handset.feeds[self.feed].curve
        assert curve is not None
        return curve

    def columns(self, slopes: Slopes) -> Spectra:
        if self.feed is None:
            given, gain = slopes.trace.drive, slopes.to_bent
        else:
            given, gain = slopes.trace.filtered[self.feed], slopes.to_feed(self.feed)
        curve = self._curve(slopes.handset)
        held = np.clip(slopes.framed(given), -curve.reach, curve.reach).reshape(-1)
        piece, place = curve.pieces(held), np.arange(held.size)
        upper = gain.reshape(-1) * (held - curve.knots[piece]) / np.diff(curve.knots)[piece]
        columns = np.zeros((len(curve.knots), held.size), np.float32)
        columns[piece, place] = gain.reshape(-1) - upper
        columns[piece + 1, place] = upper
        # Silence stays silent.
        columns[len(columns) // 2] = 0
        return slopes.heard(columns.reshape(-1, *gain.shape))

    def moved(self, handset: Handset, step: Values) -> Handset:
        curve = self._curve(handset)
        values = curve.values + step
        values[len(values) // 2] = 0
        if self.feed is None:
            return replace(handset, curve=Curve(curve.reach, values))
        feeds = list(handset.feeds)
        feeds[self.feed] = replace(feeds[self.feed], curve=Curve(curve.reach, values))
        return replace(handset, feeds=tuple(feeds))

    def prior(self, handset: Handset) -> tuple[Values, Values]:
        curve = self._curve(handset)
        slopes = np.diff(np.eye(len(curve.knots)), axis=0) / np.diff(curve.knots)[:, None]
        matrix = 8 * np.diff(slopes, axis=0)
        vector = matrix @ curve.values
        matrix[:, len(curve.knots) // 2] = 0
        return matrix, vector


@dataclass(frozen=True)
class Table(Block):
    """What one detector's level does to one control."""

    row: int
    detector: int

    def columns(self, slopes: Slopes) -> Spectra:
        levels_db = slopes.framed_ticks(slopes.trace.levels_db[self.detector])
        return slopes.by_tick(self.row, hats(levels_db, LEVELS_DB))

    def moved(self, handset: Handset, step: Values) -> Handset:
        tables = handset.tables.copy()
        tables[self.row, self.detector] += step
        return replace(handset, tables=tables)

    def prior(self, handset: Handset) -> tuple[Values, Values]:
        same = np.eye(len(LEVELS_DB))
        matrix = np.vstack([2 * same, 8 * np.diff(same, axis=0), 25 * np.diff(same, 2, axis=0)])
        return matrix, matrix @ handset.tables[self.row, self.detector]


class Play(Block):
    """The backlash's log width, and its share."""

    def columns(self, slopes: Slopes) -> Spectra:
        backlash, trace = slopes.handset.backlash, slopes.trace
        assert backlash is not None
        if self not in slopes.shared:
            wider = Backlash(1.02 * backlash.width, backlash.share).slack(trace.pushed)
            slopes.shared[self] = (wider - trace.slack) * np.float32(backlash.share / 0.02)
        changes = np.array([slopes.framed(each) for each in (slopes.shared[self], trace.slack)])
        return slopes.heard(-changes * slopes.to_drive)

    def moved(self, handset: Handset, step: Values) -> Handset:
        assert handset.backlash is not None
        width = handset.backlash.width * float(np.exp(np.clip(step[0], -0.7, 0.7)))
        share = float(np.clip(handset.backlash.share + step[1], -1, 1))
        return replace(handset, backlash=Backlash(width, share))

    def prior(self, handset: Handset) -> tuple[Values, Values]:
        return 4 * np.eye(2), np.zeros(2)
