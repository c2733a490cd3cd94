import pickle
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sounds import amplitudes, db, gains_db, tone

import handsetlab as hl
from handsetlab.degrade.chain_file import chain_from_table, preset_names, save_chain
from handsetlab.degrade.fields import field_types
from handsetlab.degrade.step import step_kinds
from handsetlab.degrade.steps.noise import Noise
from handsetlab.degrade.steps.polynomial import Polynomial

BUILT_IN = {
    kind: step for kind, step in step_kinds().items() if step.__module__.startswith("handsetlab")
}
NOISE = '[[step]]\nkind = "noise"\nsnr_db = 30\ncolour = "pink"\n'


def loaded(tmp_path, text):
    (tmp_path / "c.toml").write_bytes(text.encode())
    return hl.load_chain(tmp_path / "c.toml")


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_survives_saving_and_pickling(tmp_path, name):
    chain, audio = hl.load_chain(name), tone(500, seconds=0.5)
    save_chain(chain, tmp_path / "c.toml")
    for copy in (hl.load_chain(tmp_path / "c.toml"), pickle.loads(pickle.dumps(chain))):
        assert copy == chain
        np.testing.assert_array_equal(copy(audio).samples, chain(audio).samples)


@pytest.mark.parametrize("name", preset_names())
@pytest.mark.parametrize(
    "samples", [np.zeros(0), np.full(1, 0.1), np.full(10, 0.1), np.zeros(16000)], ids=len
)
def test_odd_audio_comes_through_finite_and_as_long(name, samples):
    out = hl.load_chain(name)(hl.Audio(samples, 16000))
    assert out.duration_s == pytest.approx(len(samples) / 16000, abs=1 / 8000)
    assert np.isfinite(out.samples).all()


def test_draws_follow_the_seed_and_the_key_alone():
    noise, audio = Noise(level_dbov=-30), tone(500)

    def drawn(*before, **options):
        return hl.Chain([*before, noise])(audio, **options).samples

    other = Noise(name="hiss", level_dbov=-200)
    np.testing.assert_allclose(drawn(key="a"), drawn(other, key="a"), atol=1e-7)
    for options in ({"key": "b"}, {"key": "a", "seed": 1}):
        assert np.std(drawn(key="a") - drawn(**options)) == pytest.approx(0.0447, rel=0.05)


def test_two_steps_of_one_name_and_two_channels_each_draw_their_own():
    silence = hl.Audio(np.zeros((32000, 2)), 16000)
    out = hl.Chain([Noise(level_dbov=-30)] * 2)(silence).samples
    assert db(out.std(axis=0)) == pytest.approx([-27, -27], abs=0.15)
    assert abs(np.corrcoef(out.T)[0, 1]) < 0.03


def test_shared_work_changes_no_condition(voices):
    chain, audio = hl.load_chain("ntimit-carbon"), hl.read(next(voices.rglob("*.WAV")))
    conditions = [[], ["band"], ["band", "noise"], ["band", "line"], chain.impairments, ["band"]]
    for names, output in zip(conditions, chain.run_conditions(audio, conditions), strict=True):
        alone = hl.Chain([step for step in chain.steps if step.label in names], chain.speech_db)
        np.testing.assert_array_equal(output.audio.samples, alone(audio).samples)


@pytest.mark.parametrize("amplitude", [0.001, 0.5])
def test_speech_db_makes_distortion_independent_of_the_stored_level(amplitude):
    chain = hl.Chain([Polynomial(coefficients=(0, 1, 1))], speech_db=88)
    spectrum = amplitudes(chain(tone(1000, amplitude, seconds=10)))
    assert spectrum[1000] == pytest.approx(amplitude, rel=1e-3)
    assert spectrum[2000] / spectrum[1000] == pytest.approx(0.0709 / 2, rel=0.01)


def test_the_input_is_neither_changed_nor_shared():
    audio = tone(500)
    for chain in (hl.Chain([]), hl.load_chain("ntimit-carbon")):
        chain(audio).samples[:] = 0
    np.testing.assert_array_equal(audio.samples, tone(500).samples)


