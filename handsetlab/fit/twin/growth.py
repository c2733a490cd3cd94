"""The ways in which a handset can grow by a part, each with several points to start from.

    input -> gain -> (filter -> bias -> backlash -> curve) x 1 to 3 -> gain -> output filter

Branches may run beside that path. Every gain, share and bias follows detectors on the input.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import msgspec
import numpy as np

from handsetlab.audio.filter_design import minimum_phase
from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.blocks import (
    RATE_HZ,
    Backlash,
    Block,
    Curve,
    Fir,
    LevelDetector,
    LevelTable,
    Modulator,
    Response,
    Values,
)
from handsetlab.degrade.twin.handset import INPUT, Handset, Node
from handsetlab.fit.twin.batches import Batch
from handsetlab.fit.twin.frames import power, smoothed, total
from handsetlab.fit.twin.optimiser import OUTPUT, Network
from handsetlab.fit.twin.response import LEAD, SHORT
from handsetlab.fit.twin.threads import threaded

INPUT_GAIN, OUTPUT_GAIN = "input gain", "output gain"
# Each stage adds a filter and a curve to every later trial, and latency to the twin.
_MOST_STAGES = 3
_MOST_LATENCY_S = 0.069  # Changes of rate and noise take a chain from there to 100 ms at most.
# Odd, so that one lies at zero, and enough for the sharp knee of a clipper.
_KNOTS = 57
_HEADROOM = 2.0  # Curves go flat beyond their reach, which is 6 dB over the loudest sample fitted.
# Fine enough for a compressor's knee, from a shout down to a line's noise.
_TABLE_STEP_DB, _TABLE_RANGE_DB = 5.0, 70.0
# 2 ms ahead, since each stage adds that to the latency, and 48 ms in all.
_INNER_LEAD, _INNER_TAPS = 32, 768
_SIZE = 4096
_HZ = np.fft.rfftfreq(_SIZE, 1 / RATE_HZ)
_FLAT = np.ones(len(_HZ))
# Starts that span what devices do: a quick meter, a slow one, a limiter, and automatic gain.
_DETECTORS = (
    LevelDetector(attack_ms=6, release_ms=6, exponent=2),
    LevelDetector(attack_ms=30, release_ms=30, exponent=2, lead_ms=5),
    LevelDetector(attack_ms=3, release_ms=120),
    LevelDetector(attack_ms=15, release_ms=600, smooth_ms=3),
)


@dataclass(frozen=True, eq=False)
class Probed:
    """A handset, and the signal at each of its nodes on some training rows."""

    handset: Handset
    batch: Batch

    @cached_property
    def _signals(self) -> list[dict[str, Samples]]:
        return [
            dict(signals) for signals in threaded(Network(self.handset).signals, self.batch.shards)
        ]

    def signal(self, *names: str) -> Samples:
        """The sum of these nodes, without the rows' margins."""
        margin = self.batch.shards[0].margin
        return np.vstack(
            [total(signals[name] for name in names)[:, margin:-LEAD] for signals in self._signals]
        )

    def drive(self, name: str) -> Samples:
        return self.signal(*self.handset[name].inputs)

    def table(self, name: str, detector: LevelDetector) -> LevelTable:
        """Zeros, over the levels that the detector reads."""
        levels_db = np.vstack([shard.levels_db(detector) for shard in self.batch.shards])
        top_db = levels_db.max() + 1
        span_db = min(_TABLE_RANGE_DB, top_db - np.quantile(levels_db, 0.02))
        count = max(3, round(span_db / _TABLE_STEP_DB) + 1)
        return LevelTable(name, np.linspace(top_db - span_db, top_db, count), np.zeros(count))

    def like_table(self, name: str) -> LevelTable:
        detector = self.handset[name].block
        assert isinstance(detector, LevelDetector)
        return self.table(name, detector)


def _inner(response: Response) -> Fir:
    return Fir.from_response(response, _INNER_LEAD, _INNER_TAPS)


def _before(handset: Handset, name: str, *blocks: tuple[str, Block]) -> Handset:
    """With these blocks, in series, between a node and what fed it."""
    nodes: list[Node] = []
    for node in handset.nodes:
        inputs = node.inputs
        for new, block in blocks if node.name == name else ():
            nodes.append(Node(new, inputs, block))
            inputs = (new,)
        nodes.append(Node(node.name, inputs, node.block))
    return Handset(tuple(nodes))


