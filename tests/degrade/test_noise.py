import json
import time

import numpy as np
import pytest
from calls import level_db, streamed
from scipy.signal import lfilter, welch
from sounds import frame_powers, put, tone

import handsetlab as hl
from handsetlab.degrade.steps.noise import Noise
from handsetlab.runtime.errors import UsageError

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


def with_offset(audio, offset):
    return audio.with_samples(audio.samples + np.float32(offset))


@pytest.mark.parametrize("reference", REFERENCE_DB)
def test_an_offset_counts_as_no_speech(reference):
    quiet = with_offset(HALF_ON.scaled(-20), 0.03)
    noise = added(Noise(snr_db=20, reference=reference), quiet)
    assert level_db(noise) == pytest.approx(REFERENCE_DB[reference] - 40, abs=0.1)


@pytest.mark.parametrize("kept_bytes", [0, 10**6])
def test_an_offset_counts_as_no_noise(tmp_path, monkeypatch, kept_bytes):
    monkeypatch.setattr("handsetlab.degrade.parts.recorded_noise.KEPT_BYTES", kept_bytes)
    put(tmp_path, "hum.wav", audio=with_offset(tone(440, 0.01), 0.2))
    noise = added(Noise(level_dbov=-40, file=tmp_path / "hum.wav"), HALF_ON)
    assert 10 * np.log10(noise.var()) == pytest.approx(-40, abs=0.05)


def test_an_offset_changes_no_match(tmp_path):
    hiss = np.random.default_rng(0).normal(0, 0.003, len(HALF_ON))
    real = HALF_ON.with_samples(HALF_ON.samples + hiss)
    put(tmp_path, "real/anna/one.wav", audio=with_offset(real, 0.05))
    clean = with_offset(HALF_ON.with_samples(HALF_ON.samples + 0.01 * hiss), 0.03)
    noise = added(Noise(match=tmp_path / "real"), clean, key="anna/one")
    assert level_db(noise) == pytest.approx(level_db(hiss), abs=0.5)


@pytest.mark.parametrize("colour", ["white", "pink", "brown", "telephone"])
def test_a_short_file_gets_its_level_under_every_seed(colour):
    step, silence = Noise(level_dbov=-30, colour=colour), tone(0, seconds=3.2)
    levels = [level_db(added(step, silence, seed=seed)) for seed in range(20)]
    assert levels == pytest.approx([-30] * 20, abs=0.1)


@pytest.mark.parametrize("tick_ns", [0, 2 * 10**9])
def test_a_file_added_in_a_subfolder_or_rewritten_is_heard(tmp_path, monkeypatch, tick_ns):
    monkeypatch.setattr("handsetlab.degrade.parts.sources._TICK_NS", tick_ns)
    put(tmp_path, "noises/street/a.wav", audio=tone(400))
    step = Noise(level_dbov=-30, file=tmp_path / "noises")

    def heard_hz():
        noises = (added(step, tone(0), seed=seed) for seed in range(12))
        pitches = {np.abs(np.fft.rfft(noise, 16000)).argmax() for noise in noises}
        time.sleep(0.02)  # past a tick of the file system's real clock
        return pitches

    assert heard_hz() == {400}
    put(tmp_path, "noises/street/b.wav", audio=tone(900))
    assert heard_hz() == {400, 900}
    put(tmp_path, "noises/street/a.wav", audio=tone(600))
    assert heard_hz() == {600, 900}


@pytest.mark.parametrize("kept_bytes", [0, 10**7])
def test_a_recording_that_is_mostly_silence_still_gives_noise(tmp_path, monkeypatch, kept_bytes):
    monkeypatch.setattr("handsetlab.degrade.parts.recorded_noise.KEPT_BYTES", kept_bytes)
    door = np.concatenate([np.zeros(320_000), tone(440, seconds=0.1).samples])
    put(tmp_path, "door.wav", audio=hl.Audio(door, 16000))
    put(tmp_path, "nothing.wav", audio=tone(0))
    noise = added(Noise(level_dbov=-30, file=tmp_path / "door.wav"), tone(0, seconds=0.5))
    assert level_db(noise) == pytest.approx(-30, abs=0.01)
    with pytest.raises(hl.HandsetlabError, match=r"nothing\.wav: the noise recording is silent"):
        added(Noise(level_dbov=-30, file=tmp_path / "nothing.wav"), tone(0))


PITCHES_HZ = {"anna": 300, "bo": 500, "cy": 700, "di": 900, "ed": 1100}


def crowd(folder, name_of):
    """Each speaker is a pitch, and each is recorded at another level."""
    for number, (speaker, hz) in enumerate(PITCHES_HZ.items()):
        for take in (1, 2):
            put(folder, name_of(speaker, take), audio=tone(hz, 0.3 / 2**number, seconds=2))
    return folder


def voices_db(noise):
    hz, power = welch(noise, 16000, nperseg=1600)
    shares = {name: power[abs(hz - at) < 50].sum() / power.sum() for name, at in PITCHES_HZ.items()}
    return {name: 10 * np.log10(share) for name, share in shares.items() if share > 1e-3}


