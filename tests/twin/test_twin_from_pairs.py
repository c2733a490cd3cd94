import itertools
import json
import pickle
import shutil

import numpy as np
import pytest
from scipy import signal
from sounds import amplitudes, db, tone

from handsetlab.audio.files import read, write
from handsetlab.audio.signal import Audio
from handsetlab.corpus.layouts import open_corpus
from handsetlab.degrade.chain_file import load_chain
from handsetlab.fit.twin.chains import with_twin_fields
from handsetlab.fit.twin.fit import TwinFit, fit_twin
from handsetlab.fit.twin.lines import MeasuredLine, own_shapes_db
from handsetlab.report.pages import page_of
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.results import load_result

SQUARE = 1.5
WRONG, EMPTY = "s03", "s05"


@pytest.fixture(scope="module")
def squared(make_pairs, telephone, cli):
    """A square law, recorded late, either way up and on a fast clock, with two bad pairs."""

    def device(x, index, rng):
        late = np.pad(x + SQUARE * x * x, (160 * index, 500))
        return telephone(late * (-1) ** (index % 3 == 1), rng, drift_ppm=200)

    clean, real = make_pairs(device, 9)
    shutil.copy(next(real.glob("*/s00.wav")), next(real.glob(f"*/{WRONG}.wav")))
    next(real.glob(f"*/{EMPTY}.wav")).write_bytes(b"")
    out = clean.parent / "twin"
    done = cli("fit", "twin", "--clean", clean, "--real", real, "--out", out, status=1)
    return out, clean, done


def test_second_harmonic_is_the_closed_form(squared):
    # a sin + c a^2 sin^2 has c a^2 / 2 at twice the frequency.
    for amplitude in (0.05, 0.15):
        heard = amplitudes(load_chain(squared[0])(tone(700, amplitude)))
        assert db(heard[700] / amplitude) == pytest.approx(0, abs=0.5)
        assert db(heard[1400] / (SQUARE * amplitude**2 / 2)) == pytest.approx(0, abs=1)


def test_bad_pairs_are_named_and_the_rest_aligned(squared):
    fit = load_result(squared[0], TwinFit)
    pairs = {each.name[-3:]: each for each in fit.pairs}
    assert "not the same speech" in pairs.pop(WRONG).left_out
    assert not pairs.pop(EMPTY).readable
    assert f"{EMPTY}.wav" in squared[2].stderr
    for name, each in pairs.items():
        assert each.left_out is None
        assert each.delay_s == pytest.approx(int(name[1:]) / 100, abs=5e-4)
        assert each.drift_ppm == pytest.approx(200, abs=20)


def test_report_shows_the_twin_beating_the_linear_model(squared):
    linear, twin = load_result(squared[0], TwinFit).held_out
    assert twin.error_db - twin.repeat_db < 0.2 * (linear.error_db - twin.repeat_db)
    page = (squared[0] / "report.html").read_text()
    assert page.count("<audio") == 4
    assert (squared[0] / "harmonics.png").is_file()


def test_output_is_bounded_and_the_log_says_why(squared, cli, tmp_path):
    speech = read(next(squared[1].glob("*/s00.wav")))
    for name, gain_db in (("loud", 60), ("same", 0), ("faint", -40)):
        write(tmp_path / "in" / "a" / f"{name}.wav", speech.scaled(gain_db), encoding="float")
    moved = shutil.copytree(squared[0], tmp_path / "moved")
    cli("degrade", tmp_path / "in", tmp_path / "out", "--chain", moved / "chain.toml")
    log = map(json.loads, (tmp_path / "out" / "degrade.jsonl").read_text().splitlines())
    outside = {line["key"]: line["steps"][1]["outside_fitted_levels"] for line in log}
    assert outside == {"a/loud": True, "a/same": False, "a/faint": True}
    loud, same = (read(tmp_path / "out" / "a" / f"{name}.wav") for name in ("loud", "same"))
    assert np.abs(loud.samples).max() < 10 * np.abs(same.samples).max()


@pytest.mark.parametrize(("length", "rate_hz"), [(1, 8000), (10, 16000), (4411, 44100)])
def test_any_length_and_rate_keeps_its_duration(squared, length, rate_hz):
    chain = pickle.loads(pickle.dumps(load_chain(squared[0])))
    heard = chain(Audio(np.zeros(length), rate_hz))
    assert (heard.rate_hz, len(heard)) == (8000, round(length * 8000 / rate_hz))


