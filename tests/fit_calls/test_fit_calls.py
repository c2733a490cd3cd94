import json
import tomllib

import numpy as np
import pytest
import soundfile
from scipy import signal, stats

import handsetlab as hl
from handsetlab.degrade.steps.choice import with_choices_split
from handsetlab.fit.calls import blind_twin
from handsetlab.fit.calls.channel import Simulator, fit_channel
from handsetlab.fit.calls.distance import distances, told_apart_pct
from handsetlab.fit.calls.excerpts import sample_of
from handsetlab.fit.calls.fitting import fit_chain
from handsetlab.fit.calls.moments import MomentLoss

RATE = 8000


@pytest.fixture(scope="module")
def an4(shared_data):
    """Two sides of sixteen speakers with five sentences each, and no speaker in common."""
    speakers = list(hl.open_corpus(shared_data / "an4").speakers.items())
    return [
        {name: [utterance.read() for utterance in own[-5:]] for name, own in side[:16]}
        for side in (speakers[::5], speakers[2::5])
    ]


@pytest.fixture
def one_preset(monkeypatch):
    """Trying them all is most of the time of a small fit."""
    monkeypatch.setattr("handsetlab.fit.calls.fit.preset_names", lambda: ["ntimit"])


def line(audio, rng, low_hz=300, noise_dbov=-58, bend=lambda x: x):
    """A channel that shares no code with the product."""
    band = signal.butter(2, [low_hz, 3400], "bandpass", fs=16000, output="sos")
    heard = signal.resample_poly(signal.sosfilt(band, bend(audio.samples)), 1, 2)
    return hl.Audio(heard + 10 ** (noise_dbov / 20) * rng.standard_normal(len(heard)), RATE)


def through(speakers, **settings):
    rng = np.random.default_rng(0)
    return {name: [line(a, rng, **settings) for a in own] for name, own in speakers.items()}


def sample(speakers, keep="frames"):
    corpus = hl.open_corpus(speakers, anonymous=True)
    return sample_of(corpus, RATE, most=600, longest_s=30, keep=keep, jobs=1)


def write(speakers, folder, **storage):
    for name, own in speakers.items():
        for number, audio in enumerate(own):
            hl.write(folder / name / f"{number}.wav", audio, **storage)
    return folder


def test_the_distance_is_the_earth_movers(an4):
    first, second = (sample(side).profiles for side in an4)
    expected = stats.wasserstein_distance(first.range_db, second.range_db) / second.range_db.std()
    assert distances(first, second)["range"] == pytest.approx(expected, rel=0.03)
    assert not any(distances(first, first).values())


def test_the_classifier_is_near_chance_only_on_the_same_channel(an4):
    ours, theirs = (sample(through(side)) for side in an4)
    assert 25 < told_apart_pct(ours, theirs) < 70
    assert told_apart_pct(sample(an4[0]), theirs) > 95


def test_a_linear_line_is_recovered_with_no_spread_invented(an4):
    chain = fit_chain(sample(through(an4[0])), sample(an4[1], "audio"), 0, may_have_twin=False)
    assert [step.kind for step in chain.steps] == ["resample", "response", "noise"]
    _, response, noise = chain.steps
    hz, db = np.transpose(response.points)[:, 2:21]
    band = signal.butter(2, [300, 3400], "bandpass", fs=16000, output="sos")
    errors_db = db + response.gain_db - 20 * np.log10(abs(signal.sosfreqz(band, hz, fs=16000)[1]))
    # Sixteen voices a side differ by about 1.5 dB in their mean spectrum.
    assert errors_db.std() < 2
    assert response.modes is None
    assert getattr(noise.level_dbov, "mean", noise.level_dbov) == pytest.approx(-58, abs=1)


def test_pauses_quieter_than_the_clean_speechs_get_a_gate(an4):
    noisy = sample(through(an4[1], low_hz=50, noise_dbov=-48), "audio")
    calls = sample(through(an4[0], noise_dbov=-75))
    chain = fit_chain(calls, noisy, 0, may_have_twin=False)
    assert "gate" in chain.impairments
    made = noisy.through(chain, 200, 1).profiles
    assert made.pause_dbov.mean() == pytest.approx(calls.profiles.pause_dbov.mean(), abs=2)


def test_the_top_of_the_band_is_right_for_clean_speech_at_8_khz(an4):
    def at_8_khz(speakers):
        return {
            name: [hl.Audio(signal.resample_poly(a.samples, 1, 2), RATE) for a in own[:3]]
            for name, own in speakers.items()
        }

    # Nothing but the voices differs, so the true response is flat.
    calls, clean = sample(at_8_khz(an4[0])), sample(at_8_khz(an4[1]), "audio")
    channel = fit_channel(calls, clean, Simulator(clean, 30, 0), alone=True)
    assert np.abs(channel.response.mean_db[-3:]).max() < 4


