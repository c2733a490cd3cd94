import ctypes
import dataclasses
import io
import pickle
import struct

import av
import numpy as np
import pytest
import soundfile
from calls import coded, installed, lag_ms, level_db, streamed, vowel
from pystoi import stoi
from scipy.signal import welch

from handsetlab.audio import g711
from handsetlab.audio.filter_design import resample
from handsetlab.audio.signal import Audio
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import load_chain
from handsetlab.degrade.codecs import gsm, libraries
from handsetlab.degrade.codecs.catalogue import CODERS
from handsetlab.degrade.codecs.coder import Settings
from handsetlab.degrade.steps import codec as codec_step
from handsetlab.degrade.steps.codec import Codec
from handsetlab.degrade.steps.packet_loss import PacketLoss
from handsetlab.degrade.steps.resample import Resample
from handsetlab.degrade.steps.response import Response
from handsetlab.runtime.errors import HandsetlabError, UsageError

NAMES = list(CODERS)
SETTINGS = [(name, kbps) for name in NAMES for kbps in CODERS[name].bitrates_kbps if name != "mp3"]
SETTINGS += [("opus", 8), ("opus", 64), ("mp3", 16), ("mp3", 32), ("mp3", 320), ("aac", 128)]
CONCEALING = ["gsm", "g723.1", "g729", "amr-nb", "amr-wb", "opus"]
FOR_CALLS = [name for name in NAMES if name not in ("mp3", "aac")]


