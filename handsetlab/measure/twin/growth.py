"""Growing a handset part by part, keeping each part only if held-out takes bear it out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from handsetlab.audio.filter_design import minimum_phase
from handsetlab.audio.levels import mean_square
from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.handset import AFTER, BEFORE, SHARES, Feed, Handset
from handsetlab.degrade.twin.parts import (
    LEVELS_DB,
    Backlash,
    Curve,
    Fir,
    LevelDetector,
    Response,
    Values,
)
from handsetlab.measure.twin.ballistics import Ballistics
from handsetlab.measure.twin.blocks import Bend, Block, FeedFilter, Front, Play, Table
from handsetlab.measure.twin.frames import BIN_HZ, FRAME
from handsetlab.measure.twin.setting import Setting
from handsetlab.measure.twin.solver import State, improve

CURVE_KNOTS = 65
FEED_KNOTS = 25
HEADROOM = 1.3
PROMISING = 0.004
FIRST_DETECTORS = (
    LevelDetector(attack_ms=5, release_ms=5, exponent=2),
    LevelDetector(attack_ms=25, release_ms=25, exponent=2),
    LevelDetector(attack_ms=20, release_ms=20, exponent=2, lead_ms=15),
    LevelDetector(attack_ms=4, release_ms=100),
    LevelDetector(attack_ms=20, release_ms=400, smooth_ms=3),
    LevelDetector(attack_ms=400, release_ms=400, exponent=2),
)


def all_blocks(handset: Handset, ballistics: bool = True) -> list[Block]:
    blocks: list[Block] = [Front(), Bend()] if handset.curve else []
    blocks += [Play()] if handset.backlash else []
    rows = [BEFORE, AFTER] if handset.curve else [BEFORE]
    for index, feed in enumerate(handset.feeds):
        blocks += [FeedFilter(index), Bend(index)] if feed.curve else [FeedFilter(index)]
        rows.append(SHARES + index)
    for detector in range(len(handset.detectors)):
        blocks += [Table(row, detector) for row in rows]
        blocks += [Ballistics(detector)] if ballistics else []
    return blocks


def _best_start(
    state: State, handsets: Sequence[Handset], blocks: Sequence[Block], steps: int
) -> State | None:
    """Try each handset briefly on half of the targets, and go on with the best if it promises."""
    few = State(state.handset, state.targets[::2], state.lines[::2])
    tried = [improve(few.with_handset(handset), blocks, steps) for handset in handsets]
    best = min(tried, key=lambda each: each.loss)
    if best.loss > improve(few, [], 1).loss - PROMISING:
        return None
    return state.with_handset(best.handset).with_lines_refitted()


def with_detector(handset: Handset, detector: LevelDetector) -> Handset:
    tables = np.pad(handset.tables, ((0, 0), (0, 1), (0, 0)))
    return replace(handset, tables=tables, detectors=(*handset.detectors, detector))


def add_detector(state: State) -> State:
    handset, new = state.handset, len(state.handset.detectors)
    starts = [with_detector(handset, detector) for detector in FIRST_DETECTORS]
    blocks = [b for b in all_blocks(starts[0]) if isinstance(b, Table) and b.detector == new]
    best = _best_start(state, starts, blocks, 1 if new else 2)
    return improve(best, all_blocks(best.handset), 6 if new else 4) if best else state


def _peak(signals: Iterator[Samples]) -> float:
    return HEADROOM * max(max(float(np.abs(each).max()) for each in signals), 1e-6)


def _straight(reach: float, knots: int, slope: float = 1.0) -> Curve:
    return Curve(reach, slope * Curve.knots_within(reach, knots))


def _fronts(output: Fir, setting: Setting) -> list[Response]:
    """Guesses at how much of the whole response lies ahead of the curve."""
    gains = np.abs(output.response(FRAME))
    gains = np.convolve(gains, np.hanning(7) / 3, "same") / gains[setting.bins].mean()
    inside = np.interp(BIN_HZ, BIN_HZ[BIN_HZ < 3000], gains[BIN_HZ < 3000])
    return [
        np.ones(len(BIN_HZ), complex),
        *(minimum_phase(np.maximum(each, 0.1)) for each in (gains, inside)),
    ]


def with_front(state: State, response: Response) -> Handset:
    """The same handset with `response` moved from its output to its front, and a straight curve."""
    handset, front = state.handset, Fir.from_response(response)
    output = handset.output.response() / front.response(len(handset.output.taps))
    moved = replace(handset, front=front, output=Fir.from_response(output))
    reach = _peak(trace.drive for trace in state.with_handset(moved).traces)
    return replace(moved, curve=_straight(reach, CURVE_KNOTS))


def respanned(state: State) -> State:
    """Spread the curve's knots over what now reaches it."""
    curve = state.handset.curve
    if curve is None:
        return state
    reach = _peak(trace.drive for trace in state.traces)
    if 0.8 < reach / curve.reach < 1.1:
        return state
    values = np.interp(Curve.knots_within(reach, CURVE_KNOTS), curve.knots, curve.values)
    return state.with_handset(replace(state.handset, curve=Curve(reach, values)))


