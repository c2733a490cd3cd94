import dataclasses
import pickle
import sys

import av
import numpy as np
import pytest

from handsetlab.audio import g711
from handsetlab.audio.filter_design import resample
from handsetlab.audio.signal import Audio
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import load_chain
from handsetlab.degrade.codecs.catalogue import CODERS
from handsetlab.degrade.steps import codec as codec_step
from handsetlab.degrade.steps.codec import Codec
from handsetlab.degrade.steps.packet_loss import PacketLoss
from handsetlab.degrade.steps.resample import Resample
from handsetlab.degrade.steps.response import Response
from handsetlab.runtime.errors import HandsetlabError, UsageError

# AMR-NB is tested wherever PyAV has it; elsewhere its refusal is.
HAS_AMR = "libopencore_amrnb" in av.codecs_available
NAMES = [name for name in CODERS if HAS_AMR or name != "amr-nb"]
SETTINGS = [(name, kbps) for name in NAMES for kbps in CODERS[name].bitrates_kbps]
SETTINGS += [("opus", 8), ("opus", 64)]
CONCEALING = [name for name in NAMES if name in ("gsm", "g723.1", "opus", "amr-nb")]


def vowel(rate_hz, seconds=1.0):
    """A voice whose pitch glides, so that it matches itself at one lag only."""
    times = np.arange(round(seconds * rate_hz) + 3) / rate_hz
    turns = 110 * times + 25 * times**2 + np.sin(7 * times)
    voice = sum(np.sin(2 * np.pi * k * turns + k**2) / (3 + abs(k - 5)) for k in range(2, 20))
    return Audio(0.1 * voice, rate_hz)


def lag_ms(before, after):
    size = 2 * len(before)
    match = np.fft.irfft(
        np.fft.rfft(after.samples, size) * np.fft.rfft(before.samples, size).conj()
    )
    return 1000 * (np.argmax(np.fft.fftshift(match)) - len(before)) / before.rate_hz


def level_db(samples):
    return 10 * np.log10(np.mean(samples**2) + 1e-20)


@pytest.mark.parametrize("rate_hz", [8000, 16000, 44100])
@pytest.mark.parametrize(("name", "kbps"), SETTINGS)
def test_a_codec_keeps_rate_length_place_and_level(name, kbps, rate_hz):
    speech = vowel(rate_hz)
    out = Chain([Codec(codec=name, bitrate_kbps=kbps)])(speech)
    assert (out.rate_hz, len(out)) == (rate_hz, len(speech))
    assert abs(lag_ms(speech, out)) <= 0.5
    assert level_db(out.samples) == pytest.approx(level_db(speech.samples), abs=4)
    assert not np.allclose(out.samples, speech.samples, atol=2e-4)


@pytest.mark.parametrize("name", NAMES)
def test_a_deep_voice_keeps_its_place(name):
    times = np.arange(8000) / 8000
    turns = 90 * times + 15 * times**2
    voice = Audio(sum(0.1 / k**2 * np.sin(2 * np.pi * k * turns) for k in range(1, 9)), 8000)
    assert abs(lag_ms(voice, Chain([Codec(codec=name)])(voice))) <= 1


@pytest.mark.parametrize("preset", ["landline", "mobile", "voip"])
@pytest.mark.parametrize("rate_hz", [8000, 16000])
def test_a_call_with_loss_off_keeps_length_and_place(preset, rate_hz):
    chain = load_chain(preset)
    steps = [
        dataclasses.replace(step, loss_pct=0) if step.kind == "packet-loss" else step
        for step in chain.steps
    ]
    speech = vowel(rate_hz)
    out = pickle.loads(pickle.dumps(dataclasses.replace(chain, steps=steps)))(speech)
    assert (out.rate_hz, len(out)) == (rate_hz, len(speech))
    assert abs(lag_ms(speech, out)) <= 1


@pytest.mark.parametrize("name", NAMES)
def test_a_labelled_chirp_stays_under_its_label(name):
    samples = np.zeros(16002)
    times = np.arange(800) / 16000
    samples[8000:8800] = 0.3 * np.hanning(800) * np.sin(2 * np.pi * (400 + 20000 * times) * times)
    chirp = Audio(samples, 16000)
    out = Chain([Response(curve="g712"), Resample(rate_hz=8000), Codec(codec=name)])(chirp)
    assert len(out) == 8001
    assert abs(lag_ms(resample(chirp, 8000), out)) <= 1


@pytest.mark.parametrize("peak", [1.0, 1.5])
@pytest.mark.parametrize(("name", "kbps"), SETTINGS)
def test_a_full_scale_tone_never_wraps_around(name, kbps, peak):
    rate_hz = CODERS[name].rates_hz[0]
    for frequency_hz in (300, 1004):
        tone = peak * np.sin(2 * np.pi * frequency_hz * np.arange(4000) / rate_hz)
        out = Chain([Codec(codec=name, bitrate_kbps=kbps)])(Audio(tone, rate_hz)).samples
        # A wrap turns a crest, in the middle of its half-cycle, into the opposite extreme.
        crests = np.abs(tone[400:-400]) > 0.9 * peak
        assert np.min((out * np.sign(tone))[400:-400][crests]) > -0.5