def _beside(
    handset: Handset, source: tuple[str, ...], name: str, *blocks: tuple[str, Block]
) -> Handset:
    """With these blocks, in series, as a branch from `source` that joins at a node's input."""
    nodes: list[Node] = []
    for node in handset.nodes:
        if node.name == name:
            for new, block in blocks:
                nodes.append(Node(new, source, block))
                source = (new,)
            node = Node(name, (*node.inputs, *source), node.block)
        nodes.append(node)
    return Handset(tuple(nodes))


def without_detectors(probed: Probed) -> Handset:
    """With each gain held at its mean, and the other modulators and the detectors taken out."""
    handset, nodes = probed.handset, []
    bridges: dict[str, tuple[str, ...]] = {}
    for node in handset.nodes:
        block = node.block
        inputs = tuple(source for name in node.inputs for source in bridges.get(name, (name,)))
        if isinstance(block, Modulator) and block.acts_as == "gain":
            gain = probed.signal(node.name).std() / (probed.drive(node.name).std() + 1e-12)
            nodes.append(Node(node.name, inputs, _inner(gain * _FLAT)))
        elif isinstance(block, Modulator):
            bridges[node.name] = inputs if block.acts_as == "bias" else ()
        elif not isinstance(block, LevelDetector) and not node.name.startswith("side filter"):
            nodes.append(Node(node.name, inputs, block))
    return Handset(tuple(nodes))


def stage_count(handset: Handset) -> int:
    return sum(name.startswith("curve") for name in handset.names(Curve))


def _exit(handset: Handset) -> str:
    """The node that follows the last stage."""
    return OUTPUT_GAIN if OUTPUT_GAIN in handset.names(Modulator) else OUTPUT


def _at_input(handset: Handset, name: str, block: Block) -> Handset:
    """With a block that all the paths pass through first."""
    detectors = [node for node in handset.nodes if isinstance(node.block, LevelDetector)]
    others = [
        Node(n.name, tuple(name if source == INPUT else source for source in n.inputs), n.block)
        for n in handset.nodes
        if n not in detectors
    ]
    return Handset((*detectors, Node(name, (INPUT,), block), *others))


def _with_gains(handset: Handset, table: LevelTable) -> Handset:
    """With a gain ahead of any curves and another after them, unless it has those."""
    gain, present = Modulator("gain", (table,)), handset.names(Modulator)
    if INPUT_GAIN not in present:
        handset = _at_input(handset, INPUT_GAIN, gain)
    if handset.names(Curve) and OUTPUT_GAIN not in present:
        handset = _before(handset, OUTPUT, (OUTPUT_GAIN, gain))
    return handset


def with_detector(probed: Probed) -> Iterator[Handset]:
    """Compression, automatic gain or a gate. A further detector acts on all that the first does."""
    handset = probed.handset
    name = f"detector {len(handset.names(LevelDetector)) + 1}"
    for detector in (_DETECTORS, _DETECTORS[::3], ())[len(handset.names(LevelDetector))]:
        table = probed.table(name, detector)
        further = {
            node.name: Modulator(node.block.acts_as, (*node.block.tables, table))
            for node in handset.nodes
            if isinstance(node.block, Modulator)
        }
        metered = Handset((Node(name, (INPUT,), detector), *handset.nodes))
        yield _with_gains(metered.with_blocks(further), table)


def with_both_gains(probed: Probed) -> Handset:
    detectors = probed.handset.names(LevelDetector)
    return (
        _with_gains(probed.handset, probed.like_table(detectors[0]))
        if detectors
        else probed.handset
    )


def _straight(drive: Samples) -> Curve:
    return Curve.through(lambda x: x, _HEADROOM * float(np.abs(drive).max()) + 1e-9, _KNOTS)


def _saturating(drive: Samples, knee: float) -> Curve:
    """A tanh that bends at `knee` times the drive's RMS, and keeps its power."""
    straight, size = _straight(drive), float(drive.std()) + 1e-12
    scale = size / (np.tanh(drive[:, ::8] / (knee * size)).std() + 1e-12)
    return Curve(straight.reach, scale * np.tanh(straight.knots / (knee * size)))