def test_the_twins_gradient_agrees_with_differences(an4):
    calls, clean = sample(through(an4[0])), sample(dict(list(an4[1].items())[:4]), "audio")
    channel = fit_channel(calls, clean, Simulator(clean, 10, 0), alone=True)
    rng, rows = np.random.default_rng(0), blind_twin.CleanRows(clean, 0.0)
    loss = MomentLoss(blind_twin.log_frames(calls, blind_twin.matched_bands(calls), 6000), rng)
    model, halves = blind_twin.BlindModel(calls, clean, rows, channel), rows.halves(rng)
    for values in model.parameters.values():
        values += 0.05 * rng.standard_normal(len(values))
    _, gradients = model.gradients(halves, loss, np.random.default_rng(1))
    for name, values in model.parameters.items():
        nudge, losses = 0.004 * gradients[name] / np.linalg.norm(gradients[name]), []
        for move in (nudge, -2 * nudge):
            values += move
            losses.append(model.gradients(halves, loss, np.random.default_rng(1))[0])
        values += nudge
        assert losses[0] - losses[1] == pytest.approx(2 * gradients[name] @ nudge, rel=0.05), name


def test_a_handset_that_overloads_gets_a_twin_that_overloads(an4):
    def bend(x):
        return np.tanh(x / 0.05) * 0.05

    calls, clean = sample(through(an4[0], bend=bend)), sample(an4[1], "audio")
    chain = fit_chain(calls, clean, 0, may_have_twin=True)
    assert "twin" in [step.kind for step in chain.steps]
    speech, rng = an4[1][next(iter(an4[1]))][0], np.random.default_rng(1)

    def rise_db(channel):
        quiet, loud = (channel(speech.scaled(db)).samples.std() for db in (-6, 6))
        return 20 * np.log10(loud / quiet)

    expected_db = rise_db(lambda audio: line(audio, rng, bend=bend))
    assert expected_db < 9
    assert rise_db(chain) == pytest.approx(expected_db, abs=1.5)


def test_two_kinds_give_a_choice_that_is_near_held_out_callers(an4, tmp_path, cli):
    speakers = list(an4[0].items())
    quiet = through(dict(speakers[::2]), low_hz=150, noise_dbov=-62)
    noisy = through(dict(speakers[1::2]), low_hz=900, noise_dbov=-48)
    calls = write(quiet | noisy, tmp_path / "calls", encoding="ulaw")
    clean, out = write(an4[1], tmp_path / "clean"), tmp_path / "fit"
    cli("fit", "calls", calls, "--clean", clean, "--out", out, "--model", "steps")
    options = tomllib.loads((out / "chain.toml").read_text())["step"][-1]["option"]
    assert [option["weight"] for option in options] == pytest.approx([40, 40], abs=3)
    assert {option["step"][-1]["codec"] for option in options} == {"ulaw"}
    saved = json.loads((out / "results.json").read_text())
    to_clean, to_preset, to_fit = (match["distance"] for match in saved["likeness"]["matches"])
    assert saved["distance"] == to_fit < min(1.5 * saved["real_distance"], to_preset, to_clean)
    assert "phase" in (out / "report.html").read_text().lower()
    # The only audio is the clean example, and what the chain makes of it.
    assert len({round(hl.read(path).duration_s, 2) for path in out.rglob("*.wav")}) == 1
    hl.write_report(hl.load_result(out, hl.CallsFit), tmp_path / "again")

    out = out.rename(tmp_path / "moved")
    chain, speech = hl.load_chain(out), next(iter(an4[1].values()))[0]
    in_parts = with_choices_split(chain)
    assert {"band", "line", "noise", "codec"} <= set(in_parts.impairments)
    few = hl.Selection(speakers=2)
    study = hl.study_steps(clean, out, conditions=["band+noise"], selection=few, jobs=1)
    assert [condition.name for condition in study.conditions] == ["band+noise"]
    for key in "abcdef":
        assert np.array_equal(in_parts(speech, 0, key).samples, chain(speech, 0, key).samples)

    hl.degrade_corpus(clean, tmp_path / "made", out, jobs=1)
    near, far = (
        hl.inspect_corpus(corpus, against=calls, jobs=1) for corpus in (tmp_path / "made", clean)
    )
    assert near.distance < near.real_distance < far.distance
    hl.write_report(far, tmp_path / "far")
    assert "farther under the speech" in (tmp_path / "far/report.html").read_text()


def test_g711_is_told_inside_another_format(shared_data):
    corpus = hl.open_corpus(shared_data / "calls")
    found = sample_of(corpus, RATE, most=4, longest_s=30, keep="profiles", jobs=1)
    assert {excerpt.codec for excerpt in found.excerpts} == {"alaw"}