def add_curve(state: State) -> State:
    fronts = _fronts(state.handset.output, state.setting)
    starts = [with_front(state, response) for response in fronts]
    if not state.setting.coherent:
        # Magnitudes hardly tell a straight curve which way to bend, so both ways are tried.
        starts = [_lopsided(handset, sign) for handset in starts for sign in (1, -1)]
    best = _best_start(state, starts, all_blocks(starts[0], ballistics=False), 5)
    if best is None:
        return state
    bent = improve(respanned(best), all_blocks(best.handset), 10)
    # The curve must earn its place by bending, and not by the filter that comes with it.
    straight = improve(bent.with_handset(_straightened(bent)), [], 2)
    return bent if bent.loss < straight.loss - 2 * PROMISING else state


def _lopsided(handset: Handset, sign: int) -> Handset:
    assert handset.curve is not None
    reach, knots = handset.curve.reach, handset.curve.knots
    values = knots + 0.3 * sign * knots**2 / (np.abs(knots) + reach / 8)
    return replace(handset, curve=Curve(reach, values))


def _straightened(state: State) -> Handset:
    curve = state.handset.curve
    assert curve is not None
    drive = np.concatenate([trace.drive for trace in state.traces])
    slope = float(drive @ curve(drive) / (drive @ drive))
    return replace(state.handset, curve=_straight(curve.reach, CURVE_KNOTS, slope))


def add_backlash(state: State) -> State:
    size = float(np.sqrt(np.mean([mean_square(trace.drive) for trace in state.traces])))
    starts = [replace(state.handset, backlash=Backlash(size * part, 0)) for part in (0.03, 0.2)]
    tables = [block for block in all_blocks(state.handset) if isinstance(block, Table)]
    best = _best_start(state, starts, [Play(), Bend(), *tables], 3)
    return improve(best, all_blocks(best.handset), 8) if best else state


def _with_feed(handset: Handset, feed: Feed, share: Values | float) -> Handset:
    tables = np.pad(handset.tables, ((0, 1), (0, 0), (0, 0)))
    tables[-1, :1] = share
    return replace(handset, feeds=(*handset.feeds, feed), tables=tables)


def add_level_feed(state: State) -> State:
    """A feed whose share grows with level, so that the response changes shape."""
    levels_db = np.concatenate([trace.levels_db[0] for trace in state.traces])
    ramp = np.tanh((LEVELS_DB - np.quantile(levels_db, 0.6)) / 12) - 1
    handset = _with_feed(state.handset, Feed(Fir(np.zeros(FRAME))), ramp)
    return improve(respanned(state.with_handset(handset)), all_blocks(handset), 8)


def add_bent_feed(state: State) -> State:
    """A feed with its own filter and curve: distortion that the main curve cannot give."""
    front, tilt = state.handset.front.response(), 1j * BIN_HZ / 1000
    starts = []
    low, high = 1 / (1 + 1.4 * tilt + tilt**2), tilt**2 / (1 + 1.4 * tilt + tilt**2)
    for shape, bypass in ((tilt / (1 + tilt / 3), False), (low, False), (low, True), (high, True)):
        fir = Fir.from_response(front * shape)
        reach = _peak(fir(trace.given) for trace in state.traces)
        starts.append(
            _with_feed(state.handset, Feed(fir, _straight(reach, FEED_KNOTS, 0), bypass), 0)
        )
    new = len(state.handset.feeds)
    best = _best_start(state, starts, [Front(), Bend(), Bend(new), FeedFilter(new)], 3)
    return improve(respanned(best), all_blocks(best.handset), 8) if best else state


def split_in_two(linear: State, state: State) -> State:
    """A fresh start, in which low and high frequencies meet curves of their own.

    No small step leads there from a single curve, so it has to be tried as a rival.
    """
    low = 1 / (1 + (BIN_HZ / 1300) ** 4)
    front, side = Fir.from_response(low), Fir.from_response(1 - low)
    reaches = [_peak(fir(trace.given) for trace in linear.traces) for fir in (front, side)]
    handset = replace(linear.handset, front=front, curve=_straight(reaches[0], CURVE_KNOTS))
    handset = _with_feed(handset, Feed(side, _straight(reaches[1], FEED_KNOTS), bypass=True), 0)
    best = _best_start(state, [handset], all_blocks(handset), 6)
    return improve(respanned(best), all_blocks(handset), 8) if best else state


@dataclass(frozen=True)
class Stage:
    name: str
    grow: Callable[[State], State]
    applies: Callable[[Handset], bool]


def stages(linear: State, level: bool, distortion: bool) -> list[Stage]:
    def is_split(handset: Handset) -> bool:
        return any(feed.curve for feed in handset.feeds)

    return [
        Stage("gain by level", add_detector, lambda _: level),
        Stage("curve", add_curve, lambda _: distortion),
        Stage("two paths instead", partial(split_in_two, linear), lambda h: bool(h.curve)),
        Stage(
            "gain by level, again",
            add_detector,
            lambda h: level and bool(h.curve) and not h.detectors,
        ),
        Stage("response by level", add_level_feed, lambda h: bool(h.detectors)),
        Stage("backlash", add_backlash, lambda h: bool(h.curve)),
        Stage("second curve", add_bent_feed, lambda h: bool(h.curve) and not is_split(h)),
        Stage("second detector", add_detector, lambda h: len(h.detectors) == 1),
    ]