@pytest.mark.parametrize("name", ["ulaw", "alaw", "g726", "g722"])
def test_audio_far_past_full_scale_saturates_and_is_counted(name):
    done = Chain([Codec(codec=name)]).run(Audio(np.full(800, 100.0), CODERS[name].rates_hz[0]))
    assert done.audio.samples[200:600].min() > 0.9
    assert done.steps[0]["clipped_samples"] == 800


@pytest.mark.parametrize("law", ["ulaw", "alaw"])
def test_g711_is_the_itu_table_on_every_input(law):
    every = np.arange(-32768, 32768).astype(np.int16)
    out = Chain([Codec(codec=law)])(Audio(every, 8000))
    assert np.array_equal(out.samples * 32768, g711.expand(g711.compress(every, law), law))
    assert out.samples[32768 + 1000] * 32768 == {"ulaw": 988, "alaw": 1008}[law]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("length", [1, 10, 161])
def test_scraps_of_audio_keep_their_length(name, length):
    chain = Chain([Codec(codec=name), PacketLoss(loss_pct=50)])
    assert len(chain(Audio(np.full(length, 0.1), 44100))) == length


@pytest.mark.parametrize("kbps", [8, 24])
def test_opus_spends_about_the_bits_asked_for(kbps):
    packets = CODERS["opus"](16000, kbps).encode((vowel(16000, 2).samples * 32767).astype("i2"))
    assert np.mean([8 * len(packet) for packet in packets]) / 20 == pytest.approx(kbps, rel=0.3)


@pytest.mark.parametrize("name", CONCEALING)
def test_a_decoder_bridges_a_short_loss_and_mutes_a_long_one(name):
    speech = vowel(8000, 2)
    whole = Chain([Codec(codec=name)])(speech)
    stream = whole.stream
    frame = round(stream.coder.frame_s * 8000)
    lost = np.zeros(len(stream.packets), bool)
    lost[10] = lost[20:50] = True
    out = stream.without(lost, speech).samples
    level = level_db(speech.samples)
    assert level_db(out[10 * frame : 11 * frame]) == pytest.approx(level, abs=6)
    assert level_db(out[45 * frame : 49 * frame]) < level - 15
    assert level_db(out[-1000:]) == pytest.approx(level_db(whole.samples[-1000:]), abs=4)
    assert np.abs(out).max() < 2 * np.abs(speech.samples).max()


@pytest.mark.parametrize("name", NAMES)
def test_loss_is_left_to_the_decoder_where_it_can_conceal(name):
    done = Chain([Codec(codec=name), PacketLoss(loss_pct=20)]).run(vowel(16000))
    assert done.steps[1]["conceal"] == ("decoder" if name in CONCEALING else "pitch")
    assert done.steps[1]["packet_ms"] == (30 if name == "g723.1" else 20)


def test_audio_edited_after_decoding_is_not_decoded_again():
    decoded = Chain([Codec(codec="gsm")])(vowel(8000))
    decoded.samples[:] = 0
    assert not Chain([PacketLoss(loss_pct=20)])(decoded).samples.any()


@pytest.mark.parametrize("spelling", ["G.723.1", "g723_1", "mu-law", "A-law", "AMR_NB", "G.722"])
def test_codec_names_may_be_typed_as_people_write_them(spelling):
    assert Codec(codec=spelling).label == "codec"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"codec": "opsu"}, "Did you mean 'opus'"),
        ({"codec": "g726", "bitrate_kbps": 30}, "16 or 24 or 32 or 40 kbit/s, not 30"),
        ({"codec": "opus", "bitrate_kbps": 5}, "6 to 256 kbit/s"),
        ({"codec": "opus", "bitrate_kbps": 16000}, "bitrate_kbps: 16000 is outside"),
        ({"codec": "g726", "bitrate_kbps": {"min": 16, "max": 32}}, "not a range"),
    ],
)
def test_a_wrong_codec_or_bit_rate_says_what_is_on_offer(fields, message):
    with pytest.raises(UsageError, match=message):
        Codec(**fields)


def test_without_pyav_the_chain_is_refused_on_loading(monkeypatch):
    codec_step._try_out.cache_clear()
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(HandsetlabError, match=r'opus.*pip install "\.\[codecs\]"'):
        load_chain("voip")
    assert load_chain("mobile").steps


def test_without_the_amr_encoder_the_chain_is_refused_on_loading(monkeypatch):
    codec_step._try_out.cache_clear()
    if HAS_AMR:
        monkeypatch.setattr(CODERS["amr-nb"], "ffmpeg_name", "absent")
    with pytest.raises(HandsetlabError, match=r"amr-nb: the installed PyAV.*av==17\.1\.0"):
        load_chain(Chain([Codec(codec="amr-nb")]))
