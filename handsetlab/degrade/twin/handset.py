"""A handset as a block diagram, and the processor that runs one."""

from collections.abc import Callable, Iterator, Mapping

import msgspec
import numpy as np

from handsetlab.audio.gaussian import GaussianNoise
from handsetlab.audio.processors import Fifo, Processor
from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.blocks import (
    GLIDE,
    RATE_HZ,
    TICK,
    Block,
    Curve,
    Fir,
    LevelDetector,
    Modulator,
)

INPUT = "input"
MAX_NODES = 128

Generators = Callable[[str], np.random.Generator]
"""Gives the generator for the noise of each name."""


class Node(msgspec.Struct, frozen=True, eq=False):
    """A block that is fed the sum of the nodes named in `inputs`."""

    name: str
    inputs: tuple[str, ...]
    block: Block

    @property
    def detectors(self) -> tuple[str, ...]:
        if not isinstance(self.block, Modulator):
            return ()
        return tuple(table.detector for table in self.block.tables)


class Handset(msgspec.Struct, frozen=True, eq=False):
    """A block-oriented nonlinear model. Its last node is its output.

    One filter is a linear model. Filter, curve, filter is a Wiener-Hammerstein model; larger ones
    have more stages, parallel branches, and gains, biases and noise that follow level.
    """

    nodes: tuple[Node, ...]

    def __post_init__(self) -> None:
        signals, levels = {INPUT}, set[str]()
        for node in self.nodes:
            if not node.inputs or set(node.inputs) - signals or set(node.detectors) - levels:
                raise ValueError(f"'{node.name}' is fed by something that does not come before it")
            (levels if isinstance(node.block, LevelDetector) else signals).add(node.name)
        if not 0 < len(self.nodes) == len(signals | levels) - 1 <= MAX_NODES:
            raise ValueError(f"a handset has 1 to {MAX_NODES} nodes, each with a name of its own")
        if self.nodes[-1].name in levels:
            raise ValueError("a handset cannot end in a detector")

    def __getitem__(self, name: str) -> Node:
        return {node.name: node for node in self.nodes}[name]

    def fir(self, name: str) -> Fir:
        """The block of a node that is known to be a filter."""
        block = self[name].block
        assert isinstance(block, Fir)
        return block

    def names(self, kind: type) -> list[str]:
        """The nodes whose block is of this kind."""
        return [node.name for node in self.nodes if isinstance(node.block, kind)]

    def with_blocks(self, blocks: Mapping[str, Block]) -> "Handset":
        return Handset(
            tuple(Node(n.name, n.inputs, blocks.get(n.name, n.block)) for n in self.nodes)
        )

    def open(self, generators: Generators | None = None) -> "HandsetProcessor":
        """With no `generators`, the handset's noise is left out."""
        return HandsetProcessor(self, generators)

    def __call__(self, samples: Samples, generators: Generators | None = None) -> Samples:
        return self.open(generators).process(samples, last=True)


class _Sum:
    """Adds signals that arrive with different latencies."""

    def __init__(self, count: int) -> None:
        self._waiting = [Fifo() for _ in range(count)]

    def __call__(self, blocks: list[Samples]) -> Samples:
        if len(blocks) == 1:
            return blocks[0]
        for waiting, block in zip(self._waiting, blocks, strict=True):
            waiting.push(block)
        ready = min(map(len, self._waiting))
        first, *others = (waiting.pop(ready) for waiting in self._waiting)
        return sum(others, first)


class _Modulation:
    """Glides a modulator's control from tick to tick, and applies it."""

    latency_s = 2 * TICK / RATE_HZ

    def __init__(self, modulator: Modulator, rng: np.random.Generator | None) -> None:
        self._modulator, self._total = modulator, _Sum(len(modulator.tables))
        self._noise = GaussianNoise(rng) if rng else None
        self._signal, self._control = Fifo(), Fifo()
        self._ticks = np.zeros(0, np.float32)

    def __call__(self, block: Samples, levels_db: list[Samples]) -> Samples:
        modulator = self._modulator
        values = [
            table(levels).astype(np.float32)
            for table, levels in zip(modulator.tables, levels_db, strict=True)
        ]
        new = modulator.control(self._total(values))
        ticks = np.concatenate([self._ticks if len(self._ticks) else new[:1], new])
        self._ticks = ticks[-2:]
        if len(ticks) > 2:
            neighbours = np.stack([ticks[:-2], ticks[1:-1], ticks[2:]], axis=1)
            self._control.push((neighbours @ GLIDE).reshape(-1))
        self._signal.push(block)
        ready = min(len(self._signal), len(self._control))
        signal, control = self._signal.pop(ready), self._control.pop(ready)
        if modulator.acts_as == "noise":
            return control * (self._noise.take(ready) if self._noise else np.float32(0))
        return signal + control if modulator.acts_as == "bias" else signal * control


class HandsetProcessor(Processor):
    def __init__(self, handset: Handset, generators: Generators | None) -> None:
        self._nodes: list[tuple[Node, _Sum, Processor | _Modulation]] = []
        latencies_s = {INPUT: 0.0}
        for node in handset.nodes:
            running: Processor | _Modulation
            if isinstance(node.block, Modulator):
                noisy = generators and node.block.acts_as == "noise"
                running = _Modulation(
                    node.block, generators(node.name) if generators and noisy else None
                )
            else:
                running = node.block.open()
            self._nodes.append((node, _Sum(len(node.inputs)), running))
            feeding_s = [latencies_s[name] for name in node.inputs]
            if isinstance(running, _Modulation):
                # A modulator waits for its signal and for its detectors side by side.
                waits_s = [latencies_s[name] + running.latency_s for name in node.detectors]
                latencies_s[node.name] = max(feeding_s + waits_s)
            else:
                latencies_s[node.name] = max(feeding_s) + running.latency_s
        self.latency_s = max(latencies_s.values())
        self._owed = 0
        # A curve may give an offset for silence, which would thump as the filters first meet it.
        lengths = [len(node.block.taps) for node in handset.nodes if isinstance(node.block, Fir)]
        self._run_in = self._unwanted = (
            -(-max(lengths) // TICK) * TICK if handset.names(Curve) and lengths else 0
        )

    def signals(self, block: Samples, last: bool = False) -> Iterator[tuple[str, Samples]]:
        """What each node has ready. At the `last`, silence follows until all have caught up."""
        if last:
            block = np.pad(block, (0, round(self.latency_s * RATE_HZ) + 2 * TICK))
        ready = {INPUT: block}
        yield INPUT, block
        for node, total, running in self._nodes:
            fed = total([ready[name] for name in node.inputs])
            if isinstance(running, _Modulation):
                ready[node.name] = running(fed, [ready[name] for name in node.detectors])
            else:
                ready[node.name] = running.process(fed)
            yield node.name, ready[node.name]

    def process(self, block: Samples, last: bool = False) -> Samples:
        self._owed += len(block)
        if self._run_in:
            block, self._run_in = np.pad(block, (self._run_in, 0)), 0
        *_, (_, out) = self.signals(block, last)
        dropped = min(self._unwanted, len(out))
        self._unwanted -= dropped
        out = out[dropped:][: self._owed]
        self._owed -= len(out)
        return out
