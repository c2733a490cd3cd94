import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from handsetlab.audio.signal import Audio
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import load_chain, save_chain
from handsetlab.degrade.steps.twin import TwinStep
from handsetlab.degrade.twin.blocks import Backlash, Curve, LevelDetector
from handsetlab.degrade.twin.line import Line
from handsetlab.degrade.twin.model import load_twin, parse_twin
from handsetlab.measure.probe import speech_probe
from handsetlab.runtime.errors import HandsetlabError

SAMPLE = Path(__file__).parents[1] / "samples" / "twin-1"
SPEECH = speech_probe(16000).samples[24000:48000]


def test_detector_falls_at_its_release_time():
    burst = np.repeat(np.float32([0.1, 0]), 8000)
    levels_db = LevelDetector(attack_ms=2, release_ms=100).open().process(burst)
    assert levels_db[490] == pytest.approx(-20, abs=0.01)
    # One time constant takes a magnitude down by e.
    assert levels_db[650] - levels_db[750] == pytest.approx(20 / np.log(10), abs=0.01)


def test_curve_is_plain_interpolation_held_at_its_ends():
    rng = np.random.default_rng(0)
    curve, samples = Curve(0.5, rng.standard_normal(21)), rng.uniform(-2, 2, 999).astype("f")
    assert curve(samples) == pytest.approx(np.interp(samples, curve.knots, curve.values), abs=1e-4)


def test_backlash_is_the_loose_joint_sample_by_sample():
    samples = np.cumsum(np.random.default_rng(0).normal(0, 0.01, 999)).astype("f")
    position, expected = 0.0, []
    for value in samples:
        position = min(max(position, value - 0.05), value + 0.05)
        expected.append(position)
    assert Backlash(0.05, 1).positions(samples) == pytest.approx(expected, abs=1e-6)


def test_twin_of_format_1_sounds_as_it_did():
    # What release 0.1.0 made of this input with the sample's handset, before its line and noise.
    sent, expected = np.load(SAMPLE / "handset-input-and-output.npy")
    made = load_twin(SAMPLE / "twin.json").handset(sent)
    assert np.sum((made - expected)[800:-800] ** 2) < 1e-5 * np.sum(expected**2)


def test_twin_of_format_1_has_the_noise_that_it_had():
    sent, _ = np.load(SAMPLE / "handset-input-and-output.npy")
    chain = load_chain(SAMPLE)
    differences = [
        np.subtract(*(chain(Audio(sent, 16000), 2 * n + k).samples for k in (0, 1)))
        for n in range(20)
    ]
    # Release 0.1.0 gave this, over 200 pairs of seeds.
    assert 10 * np.log10(np.mean(np.square(differences))) == pytest.approx(-62.39, abs=0.5)


def test_twins_compare_by_content_and_save_whole(tmp_path):
    twin = load_twin(SAMPLE / "twin.json")
    louder = replace(twin, lines=(Line(shape_db=(20.0,) + (0.0,) * 9),))
    assert parse_twin(twin.json) == twin != louder
    chain, other = (Chain([TwinStep(text=model.json.decode())]) for model in (twin, louder))
    assert chain != other
    assert chain.fingerprint() != other.fingerprint()
    save_chain(other, tmp_path / "held.toml")
    assert load_chain(tmp_path / "held.toml") == other


@pytest.mark.parametrize("rate_hz", [8000, 16000, 44100])
def test_stream_gives_what_a_file_gives_at_any_block_size(rate_hz):
    chain, rng = Chain([TwinStep(file=SAMPLE / "twin.json")]), np.random.default_rng(rate_hz)
    audio = Audio(SPEECH[:9000], rate_hz)
    whole = chain(audio, 3, "call").samples
    stream = chain.stream(rate_hz, 3, "call", like=audio)
    blocks = np.split(audio.samples, np.cumsum(np.round(600 ** rng.random(80)).astype(int)))
    streamed = np.concatenate([*map(stream.process, blocks), stream.flush()])
    assert np.sum((streamed - whole) ** 2) < 1e-8 * np.sum(whole**2)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda twin: twin.update(format_version=3), "Upgrade handsetlab"),
        (lambda twin: twin.pop("handset"), "not a twin"),
        (lambda twin: twin.update(lines=[]), "not a twin"),
        (lambda twin: twin["handset"].update(tables=[[1, 2]]), "not a twin"),
        (lambda twin: twin["steady"].update(taps=[None, 1]), "not a twin"),
        (lambda twin: twin["handset"]["detectors"][0].update(smooth_ms=1e12), "not a twin"),
    ],
)
def test_damaged_file_is_refused(tmp_path, damage, message):
    twin = json.loads((SAMPLE / "twin.json").read_text())
    damage(twin)
    (tmp_path / "twin.json").write_text(json.dumps(twin))
    (tmp_path / "chain.toml").write_text((SAMPLE / "chain.toml").read_text())
    with pytest.raises(HandsetlabError, match=message):
        load_chain(tmp_path)