def pcm_of(audio, frame):
    return np.round(audio.samples[: len(audio) // frame * frame] * 32767).astype(np.int16)


@pytest.mark.parametrize(
    ("name", "kbps", "rate_hz"),
    [(*setting, 16000) for setting in SETTINGS]
    + [(name, None, rate_hz) for name in NAMES for rate_hz in (8000, 44100)],
)
def test_a_codec_keeps_rate_length_place_and_level(name, kbps, rate_hz):
    speech = vowel(rate_hz)
    out = coded(name, bitrate_kbps=kbps)(speech)
    assert (out.rate_hz, len(out)) == (rate_hz, len(speech))
    assert abs(lag_ms(speech, out)) <= 0.5
    assert level_db(out.samples) == pytest.approx(level_db(speech.samples), abs=4)
    assert not np.allclose(out.samples, speech.samples, atol=2e-4)


@pytest.mark.parametrize("name", NAMES)
def test_a_deep_voice_keeps_its_place(name):
    times = np.arange(8000) / 8000
    turns = 90 * times + 15 * times**2
    voice = Audio(sum(0.1 / k**2 * np.sin(2 * np.pi * k * turns) for k in range(1, 9)), 8000)
    assert abs(lag_ms(voice, coded(name)(voice))) <= 1


@pytest.mark.parametrize(
    "preset", ["landline", "mobile", "voip", "mobile-3g", "volte", "speakerphone"]
)
@pytest.mark.parametrize("rate_hz", [8000, 16000])
def test_a_call_with_loss_off_keeps_length_and_place(preset, rate_hz):
    chain = installed(preset)
    steps = [step for step in chain.steps if step.kind not in ("packet-loss", "jitter")]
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
    out = Chain([Response(curve="g712"), Resample(rate_hz=8000), *coded(name).steps])(chirp)
    assert len(out) == 8001
    assert abs(lag_ms(resample(chirp, 8000), out)) <= 1


@pytest.mark.parametrize("peak", [1.0, 1.5])
@pytest.mark.parametrize(("name", "kbps"), SETTINGS)
def test_a_full_scale_tone_never_wraps_around(name, kbps, peak):
    rate_hz = CODERS[name].rates_hz[0]
    for frequency_hz in (300, 1004):
        tone = peak * np.sin(2 * np.pi * frequency_hz * np.arange(4000) / rate_hz)
        out = coded(name, bitrate_kbps=kbps)(Audio(tone, rate_hz)).samples
        # A wrap turns a crest, in the middle of its half-cycle, into the opposite extreme.
        crests = np.abs(tone[400:-400]) > 0.9 * peak
        assert np.min((out * np.sign(tone))[400:-400][crests]) > -0.5


def test_amr_wb_codes_speech_at_full_scale_as_well_as_at_the_usual_level(sentence):
    errors_db = []
    for peak in (0.25, 1.0):
        speech = np.clip(2 * sentence.samples / np.abs(sentence.samples).max(), -1, 1) * peak
        heard = coded("amr-wb")(sentence.with_samples(speech)).samples
        errors_db.append(level_db(heard - speech) - level_db(speech))
    assert errors_db[1] == pytest.approx(errors_db[0], abs=1)


@pytest.mark.parametrize("name", ["ulaw", "alaw", "g726", "g722"])
def test_audio_far_past_full_scale_saturates_and_is_counted(name):
    done = coded(name).run(Audio(np.full(800, 100.0), CODERS[name].rates_hz[0]))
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
    chain = coded(name, PacketLoss(loss_pct=50))
    assert len(chain(Audio(np.full(length, 0.1), 44100))) == length


# FFmpeg's own decoders. They share no code with opencore, bcg729, libgsm, libopus or our G.711. For
# MP3 and AAC they are the fixed-point ones, which we do not use. The other three are our own.
FFMPEG_DECODERS = {
    "ulaw": "pcm_mulaw",
    "alaw": "pcm_alaw",
    "g723.1": "g723_1",
    "amr-nb": "amrnb",
    "amr-wb": "amrwb",
    "aac": "aac_fixed",
}


def decoded_by_ffmpeg(name, packets, rate_hz, kbps):
    decoder = av.CodecContext.create(FFMPEG_DECODERS.get(name, name), "r")
    decoder.sample_rate, decoder.layout = rate_hz, "mono"
    if name == "g726":
        decoder.options = {"bits_per_coded_sample": str(round(kbps / 8))}
    floats = av.AudioResampler("flt", "mono", rate_hz)
    frames = []
    for payload in packets:
        packet = av.Packet(len(payload))
        packet.update(payload)
        frames += [part for frame in decoder.decode(packet) for part in floats.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


@pytest.mark.parametrize(("name", "kbps"), SETTINGS)
def test_ffmpeg_decodes_the_bitstream_to_the_same_speech(name, kbps, sentence):
    chain, kind = coded(name, bitrate_kbps=kbps), CODERS[name]
    speech = resample(sentence, kind.rate_for(16000, kbps))
    coder = kind(Settings(speech.rate_hz, kbps))
    packets = coder.encode(pcm_of(speech, coder.frame))
    theirs = decoded_by_ffmpeg(name, packets, speech.rate_hz, kbps)
    ours = coder.decode(packets) / 32768
    length = min(len(ours), len(theirs))
    assert length >= len(ours) - speech.rate_hz // 100
    assert stoi(ours[:length], theirs[:length], speech.rate_hz) > 0.97
    assert level_db(theirs) == pytest.approx(level_db(ours), abs=1.5)
    theirs = speech.with_samples(theirs[coder.delay : length])
    heard = speech.with_samples(chain(speech).samples[: len(theirs)])
    assert abs(lag_ms(theirs, heard)) <= 1


# At 40 kbit/s, libsndfile and FFmpeg cannot follow each other's bitstreams.
@pytest.mark.parametrize(("kbps", "encoding"), [(24, 25), (32, 23)])
def test_libsndfile_decodes_g726_to_the_same_speech(kbps, encoding, sentence):
    coder, width = CODERS["g726"](Settings(8000, kbps)), kbps // 8
    packets = coder.encode(pcm_of(resample(sentence, 8000), coder.frame))
    # An AU file has each code's lowest bit first.
    codes = np.unpackbits(np.frombuffer(b"".join(packets), np.uint8)).reshape(-1, width)
    content = np.packbits(codes[:, ::-1], bitorder="little").tobytes()
    header = struct.pack(">4s5I", b".snd", 24, len(content), encoding, 8000, 1)
    theirs = soundfile.read(io.BytesIO(header + content))[0][:20000]
    ours = coder.decode(packets)[:20000] / 32768
    assert level_db(theirs - ours) < level_db(ours) - 20


@pytest.mark.parametrize(
    ("name", "kbps"),
    [setting for setting in SETTINGS if setting[0].startswith(("amr", "g729", "mp3"))],
)
def test_a_constant_bit_rate_is_the_one_asked_for(name, kbps):
    coded(name)
    rate_hz = CODERS[name].rate_for(8000, kbps)
    coder = CODERS[name](Settings(rate_hz, kbps))
    packets = coder.encode(pcm_of(vowel(rate_hz), coder.frame))
    # AMR's packets have a byte of header, and are padded to whole bytes.
    bits = 8 * np.mean([len(packet) - name.startswith("amr") for packet in packets])
    assert bits == pytest.approx(1000 * kbps * coder.frame / rate_hz + 3.5, abs=4)


@pytest.mark.parametrize("kbps", [8, 24])
def test_opus_spends_about_the_bits_asked_for(kbps):
    packets = CODERS["opus"](Settings(16000, kbps)).encode(pcm_of(vowel(16000, 2), 320))
    assert np.mean([8 * len(packet) for packet in packets]) / 20 == pytest.approx(kbps, rel=0.3)


@pytest.mark.parametrize(("kbps", "rate_hz"), [(None, 16000), (16, 8000), (32, 48000)])
def test_error_correction_makes_opus_more_intelligible_at_a_loss_of_10_pct(kbps, rate_hz, sentence):
    speech = resample(sentence, rate_hz)
    scores = {}
    for fec in (False, True):
        chain = coded("opus", PacketLoss(loss_pct=10), bitrate_kbps=kbps, fec=fec)
        heard = [chain(speech, seed).samples for seed in range(3)]
        scores[fec] = np.mean([stoi(speech.samples, samples, rate_hz) for samples in heard])
    assert scores[True] > scores[False]


@pytest.mark.parametrize("name", CONCEALING)
def test_a_decoder_bridges_a_short_loss_and_mutes_a_long_one(name):
    coded(name)
    kind = CODERS[name]
    speech = vowel(kind.rates_hz[0], 2)
    coder = kind(Settings(speech.rate_hz, kind.bitrates_kbps[0]))
    frame, packets = coder.frame, list(coder.encode(pcm_of(speech, coder.frame)))
    packets[10], packets[20:50] = None, [None] * 30
    out = coder.decode(packets) / 32768
    level = level_db(speech.samples)
    # AMR-WB's standard fades fastest: it halves the innovation in the first lost frame.
    assert -(13 if name == "amr-wb" else 6) < level_db(out[10 * frame : 11 * frame]) - level < 6
    assert level_db(out[45 * frame : 49 * frame]) < level - 15
    assert level_db(out[-1000:]) == pytest.approx(level, abs=4)
    assert np.abs(out).max() < 2 * np.abs(speech.samples).max()


@pytest.mark.parametrize("name", NAMES)
def test_loss_is_left_to_the_decoder_where_it_can_conceal(name):
    speech = vowel(16000)
    done = coded(name, PacketLoss(loss_pct=10)).run(speech, key="a")
    loss = done.steps[1]
    assert loss["conceal"] == ("decoder" if name in CONCEALING else "pitch")
    assert loss["packet_ms"] == (30 if name == "g723.1" else 20)
    # The call is whole up to the first loss, less the look-ahead of codec and filters.
    damage = np.abs(done.audio.samples - coded(name)(speech, key="a").samples)
    first_ms = np.argmax(damage > 0.004) / 16
    assert first_ms == pytest.approx(loss["bursts"][0][0] * loss["packet_ms"], abs=15)


def test_a_step_between_codec_and_loss_leaves_the_decoder_out():
    chain = coded("gsm", Response(curve="g712"), PacketLoss(loss_pct=20))
    assert chain.run(vowel(8000)).steps[2]["conceal"] == "pitch"


def talk_spurts(rate_hz):
    """A second of voice, two of coloured noise 35 dB down, and the voice again."""
    voice = vowel(rate_hz).samples[:rate_hz]
    white = np.random.default_rng(0).normal(0, 1, 4 * rate_hz)
    noise = np.convolve(white, np.hanning(rate_hz // 2000 + 1), "same") + 0.1 * white
    noise *= 10 ** ((level_db(voice) - 35 - level_db(noise)) / 20)
    return Audio(noise + np.concatenate([voice, 0 * voice, 0 * voice, voice]), rate_hz)


@pytest.mark.parametrize("name", FOR_CALLS)
def test_dtx_puts_like_noise_in_a_pause_and_leaves_the_speech(name):
    rate_hz = CODERS[name].rates_hz[0]
    call = talk_spurts(rate_hz)
    steady, done = coded(name).run(call), coded(name, dtx=True).run(call)
    assert "paused_pct" not in steady.steps[0]
    assert 10 < done.steps[0]["paused_pct"] < 50
    pause, onset = slice(2 * rate_hz, 29 * rate_hz // 10), slice(3 * rate_hz, 31 * rate_hz // 10)
    noise, comfort = call.samples[pause], done.audio.samples[pause]
    likeness = np.corrcoef([noise, comfort, steady.audio.samples[pause]])[0]
    assert abs(likeness[1]) < 0.7 * likeness[2]
    assert level_db(comfort) == pytest.approx(level_db(noise), abs=6)
    assert level_db(done.audio.samples[onset]) == pytest.approx(
        level_db(steady.audio.samples[onset]), abs=1.5
    )


def test_our_comfort_noise_has_the_level_and_colour_of_the_pause():
    call = talk_spurts(8000)
    heard = coded("alaw", dtx=True)(call)
    spectra = [welch(audio.samples[12000:23000], nperseg=32)[1] for audio in (call, heard)]
    assert 10 * np.log10(spectra[1] / spectra[0])[1:12] == pytest.approx(0, abs=2)
    assert np.array_equal(heard.samples[:8000], coded("alaw")(call).samples[:8000])


def test_an_offset_is_no_speech_and_stays_through_a_pause():
    call, chain = talk_spurts(8000), coded("alaw", dtx=True)
    done = chain.run(call.with_samples(call.samples + 0.03))
    assert done.steps[0]["paused_pct"] == chain.run(call).steps[0]["paused_pct"] > 10
    assert done.audio.samples[16000:23000].mean() == pytest.approx(0.03, abs=0.001)


def test_a_steady_tone_is_no_pause():
    tone = Audio(0.05 * np.sin(np.arange(24000)), 8000)
    assert coded("ulaw", dtx=True).run(tone).steps[0]["paused_pct"] == 0


def test_no_packet_is_lost_where_none_is_sent():
    lossy = coded("ulaw", PacketLoss(loss_pct=100, conceal="silence"), dtx=True)
    heard = lossy(talk_spurts(8000)).samples
    assert not heard[:8000].any()
    assert np.abs(heard[16000:23200]).reshape(-1, 160).max(axis=1).min() > 0


@pytest.mark.parametrize(
    ("name", "fields"),
    [(name, {}) for name in NAMES]
    + [(name, {"dtx": True}) for name in ("gsm", "g722", "g729", "amr-wb")]
    + [("opus", {"fec": True, "dtx": True}), ("mp3", {"bitrate_kbps": 8})],
)
def test_any_blocks_give_the_same_audio_and_losses_within_the_latency(name, fields):
    chain = coded(name, PacketLoss(loss_pct=15, burst_packets=2), **fields)
    rate_hz = CODERS[name].rates_hz[0]
    # At its own rate a codec gets the very same samples, so even its decisions must agree.
    call = Audio(talk_spurts(rate_hz).samples[rate_hz // 2 : 2 * rate_hz + 7], rate_hz)
    whole = chain.run(call, key="a")
    out, stream = streamed(chain, call, key="a")
    assert out == pytest.approx(whole.audio.samples, abs=1e-5)
    assert stream.steps == whole.steps


@pytest.mark.parametrize(("rate_hz", "kbps"), [(24000, 8), (48000, 32), (44100, 320)])
def test_mp3_holds_back_no_more_than_it_says_when_silence_fills_its_reservoir(rate_hz, kbps):
    samples = np.concatenate([np.zeros(rate_hz), vowel(rate_hz, 0.5).samples])
    out, _ = streamed(coded("mp3", bitrate_kbps=kbps), Audio(samples, rate_hz))
    assert len(out) == len(samples)


def test_gsm_is_the_same_without_libgsm(monkeypatch):
    if not gsm.LIBGSM.is_installed():
        pytest.skip("libgsm is not installed")
    chain, loud = coded("gsm", PacketLoss(loss_pct=20)), vowel(8000).scaled(20)
    with_libgsm = chain(loud, key="a").samples
    monkeypatch.setattr(gsm, "LIBGSM", libraries.Library("absent", 1, "absent"))
    assert np.array_equal(streamed(chain, loud, key="a")[0], with_libgsm)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("mp3", {"bitrate_kbps": 8}),
        ("mp3", {"bitrate_kbps": 24}),
        ("aac", {"bitrate_kbps": 12}),
        ("aac", {"bitrate_kbps": 20}),
        ("opus", {"bitrate_kbps": 8}),
        ("opus", {"bitrate_kbps": 16, "fec": True}),
    ],
)
def test_a_codec_short_of_bits_tells_studies_the_band_that_it_leaves(name, fields):
    chain = coded(name, **fields)
    noise = Audio(np.random.default_rng(0).normal(0, 0.05, 16000), 16000)
    hz, power = welch(chain(noise).samples, 16000)
    assert hz[power > power.max() / 300].max() == pytest.approx(chain.passband_hz()[1], rel=0.12)


def test_codecs_and_their_bit_rates_are_drawn_from_lists_and_ranges():
    chain = coded(["amr-nb", "amr-wb", "opus"], bitrate_kbps={"min": 10, "max": 13})
    logs = [chain.run(vowel(8000, 0.02), seed).steps[0] for seed in range(40)]
    drawn = {name: set() for name in ("amr-nb", "amr-wb", "opus")}
    for log in logs:
        drawn[log["codec"]].add(log["bitrate_kbps"])
    assert (drawn["amr-nb"], drawn["amr-wb"]) == ({10.2, 12.2}, {12.65})
    assert len(drawn["opus"]) > 5
    assert chain.passband_hz() == (0, 4000)


@pytest.mark.parametrize("spelling", ["G.723.1", "g723_1", "mu-law", "A-law", "AMR_NB", "PCMU"])
def test_codec_names_may_be_typed_as_people_write_them(spelling):
    assert Codec(codec=spelling).label == "codec"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"codec": "opsu"}, "Did you mean 'opus'"),
        ({"codec": "EVS"}, "no packaged library"),
        ({"codec": "g726", "bitrate_kbps": 30}, "16 or 24 or 32 or 40 kbit/s, not 30"),
        ({"codec": "opus", "bitrate_kbps": 5}, "6 to 256 kbit/s"),
        ({"codec": "opus", "bitrate_kbps": 16000}, "bitrate_kbps: 16000 is outside"),
        ({"codec": "g726", "bitrate_kbps": {"min": 17, "max": 23}}, "none from 17 to 23"),
        ({"codec": "mp3", "dtx": True}, "has no DTX"),
        ({"codec": ["opus", "amr-wb"], "fec": True}, "amr-wb has no forward error correction"),
        ({"codec": "opus", "fec": True, "bitrate_kbps": [12, 24]}, "Raise bitrate_kbps to 16"),
    ],
)
def test_a_wrong_codec_or_setting_says_what_is_on_offer(fields, message):
    with pytest.raises(UsageError, match=message):
        Codec(**fields)


@pytest.fixture
def no_system_libraries(monkeypatch):
    def load(name, real=ctypes.CDLL):
        return real(name if "av." in name or ".dylibs" in name else "/absent")

    monkeypatch.setattr(ctypes, "CDLL", load)
    libraries._load.cache_clear()
    codec_step._try_out.cache_clear()
    yield
    libraries._load.cache_clear()


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("amr-nb", r"(?s)apt install libopencore-amrnb0.*brew install opencore-amr"),
        ("amr-wb", r"(?s)apt install libvo-amrwbenc0 libopencore-amrwb0.*brew install vo-amrwb"),
        ("g729", r"apt install libbcg729-0"),
    ],
)
def test_a_missing_library_is_named_when_the_chain_loads(name, advice, no_system_libraries):
    with pytest.raises(HandsetlabError, match=advice):
        load_chain(Chain([Codec(codec=["ulaw", name])]))


@pytest.mark.parametrize("preset", ["landline", "mobile", "voip"])
def test_these_presets_need_no_system_library(preset, no_system_libraries):
    assert load_chain(preset)(vowel(8000)).samples.any()
