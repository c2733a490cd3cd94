"""Levenberg-Marquardt over a handset and the lines of the takes that it is fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from handsetlab.degrade.twin.handset import Handset, Trace
from handsetlab.degrade.twin.parts import RATE_HZ, Fir, Values
from handsetlab.measure.twin.blocks import Block, Output
from handsetlab.measure.twin.frames import FRAME, Spectra
from handsetlab.measure.twin.loss import LINE_SIZE, Target, line_basis, line_precision
from handsetlab.measure.twin.setting import Setting
from handsetlab.measure.twin.slopes import Slopes

_SETTLED = 0.002
_FRAMES_AT_ONCE = 24


@dataclass(frozen=True, eq=False)
class State:
    """A handset and a line for each target, with what they predict."""

    handset: Handset
    targets: Sequence[Target]
    lines: Values

    @property
    def setting(self) -> Setting:
        return self.targets[0].setting

    @cached_property
    def traces(self) -> list[Trace]:
        return self.setting.each(self.handset.trace, [each.take.clean for each in self.targets])

    @cached_property
    def plain(self) -> list[Spectra]:
        """The handset's output, before any line."""
        return self.setting.each(self._plain, self.targets, self.traces)

    def _plain(self, target: Target, trace: Trace) -> Spectra:
        return target.spectra(self.handset.finish(trace))

    @cached_property
    def predicted(self) -> list[Spectra]:
        each = zip(self.targets, self.plain, self.lines, strict=True)
        return [plain * target.line_gains(line) for target, plain, line in each]

    @cached_property
    def size(self) -> int:
        return sum(target.real.size for target in self.targets)

    @cached_property
    def loss(self) -> float:
        """The mean over frames and bins, in nepers of error power."""
        return sum(map(Target.loss, self.targets, self.predicted)) / self.size

    def with_handset(self, handset: Handset) -> "State":
        return State(handset, self.targets, self.lines)

    def with_lines_refitted(self, steps: int = 3) -> "State":
        fit = partial(Target.fit_line, steps=steps)
        lines = self.setting.each(fit, self.targets, self.plain, self.lines)
        refitted = State(self.handset, self.targets, np.array(lines))
        vars(refitted).update(traces=self.traces, plain=self.plain)
        return refitted

    def centred(self) -> "State":
        """The same prediction, with what the lines have in common moved into the handset."""
        common = self.lines.mean(axis=0) * (np.arange(LINE_SIZE) < LINE_SIZE - 1)
        output = self.handset.output
        hz = np.fft.rfftfreq(len(output.taps), 1 / RATE_HZ)
        response = output.response() * np.exp(common[:-1] @ line_basis(self.setting, hz))
        handset = replace(self.handset, output=Fir.from_response(response))
        return State(handset, self.targets, self.lines - common)


def start(handset: Handset, targets: Sequence[Target]) -> State:
    return State(handset, targets, np.zeros((len(targets), LINE_SIZE))).with_lines_refitted(4)


def improve(state: State, blocks: Sequence[Block], steps: int) -> State:
    """Lower the loss by moving `blocks`, the output filter and the lines, at most `steps` times."""
    blocks = [*blocks, Output()]
    damping = 1e-4
    for _ in range(steps):
        normal, pull, edges = _equations(state, blocks)
        before = _charged_loss(state, blocks)
        for _ in range(5):
            step = np.linalg.solve(normal + np.diag(damping * normal.diagonal() + 1e-2), pull)
            tried = _moved(state, blocks, step, edges)
            if _charged_loss(tried, blocks) < before:
                break
            damping *= 12
        else:
            break
        # Reweighting makes steps cautious, so a longer one is often better still.
        longer = _moved(state, blocks, 1.8 * step, edges)
        state = min(tried, longer, key=lambda each: _charged_loss(each, blocks))
        damping = max(damping / 6, 1e-6)
        if before - _charged_loss(state, blocks) < _SETTLED:
            break
    return state


def _moved(state: State, blocks: Sequence[Block], step: Values, edges: Sequence[int]) -> State:
    *parts, lines = np.split(step, edges[1:])
    handset = state.handset
    for block, part in zip(blocks, parts, strict=True):
        handset = block.moved(handset, np.clip(part, -3, 3))
    return State(handset, state.targets, state.lines + lines.reshape(state.lines.shape))


def _charged_loss(state: State, blocks: Sequence[Block]) -> float:
    charge = sum(np.sum(block.prior(state.handset)[1] ** 2) for block in blocks)
    charge += np.sum(line_precision(state.setting) * state.lines**2)
    with np.errstate(all="ignore"):
        total = state.loss + float(charge) / state.size
    return total if np.isfinite(total) else np.inf


def _equations(state: State, blocks: Sequence[Block]) -> tuple[Values, Values, list[int]]:
    priors = [block.prior(state.handset) for block in blocks]
    edges = np.cumsum([0, *(matrix.shape[1] for matrix, _ in priors)]).tolist()
    shared, size = edges[-1], edges[-1] + state.lines.size
    normal, pull = np.zeros((size, size)), np.zeros(size)
    for (matrix, vector), low, high in zip(priors, edges, edges[1:], strict=False):
        normal[low:high, low:high] = matrix.T @ matrix
        pull[low:high] = -matrix.T @ vector
    precision = np.tile(line_precision(state.setting), len(state.targets))
    normal[shared:, shared:] = np.diag(precision)
    pull[shared:] = -precision * state.lines.reshape(-1)
    task = partial(_target_equations, state, blocks)
    for index, (more, further) in enumerate(state.setting.each(task, range(len(state.predicted)))):
        own = np.append(np.arange(shared), shared + index * LINE_SIZE + np.arange(LINE_SIZE))
        normal[np.ix_(own, own)] += more
        pull[own] += further
    return normal, pull, edges


def onward(state: State, index: int) -> Spectra:
    """The gain from the handset's inside to the real side, taken as a product within each frame."""
    target = state.targets[index]
    output = state.handset.output.response(FRAME)[target.setting.bins].astype(np.complex64)
    return output * target.line_gains(state.lines[index])


def _target_equations(state: State, blocks: Sequence[Block], index: int) -> tuple[Values, Values]:
    """Over every number of the blocks and of one target's line, a few frames at a time."""
    target, trace, predicted = state.targets[index], state.traces[index], state.predicted[index]
    turn, wanted = target.weighing(predicted)
    gains = onward(state, index) * turn
    shared: dict[Any, Values] = {}
    sums = []
    for part in np.array_split(np.arange(len(turn)), -(-len(turn) // _FRAMES_AT_ONCE)):
        rows, bins = target.rows[part], state.setting.bins
        slopes = Slopes(
            state.handset, trace, rows, bins, gains[part], shared, state.setting.coherent
        )
        columns = [block.columns(slopes) for block in blocks]
        columns.append(target.line_columns(slopes.predicted, part))
        sums.append(target.equations(np.concatenate(columns), wanted[part]))
    normals, pulls = zip(*sums, strict=True)
    return np.sum(normals, axis=0), np.sum(pulls, axis=0)
