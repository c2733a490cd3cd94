import numpy as np
import pytest
from scipy.special import jv

from handsetlab.audio.signal import Audio
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.step import Draw
from handsetlab.degrade.steps import v56bis
from handsetlab.degrade.steps.agc import AutomaticGain
from handsetlab.degrade.steps.carrier import FrequencyShift, PhaseJitter
from handsetlab.degrade.steps.echo import Echo
from handsetlab.degrade.steps.impulses import Impulses
from handsetlab.degrade.steps.mnru import Mnru
from handsetlab.degrade.steps.tone import Hum, Tone
from handsetlab.runtime.errors import HandsetlabError

ALL = [
    Tone(frequency_hz=400, snr_db=20),
    Hum(snr_db=30),
    Impulses(per_second=50),
    PhaseJitter(),
    FrequencyShift(shift_hz=3),
    v56bis.V56bis(),
    Mnru(q_db=15),
    Echo(),
    AutomaticGain(),
]


def sine(frequency_hz, amplitude=0.1, seconds=3, rate_hz=8000):
    times = np.arange(seconds * rate_hz) / rate_hz
    return Audio(amplitude * np.sin(2 * np.pi * frequency_hz * times), rate_hz)


def amplitudes(audio):
    """Of the second second, one bin to the hertz."""
    return np.abs(np.fft.rfft(audio.samples[audio.rate_hz : 2 * audio.rate_hz])) * 2 / audio.rate_hz


@pytest.mark.parametrize("step", ALL, ids=lambda step: step.kind)
@pytest.mark.parametrize(("length", "rate_hz"), [(1, 8000), (10, 44100), (4001, 11025)])
def test_silence_stays_silent_and_keeps_its_length(step, length, rate_hz):
    out = Chain([step])(Audio(np.zeros(length), rate_hz))
    assert (len(out), out.rate_hz, out.samples.any()) == (length, rate_hz, False)


@pytest.mark.parametrize("step", ALL, ids=lambda step: step.kind)
def test_the_input_is_left_alone(step):
    tone = sine(700)
    Chain([step])(tone)
    assert np.array_equal(tone.samples, sine(700).samples)


def test_a_tone_is_added_at_its_frequency_and_level():
    out = amplitudes(Chain([Tone(frequency_hz=2600, snr_db=20)])(sine(500)))
    assert out[[500, 2600]] == pytest.approx([0.1, 0.01], rel=1e-3)


def test_a_tone_above_the_nyquist_frequency_is_refused():
    with pytest.raises(HandsetlabError, match="cannot hold 4000 Hz"):
        Chain([Tone(frequency_hz=4000, snr_db=20)])(sine(500))


def test_hum_is_mostly_odd_harmonics_at_the_level_asked():
    out = Chain([Hum(frequency_hz=60, level_dbov=-40, even_db=-20)])(sine(500, 0))
    lines = amplitudes(out)
    assert lines[[120, 180, 300]] / lines[60] == pytest.approx([0.1 / 2, 1 / 3, 1 / 5], rel=1e-3)
    assert np.mean(out.samples**2) == pytest.approx(1e-4, rel=1e-3)


def test_clicks_come_at_their_rate_and_height_where_the_log_says():
    steady = Audio(np.tile([0.1, -0.1], 4000 * 200), 8000)
    done = Chain([Impulses(per_second=2, peak_db=6)]).run(steady)
    starts = np.round(np.array(done.steps[0]["times_s"]) * 8000).astype(int)
    assert len(starts) == pytest.approx(400, abs=3.5 * 20)
    clicks = np.abs(done.audio.samples - steady.samples)
    heights = [clicks[start : start + 24].max() for start in starts]
    assert np.median(heights) == pytest.approx(0.1 * 10 ** (6 / 20), rel=1e-3)
    assert np.count_nonzero(clicks) <= 24 * len(starts)


