import numpy as np
import pytest
from bench_devices import band, band_db, quadratic, record_all
from scipy.signal import lfilter

from handsetlab.fit.filter.fit import fit_filter
from handsetlab.measure.analysis import analyse
from handsetlab.measure.rig import load_rig
from handsetlab.measure.signals import calibration_signals
from handsetlab.runtime.errors import HandsetlabError

SIGNALS = calibration_signals([675], [88, 108], ["tone", "twotone", "sweep", "expsweep"])


def loudspeaker(audio):
    """Second-order distortion, and a response that rises by 7 dB across the band."""
    return audio.with_samples(lfilter([0.9, -0.6], 1, quadratic(audio).samples))


def handset(audio):
    """Third-order distortion of its own."""
    return band(audio.with_samples(audio.samples + 0.3 * audio.samples**3))


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    options = {"rate_hz": 16000, "floor_db": 20}
    alone = analyse(record_all(folder / "alone", SIGNALS, loudspeaker, **options))
    (folder / "rig.json").write_bytes(alone.to_json())
    record_all(folder / "both", SIGNALS, lambda audio: handset(loudspeaker(audio)), **options)
    return folder, analyse(folder / "both", rig=folder / "rig.json")


def test_the_loudspeakers_response_is_divided_out(bench):
    _, measured = bench
    hz = np.arange(300, 3401, 100)
    np.testing.assert_allclose(measured.responses[0].gain_at(hz), band_db(hz), atol=0.1)
    assert measured.tones[0].fundamental_db == pytest.approx(88 + band_db(675)[0], abs=0.05)


def test_only_the_loudspeakers_distortion_is_marked(bench):
    _, measured = bench
    assert measured.tones[-1].at_floor[:2] == [False, False]
    assert measured.tones[-1].rig_explains[:2] == [True, False]
    assert measured.linearity.harmonic_order == 3
    products = {each.name: each.rig_explains for each in measured.two_tones[-1].products}
    assert (products["f2-f1"], products["2f2-f1"]) == (True, False)
    second, third = (c for c in measured.harmonic_curves if c.input_db == 108 and c.order in (2, 3))
    assert np.mean(second.rig_explains) > 0.9
    assert not any(third.rig_explains)


def test_fitting_divides_it_out_too(bench):
    folder, _ = bench
    [fit] = fit_filter(folder / "both/sweep_088db.wav", rig=folder / "rig.json").filters
    hz = np.arange(300, 3401, 100)
    gains_db = np.interp(hz, fit.frequency_hz, fit.fitted_db)
    np.testing.assert_allclose(gains_db, band_db(hz) - band_db(1000), atol=0.25)


def test_the_rig_as_a_filter_has_the_loudspeakers_gain(bench):
    hz = np.array([400, 1000, 2000])
    found = load_rig(bench[0] / "rig.json").filter(8000).response(hz)
    true = 0.9 - 0.6 * np.exp(-2j * np.pi * hz / 16000)
    np.testing.assert_allclose(np.abs(found), np.abs(true), rtol=0.01)


def test_a_divided_measurement_is_no_rig(bench, tmp_path):
    (tmp_path / "results.json").write_bytes(bench[1].to_json())
    with pytest.raises(HandsetlabError, match=r"--rig.*already"):
        load_rig(tmp_path)