def test_a_step_that_changes_the_duration_is_stopped():
    @dataclass(frozen=True)
    class Trim(hl.Step):
        kind = "test-trim"

        def apply(self, audio, draw):
            return audio.with_samples(audio.samples[5:])

    with pytest.raises(hl.HandsetlabError, match=r"test-trim.*as long as its input"):
        hl.Chain([Trim()])(tone(500))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + NOISE.replace("\n", "\r\n"),
        '[[Step]]\nKind = "Noise"\nSNR_dB = 30.0\ncolor = "Pink"\n',
        '[[steps]]\nkind = "noise"\nsnr-db = " +30."\ncolour = "pink"',
        '# my line\n\n[step]\nkind = "noise"\nsnr_db = 30\ncolour = "pink"\n',
    ],
)
def test_a_chain_as_people_type_it(tmp_path, text):
    assert loaded(tmp_path, text) == hl.Chain([Noise(snr_db=30, colour="pink")])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("snr_db", "snr_bd", "step 2: noise: unknown field 'snr_bd'. Did you mean 'snr_db'"),
        ('"noise"', '"niose"', "step 2: unknown kind 'niose'. Did you mean 'noise'"),
        ("pink", "pnik", "step 2: noise: colour: unknown value 'pnik'. Did you mean 'pink'"),
        ("30", '"loud"', "snr_db: expected a number"),
        ("30", "nan", "snr_db: expected a number"),
        ("30", "{ mean = 30 }", "snr_db: expected { mean, sd }"),
        ("30", "{ min = 30, max = 20 }", "snr_db: min"),
        ("30", "1e9", "snr_db: 1e\\+09 is outside"),
        ("30", "true", "snr_db: expected a number, not True"),
        ("30", '[30, "x"]', "snr_db: expected a number, not 'x'"),
        ("30", "30\ntalkers = 2.5", "talkers: expected a whole number, not 2.5"),
        ("30", "30\nfile = 3", "file: expected a path, not 3"),
        ("30", "30\nname = 3", "name: expected text, not 3"),
        ("30", "30\npoints = 3", "points: expected a list in square brackets, not 3"),
        ("30", "30\npoints = [[1, 2], [3]]", r"points: expected 2 values, not \[3\]"),
        ("30", "30\npoints = [[1, inf]]", "points: expected a number, not inf"),
        ("30", "30,5", "not valid TOML.*line 7"),
        ("30", "30\nspeech_db = 88", "top of the file"),
        ('colour = "pink"', 'file = "gone.wav"', "step 2: noise: .*gone.wav: No such file"),
    ],
)
def test_a_mistake_names_the_step_the_field_and_the_way_out(tmp_path, old, new, message):
    with pytest.raises(hl.HandsetlabError, match=message):
        loaded(tmp_path, NOISE + NOISE.replace(old, new))


def test_chains_past_the_limits_or_from_the_future_are_refused(tmp_path):
    with pytest.raises(hl.HandsetlabError, match="201 steps is past the limit"):
        loaded(tmp_path, NOISE * 201)
    with pytest.raises(hl.HandsetlabError, match="Upgrade"):
        loaded(tmp_path, "format_version = 2\n" + NOISE)


def test_chains_lists_presets_and_prints_one_to_edit(cli):
    assert "ntimit-carbon" in cli("chains").stdout
    printed = tomllib.loads(cli("chains", "ntimit").stdout)
    assert chain_from_table(printed, Path()).impairments == ("band", "line", "noise")
    assert "Did you mean 'ntimit'" in cli("chains", "ntimt", status=2).stderr


