"""The studies on whistles, with recognisers so plain that every figure is known beforehand."""

import csv
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from in_process import invoke
from sounds import put, tone

import handsetlab as hl
from handsetlab.degrade.steps.bandlimit import Bandlimit
from handsetlab.degrade.steps.carrier import FrequencyShift
from handsetlab.degrade.steps.noise import Noise
from handsetlab.degrade.steps.packet_loss import PacketLoss
from handsetlab.degrade.steps.response import Response
from handsetlab.degrade.varying import parse_values, varied
from handsetlab.recognize.mixtures import GmmRecognizer
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.results import load_result
from handsetlab.study.blame import BlameResult, study_blame
from handsetlab.study.core.clipping import clipping_note
from handsetlab.study.steps import study_steps
from handsetlab.study.sweep import SweepResult, study_sweep

WORDS = [f"w{number}" for number in range(10)]
SMALL = GmmRecognizer(components=4)
HEARING = """
import numpy as np

def hear(audio):
    # Ten words at 1000 Hz, and one fewer for each 100 Hz away from that.
    hz = np.argmax(np.abs(np.fft.rfft(audio.samples))) / audio.duration_s
    return " ".join(f"W{number}," for number in range(10 - round(abs(hz - 1000) / 100)))
"""


def write_whistles(folder, frequency_hz=1000):
    for speaker in "abc":
        (folder / speaker).mkdir(parents=True)
        for name in "xy":
            tone = 0.1 * np.sin(2 * np.pi * frequency_hz * np.arange(4000) / 8000)
            hl.write(folder / speaker / f"{name}.wav", hl.Audio(tone, 8000))
            (folder / speaker / f"{name}.txt").write_text(" ".join(WORDS))
    return folder


@pytest.fixture(scope="module")
def whistles(tmp_path_factory):
    return write_whistles(tmp_path_factory.mktemp("whistles"))


