import numpy as np
import pytest
from scipy import signal

from benchmarks import twins
from benchmarks.devices.telephones import carrier
from handsetlab.audio.files import write
from handsetlab.audio.levels import active_level_dbov
from handsetlab.audio.signal import Audio
from handsetlab.fit.twin.fit import fit_twin
from handsetlab.measure.analysis import analyse
from handsetlab.measure.probe import speech_probe
from handsetlab.measure.signals import calibration_signals
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.randomness import generator


def record(folder, device, kinds, levels_db=(78, 88, 98, 108)):
    for index, sent in enumerate(calibration_signals((675,), levels_db, kinds)):
        late = np.pad(sent.audio().samples.astype(float), (3000 + 37 * index, 2000))
        heard = device(late, np.random.default_rng(index))
        write(folder / f"{sent.name}.wav", heard, encoding="float")
    return folder


def gain_db(chain, hz):
    sent = Audio(0.05 * np.sin(2 * np.pi * hz * np.arange(16000) / 16000), 16000)
    heard = chain.unlevelled()(sent).samples
    return 20 * np.log10(heard[len(heard) // 4 : -len(heard) // 4].std() / sent.samples.std())


def test_probe_spans_the_levels_of_speech():
    probe = speech_probe(16000)
    assert np.abs(probe.samples).max() <= 0.9
    assert active_level_dbov(probe) == pytest.approx(-26, abs=3)
    frames_db = 10 * np.log10(np.mean(probe.samples.reshape(-1, 320) ** 2, axis=1))
    assert np.histogram(frames_db, np.arange(-62, -8, 6))[0].min() >= 20


def test_twin_from_the_probe_predicts_tones_that_it_never_heard(tmp_path, telephone):
    def compressor(x, rng):
        level = np.sqrt(signal.lfilter([0.005], [1, -0.995], x * x))
        return telephone(x / np.sqrt(1 + level / 0.02), rng)

    fit = fit_twin(recordings=record(tmp_path, compressor, ["probe", "tone"]), jobs=1)
    assert fit.fitted.speech_db == 88
    assert "level dependence" in fit.parts
    for tone in fit.tones[:3]:
        level = 10 ** ((tone.input_db - 114) / 20)
        expected_db = tone.input_db - 10 * np.log10(1 + level / 0.02)
        assert tone.fundamental_db == pytest.approx(expected_db, abs=0.5)


def test_rig_is_divided_out(tmp_path, telephone):
    def loudspeaker(x):
        return signal.lfilter([1.0, -0.8], [1], x)

    alone = record(tmp_path / "rig", lambda x, rng: Audio(loudspeaker(x), 16000), ["sweep"], [88])
    (tmp_path / "results.json").write_bytes(analyse(alone).to_json())
    both = record(tmp_path / "both", lambda x, rng: telephone(loudspeaker(x), rng), ["probe"])
    fit = fit_twin(recordings=both, rig=tmp_path / "results.json", model="linear", jobs=1)
    for hz in (500, 1000, 2500):
        assert gain_db(fit.fitted, hz) == pytest.approx(0, abs=0.5)


def test_a_line_for_every_recording_gives_lines_to_draw(tmp_path, telephone):
    def redialled(x, rng):
        return telephone(x * 10 ** (rng.normal(0, 4) / 20), rng)

    folder = record(tmp_path, redialled, ["probe", "sweep", "expsweep"], [68, 78, 88])
    lines = fit_twin(recordings=folder, model="linear", jobs=1).lines
    drawn_db = [np.random.default_rng(index).normal(0, 4) for index in range(7)]
    assert np.std([line.gain_db for line in lines]) == pytest.approx(np.std(drawn_db), abs=0.3)


def test_distortion_is_found_through_a_line_that_loses_phase(tmp_path):
    for sent in calibration_signals():
        heard = twins.record(carrier, sent.audio(), generator(0, sent.name))
        write(tmp_path / f"{sent.name}.wav", heard, encoding="float")
    assert "distortion" in fit_twin(recordings=tmp_path, jobs=1).parts


def test_tones_alone_are_refused(tmp_path, telephone):
    with pytest.raises(HandsetlabError, match="needs a recording of the probe, or of sweeps"):
        fit_twin(recordings=record(tmp_path, telephone, ["tone"], [88]))
