import numpy as np
import pytest
from scipy.signal import firwin
from sounds import gains_db, put, tone

import handsetlab as hl
from handsetlab.degrade.steps.bandlimit import Bandlimit
from handsetlab.degrade.steps.fir import Fir
from handsetlab.degrade.steps.resample import Resample
from handsetlab.degrade.steps.response import CURVES, Response


def through(*steps):
    return hl.Chain(steps)


@pytest.mark.parametrize("rate_hz", [8000, 16000, 44100])
@pytest.mark.parametrize(("low_hz", "high_hz"), [(300, 3400), (0, 3000), (50, 3950), (1000, 1100)])
def test_bandlimit_meets_its_mask(rate_hz, low_hz, high_hz):
    gains = gains_db(through(Bandlimit(low_hz=low_hz, high_hz=high_hz)), rate_hz)
    hz = np.arange(len(gains))
    assert np.abs(gains[low_hz : high_hz + 1]).max() < 0.5
    assert gains[(hz <= low_hz - 200) | (hz >= high_hz + 200)].max(initial=-99) < -40


@pytest.mark.parametrize("rate_hz", [8000, 16000, 48000])
@pytest.mark.parametrize("curve", CURVES)
def test_each_curve_follows_its_table(curve, rate_hz):
    gains = gains_db(through(Response(curve=curve)), rate_hz)
    table = [(hz, db) for hz, db in CURVES[curve] if 200 <= hz <= 3400]
    assert [gains[hz] for hz, _ in table] == pytest.approx([db for _, db in table], abs=0.5)


def test_the_send_curve_is_p48s_relative_to_1_khz():
    gains = gains_db(through(Response(curve="IRS-Send")))
    assert gains[[200, 500, 1000, 3000]] == pytest.approx([-15.5, -3.2, 0, 5.2], abs=0.3)


def test_lines_vary_by_the_stated_deviation():
    chain = through(Response(variation_db=1.0))
    lines = [gains_db(lambda x, seed=seed: chain(x, seed), 8000) for seed in range(200)]
    band = np.geomspace(300, 3400, 50).astype(int)
    assert np.sqrt(np.mean(np.square(lines)[:, band])) == pytest.approx(1.0, abs=0.08)


@pytest.mark.parametrize(
    "table",
    [
        "300,-6.5\n1000,0\n3000,4\n",
        "\ufeffMy handset\r\n\r\nFrequency (Hz);Gain (dB)\r\n300;-6,5\r\n;\r\n1000;0\r\n3000;4\r\n",
        "dB\tphase\tHZ\n4\t1\t3000\n0\t1\t1000\n\u22126.5\t1\t300\n",
        "* Freq(Hz) SPL (dB) Phase(degrees)\n300 -6.5 1\n1000 0 1\n3000 4 1\n",
        "Frequency (Hz),Loss (dB)\n300,6.5\n1000,0\n3000,-4\n",
        "Handset frequency response\nHz dB\n300 -6.5\n1000 0\n3000 4\n",
        "Frequency response, mean level of two\nFrequency,Loss\nHz,dB\n300,6.5\n1000,0\n3000,-4\n",
        "# measured\n300   -6.5\n1000  0\n3e3  +4\n",
        '"hz","db"\n"300","-6.5"\n"1000","0"\n"3000","4"\n,\n',
    ],
)
def test_a_response_table_as_people_save_it(tmp_path, table):
    (tmp_path / "r.csv").write_bytes(table.encode())
    gains = gains_db(through(Response(file=tmp_path / "r.csv")))
    assert gains[[300, 1000, 3000]] == pytest.approx([-6.5, 0, 4], abs=0.1)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("hz;db\n1,000;0\n", "line 2.*thousands"),
        ("hz;db\n300;-6,5\n1.000;0\n", "line 3.*thousands"),
        ("hz,db\n300,-6,5\n", "line 2: more cells"),
        ("hz,db\n300,low\n", "line 2.*not a number"),
        ("0.3,-6\n3.4,0\n", "not kHz"),
        ("hz,db\n300,1\n300,2\n", "300 Hz is listed twice"),
        ("Frequency,Magnitude\n300,1\n1000,1\n3000,0.5\n", "look like linear gains"),
    ],
)
def test_an_unclear_table_is_explained(tmp_path, table, cause):
    (tmp_path / "r.csv").write_text(table)
    with pytest.raises(hl.HandsetlabError, match=cause):
        hl.load_chain(through(Response(file=tmp_path / "r.csv")))


@pytest.mark.parametrize("stored_hz", [8000, 16000, 44100])
@pytest.mark.parametrize("normalise", [True, False])
def test_fir_gives_the_same_response_from_any_rate(tmp_path, stored_hz, normalise):
    echo, taps = stored_hz // 100, np.zeros(stored_hz // 10)
    taps[[37, 37 + echo]] = 0.5, 0.25
    put(tmp_path, "ir.wav", audio=hl.Audio(taps, stored_hz), encoding="float")
    audio = tone(730)
    out = through(Fir(file=tmp_path / "ir.wav", normalise=normalise))(audio)
    expected = (0.5 * audio.samples + 0.25 * np.roll(audio.samples, 160)) / (
        0.75 if normalise else 1
    )
    np.testing.assert_allclose(out.samples[1000:-1000], expected[1000:-1000], atol=3e-4)