@pytest.fixture(scope="module")
def hear(tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "hearing.py"
    path.write_text(HEARING)
    return f"{path}:hear"


def shifts(**hz):
    return hl.Chain([FrequencyShift(name=name, shift_hz=shift) for name, shift in hz.items()])


def shares(result):
    return {share.name: share.loss_pts for share in result.shares}


def test_shares_and_interaction_of_two_steps_that_partly_cancel(whistles, hear):
    # Alone they cost 30 and 10 points, and together 20.
    result = study_blame(whistles, shifts(up=300, down=-100), recognizer=hear)
    assert shares(result) == pytest.approx({"up": 20, "down": 0})
    assert result.total_loss_pts == pytest.approx(20)
    assert result.interactions[0].loss_pts == pytest.approx(-20)
    assert (result.speakers, result.trials, result.words) == (3, 6, 60)


def test_a_real_corpus_adds_the_remainder_beyond_what_is_kept_on(whistles, hear, tmp_path):
    real = write_whistles(tmp_path / "real", 1700)
    (real / "a/x.wav").unlink()
    chain = shifts(base=100, more=200)
    result = study_blame(whistles, chain, real=real, beyond=["base"], recognizer=hear)
    assert shares(result) == pytest.approx({"more": 20, "unexplained": 40})
    assert (result.start_pct, result.total_loss_pts, result.trials) == pytest.approx((90, 60, 5))


def test_seven_impairments_are_shared_by_sampling(whistles, hear):
    result = study_blame(whistles, shifts(**dict.fromkeys("abcdefg", 100)), recognizer=hear)
    assert not result.exact
    assert len(result.conditions) < 2**7
    assert shares(result) == pytest.approx(dict.fromkeys("abcdefg", 10))


@dataclass(frozen=True, kw_only=True)
class ThereAndBack(hl.Step):
    kind = "there-and-back"

    def apply(self, audio, draw):
        return audio.scaled(7).scaled(-7)


def test_steps_that_do_nothing_get_exactly_zero(voices):
    steps = [ThereAndBack(), Bandlimit(probability=0), Noise(snr_db=5), PacketLoss(loss_pct=0)]
    result = study_blame(voices, hl.Chain(steps, speech_db=88), recognizer=SMALL, jobs=1)
    assert result.idle == ("there-and-back", "bandlimit", "packet-loss")
    assert shares(result) == dict.fromkeys(result.idle, 0) | {"noise": result.total_loss_pts}
    assert result.total_loss_pts > 0
    assert [row.name for row in result.conditions] == ["clean", "noise"]


def test_a_step_that_changes_only_a_later_sentence_is_not_idle(whistles, hear):
    chain = hl.Chain([FrequencyShift(shift_hz=100, probability=0.4)])
    audio = hl.read(whistles / "a/x.wav")
    seed = next(s for s in range(50) if not chain.run(audio, s, "a/x").steps[0]["applied"])
    result = study_blame(whistles, chain, recognizer=hear, seed=seed, jobs=1)
    assert not result.idle
    assert result.total_loss_pts > 0


def test_a_corpus_made_by_the_chain_leaves_nothing_unexplained(voices, tmp_path):
    (tmp_path / "hiss.toml").write_text('[[step]]\nkind = "noise"\nsnr_db = 10')
    chain = ["--chain", tmp_path / "hiss.toml", "--jobs", 1]
    invoke("degrade", voices, tmp_path / "real", "--format", "wav", "--encoding", "float", *chain)
    options = ["--real", tmp_path / "real", "--components", 4, "--out", tmp_path / "out"]
    printed = invoke("study", "blame", voices, *chain, *options)
    result = load_result(tmp_path / "out", BlameResult)
    assert shares(result)["unexplained"] == 0
    assert sum(shares(result).values()) == pytest.approx(result.total_loss_pts)
    assert "unexplained" in printed


@pytest.mark.parametrize("rate_hz", [16000, 8000])
@pytest.mark.parametrize("chain", ["ntimit", hl.Chain([Bandlimit(low_hz=800, high_hz=1800)])])
def test_a_corpus_loses_nothing_beside_itself(voices, tmp_path, rate_hz, chain):
    hl.degrade_corpus(voices, tmp_path, hl.Chain([hl.Resample(rate_hz=rate_hz)]), jobs=1)
    options = {"real": tmp_path, "recognizer": SMALL, "jobs": 1}
    result = study_blame(tmp_path, chain, **options)
    assert (result.total_loss_pts, result.shared_band_hz) == (0, None)
    scores = dict(zip(result.experiments, result.run.scores, strict=True))
    np.testing.assert_array_equal(scores["real"], scores["clean"])
    clean, real = study_steps(tmp_path, chain, conditions=["clean"], **options).conditions
    assert (real.band_hz, real.loss_pts) == (clean.band_hz, 0)


def test_the_cost_of_a_real_corpuss_band_is_not_put_on_the_chain(voices, tmp_path):
    hl.degrade_corpus(voices, tmp_path, "ntimit", jobs=1)
    chain, options = hl.Chain([Noise(snr_db=20)]), {"recognizer": SMALL, "jobs": 1}
    alone, beside = (study_blame(voices, chain, real=real, **options) for real in (None, tmp_path))
    assert list(shares(beside)) == ["noise", "real-band", "unexplained"]
    assert (shares(beside)["noise"], beside.start_pct) == (shares(alone)["noise"], alone.start_pct)
    assert beside.shared_band_hz == (300, 3400)
    assert sum(shares(beside).values()) == pytest.approx(beside.total_loss_pts)
    bands = [row.band_hz for row in study_steps(voices, chain, real=tmp_path, **options).conditions]
    assert bands == [None, None, (300, 3400)]


def test_a_study_says_which_step_clipped_and_in_which_condition(whistles, hear, tmp_path):
    # The whistles peak at 0.1, so 30 dB more takes all but their zero crossings past full scale.
    call = hl.Choice(option=[hl.Option(step=[hl.Codec(codec="ulaw", name="trunk")])])
    chain = hl.Chain([hl.Polynomial(coefficients=[0, 10**1.5], name="loud"), call])
    result = study_blame(whistles, chain, recognizer=hear, jobs=1)
    [clipping] = result.clipping
    assert (clipping.condition, clipping.step, clipping.sentences) == ("loud+choice", "trunk", 6)
    assert clipping.worst_samples == pytest.approx(3000, abs=30)
    assert "clipped on its way into trunk" in hl.write_report(result, tmp_path).read_text()
    assert not clipping_note([replace(clipping, worst_samples=2)])


def test_options_that_would_do_nothing_are_refused(whistles, hear):
    with pytest.raises(UsageError, match="--orders would do nothing"):
        study_blame(whistles, "ntimit", orders=50)
    with pytest.raises(UsageError, match="--rotate would do nothing"):
        study_steps(whistles, recognizer=hear, rotate=True)
    with pytest.raises(UsageError, match="--speech-db would do nothing"):
        study_sweep(whistles, vary="speech_db=78,88", speech_db=90)
    for option in ({"front_end": "1997"}, {"band": "300-3000"}, {"detector": "d"}):
        with pytest.raises(UsageError, match="would do nothing"):
            hl.study_compensation(whistles, simulate=True, systems=["cep-cms"], **option)
    with pytest.raises(UsageError, match="--components would do nothing"):
        hl.study_compensation(whistles, simulate=True, systems=["robust", "cep-ubm"], components=8)


def test_blame_and_steps_agree_on_the_whole_chain(voices):
    chain = hl.Chain([Response(curve="irs-send"), Noise(snr_db=15)])
    blame = study_blame(voices, chain, recognizer=SMALL, jobs=1)
    steps = study_steps(voices, chain, recognizer=SMALL, jobs=1)
    assert sum(shares(blame).values()) == pytest.approx(steps.conditions[-1].loss_pts)


def test_a_sweep_of_word_errors_from_the_command_line(whistles, hear, tmp_path):
    (tmp_path / "shift.toml").write_text('[[step]]\nkind = "frequency-shift"\nshift_hz = 5')
    options = ["--chain", tmp_path / "shift.toml", "--recognizer", hear, "--out", tmp_path / "out"]
    invoke("study", "sweep", whistles, "--vary", "Frequency_Shift.shift_hz=300, -100,0", *options)
    points = load_result(tmp_path / "out", SweepResult).points
    assert [row.value for row in points] == [300, -100, 0]
    assert [row.wer_pct for row in points] == pytest.approx([30, 10, 0])
    kinds = [(row.substitutions, row.deletions, row.insertions) for row in points]
    assert kinds == [(0, 18, 0), (0, 6, 0), (0, 0, 0)]
    assert all(row.interval_pct[0] <= row.accuracy_pct <= row.interval_pct[1] for row in points)
    with (tmp_path / "out/trials.csv").open() as file:
        assert sum(int(row["errors"]) for row in csv.DictReader(file)) == 6 * (3 + 1)


def test_steps_reports_word_errors_and_no_training(whistles, hear, tmp_path):
    printed = invoke("study", "steps", whistles, "--recognizer", hear, "--out", tmp_path / "out")
    clean = json.loads((tmp_path / "out/results.json").read_text())["conditions"][0]
    assert (clean["wer_pct"], clean["clean_trained_pct"], clean["paper_pct"]) == (0, None, None)
    assert "Word error rate is 0.0%" in printed


def test_accuracy_falls_with_the_noise(voices):
    result = study_sweep(voices, vary="noise.snr_db", values=[60, -10], recognizer=SMALL, jobs=1)
    quiet, loud = result.points
    assert quiet.accuracy_pct > loud.accuracy_pct + 20
    assert loud.loss_pts == pytest.approx(result.clean.accuracy_pct - loud.accuracy_pct)


def test_one_part_of_a_drawn_strength_or_the_speaking_level_can_be_varied():
    chain = hl.load_chain("ntimit")
    assert varied(chain, "noise.snr_db.mean", 31.5).steps[2].snr_db == hl.Normal(31.5, 5.6)
    assert varied(chain, "bandlimit.high_hz", 3000.0).steps[0].high_hz == 3000
    assert varied(chain, "speech_db", 98.0).speech_db == 98


def test_a_step_inside_a_choice_is_varied_in_every_option_that_has_it():
    # As `fit calls` writes them: kinds of call, with their noise at a fixed level.
    kinds = [[hl.Noise(level_dbov=-50)], [hl.Codec(codec="ulaw")], [hl.Noise(level_dbov=-70)]]
    chain = hl.Chain([hl.Choice(option=[hl.Option(step=steps) for steps in kinds], split=True)])
    [choice] = varied(chain, "noise.snr_db", 20.0).steps
    noise = hl.Noise(snr_db=20)
    assert [option.step for option in choice.option] == [(noise,), (*kinds[1],), (noise,)]
    with pytest.raises(UsageError, match="Did you mean 'noise'"):
        varied(chain, "nois.snr_db", 20.0)


@pytest.mark.parametrize("typed", ["40,-5", " 40, -5, ", "[40, -5]", "40 -5", "40,40.0,\u22125"])
def test_values_may_be_typed_in_any_usual_way(typed):
    assert list(parse_values(typed).values()) == [40, -5]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ("nois.snr_db=1", "Did you mean 'noise'"),
        ("noise.snr=1", "Did you mean 'snr_db'"),
        ("snr_db=1", "write step.field"),
        ("noise.snr_db", "give the values"),
        ("noise.snr_db=30,loud", "expected a number, not 'loud'"),
        ("noise.snr_db.min=1", "has no min"),
        ("line.file=absent.csv", "give one of curve"),
    ],
)
def test_a_wrong_sweep_is_refused_before_the_corpus_is_opened(vary, message):
    with pytest.raises(UsageError, match=message):
        study_sweep("no such corpus", vary=vary)


