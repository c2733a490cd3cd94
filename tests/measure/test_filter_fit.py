import json

import numpy as np
import pytest
from bench_devices import band, band_db, quadratic, recorded
from scipy.signal import chirp, fftconvolve, firls
from sounds import gains_db, put

from handsetlab import Audio, load_chain, read, write
from handsetlab.fit.filter.fit import fit_filter
from handsetlab.fit.filter.magnitude import Magnitude, design_filter
from handsetlab.fit.filter.sweep_law import find_sweep
from handsetlab.measure.signals import Signal
from handsetlab.runtime.errors import HandsetlabError

CENTRES_HZ = np.geomspace(300, 3400, 150)
MICROPHONES = ["GEC_2373", "Grampian_GR2", "IR_Astatic77", "IR_GoogleNexusOneFrontMic"]
MICROPHONES += ["IR_Meazzi", "IR_Shure510C"]


def sweep(law, first_hz, last_hz, seconds, rate_hz=16000):
    times_s = np.arange(round(seconds * rate_hz)) / rate_hz
    return Audio(0.3 * chirp(times_s, first_hz, seconds, last_hz, law, -90), rate_hz)


def twelfth_octave_db(impulse_response):
    size = 16 * impulse_response.rate_hz
    power = np.abs(np.fft.rfft(impulse_response.samples.astype(float), size)) ** 2
    edges = np.rint(16 * np.outer(CENTRES_HZ, [2 ** (-1 / 24), 2 ** (1 / 24)])).astype(int)
    return 10 * np.log10([power[low:high].mean() for low, high in edges])


def errors_db(recording, stimulus, truth):
    """The RMS error with the stimulus, and without it, overall gain aside."""
    known, blind = (
        twelfth_octave_db(*fit_filter(recording, stimulus=given).impulse_responses.values())
        - twelfth_octave_db(truth)
        for given in (stimulus, None)
    )
    return np.sqrt(np.mean(known**2)), np.std(blind)


@pytest.mark.parametrize("name", MICROPHONES)
@pytest.mark.parametrize("played", [("linear", 10, 4000, 2), ("logarithmic", 20, 5500, 3)])
def test_real_microphones_are_recovered_from_noisy_sweeps(shared_data, tmp_path, name, played):
    microphone = read(shared_data / "microphones" / f"{name}.wav").channels()[0]
    sent = sweep(*played, microphone.rate_hz)
    heard = sent.with_samples(fftconvolve(sent.samples, microphone.samples))
    floor_db = 114 + 20 * np.log10(heard.samples.std()) - 25
    write(tmp_path / "sent.wav", sent)
    heard = recorded(heard, rate_hz=16000, drift_ppm=50, floor_db=floor_db)
    write(tmp_path / "heard.wav", heard, encoding="float")
    assert max(errors_db(tmp_path / "heard.wav", tmp_path / "sent.wav", microphone)) < 0.5


@pytest.mark.filterwarnings("ignore:.*will be deprecated")
def test_a_real_loudspeaker_agrees_with_pyfar(shared_data):
    import pyfar

    paths = [shared_data / f"loudspeaker-sweep/closed_loop{end}.wav" for end in ("", "_stimulus")]
    heard, sent = (pyfar.Signal(a.samples.astype(float), a.rate_hz) for a in map(read, paths))
    response = pyfar.dsp.deconvolve(heard, sent, 2 * heard.n_samples, frequency_range=(20, 5500))
    assert max(errors_db(*paths, Audio(response.time[0], int(heard.sampling_rate)))) < 0.5


@pytest.mark.parametrize(
    ("law", "first_hz", "last_hz", "seconds"),
    [
        ("linear", 200, 3600, 1),
        ("linear", 3800, 300, 6),
        ("logarithmic", 150, 3700, 4),
        ("logarithmic", 3700, 200, 2),
    ],
)
def test_law_and_range_are_found_despite_harmonics_hum_and_a_tone(law, first_hz, last_hz, seconds):
    x = sweep(law, first_hz, last_hz, seconds).samples
    x = np.concatenate([Signal("tone", 100, (1000,)).audio().samples, x + x**2])
    heard = recorded(Audio(x, 16000), rate_hz=16000, floor_db=60).samples
    found = find_sweep(Audio(heard + 0.1 * np.sin(np.arange(len(heard)) * np.pi / 160), 16000))
    assert found.law == {"linear": "linear", "logarithmic": "exponential"}[law]
    assert (found.start_hz, found.end_hz) == pytest.approx((first_hz, last_hz), abs=100)