@pytest.mark.parametrize(
    ("layout", "key"),
    [
        ("{0}/take{1}.wav", "anna/take1"),
        ("{0}/take{1}.wav", "other-corpus/train/ANNA/unheard"),
        ("{0}/take{1}.wav", "anna-0042"),
        ("{0}/take{1}{0}.wav", "take1anna"),
        ("{0}_{1}.wav", "anna_7"),
    ],
)
def test_babble_is_everyone_but_the_speaker_at_equal_levels(tmp_path, layout, key):
    step = Noise(level_dbov=-30, talkers=4, file=crowd(tmp_path, layout.format))
    for seed in range(3):
        noise = added(step, tone(0, seconds=5), seed=seed, key=key)
        assert voices_db(noise) == pytest.approx(
            dict.fromkeys(["bo", "cy", "di", "ed"], -6), abs=0.3
        )
        assert level_db(noise) == pytest.approx(-30, abs=0.01)


def test_a_corpus_or_one_of_its_files_babbles_with_its_other_speakers(tmp_path, cli):
    crowd(tmp_path / "speech", "{}/take{}.wav".format)
    chain = tmp_path / "babble.toml"
    chain.write_text('[[step]]\nkind = "noise"\nfile = "speech"\ntalkers = 2\nsnr_db = 10\n')
    cli("degrade", tmp_path / "speech", tmp_path / "out", "--chain", chain)
    cli(
        "degrade", tmp_path / "speech/bo/take1.wav", tmp_path / "one/bo/take1.wav", "--chain", chain
    )
    outputs = [*tmp_path.glob("out/*/*.wav"), tmp_path / "one/bo/take1.wav"]
    assert len(outputs) == 11
    for path in outputs:
        clean = hl.read(tmp_path / "speech" / path.parent.name / path.name)
        voices = voices_db(hl.read(path).samples - clean.samples)
        assert len(voices) == 2
        assert path.parent.name not in voices


def test_the_pauses_of_a_long_recording_do_not_babble(tmp_path):
    side = tone(500, 0.1, seconds=60).samples * (np.arange(960_000) // 160_000 == 2)
    put(tmp_path, "bo/call.wav", audio=hl.Audio(side + tone(900, 0.002, seconds=60).samples, 16000))
    noise = added(Noise(level_dbov=-30, talkers=3, file=tmp_path), tone(0, seconds=10))
    assert set(voices_db(noise)) == {"bo"}


def test_babble_is_refused_where_it_could_be_the_speaker_alone(tmp_path):
    step = Noise(snr_db=10, talkers=2, file=crowd(tmp_path, "{}/take{}.wav".format))
    with pytest.raises(hl.HandsetlabError, match="any of its speakers may be the one of take1"):
        added(step, tone(440), key="take1")


@pytest.mark.parametrize("kept_bytes", [0, 10**7])
@pytest.mark.parametrize("talkers", [None, 3])
def test_recorded_noise_is_the_same_in_any_blocks(tmp_path, monkeypatch, talkers, kept_bytes):
    monkeypatch.setattr("handsetlab.degrade.parts.recorded_noise.KEPT_BYTES", kept_bytes)
    folder = crowd(tmp_path, "{}/take{}.wav".format)
    chain = hl.Chain([Noise(snr_db=5, file=folder, talkers=talkers)])
    out, _ = streamed(chain, HALF_ON, key="a", like=HALF_ON)
    assert out == pytest.approx(chain(HALF_ON, key="a").samples, abs=1e-6)
    live, _ = streamed(hl.Chain([Noise(level_dbov=-30, file=folder, talkers=talkers)]), HALF_ON)
    assert level_db(live - HALF_ON.samples) == pytest.approx(-30, abs=0.01)


def test_noise_under_a_long_file_is_at_the_level_of_all_that_is_heard(tmp_path):
    swelling = tone(440, 0.5, 8000, 150).samples * np.linspace(0, 1, 1_200_000)
    put(tmp_path, "swell.wav", audio=hl.Audio(swelling, 8000))
    noise = added(Noise(level_dbov=-30, file=tmp_path / "swell.wav"), tone(0, 0, 8000, 140))
    assert level_db(noise) == pytest.approx(-30, abs=0.01)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"snr_db": 10, "talkers": 4}, "talkers needs a folder of speech"),
        ({"snr_db": 10, "file": "a.wav", "colour": "pink"}, "not both"),
    ],
)
def test_a_field_that_would_be_ignored_is_refused(fields, message):
    with pytest.raises(UsageError, match=message):
        Noise(**fields)


def test_match_is_refused_live(tmp_path):
    with pytest.raises(UsageError, match="step 1: noise: match needs the whole utterance"):
        hl.Chain([Noise(match=tmp_path)]).stream(8000)


def test_colours_and_band_edges_are_drawn_from_lists_and_ranges():
    band = hl.Bandlimit(low_hz=[200, 500], high_hz={"min": 3000, "max": 7000})
    chain = hl.Chain([Noise(level_dbov=-30, colour=["white", "brown"]), band])
    seen = set()
    for seed in range(16):
        done = chain.run(tone(0, seconds=4), seed)
        noise, edges = done.steps
        seen.add((noise["colour"], edges["low_hz"]))
        slope_db = {"white": 0, "brown": -6}[noise["colour"]]
        assert octave_slope_db(done.audio.samples, 1000) == pytest.approx(slope_db, abs=1)
        hz, power = welch(done.audio.samples, 16000, nperseg=1024)
        flattened = power * np.maximum(hz, 50) ** (-slope_db / 3)
        passed = hz[flattened > flattened[(hz > 1000) & (hz < 2000)].mean() / 4]
        assert passed[[0, -1]] == pytest.approx(
            [edges["low_hz"] - 100, edges["high_hz"] + 100], abs=40
        )
    assert len(seen) == 4