def test_two_steps_of_one_kind_must_be_told_apart():
    with pytest.raises(UsageError, match="steps 1 and 2 both answer"):
        varied(shifts(a=1, b=2), "frequency-shift.shift_hz", 3.0)


def test_text_needs_transcripts(hear, tmp_path):
    corpus = write_whistles(tmp_path / "corpus")
    (corpus / "a/x.txt").unlink()
    result = study_blame(corpus, shifts(up=100), recognizer=hear)
    assert result.trials == 5
    assert "no transcript: 1" in result.caveats[0]
    for path in corpus.glob("*/*.txt"):
        path.unlink()
    with pytest.raises(HandsetlabError, match="has no transcripts"):
        study_blame(corpus, shifts(up=100), recognizer=hear)


def test_word_errors_need_no_speakers(hear, tmp_path):
    for folder, hz in (("flat", 1000), ("real", 1200)):
        for name in ("one", "two", "three"):
            put(tmp_path / folder, f"{name}.wav", audio=tone(hz, seconds=0.5))
            (tmp_path / folder / f"{name}.txt").write_text(" ".join(WORDS))
    options = {"real": tmp_path / "real", "jobs": 1}
    result = study_steps(tmp_path / "flat", shifts(up=100), recognizer=hear, **options)
    assert [row.wer_pct for row in result.conditions] == pytest.approx([0, 10, 20])
    with pytest.raises(HandsetlabError, match="speaker"):
        study_steps(tmp_path / "flat", recognizer=lambda audio: [1, 2], jobs=1)


def test_results_saved_in_format_1_open():
    samples = Path(__file__).parents[1] / "samples"
    assert list(shares(load_result(samples / "blame", BlameResult))) == ["line", "noise"]
    assert [row.value for row in load_result(samples / "sweep", SweepResult).points] == [30, 10]


def test_a_cost_too_small_to_show_is_not_called_certainly_zero(whistles, hear):
    result = study_blame(whistles, shifts(slight=10), recognizer=hear, jobs=1)
    # Wilson's upper bound for none of 60 words is 1.96^2 / (60 + 1.96^2).
    assert result.shares[0].interval_pts == pytest.approx((-6.017, 6.017), abs=0.001)


def test_a_sweep_of_a_degraded_corpus_draws_fresh_noise(voices, tmp_path):
    chain = hl.Chain([Noise(level_dbov=-30)])
    hl.degrade_corpus(voices, tmp_path, chain, format="wav", encoding="float", jobs=1)
    result = study_sweep(tmp_path, chain, vary="noise.level_dbov=-30", recognizer=SMALL, jobs=1)
    (_, noisy), (_, noisier) = result.examples
    assert abs(np.corrcoef(noisy.samples, noisier.samples - noisy.samples)[0, 1]) < 0.05
