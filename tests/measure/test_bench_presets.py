"""`nohs` and `carb` against the words of the 1995 paper's section 5."""

import json

import numpy as np
import pytest

from handsetlab.measure.session import measure_channel
from handsetlab.measure.signals import calibration_signals


@pytest.fixture(scope="module")
def reports(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    for preset in ("nohs", "carb"):
        cli("measure", "--through", preset, "--out", folder / preset, "--jobs", 1)
    return folder


def results(folder):
    return json.loads((folder / "results.json").read_text())


def test_nohs_is_linear_with_a_floor_near_50_db(reports):
    saved = results(reports / "nohs")
    assert len(saved["tones"]) == 15
    for tone in saved["tones"]:
        assert tone["fundamental_db"] == pytest.approx(tone["input_db"], abs=0.2)
        assert tone["noise_floor_db"] == pytest.approx(50, abs=0.5)
        assert tone["at_floor"][0] == (tone["input_db"] < 98)
        assert tone["fundamental_db"] - tone["harmonics_db"][0] > 35
    page = (reports / "nohs/report.html").read_text()
    assert "The device is linear" in page
    assert "This is a simulation" in page


def test_carb_bends_distorts_and_changes_shape(reports):
    saved = results(reports / "carb")
    tones = [tone for tone in saved["tones"] if tone["frequency_hz"] == 1000]
    slopes = np.diff([tone["fundamental_db"] for tone in tones]) / 10
    assert slopes.max() > 1.1
    assert slopes.min() < 0.7
    margins_db = [tone["fundamental_db"] - tone["harmonics_db"][0] for tone in tones]
    assert min(margins_db) == pytest.approx(15, abs=1)
    hz = np.arange(400, 3000, 50)
    quiet, loud = (np.interp(hz, r["frequency_hz"], r["gain_db"]) for r in saved["responses"][1::2])
    assert np.ptp(loud - quiet) > 3
    assert "The device is not linear" in (reports / "carb/report.html").read_text()


def test_two_measurements_are_laid_over_each_other(cli, reports, tmp_path):
    cli("compare", reports / "carb", reports / "nohs", "--out", tmp_path)
    assert results(tmp_path)["response_difference_db"] > 2
    for figure in ("tones", "responses", "harmonics"):
        drawn = (tmp_path / f"{figure}.svg").read_text()
        assert "carb" in drawn
        assert "nohs" in drawn


def test_only_a_harmonic_over_the_floor_is_drawn_solid(reports):
    from handsetlab.measure.results import Measurement
    from handsetlab.report.measurement_figures import tones_figure
    from handsetlab.runtime.results import load_result

    [axes] = tones_figure([load_result(reports / "nohs", Measurement)]).axes
    solid = (line for line in axes.lines if line.get_markerfacecolor() != "white")
    seconds = [line.get_ydata() for line in solid if line.get_marker() == "s"]
    assert np.isfinite(seconds).tolist() == [[False, False, False, True, True]] * 3


def test_a_linear_chain_with_random_lines_measures_as_linear(tmp_path):
    signals = calibration_signals([1000], [78, 98], ["tone", "sweep"])
    measured = measure_channel("ntimit", tmp_path, signals=signals, repeats=2)
    assert measured.linearity.linear
    assert measured.responses[0].spread_db > 0.2


def test_a_simulation_goes_on_from_its_own_takes(tmp_path):
    signals = calibration_signals([400], [98, 108], ["tone"])
    first = measure_channel("carb", tmp_path, signals=signals)
    kept, lost = (tmp_path / f"recordings/{signal.name}.wav" for signal in signals)
    made_at = kept.stat().st_mtime_ns
    lost.unlink()
    assert measure_channel("carb", tmp_path, signals=signals) == first
    assert kept.stat().st_mtime_ns == made_at


def test_a_chain_whose_file_has_changed_is_measured_afresh(tmp_path):
    (tmp_path / "line.toml").write_text('[[step]]\nkind = "response"\nfile = "line.csv"')
    for gain_db in (0, -10):
        (tmp_path / "line.csv").write_text(f"hz,db\n100,{gain_db}\n4000,{gain_db}\n")
        signals = calibration_signals([400], [88], ["tone"])
        [tone] = measure_channel(tmp_path / "line.toml", tmp_path / "out", signals=signals).tones
        assert tone.fundamental_db == pytest.approx(88 + gain_db, abs=0.01)


def test_another_chain_never_meets_the_earlier_ones_takes(tmp_path):
    measure_channel("carb", tmp_path, signals=calibration_signals([400], [98, 108], ["tone"]))
    again = measure_channel("nohs", tmp_path, signals=calibration_signals([400], [108], ["tone"]))
    assert [tone.fundamental_db for tone in again.tones] == pytest.approx([108], abs=0.2)
