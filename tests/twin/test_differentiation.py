"""The fit's own forward and backward passes, against the stream and against finite differences."""

import numpy as np
import pytest

from handsetlab.degrade.twin.blocks import Fir
from handsetlab.degrade.twin.handset import INPUT, Handset, Node
from handsetlab.fit.twin import growth
from handsetlab.fit.twin.alignment import DelayTrack
from handsetlab.fit.twin.batches import batch_of
from handsetlab.fit.twin.optimiser import OUTPUT, Network
from handsetlab.fit.twin.passages import Split, cut
from handsetlab.measure.probe import speech_probe

SPEECH = speech_probe(16000).samples[24000:64000]
PARTS = (
    growth.with_detector,
    growth.with_first_curve,
    growth.with_further_curve,
    growth.with_bias,
    growth.with_level_response,
    growth.with_backlash,
    growth.with_parallel_curve,
    growth.oversampled,
)


@pytest.fixture(scope="module")
def batch():
    heard = np.tanh(5 * SPEECH) / 5
    return batch_of(cut("a", SPEECH, heard, DelayTrack.steady(0, len(SPEECH))), Split.ANY, 1, 1024)


@pytest.fixture(scope="module")
def handset(batch):
    """With every kind of part, each moved well away from doing nothing."""
    handset = Handset((Node(OUTPUT, (INPUT,), Fir(np.eye(1, 1024, 256)[0], 256)),))
    for grow in PARTS:
        handset = next(grow(growth.Probed(handset, batch)))
    network = Network(handset)
    return network.moved(0.03 * np.random.default_rng(0).standard_normal(network.size))


def test_rows_give_what_the_stream_gives(handset, batch):
    streamed = handset(SPEECH)
    for shard in batch.shards:
        for row, made in zip(shard.rows, Network(handset).signals(shard)[OUTPUT], strict=True):
            expected = streamed[row.start + 2048 : row.start + 7000]
            error = made[2048:][: len(expected)] - expected
            assert np.sum(error[:-800] ** 2) <= 1e-4 * np.sum(expected**2)


@pytest.mark.parametrize("spectral", [0, 0.5, 1])
def test_gradient_agrees_with_finite_differences(handset, batch, spectral):
    shard = batch.by_spectra(spectral).shards[0]
    network = Network(handset, ballistics=True)
    inputs = network.inputs(shard)

    def loss_and_gradient(step):
        signals, backward = network.forward(inputs, step)
        loss, at_output = shard.target.loss(shard.spectra(signals[OUTPUT]))
        return loss, backward(shard.adjoint(at_output)).sum(axis=0)

    gradient, first = loss_and_gradient(np.zeros(network.size))[1], 0
    for node, layer in zip(handset.nodes, network.layers, strict=True):
        own = slice(first, first := first + layer.size)
        step = np.zeros(network.size)
        step[own] = 3e-3 * gradient[own] / np.linalg.norm(gradient[own])
        rise = loss_and_gradient(step)[0] - loss_and_gradient(-step)[0]
        assert rise == pytest.approx(2 * step @ gradient, rel=0.1), node.name