@pytest.fixture(scope="module")
def over_lines(make_pairs, telephone):
    """A linear handset. Odd sentences are 6 dB louder, and every third is 10 dB noisier."""

    def device(x, index, rng):
        return telephone(x * 2 ** (index % 2), rng, noise_dbov=-70 + 10 * (index % 3 == 0))

    return fit_twin(*make_pairs(device, 12), jobs=1)


def test_linear_device_gets_no_distortion(over_lines):
    assert over_lines.parts == ()
    heard = amplitudes(over_lines.fitted(tone(700, 0.7)))
    assert db(max(heard[1400], heard[2100]) / heard[700]) < -70


def test_each_utterance_has_its_own_gain_and_noise(over_lines):
    chain = with_twin_fields(over_lines.fitted, lines="reuse")
    for line in over_lines.lines:
        index, key = int(line.name[-2:]), f"TRAIN/{line.name.upper()}"
        gain_db = db(amplitudes(chain(tone(1000, 0.1), key=key))[1000] / 0.1)
        assert gain_db == pytest.approx(6.02 * (index % 2), abs=0.3)
        noise = amplitudes(chain(tone(700, 0), key=key))[400:3200]
        # White noise of power p puts 4 p / n into each of these bins.
        noise_dbov = 10 * np.log10(np.mean(noise**2) * 8000 / 4)
        assert noise_dbov == pytest.approx(-70 + 10 * (index % 3 == 0), abs=1.2)


def test_lines_are_drawn_by_default(over_lines):
    runs = [over_lines.fitted.run(tone(700, 0.1), seed) for seed in range(8)]
    assert len({run.steps[1]["line"] for run in runs}) > 3


def test_a_limiter_stays_in_the_handset_and_out_of_the_lines(voices, tmp_path, telephone):
    def limited(x, rng):
        level = np.sqrt(signal.lfilter([0.002], [1, -0.998], x * x))
        return telephone(x * 0.03 / (level + 0.003), rng)

    speakers = list(open_corpus(voices).speakers.values())
    rng = np.random.default_rng(0)
    for number, gain_db in itertools.product(range(4), (0, -18, -36)):
        sent, name = speakers[number][0].read().scaled(gain_db), f"t{number}/at{-gain_db}.wav"
        write(tmp_path / "clean" / name, sent, encoding="float")
        write(tmp_path / "real" / name, limited(sent.samples.astype(float), rng), encoding="float")
    fit = fit_twin(tmp_path / "clean", tmp_path / "real", jobs=1)
    assert not fit.lines_differ
    assert "level dependence" in fit.parts
    assert (fit.verdict.grade, fit.verdict.on_other_speakers) == ("good", True)
    for gain_db in (-5, -30):
        sent = speakers[5][1].read().scaled(gain_db)
        made, real = fit.fitted(sent).samples, limited(sent.samples.astype(float), rng).samples
        assert db(made.std() / real.std()) == pytest.approx(0, abs=0.5)


def test_a_noiseless_room_gets_a_long_filter_and_nothing_else(make_pairs):
    rng = np.random.default_rng(0)
    room = np.append(1, 0.04 * rng.standard_normal(4000) * np.exp(-np.arange(4000) / 700)) / 3
    clean, real = make_pairs(lambda x, index, _: Audio(signal.fftconvolve(x, room), 16000), 6)
    fit = fit_twin(clean, real, jobs=1)
    assert fit.parts == ()
    assert fit.held_out[-1].error_db <= fit.held_out[0].error_db
    sent = read(next(clean.glob("*/s00.wav")))
    expected = signal.fftconvolve(sent.samples, room)[: len(sent)]
    assert db(np.std(fit.fitted(sent).samples - expected) / expected.std()) < -30


def test_a_dropped_call_does_not_spoil_the_fit(make_pairs, telephone):
    def device(x, index, rng):
        heard = telephone(x, rng)
        kept = np.arange(len(heard)) < len(heard) * (0.6 if index % 2 else 1)
        return heard.with_samples(heard.samples * kept)

    fit = fit_twin(*make_pairs(device, 8), model="linear", jobs=1)
    assert (fit.coherent, fit.verdict.grade) == (True, "good")
    assert db(amplitudes(fit.fitted(tone(1000, 0.1)))[1000] / 0.1) == pytest.approx(0, abs=0.3)