def _filtered(rows: Samples, fir: Fir) -> Samples:
    return np.fft.irfft(np.fft.rfft(rows) * fir.response(rows.shape[1])).astype(np.float32)


def _fronts(output: Fir) -> Iterator[tuple[Fir, Fir]]:
    """Guesses at how the response divides between a filter ahead of the curve and one after it."""
    size = max(_SIZE, 4 * len(output.taps))
    whole = output.response(size)
    gains = np.sqrt(smoothed(power(output.response(_SIZE // 4)), 13))
    gains = np.maximum(np.interp(_HZ, _HZ[::4], gains / gains.max()), 0.1)
    for front in map(_inner, (_FLAT, minimum_phase(gains), minimum_phase(np.sqrt(gains)))):
        yield front, Fir.from_response(whole / front.response(size), LEAD, len(output.taps))
    if len(output.taps) > SHORT:
        # A room, and then a microphone that overloads.
        yield output, Fir(np.eye(1, SHORT, LEAD)[0], LEAD)


def with_first_curve(probed: Probed) -> Iterator[Handset]:
    """A Wiener-Hammerstein model: a filter, a static curve, and a filter."""
    handset, fed = probed.handset, probed.drive(OUTPUT)
    for front, output in _fronts(handset.fir(OUTPUT)):
        curves = [_straight(_filtered(fed, front))]
        if not probed.batch.in_phase:
            # Magnitudes hardly tell a straight curve which way to bend, so both ways are tried.
            curves = [_lopsided(curves[0], sign) for sign in (1, -1)]
        for curve in curves:
            yield _before(
                handset.with_blocks({OUTPUT: output}),
                OUTPUT,
                ("filter 1", front),
                ("curve 1", curve),
            )


def with_overdrive(probed: Probed) -> Iterator[Handset]:
    """A curve that is driven hard. The linear model says little then, so its filter is dropped."""
    fed, output = probed.drive(OUTPUT), probed.handset.fir(OUTPUT)
    gain = float(probed.signal(OUTPUT).std() / (fed.std() + 1e-12))
    handset = probed.handset.with_blocks(
        {OUTPUT: Fir(gain * np.eye(1, SHORT, LEAD)[0], output.lead)}
    )
    for front in map(_inner, (_FLAT, _shapes()[0])):
        for knee in (0.4, 0.04):
            curve = _saturating(_filtered(fed, front), knee)
            yield _before(handset, OUTPUT, ("filter 1", front), ("curve 1", curve))


def _lopsided(curve: Curve, sign: int) -> Curve:
    knots = curve.knots
    return Curve(curve.reach, knots + 0.3 * sign * knots**2 / (np.abs(knots) + curve.reach / 12))


def with_further_curve(probed: Probed) -> Iterator[Handset]:
    """Another stage of the cascade, after the others or ahead of them."""
    handset, number = probed.handset, stage_count(probed.handset) + 1
    if not 1 < number <= _MOST_STAGES:
        return
    wire, name, curve = _inner(_FLAT), f"filter {number}", f"curve {number}"
    first = next(name for name in handset.names(Fir) if name.startswith("filter"))
    last, leaving = _exit(handset), probed.drive(_exit(handset))
    starts = (
        (last, _straight(leaving)),
        (last, _saturating(leaving, 1)),
        (first, _straight(probed.drive(first))),
    )
    for place, start in starts:
        yield _before(handset, place, (name, wire), (curve, start))


def with_two_bands(probed: Probed) -> Handset:
    """Low and high frequencies meet curves of their own, which no small step leads to."""
    handset, fed = probed.handset, probed.drive(OUTPUT)
    low = 1 / (1 + (_HZ / 1300) ** 4)
    firs = [_inner(low), _inner(1 - low)]
    lower, upper = (_straight(_filtered(fed, fir)) for fir in firs)
    main = _before(handset, OUTPUT, ("filter 1", firs[0]), ("curve 1", lower))
    return _beside(
        main, handset[OUTPUT].inputs, OUTPUT, ("branch filter", firs[1]), ("branch curve", upper)
    )


def _source(handset: Handset) -> tuple[str, ...]:
    return (INPUT_GAIN if INPUT_GAIN in handset.names(Modulator) else INPUT,)


def _shapes() -> list[Response]:
    """A high pass and a low pass."""
    s = 1j * _HZ / 1000
    return [s / (1 + s), 1 / (1 + 1.4 * s + s * s)]


def with_parallel_curve(probed: Probed) -> Iterator[Handset]:
    """A residual branch with a filter and a curve of its own: a parallel Wiener model."""
    handset = probed.handset
    if not stage_count(handset) or "branch curve" in handset.names(Curve):
        return
    fed, front = probed.signal(*_source(handset)), handset.fir("filter 1")
    high, low = (
        shape * (front.response(_SIZE) if len(front.taps) <= SHORT else 1) for shape in _shapes()
    )
    for place, responses in ((_exit(handset), [_FLAT, low, high]), ("curve 1", [high])):
        for fir in map(_inner, responses):
            drive = _filtered(fed, fir)
            straight = _straight(drive)
            faint = Curve(
                straight.reach, straight.values * 0.05 * probed.drive(place).std() / drive.std()
            )
            yield _beside(
                handset, _source(handset), place, ("branch filter", fir), ("branch curve", faint)
            )


def _metered(probed: Probed, detector: LevelDetector) -> tuple[Handset, tuple[LevelTable, ...]]:
    """The handset, with this detector unless it has some, and a table of zeros for each."""
    handset = probed.handset
    if not handset.names(LevelDetector):
        handset = Handset((Node("detector 1", (INPUT,), detector), *handset.nodes))
    return handset, tuple(
        map(Probed(handset, probed.batch).like_table, handset.names(LevelDetector))
    )


def with_level_response(probed: Probed) -> Iterator[Handset]:
    """A residual branch whose share moves with level, so that the response changes shape."""
    handset, tables = _metered(probed, LevelDetector(attack_ms=8, release_ms=30, exponent=2))
    number = 1 + sum(name.startswith("share") for name in handset.names(Modulator))
    first_nonlinear = (handset.names(Backlash) or handset.names(Curve))[:1]
    for place in [*first_nonlinear, OUTPUT]:
        side, share = _inner(_shapes()[0]), Modulator("share", tables)
        blocks = (f"side filter {number}", side), (f"share {number}", share)
        yield _beside(handset, handset[place].inputs[:1], place, *blocks)


def with_bias(probed: Probed) -> Iterator[Handset]:
    """Operating points that move with level, as when a coupling capacitor charges."""
    curves = probed.handset.names(Curve)
    if curves and "bias 1" not in probed.handset.names(Modulator):
        handset, tables = _metered(probed, LevelDetector(attack_ms=3, release_ms=120))
        for name in curves:
            handset = _before(
                handset, name, (name.replace("curve", "bias"), Modulator("bias", tables))
            )
        yield handset


def with_backlash(probed: Probed) -> Iterator[Handset]:
    for name in probed.handset.names(Curve)[:1]:
        if not probed.handset.names(Backlash):
            backlash = Backlash(0.12 * float(probed.drive(name).std()), 0.05)
            yield _before(probed.handset, name, ("backlash", backlash))


def oversampled(probed: Probed) -> Iterator[Handset]:
    """With curves at twice the rate, so that their harmonics above 8 kHz do not fold back.

    Each adds 14 ms of latency, so the first ones stay as they are if there is no room for all.
    """
    handset = probed.handset
    curves = [
        (node.name, msgspec.structs.replace(node.block, oversample=2))
        for node in handset.nodes
        if isinstance(node.block, Curve)
    ]
    options = (handset.with_blocks(dict(curves[first:])) for first in range(len(curves)))
    return islice((h for h in options if h.open().latency_s <= _MOST_LATENCY_S), 1)


def respanned(probed: Probed) -> Handset:
    """With each curve's knots spread over what now reaches it."""
    curves = {}
    for node in probed.handset.nodes:
        if isinstance(old := node.block, Curve):
            reach = _HEADROOM * float(np.abs(probed.drive(node.name)).max()) + 1e-9
            # New knots blur a curve a little, so it keeps its own while they nearly fit.
            if not 0.7 < reach / old.reach < 1.25:
                new = Curve.through(_continued(old), reach, _KNOTS)
                curves[node.name] = Curve(reach, new.values, old.oversample)
    return probed.handset.with_blocks(curves)


def _continued(curve: Curve) -> Callable[[Values], Values]:
    return lambda x: np.interp(x, curve.knots, curve.values)
