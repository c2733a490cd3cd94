import json

import numpy as np
import pytest
from scipy.signal import lfilter, welch
from sounds import frame_powers, put, tone

import handsetlab as hl
from handsetlab.degrade.steps.noise import Noise

HALF_ON = hl.Audio(tone(1000, 0.1, 8000, 10).samples * (np.arange(80000) % 16000 < 8000), 8000)
# A sine's power, that power by half, and the ITU's active level for this very signal.
REFERENCE_DB = {"peak": -23.010, "mean": -26.021, "active": -24.077}


def added(step, audio, **options):
    return hl.Chain([step])(audio, **options).samples.astype(float) - audio.samples


def octave_slope_db(noise, low_hz):
    hz, density = welch(noise, 16000, nperseg=1024)
    low, high = (density[abs(hz / centre - 1) < 0.1].mean() for centre in (low_hz, 2 * low_hz))
    return 10 * np.log10(high / low)


@pytest.mark.parametrize("colour", ["white", "telephone"])
@pytest.mark.parametrize("snr_db", [-5, 0, 20])
@pytest.mark.parametrize("reference", REFERENCE_DB)
def test_the_noise_recovered_is_at_the_requested_snr(reference, snr_db, colour):
    noise = added(Noise(snr_db=snr_db, reference=reference, colour=colour), HALF_ON)
    achieved_db = REFERENCE_DB[reference] - 10 * np.log10(np.mean(noise**2))
    assert achieved_db == pytest.approx(snr_db, abs=0.1)


@pytest.mark.parametrize(
    ("colour", "slope_db"), [("white", 0), ("pink", -3), ("brown", -6), ("telephone", -4)]
)
def test_colours_have_their_slopes(colour, slope_db):
    noise = added(Noise(level_dbov=-40, colour=colour), tone(0, seconds=30))
    assert 10 * np.log10(np.mean(noise**2)) == pytest.approx(-40, abs=0.01)
    assert octave_slope_db(noise, 1000) == pytest.approx(slope_db, abs=0.4)


def test_the_presets_snr_has_the_papers_mean_and_deviation():
    chain, audio = hl.load_chain("ntimit"), tone(1000, seconds=0.05)
    snrs = [chain.run(audio, key=str(key)).steps[-1]["achieved_snr_db"] for key in range(800)]
    assert (np.mean(snrs), np.std(snrs)) == pytest.approx((36.5, 5.6), abs=0.6)


@pytest.mark.parametrize("kept_bytes", [0, 10**6])
@pytest.mark.parametrize("seconds", [0.5, 11])
def test_recorded_noise_is_resampled_and_cut_or_looped(tmp_path, monkeypatch, seconds, kept_bytes):
    monkeypatch.setattr("handsetlab.degrade.parts.recorded_noise.KEPT_BYTES", kept_bytes)
    put(tmp_path, "noises/hum.wav", audio=tone(440, rate_hz=44100, seconds=seconds))
    noise = added(Noise(snr_db=10, file=tmp_path / "noises"), HALF_ON)
    assert np.abs(np.fft.rfft(noise)).argmax() == 4400
    assert 10 * np.log10(np.mean(noise**2)) == pytest.approx(-33.01, abs=0.1)


def measured_snr_db(audio):
    powers = frame_powers(audio)
    return 10 * np.log10(powers.max() / powers[powers <= np.quantile(powers, 0.15)].mean())


def test_match_takes_each_counterparts_snr_and_the_corpus_colour(tmp_path, cli):
    rng = np.random.default_rng(0)
    speech = tone(700, seconds=6).samples * (np.arange(96000) % 16000 < 8000)
    noisy = hl.Audio(speech + rng.normal(0, 0.0707 * 10 ** (-40 / 20), 96000), 16000)
    targets = {"sa1": 15, "sa2": 30, "sx3": 38, "sx4": 60}
    for name, snr_db in targets.items():
        line = lfilter([1], [1, -0.7], rng.normal(size=96000))
        real = speech + line / line.std() * 0.0707 * 10 ** (-snr_db / 20)
        put(tmp_path, f"clean/TRAIN/DR1/FAAA0/{name.upper()}.WAV", audio=noisy, encoding="float")
        put(tmp_path, f"real/faaa0/{name}.flac", audio=hl.Audio(real, 16000), format="flac")
    (tmp_path / "c.toml").write_text('[[step]]\nkind = "noise"\nmatch = "real"\n')
    cli("degrade", tmp_path / "clean", tmp_path / "out", "--chain", tmp_path / "c.toml")

    outputs = {
        name: hl.read(tmp_path / f"out/TRAIN/DR1/FAAA0/{name.upper()}.WAV") for name in targets
    }
    for name in ("sa1", "sa2", "sx3"):
        real_db = measured_snr_db(hl.read(tmp_path / f"real/faaa0/{name}.flac"))
        assert measured_snr_db(outputs[name]) == pytest.approx(real_db, abs=0.5)
    expected_db = octave_slope_db(line, 1000)
    assert octave_slope_db(outputs["sa1"].samples - noisy.samples, 1000) == pytest.approx(
        expected_db, abs=1
    )
    np.testing.assert_array_equal(outputs["sx4"].samples, noisy.samples)
    last = json.loads((tmp_path / "out/degrade.jsonl").read_text().splitlines()[-1])
    assert "cleaner" in last["steps"][0]["note"]