@pytest.mark.parametrize("shift_hz", [5, -7])
@pytest.mark.parametrize("frequency_hz", [200, 3400])
def test_a_shift_moves_a_tone_and_leaves_no_image(frequency_hz, shift_hz):
    out = amplitudes(Chain([FrequencyShift(shift_hz=shift_hz)])(sine(frequency_hz)))
    assert out[frequency_hz + shift_hz] == pytest.approx(0.1, rel=1e-3)
    assert np.delete(out, frequency_hz + shift_hz).max() < 0.1 * 1e-3


def test_jitter_has_the_sidebands_of_phase_modulation():
    out = amplitudes(Chain([PhaseJitter(peak_to_peak_deg=40, frequency_hz=60)])(sine(1000)))
    expected = 0.1 * jv([2, 1, 0, 1, 2], np.radians(20))
    assert out[[880, 940, 1000, 1060, 1120]] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("rate_hz", [8000, 16000, 44100])
@pytest.mark.parametrize("delay", v56bis._DELAY_MS)
@pytest.mark.parametrize("attenuation", v56bis._LOSS_DB)
def test_each_line_follows_its_tables(attenuation, delay, rate_hz):
    line = v56bis.V56bis(attenuation=attenuation, delay=delay).design(
        rate_hz, Draw(0, "", 0, "", 0)
    )
    hz = np.array(v56bis._HZ[:19], float)
    loss_db = -20 * np.log10(np.abs(line.response(hz)))
    assert loss_db == pytest.approx(v56bis._LOSS_DB[attenuation][:19], abs=0.5)
    delay_ms = -1000 * np.angle(line.response(hz + 1) / line.response(hz - 1)) / (4 * np.pi)
    table_ms = v56bis._DELAY_MS[delay][:19]
    assert delay_ms - delay_ms[hz == 1800] == pytest.approx(table_ms, abs=0.1, rel=0.04)


@pytest.mark.parametrize("rate_hz", [8000, 16000, 44100])
@pytest.mark.parametrize("wideband", [False, True])
def test_mnru_noise_is_q_under_the_signal_at_the_output(wideband, rate_hz):
    if wideband:
        rate_hz *= 2
    tone = sine(1000, seconds=10, rate_hz=rate_hz)
    noisy, quiet = (Chain([Mnru(q_db=q, wideband=wideband)])(tone).samples for q in (20, 200))
    snr_db = 10 * np.log10(np.mean(quiet**2) / np.mean((noisy - quiet) ** 2))
    assert snr_db == pytest.approx(20, abs=0.1)
    assert np.std(quiet) == pytest.approx(np.std(tone.samples), rel=0.02)


def test_an_echo_is_one_late_and_quieter_copy():
    out = Chain([Echo(delay_ms=50, loss_db=20)])(Audio(np.eye(1, 1000)[0], 8000)).samples
    assert np.flatnonzero(out).tolist() == [0, 400]
    assert out[400] == pytest.approx(0.1)


@pytest.mark.parametrize(("level_dbov", "gain_db"), [(-14, -6), (-26, 6), (-45, 12), (-60, 0)])
def test_automatic_gain_settles_on_the_target_within_its_limit_and_gate(level_dbov, gain_db):
    tone = sine(1000, np.sqrt(2) * 10 ** (level_dbov / 20))
    out = Chain([AutomaticGain(release_ms=100)])(tone)
    assert 20 * np.log10(amplitudes(out)[1000] / amplitudes(tone)[1000]) == pytest.approx(
        gain_db, abs=0.01
    )


def test_automatic_gain_rises_with_its_time_constant():
    out = Chain([AutomaticGain(release_ms=500)])(
        Audio(np.tile([1, -1], 4000) * 10 ** (-30 / 20), 8000)
    )
    assert 20 * np.log10(out.samples[4080]) + 30 == pytest.approx(10 * (1 - np.exp(-1)), abs=0.05)