VALUES = st.recursive(
    st.sampled_from([0, 1, -1, 3, 0.5, 50, 300, 8000, 1e300, True, "", "x", "white", "ulaw", "1"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["mean", "sd", "min", "max", "kind"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("kind", BUILT_IN)
@given(data=st.data())
def test_any_table_is_a_working_step_or_our_error(kind, data):
    names = st.sampled_from(sorted(field_types(BUILT_IN[kind])))
    table = {"kind": kind} | data.draw(st.dictionaries(names, VALUES, max_size=3))
    with suppress(hl.HandsetlabError):
        chain = hl.load_chain(chain_from_table({"step": [table]}, Path(__file__).parent / "none"))
        assert np.isfinite(chain(tone(500, seconds=0.05)).samples).all()


@pytest.mark.parametrize("reference", ["peak", "mean"])
def test_steps_that_are_spared_levelling_would_not_have_felt_it(reference):
    steps = [hl.Bandlimit(), hl.Noise(snr_db=20, reference=reference)]
    quiet = tone(500, 0.001)
    spared = hl.Chain(steps, speech_db=88).run(quiet, key="a")
    levelled = hl.Chain([*steps, Polynomial(coefficients=(0, 1))], speech_db=88).run(quiet, key="a")
    assert not spared.speech_gain_db
    assert levelled.speech_gain_db == pytest.approx([37], abs=0.3)
    np.testing.assert_allclose(spared.audio.samples, levelled.audio.samples, atol=2e-9)


def test_an_output_with_its_log_can_leave_a_worker():
    done = hl.load_chain("ntimit-carbon").run(tone(500))
    assert pickle.loads(pickle.dumps(done)).steps == done.steps


def test_no_seed_or_a_generator_gives_new_draws_at_each_call():
    chain, audio = hl.Chain([Noise(snr_db=20)]), tone(500, seconds=0.1)

    def two_calls(seed):
        return [chain(audio, seed).samples.tobytes() for _ in range(2)]

    assert len({*two_calls(None), *two_calls(np.random.default_rng(1))}) == 4
    assert two_calls(np.random.default_rng(1)) == two_calls(np.random.default_rng(1))
    with pytest.raises(hl.HandsetlabError, match="seed must be"):
        chain(audio, np.random.RandomState(0))


def test_any_plain_field_can_be_drawn(tmp_path):
    chain = loaded(
        tmp_path,
        NOISE.replace('"pink"', '["pink", "brown"]')
        + '[[step]]\nkind = "bandlimit"\nlow_hz = [200, 300]\n'
        + "high_hz = { min = 2000, max = 3000 }\n"
        + '[[step]]\nkind = "codec"\ncodec = ["ulaw", "alaw"]\n',
    )
    logs = [chain.run(tone(500, seconds=0.1), seed).steps for seed in range(30)]
    assert {(noise["colour"], codec["codec"]) for noise, _, codec in logs} == {
        (colour, codec) for colour in ("pink", "brown") for codec in ("ulaw", "alaw")
    }
    band = hl.Chain(chain.steps[1:2])
    for seed in range(3):
        high_hz = round(band.run(tone(500), seed, "a").steps[0]["high_hz"])
        gains = gains_db(lambda audio, seed=seed: band(audio, seed, "a"))
        assert gains[high_hz] > -0.5 and gains[high_hz + 201] < -40
    hl.save_chain(chain, tmp_path / "again.toml")
    assert hl.load_chain(tmp_path / "again.toml") == chain
    with pytest.raises(hl.HandsetlabError, match="must be below"):
        hl.Bandlimit(low_hz=hl.Uniform(100, 3000), high_hz=[2000, 3400])


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda chain, audio: hl.resample(audio.samples, 8000), "Wrap an array"),
        (lambda chain, audio: hl.resample(audio, "8k"), "sample rate"),
        (lambda chain, audio: hl.resample(audio, 0), "sample rate"),
        (lambda chain, audio: hl.Option(step=chain), "chain.steps"),
        (lambda chain, audio: hl.Choice(option=[chain]), "Option"),
        (lambda chain, audio: hl.Chain("ntimit"), "load_chain"),
        (lambda chain, audio: hl.Chain([chain]), "other_chain.steps"),
        (lambda chain, audio: hl.load_chain(None), "a Chain or text or a path"),
        (lambda chain, audio: hl.save_chain("c.toml", chain), "should be a Chain"),
        (lambda chain, audio: hl.Response(points=np.array(3.0)), "expected a list"),
        (lambda chain, audio: chain("a.wav"), "handsetlab.read"),
        (lambda chain, audio: chain.run(audio, channel="left"), "whole number"),
        (lambda chain, audio: chain.run_conditions(audio, None), "Choose from: band"),
        (lambda chain, audio: chain.stream(16000, channels=0), "from 1 up"),
        (lambda chain, audio: chain.stream(16000, speech_dbov=88), "such as -26"),
        (lambda chain, audio: chain.stream(16000).process(b"ab"), "frombuffer"),
    ],
)
def test_a_wrong_kind_of_argument_gets_advice(call, advice):
    with pytest.raises(hl.HandsetlabError, match=advice):
        call(hl.load_chain("ntimit"), tone(500, seconds=0.1))


def test_what_plainly_stands_for_the_right_argument_works():
    sides = [tone(500), tone(900)]
    stereo = hl.resample(hl.Audio(np.stack([side.samples for side in sides], 1), 16000), 8000.0)
    for got, side in zip(stereo.channels(), sides, strict=True):
        np.testing.assert_array_equal(got.samples, hl.resample(side, 8000).samples)
    assert hl.Option(step=[hl.Echo()]) == hl.Option(step=hl.Echo()) == hl.Option(step=(hl.Echo(),))
    assert hl.Mnru(q_db=np.array(3.0), wideband=np.True_) == hl.Mnru(q_db=3, wideband=True)


def test_the_fields_of_a_users_step_may_be_of_any_type():
    @dataclass(frozen=True, kw_only=True)
    class Mixed(hl.Step):
        taps: np.ndarray
        shape: object = abs
        gains: tuple[Annotated[float, hl.Within(0, 1)], ...] = ()
        files: tuple[Path, ...] = ()
        modes: tuple[Literal["up", "down"], int | None] = ("up", None)

    taps = np.ones(3)
    step = Mixed(taps=taps, gains=[np.float32(0.5), 1], files=["a.wav"], modes=["Down", 2.0])
    assert step.taps is taps and step.shape is abs
    assert (step.gains, step.files, step.modes) == (
        (0.5, 1.0),
        (Path.cwd() / "a.wav",),
        ("down", 2),
    )
    with pytest.raises(hl.HandsetlabError, match="gains: 2 is outside the range <= 1"):
        Mixed(taps=taps, gains=[0, 2])
