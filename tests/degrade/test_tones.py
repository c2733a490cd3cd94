import shutil
import subprocess

import numpy as np
import pytest
from calls import installed, level_db, streamed
from scipy.signal import resample_poly
from sounds import tone

import handsetlab as hl
from handsetlab.degrade.steps.tone import Dtmf
from handsetlab.runtime.errors import UsageError

SILENCE = tone(0, rate_hz=8000, seconds=4)


def sounding_s(samples):
    """The start and end of each burst, to the millisecond."""
    on = np.abs(samples).reshape(-1, 8).max(axis=1) > 0
    return np.flatnonzero(np.diff(on, prepend=False, append=False)).reshape(-1, 2) / 1000


@pytest.mark.parametrize(
    ("fields", "bursts_s"),
    [
        ({}, [[0, 4]]),
        ({"start_s": 1.5}, [[1.5, 4]]),
        ({"duration_s": 0.2}, [[0, 0.2]]),
        ({"start_s": 1.6, "duration_s": 0.2, "every_s": 1}, [[1.6, 1.8], [2.6, 2.8], [3.6, 3.8]]),
    ],
)
def test_beeps_come_at_their_times_and_level(fields, bursts_s):
    out = hl.Chain([hl.Tone(frequency_hz=1400, level_dbov=-20, **fields)])(SILENCE).samples
    assert sounding_s(out) == pytest.approx(np.array(bursts_s), abs=0.0011)
    inside = out[round(8000 * bursts_s[0][0]) + 80 :][:800]
    assert level_db(inside) == pytest.approx(-20, abs=0.01)
    assert np.abs(np.fft.rfft(inside)).argmax() == 140


def test_a_beep_does_not_click():
    beep = hl.Tone(frequency_hz=500, level_dbov=-20, start_s=1, duration_s=0.1)
    power = np.abs(np.fft.rfft(hl.Chain([beep])(SILENCE).samples)) ** 2
    assert power[4 * 2000 :].sum() < 1e-6 * power.sum()


def test_a_beep_after_the_end_is_noted():
    done = hl.Chain([hl.Tone(frequency_hz=1400, level_dbov=-20, start_s=9)]).run(SILENCE)
    assert "ends before the sound starts" in done.steps[0]["note"]


def test_a_reference_beside_a_fixed_level_changes_nothing_and_is_noted():
    plain, other = (
        hl.Chain([hl.Hum(level_dbov=-40, reference=name)]).run(SILENCE) for name in ("peak", "mean")
    )
    np.testing.assert_array_equal(plain.audio.samples, other.audio.samples)
    assert "reference is not used" in other.steps[0]["note"]


@pytest.mark.parametrize(("seconds", "keys"), [(0.05, ""), (0.45, "12"), (0.5, "123"), (2, "1234")])
def test_the_log_has_only_the_keys_that_fit_in_the_audio(seconds, keys):
    done = hl.Chain([Dtmf(digits="1234")]).run(tone(0, 0, 8000, seconds))
    assert done.steps[0]["digits"] == keys


def test_a_key_is_its_two_tones_with_their_twist():
    out = hl.Chain([Dtmf(digits="8", duration_s=2, twist_db=3)])(SILENCE).samples[4000:12000]
    lines = np.abs(np.fft.rfft(out))
    assert lines.argsort()[-2:].tolist() == [852, 1336]
    assert 20 * np.log10(lines[1336] / lines[852]) == pytest.approx(3, abs=0.01)
    assert level_db(out) == pytest.approx(-16, abs=0.01)


def test_keys_come_at_their_times_in_any_blocks():
    chain = hl.Chain([Dtmf(digits="(1) 2-3", start_s=0.5, duration_s=0.08, gap_s=0.12)])
    out, stream = streamed(chain, SILENCE)
    assert sounding_s(out) == pytest.approx(
        np.array([[0.5, 0.58], [0.7, 0.78], [0.9, 0.98]]), abs=0.0011
    )
    assert out == pytest.approx(chain(SILENCE).samples, abs=1e-6)
    assert stream.steps[0]["digits"] == "123"


@pytest.mark.skipif(not shutil.which("multimon-ng"), reason="multimon-ng is not installed")
@pytest.mark.parametrize("rate_hz", [8000, 16000])
@pytest.mark.parametrize("seed", range(3))
def test_multimon_reads_every_key_after_a_landline(rate_hz, seed):
    digits = "0123456789*#ABCD1100"
    dialled = hl.Chain([Dtmf(digits=digits, start_s=0.2)])(tone(0, 0, rate_hz, 4.5))
    heard = resample_poly(installed("landline")(dialled, seed).samples, 22050, rate_hz)
    decoded = subprocess.run(
        ["multimon-ng", "-q", "-a", "DTMF", "-t", "raw", "-"],
        input=np.round(heard * 32767).astype(np.int16).tobytes(),
        capture_output=True,
        check=True,
    )
    assert "".join(decoded.stdout.decode().replace("DTMF:", "").split()) == digits


@pytest.mark.parametrize(
    ("step", "fields", "message"),
    [
        (hl.Tone, {"frequency_hz": 440, "snr_db": 0, "every_s": 1}, "need a duration_s"),
        (hl.Tone, {"frequency_hz": 440, "snr_db": 0, "every_s": 1, "duration_s": 2}, "shorter"),
        (Dtmf, {"digits": "12x"}, "a keypad has"),
        (Dtmf, {"digits": ""}, "a keypad has"),
        (Dtmf, {"digits": "1", "snr_db": 0, "level_dbov": -20}, "give one of"),
    ],
)
def test_wrong_fields_are_refused(step, fields, message):
    with pytest.raises(UsageError, match=message):
        step(**fields)