@pytest.mark.parametrize(
    ("subtype", "rate_hz", "codec"),
    [("GSM610", 8000, "gsm"), ("ULAW", 8000, "ulaw"), ("ULAW", 16000, None)],
)
def test_a_stored_codec_counts_unless_it_would_narrow_the_band(
    subtype, rate_hz, codec, an4, tmp_path
):
    speech = next(iter(an4[0].values()))[0].samples
    file = tmp_path / "call.wav"
    soundfile.write(file, signal.resample_poly(speech, rate_hz, 16000), rate_hz, subtype)
    assert [excerpt.codec for excerpt in sample(file).excerpts] == [codec]


def test_key_presses_and_ringing_are_not_taken_for_speech(an4):
    def pair(first_hz, second_hz, duration_s):
        phases = 2 * np.pi * np.arange(round(duration_s * RATE)) / RATE
        return 0.1 * (np.sin(first_hz * phases) + np.sin(second_hz * phases))

    own = through(dict(list(an4[0].items())[:1])).popitem()[1]
    speech = np.concatenate([audio.samples for audio in own])
    keys = [np.pad(pair(*hz, 0.1), 400) for hz in 4 * [(697, 1209), (941, 1336), (852, 1477)]]
    tones = np.concatenate([pair(440, 480, 2), *keys])
    tones += 10 ** (-58 / 20) * np.random.default_rng(1).standard_normal(len(tones))
    plain, dialled = (
        sample({"caller": [hl.Audio(samples, RATE)]}) for samples in (speech, np.r_[tones, speech])
    )
    assert not plain.set_aside_s
    assert np.abs(dialled.profiles.speech_db - plain.profiles.speech_db).max() < 1


def test_one_caller_does_not_stand_for_all(an4):
    calls = {name: own[:2] for name, own in list(an4[0].items())[:6]}
    calls["regular"] = 8 * next(iter(an4[1].values()))
    speakers = sample(calls).speakers
    assert (speakers.count("regular"), len(speakers)) == (10, 22)


def test_two_sided_calls_ask_for_the_channel(an4, tmp_path, voices):
    first, second = (next(iter(side.values()))[0].samples[:32000] for side in an4)
    hl.write(tmp_path / "call.wav", hl.Audio(np.stack([first, second], axis=1), 16000))
    with pytest.raises(hl.HandsetlabError, match=r"none of its files can be used.\n.*--channel"):
        hl.fit_calls(tmp_path, voices, jobs=1)


def test_no_callers_name_or_audio_is_saved(an4, tmp_path, one_preset):
    speech = np.concatenate([a.samples for own in list(an4[0].values())[:2] for a in own])
    calls, out = tmp_path / "calls", tmp_path / "fit"
    hl.write(calls / "jane-roe.wav", hl.Audio(speech, 16000))
    (calls / "john-roe.wav").write_bytes(b"not audio")
    fit = hl.fit_calls(calls / "jane-roe.wav", calls, model="steps", jobs=1)
    assert "john-roe" in fit.left_out[0]
    hl.write_report(fit, out)
    assert hl.load_chain(out).steps
    assert not list(out.rglob("*.wav"))
    assert not [path.name for path in out.iterdir() if b"-roe" in path.read_bytes()]


def test_a_few_recordings_are_not_said_to_differ(an4, tmp_path):
    one = {"same line": through(an4[1])[next(iter(an4[1]))][:1]}
    hl.write_report(hl.inspect_corpus(one, against=through(an4[0]), jobs=1), tmp_path)
    assert "cannot tell whether the two differ" in (tmp_path / "report.html").read_text()


def test_a_minute_of_calls_cannot_tell(an4, tmp_path, one_preset):
    few = [dict(list(side.items())[:3]) for side in an4]
    fit = hl.fit_calls(through(few[0]), few[1], model="steps", jobs=1)
    assert (fit.distance, fit.real_distance) == (None, None)
    hl.write_report(fit, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "Cannot tell" in page
    assert "from 3 callers" in page
    assert "too few" in hl.load_chain(tmp_path).description


def chords():
    seconds = np.arange(4 * RATE) / RATE
    notes = [
        np.exp(-2 * seconds) * sum(np.sin(2 * np.pi * k * hz * seconds) / k for k in range(1, 6))
        for hz in (196, 247, 294, 220, 262)
    ]
    return 0.1 * np.concatenate(notes)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (np.zeros(20 * RATE), "60 s of silence"),
        (0.01 * np.random.default_rng(0).standard_normal(20 * RATE), "60 s of steady sound"),
        (chords(), "as music does"),
    ],
    ids=["silence", "noise", "music"],
)
def test_what_is_not_speech_is_refused_with_the_reason(samples, cause, voices):
    calls = {name: [hl.Audio(samples, RATE)] for name in "abc"}
    with pytest.raises(hl.HandsetlabError, match=f"cannot tell .* because .*{cause}"):
        hl.fit_calls(calls, voices, jobs=1)


@pytest.mark.parametrize("device", ["tape", "amplifier"])
def test_real_music_is_refused(device, shared_data, voices):
    with pytest.raises(hl.HandsetlabError, match="as music does"):
        hl.fit_calls(shared_data / "devices" / device / "fit/real", voices, jobs=1)