def test_held_out_pairs_do_not_make_lines():
    def line(gain_db, held_out):
        return MeasuredLine("", -20, -30, gain_db * np.eye(10)[0], np.zeros(10), 0.3, held_out)

    alike = [line(0, False)] * 5
    assert not own_shapes_db([*alike, line(-12, True)]).any()
    assert own_shapes_db([*alike, line(-12, False)])[:, 0] == pytest.approx([2] * 5 + [-10])


def test_a_channel_that_the_model_cannot_make_is_called_poor(make_pairs, telephone):
    def fading(x, index, rng):
        gains_db = np.interp(np.arange(len(x)) / 1600, np.arange(200), rng.normal(0, 9, 200))
        return telephone(x * 10 ** (gains_db / 20) / 4, rng)

    fit = fit_twin(*make_pairs(fading, 6), model="linear", jobs=1)
    assert fit.verdict.grade == "poor"
    assert page_of(fit).finding.startswith("The linear model is poor. It misses")


def test_noise_that_follows_the_signal_is_found(make_pairs, telephone):
    def device(x, index, rng):
        return telephone(x * (1 + 0.1 * rng.standard_normal(len(x))), rng, noise_dbov=-80)

    fit = fit_twin(*make_pairs(device, 8), jobs=1)
    assert fit.parts == ("modulated noise",)
    for amplitude in (0.03, 0.1):
        heard = amplitudes(fit.fitted(tone(500, amplitude)))
        # The noise is 20 dB under the tone, spread evenly over 8 kHz.
        share_db = 10 * np.log10(np.mean(heard[800:3000] ** 2) * 8000 / amplitude**2)
        assert share_db == pytest.approx(-20, abs=2)


def test_magnitudes_are_fitted_where_phase_is_lost(make_pairs, telephone):
    def device(x, index, rng):
        turning = np.exp(2j * np.pi * 3 * np.arange(len(x)) / 16000)
        return telephone(np.pad(0.5 * (signal.hilbert(x) * turning).real, 900), rng)

    fit = fit_twin(*make_pairs(device, 8), model="linear", jobs=1)
    assert not fit.coherent
    assert fit.left_out == ()
    for hz in (500, 1000, 2500):
        assert db(amplitudes(fit.fitted(tone(hz, 0.1)))[hz] / 0.1) == pytest.approx(-6, abs=1)


def test_one_line_that_loses_phase_keeps_its_gain(make_pairs, telephone):
    def device(x, index, rng):
        turning = np.exp(2j * np.pi * 3 * (index == 4) * np.arange(len(x)) / 16000)
        return telephone((signal.hilbert(x) * turning).real, rng)

    fit = fit_twin(*make_pairs(device, 12), model="linear", jobs=1)
    assert fit.coherent
    assert [line.gain_db for line in fit.lines] == pytest.approx([0] * 12, abs=0.5)


def test_threads_do_not_change_the_fit(make_pairs, telephone, tmp_path):
    pairs = make_pairs(lambda x, index, rng: telephone(x, rng), 6)
    one, two = (fit_twin(*pairs, model="linear", jobs=jobs).files(tmp_path) for jobs in (1, 2))
    assert one == two


def test_unrelated_or_scant_speech_is_refused(make_pairs, telephone):
    noise = make_pairs(lambda x, index, rng: telephone(0.1 * rng.standard_normal(len(x)), rng), 3)
    with pytest.raises(HandsetlabError, match="no usable copy of the speech"):
        fit_twin(*noise, jobs=1)
    with pytest.raises(HandsetlabError, match="a fit needs 8 s"):
        fit_twin(*make_pairs(lambda x, index, rng: telephone(x, rng), 1), jobs=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clean": "a"}, "--clean and --real together"),
        ({"clean": "a", "real": "b", "recordings": "c"}, "or else --recordings"),
        ({"clean": "a", "real": "b", "rig": "c"}, "--rig goes with --recordings"),
        ({"recordings": "c", "model": "liner"}, "Did you mean 'linear'"),
    ],
)
def test_wrong_usage_is_explained(arguments, message):
    with pytest.raises(UsageError, match=message):
        fit_twin(**arguments)
