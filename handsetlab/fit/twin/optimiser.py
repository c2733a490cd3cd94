"""Fitting a handset's parameters: L-BFGS, preconditioned by a sketch of the Gauss-Newton matrix.

The full Jacobian would cost a pass for each of some hundreds of parameters. But one backward pass
of random errors through many short rows gives as many random combinations of its rows, and these
estimate the matrix well enough to steer by. The loss and its gradient are exact.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg, optimize

from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.blocks import TICK, Backlash, Curve, Fir, LevelDetector, Values
from handsetlab.degrade.twin.handset import INPUT, Handset, Node
from handsetlab.fit.twin.batches import Batch, Shard
from handsetlab.fit.twin.frames import BANDS, FRAME, HOP, WINDOW, Spectra, irfft, rfft, total
from handsetlab.fit.twin.layers import (
    BacklashLayer,
    CurveLayer,
    DetectorLayer,
    FirLayer,
    Layer,
    ModulatorLayer,
    Signals,
)
from handsetlab.fit.twin.threads import threaded

OUTPUT = "output filter"
# Linearising a detector costs nine runs of it, and its Jacobian changes slowly.
_ROUNDS_PER_LINEARISATION = 4
# In nepers: about a quarter of the least gain for which a part is kept.
_SETTLED = 0.004
# A frame's bands are far from independent, so against the prior it counts as only this many.
_EVIDENCE_PER_FRAME = 8.0
"""Against the priors. Far fewer than a frame has bins, since a model's errors are correlated."""
# Samples before and after a probed frame, which hold most of a short filter.
_PROBE_MARGINS = (224, 32)
# With fewer than two, the sketch is nearly singular.
_PROBES_PER_PARAMETER = 3
# Marquardt's, as a share of the diagonal.
_DAMPING = 1e-3
_DIVERGED = 1e6  # In place of a loss that is no number, so that the line search turns back.


class Network:
    """A handset's layers, with all their parameters in one vector."""

    def __init__(self, handset: Handset, ballistics: bool = False) -> None:
        self.handset = handset
        self.layers = [self._layer(node, ballistics) for node in handset.nodes]
        self._edges = np.cumsum([layer.size for layer in self.layers])
        self.size = int(self._edges[-1])

    def _layer(self, node: Node, ballistics: bool) -> Layer:
        block = node.block
        if isinstance(block, Fir):
            return FirLayer(block)
        if isinstance(block, Curve):
            return CurveLayer(block)
        if isinstance(block, Backlash):
            return BacklashLayer(block)
        if isinstance(block, LevelDetector):
            return DetectorLayer(block, ballistics)
        fed = [n.block for n in self.handset.nodes if node.name in n.inputs]
        if block.acts_as == "bias" and isinstance(fed[0], Curve):
            return ModulatorLayer(block, unit=fed[0].reach / 8)
        return ModulatorLayer(block)

    def inputs(self, shard: Shard, earlier: Signals | None = None) -> Signals:
        """The clean rows, and what each detector makes of them."""
        return {INPUT: shard.clean} | {
            node.name: layer.linearised(shard, earlier[node.name] if earlier else None)
            for node, layer in zip(self.handset.nodes, self.layers, strict=True)
            if isinstance(layer, DetectorLayer)
        }

    def forward(
        self, inputs: Signals, step: Values, *, by_row: bool = True
    ) -> tuple[Signals, Callable[[Samples], Values]]:
        """Every node's signal, and the way from a gradient at the last to that at the parameters.

        That is shaped (rows, size), or without `by_row`, which is quicker, (1, size).
        """
        signals, tape = {INPUT: inputs[INPUT]}, []
        for node, layer, part in self._parts(step):
            fed = total(signals[name] for name in node.inputs)
            signals[node.name], back = layer.forward(inputs.get(node.name, fed), part, signals)
            tape.append((node, back))

        def backward(gradient: Samples) -> Values:
            gradients, at_steps = {tape[-1][0].name: gradient}, []
            for node, back in reversed(tape):
                at_input, at_step, at_levels = back(gradients.pop(node.name), by_row)
                at_steps.append(at_step)
                sources = [name for name in node.inputs if name != INPUT]
                feeding = dict.fromkeys(sources, at_input()) if sources else {}
                for name, more in (feeding | dict(at_levels)).items():
                    gradients[name] = gradients[name] + more if name in gradients else more
            return np.hstack(at_steps[::-1])

        return signals, backward

    def signals(self, shard: Shard) -> Signals:
        return self.forward(self.inputs(shard), np.zeros(self.size))[0]

    def moved(self, step: Values) -> Handset:
        return self.handset.with_blocks(
            {node.name: layer.moved(part) for node, layer, part in self._parts(step)}
        )

    def _parts(self, step: Values) -> Iterator[tuple[Node, Layer, Values]]:
        for node, layer, end in zip(self.handset.nodes, self.layers, self._edges, strict=True):
            yield node, layer, step[end - layer.size : end]