def test_the_design_is_the_least_squares_one():
    corners_hz, gains = [0, 500, 1500, 4000], [0.1, 1, 2, 0.5]
    wanted = np.interp(np.arange(8001) / 2, corners_hz, gains)
    taps, _, _ = design_filter(Magnitude(wanted, 0 * wanted, 8000, (100, 3900)), taps=31)
    edges = (np.repeat(values, 2)[1:-1] for values in (corners_hz, gains))
    np.testing.assert_allclose(taps, firls(31, *edges, fs=8000), atol=1e-6)


def test_the_chain_has_the_channels_own_gain_at_any_rate(tmp_path):
    sent = Signal("sweep", 88).audio()
    write(tmp_path / "sent.wav", sent)
    write(tmp_path / "heard.wav", recorded(band(quadratic(sent)).scaled(-6), floor_db=30))
    fit = fit_filter(tmp_path / "heard.wav", stimulus=tmp_path / "sent.wav")
    chain, hz = load_chain(fit.save(tmp_path / "out")), np.arange(300, 3401)
    for rate_hz in (8000, 16000):
        np.testing.assert_allclose(gains_db(chain, rate_hz)[hz], band_db(hz) - 6, atol=0.3)


def test_a_bank_and_a_table_send_each_sentence_through_its_own_line(cli, tmp_path):
    sent = Signal("sweep", 88).audio()
    for line, gain_db in (("line01", 0), ("line02", -6), ("line03", 6)):
        write(tmp_path / f"tones/{line}/sweep.wav", recorded(band(sent).scaled(gain_db)))
    put(tmp_path / "tones", "line04/sweep.wav")
    put(tmp_path / "clean", "anna/a.wav", "anna/b.wav")
    (tmp_path / "lines.csv").write_text("utterance,line\nanna/a,line02\nanna/b,line03\n")
    fitting = ("fit", "filter", "tones", "--table", "lines.csv", "--out", "bank")
    assert "line04/sweep.wav: no linear" in cli(*fitting, cwd=tmp_path, status=1).stderr
    saved = json.loads((tmp_path / "bank/results.json").read_text())
    at_1_khz = saved["frequency_hz"].index(1000)
    assert saved["mean_db"][at_1_khz] == pytest.approx(0, abs=0.01)
    assert saved["deviation_db"][at_1_khz] == pytest.approx(6, abs=0.1)
    assert (tmp_path / "bank/lines.png").exists()
    cli("degrade", "clean", "out", "--chain", "bank/chain.toml", cwd=tmp_path)
    a, b = (read(tmp_path / f"out/anna/{name}.wav").samples.std() for name in "ab")
    assert 20 * np.log10(b / a) == pytest.approx(12, abs=0.1)


def test_speech_and_the_wrong_stimulus_are_refused(voices, tmp_path):
    with pytest.raises(HandsetlabError, match="no linear or exponential sweep"):
        fit_filter(next(voices.rglob("S*.[Ww][Aa][Vv]")))
    for kind in ("sweep", "expsweep"):
        write(tmp_path / f"{kind}.wav", Signal(kind, 88).audio())
    with pytest.raises(HandsetlabError, match=r"sweep\.wav: "):
        fit_filter(tmp_path / "sweep.wav", stimulus=tmp_path / "expsweep.wav")
    write(tmp_path / "tone.wav", Signal("tone", 88, (1000,)).audio())
    with pytest.raises(HandsetlabError, match=r"tone\.wav: "):
        fit_filter(tmp_path / "tone.wav", stimulus=tmp_path / "tone.wav")
