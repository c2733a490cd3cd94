import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from handsetlab.audio.signal import Audio
from handsetlab.degrade.chain_file import load_chain
from handsetlab.degrade.twin.line import Line
from handsetlab.degrade.twin.model import load_twin
from handsetlab.degrade.twin.parts import Backlash, Curve, Fir, LevelDetector
from handsetlab.measure.probe import speech_probe
from handsetlab.measure.twin.frames import FRAME
from handsetlab.measure.twin.growth import all_blocks
from handsetlab.measure.twin.loss import Target
from handsetlab.measure.twin.setting import Setting
from handsetlab.measure.twin.slopes import Slopes
from handsetlab.measure.twin.takes import Take
from handsetlab.runtime.errors import HandsetlabError

SAMPLE = Path(__file__).parents[1] / "samples" / "twin-1"


def test_detector_falls_at_its_release_time():
    burst = np.repeat(np.float32([0.1, 0]), 8000)
    levels_db = LevelDetector(attack_ms=2, release_ms=100)(burst)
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
        expected.append(value - position)
    assert Backlash(0.05, 1).slack(samples) == pytest.approx(expected, abs=1e-6)


def test_sample_of_format_1_opens_and_distorts():
    sent = Audio(0.2 * np.sin(2 * np.pi * 500 * np.arange(16000) / 16000), 16000)
    spectrum = np.abs(np.fft.rfft(load_chain(SAMPLE)(sent).samples))
    assert spectrum[1000] > 100 * np.median(spectrum[300:3000])


def test_slopes_agree_with_finite_differences():
    handset = load_twin(SAMPLE / "twin.json").handset
    flat = Fir.from_response(np.ones(FRAME + 1))
    handset = replace(handset, output=flat, touches=(), oversample=1)
    samples = speech_probe(16000).samples[24000:48000]
    take, bins = Take("", samples, samples), slice(8, 104)
    target = Target(take, Setting(bins, np.zeros(257)), take.rows())
    before = target.spectra(handset(samples))
    ones = np.ones_like(before)
    slopes = Slopes(handset, handset.trace(samples), target.rows, bins, ones, {})
    rng = np.random.default_rng(0)
    # The slopes are approximate by design, but a wrong sign or factor would miss by far more.
    for block in all_blocks(handset):
        columns = block.columns(slopes)
        step = 1e-3 * rng.standard_normal(len(columns))
        moved = target.spectra(block.moved(handset, step)(samples)) - before
        miss = np.linalg.norm(np.tensordot(step, columns, 1) - moved)
        assert miss < 0.3 * np.linalg.norm(moved), block


def test_long_audio_has_no_seam():
    twin = load_twin(SAMPLE / "twin.json")
    quiet = replace(twin, modulated=(), steady=Fir(np.zeros(2)))
    samples = np.resize(speech_probe(16000).samples[8000:], 62 * 16000)
    whole = quiet.handset(samples * np.float32(twin.input_gain))
    assert np.abs(quiet(samples, Line(), np.random.default_rng(0)) - whole).max() < 1e-4


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda twin: twin.update(format_version=2), "Upgrade handsetlab"),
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