@pytest.mark.parametrize(
    "table",
    [
        "utterance,line\nfaaa0/sa1,01\nmbbb0/sa1,02\n",
        "Lines\n\nLine;Sentence\n1;TRAIN\\DR1\\FAAA0\\SA1.WAV\n2;TRAIN\\DR1\\MBBB0\\SA1.WAV\n",
        "ntimit/train/dr1/faaa0/sa1.wav 01.wav\nntimit/train/dr1/mbbb0/sa1.wav 02.wav\n",
    ],
)
def test_a_table_gives_each_sentence_its_line(tmp_path, table):
    put(tmp_path, "bank/01.wav", "bank/02.wav", audio=hl.Audio([0.5, 0.1], 16000))
    (tmp_path / "lines.csv").write_text(table)
    chain = through(Fir(file=tmp_path / "bank", table=tmp_path / "lines.csv"))
    logs = [chain.run(tone(500), key=f"TRAIN/DR1/{who}/SA1").steps for who in ("FAAA0", "MBBB0")]
    assert [log[0]["file"] for log in logs] == ["01.wav", "02.wav"]
    with pytest.raises(hl.HandsetlabError, match="one line for TRAIN/DR1/MCCC0/SA1"):
        chain(tone(500), key="TRAIN/DR1/MCCC0/SA1")


def test_filters_in_one_pass_equal_filters_in_turn():
    steps = [Response(curve="g712"), Resample(rate_hz=8000), Bandlimit(), Resample(rate_hz=22050)]
    audio = in_turn = hl.Audio(np.random.default_rng(0).normal(0, 0.1, 44100), 44100)
    for step in steps:
        in_turn = through(step)(in_turn)
    together = through(*steps)(audio)
    assert (together.rate_hz, len(together)) == (22050, 22050)
    np.testing.assert_allclose(together.samples[999:-999], in_turn.samples[999:-999], atol=1e-5)


def test_a_narrow_impulse_response_limits_the_band_of_a_study(tmp_path):
    taps = firwin(201, (500, 3000), pass_zero=False, fs=8000)
    put(tmp_path, "ir.wav", audio=hl.Audio(taps, 8000), encoding="float")
    assert through(Fir(file=tmp_path / "ir.wav")).passband_hz() == pytest.approx(
        (500, 3000), abs=60
    )


def test_a_table_tells_apart_names_with_a_number_sign(tmp_path):
    put(tmp_path, "bank/a.wav", "bank/b.wav", audio=tone(1000, seconds=0.01))
    (tmp_path / "lines.csv").write_text("utterance,line\nroom#a/one,a\nroom#b/one,b\n")
    chain = through(Fir(file=tmp_path / "bank", table=tmp_path / "lines.csv"))
    assert chain.run(tone(500), key="room#b/one#3").steps[0]["file"] == "b.wav"


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("input_db,frequency_hz,gain_db,noise_db", "88,{},-6,-60"),
        ("Frequency (Hz),Mean gain (dB),SD (dB)", "{},-6,1"),
        ("frequency_hz,mean_db,deviation_db", "{},-6,1"),
        ("Frequency (Hz),Response (dB re 1 kHz),Noise floor (dB)", "{},-6,-60"),
        ("Frequency (Hz),Noise level (dB),Level (dB)", "{},-60,-6"),
        ("Frequency,Magnitude,Phase", "{},-6,90"),
        ("Frequency [Hz],dBFS", "{},-6"),
        ("Frequency (Hz),CB1 (dB)", "{},-6"),
        ("Frequency,Level\nHz,dB SPL", "{},-6"),
    ],
)
def test_the_gain_is_found_among_other_columns(tmp_path, header, row):
    (tmp_path / "r.csv").write_text("\n".join([header, row.format(300), row.format(3000)]))
    assert gains_db(through(Response(file=tmp_path / "r.csv")))[1000] == pytest.approx(-6, abs=0.01)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("Hz,Ch1 (dB),Ch2 (dB)", r"could be 'Ch1 \(dB\)' or 'Ch2"),
        ("Hz,Handset (dB),Noise level (dB)", "no response"),
        ("Pitch,Left,Right", "frequency, gain"),
    ],
)
def test_a_gain_that_cannot_be_told_is_not_guessed(tmp_path, header, cause):
    (tmp_path / "r.csv").write_text(f"{header}\n300,1,2\n3000,1,2")
    with pytest.raises(hl.HandsetlabError, match=cause):
        Response(file=tmp_path / "r.csv").check()