def loss_of(handset: Handset, batch: Batch) -> float:
    """The mean loss of a frame, in nepers."""
    network = Network(handset)

    def of_shard(shard: Shard) -> float:
        return shard.target.loss(shard.spectra(network.signals(shard)[handset.nodes[-1].name]))[0]

    with np.errstate(all="ignore"):
        return float(
            np.nan_to_num(sum(threaded(of_shard, batch.shards)) / batch.frame_count, nan=np.inf)
        )


class _Objective:
    """The loss and the priors, around one handset."""

    def __init__(
        self, handset: Handset, batch: Batch, ballistics: bool, earlier: Sequence[Signals] = ()
    ) -> None:
        self.network, self._batch = Network(handset, ballistics), batch
        self.inputs = threaded(
            self.network.inputs, batch.shards, earlier or [None] * len(batch.shards)
        )
        self._last = handset.nodes[-1].name
        matrices, vectors = zip(*(layer.prior() for layer in self.network.layers), strict=True)
        weight = (_EVIDENCE_PER_FRAME * batch.frame_count) ** -0.5
        self._prior = weight * linalg.block_diag(*matrices), weight * np.concatenate(vectors)
        self._predicted: dict[Shard, Spectra] = {}
        # The last objective of a fit is only weighed, so its backward pass waits to be asked for.
        self._zero = np.zeros(self.network.size)
        self._passes = threaded(partial(self._forward, self._zero), batch.shards, self.inputs)
        self.loss = sum(loss for loss, _ in self._passes) / batch.frame_count
        self.value, _ = self._with_prior(self._zero, self.loss, self._zero)

    @cached_property
    def gradient(self) -> Values:
        gradients = threaded(lambda forward: forward[1](), self._passes)
        self._passes.clear()
        return self._with_prior(self._zero, self.loss, sum(gradients) / self._batch.frame_count)[1]

    def _forward(
        self, step: Values, shard: Shard, inputs: Signals
    ) -> tuple[float, Callable[[], Values]]:
        """The shard's loss, and the backward pass that gives its gradient."""
        with np.errstate(all="ignore"):
            signals, backward = self.network.forward(inputs, step, by_row=False)
            predicted = shard.spectra(signals[self._last])
            self._predicted.setdefault(shard, predicted)
            loss, at_output = shard.target.loss(predicted)
        return loss, np.errstate(all="ignore")(lambda: backward(shard.adjoint(at_output))[0])

    def __call__(self, step: Values) -> tuple[float, Values]:
        def of_shard(shard: Shard, inputs: Signals) -> tuple[float, Values]:
            loss, backward = self._forward(step, shard, inputs)
            return loss, backward()

        losses, gradients = zip(*threaded(of_shard, self._batch.shards, self.inputs), strict=True)
        count = self._batch.frame_count
        return self._with_prior(step, sum(losses) / count, sum(gradients) / count)

    def _with_prior(self, step: Values, loss: float, gradient: Any) -> tuple[float, Values]:
        matrix, vector = self._prior
        deviations = matrix @ step + vector
        value, gradient = loss + deviations @ deviations / 2, gradient + deviations @ matrix
        if not np.isfinite(value + gradient.sum()):
            return _DIVERGED, np.zeros_like(step)
        return float(value), gradient

    def gauss_newton(self, turn: int) -> Values:
        """An unbiased estimate, but that filters wrap round within each short row."""
        share = min(1, _PROBES_PER_PARAMETER / 2 * self.network.size / self._batch.frame_count)
        rngs = [np.random.default_rng([turn, at]) for at in range(len(self.inputs))]
        sums = threaded(partial(self._sketch, share), self._batch.shards, self.inputs, rngs)
        return total(sums) / self._batch.frame_count

    def _sketch(
        self, share: float, shard: Shard, inputs: Signals, rng: np.random.Generator
    ) -> Values:
        places = np.argwhere(shard.target.counted[..., 0])
        rows, frames = rng.permutation(places)[: max(1, round(share * len(places)))].T
        before, after = _PROBE_MARGINS
        starts = shard.margin + frames * HOP - before
        cut = {}
        for name, whole in inputs.items():
            tick = 1 if name == INPUT else TICK
            spans = np.lib.stride_tricks.sliding_window_view(
                whole, (before + FRAME + after) // tick, -1
            )
            cut[name] = spans[rows, ..., starts // tick, :]
        signals, backward = self.network.forward(cut, np.zeros(self.network.size))
        predicted = rfft(signals[self._last][:, before:-after] * WINDOW)
        by_bin, by_band = (w[rows, frames] for w in shard.target.curvature(self._predicted[shard]))
        sketch = []
        for _ in range(2):
            errors = rng.standard_normal((*by_bin.shape, 2), np.float32).view(np.complex64)[..., 0]
            swells = (by_band * rng.standard_normal(by_band.shape, np.float32)) @ BANDS.T
            probe = irfft(by_bin * errors + 2 * swells * predicted) * (WINDOW / 2)
            padded = np.zeros_like(cut[INPUT])
            padded[:, before:-after] = probe
            sketch.append(backward(padded))
        jacobian = np.vstack(sketch)
        return jacobian.T @ jacobian * (len(places) / len(jacobian))

    def minimum(self, curvature: Values, iterations: int) -> Values:
        """A few steps of L-BFGS, of which the first is a damped Gauss-Newton step."""
        matrix = self._prior[0]
        normal = curvature + matrix.T @ matrix + np.diag(_DAMPING * curvature.diagonal())
        for ridge in 1e-4 * 4.0 ** np.arange(12):
            factor = linalg.cholesky(normal + ridge * np.eye(len(normal)), lower=True)
            whitened = linalg.solve_triangular(factor, self.gradient, lower=True)
            # A step of 1 in a parameter is large, and the quadratic model holds only for less.
            if np.abs(linalg.solve_triangular(factor.T, whitened)).max() < 0.7:
                break
        # scipy's first step has length 1.
        scale = np.linalg.norm(whitened) + 1e-12

        def step_of(point: Values) -> Values:
            return scale * linalg.solve_triangular(factor.T, point, check_finite=False)

        def objective(point: Values) -> tuple[float, Values]:
            value, gradient = self(step_of(point)) if point.any() else (self.value, self.gradient)
            return value, scale * linalg.solve_triangular(
                factor, gradient, lower=True, check_finite=False
            )

        options = {"maxfun": iterations, "maxls": 4, "ftol": 1e-9, "gtol": 0}
        found = optimize.minimize(
            objective, 0 * whitened, jac=True, method="L-BFGS-B", options=options
        )
        return step_of(found.x)


def optimised(
    handset: Handset, batch: Batch, rounds: int, *, ballistics: bool = False, iterations: int = 8
) -> Handset:
    """The handset after at most `rounds` of L-BFGS. With `ballistics`, its detectors move too."""
    return optimum(handset, batch, rounds, ballistics=ballistics, iterations=iterations)[0]


def optimum(
    handset: Handset, batch: Batch, rounds: int, *, ballistics: bool = False, iterations: int = 8
) -> tuple[Handset, float]:
    """What `optimised` gives, and its `loss_of`, which is known by then."""
    objective, curvature = _Objective(handset, batch, ballistics), None
    for turn in range(rounds):
        sketch = objective.gauss_newton(turn)
        curvature = sketch if curvature is None else (curvature + sketch) / 2
        step = objective.minimum(curvature, iterations)
        earlier = (
            objective.inputs if (turn + 1) % _ROUNDS_PER_LINEARISATION or turn == rounds - 1 else ()
        )
        # Detectors were linearised and filters are cut to length, so a step may not keep its word.
        for share in (1, 0.4):
            moved = _Objective(objective.network.moved(share * step), batch, ballistics, earlier)
            if moved.value < objective.value:
                break
        else:
            break
        gain, objective = objective.value - moved.value, moved
        if gain < _SETTLED:
            break
    return objective.network.handset, float(np.nan_to_num(objective.loss, nan=np.inf))
