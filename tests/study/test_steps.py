import csv
import json
import shutil

import numpy as np
import pytest
from in_process import invoke
from scipy.stats import binom, hypergeom
from sounds import put

import handsetlab as hl
from handsetlab.report.pages import page_of
from handsetlab.study.core.scores import Run, Trial
from handsetlab.study.core.sources import Remarks
from handsetlab.study.population import default_sizes, population_curve

SMALL = hl.GmmRecognizer(components=4)


def test_real_speech_scores_as_it_does_for_independent_recognisers(shared_data):
    # Each is the mean of two independent scripts on these trials: one on scikit-learn and
    # kaldi-native-fbank, one on numpy. The bounds are its 99.9% binomial range, for any seed.
    expected = {"band": 0.9725, "band+line+noise": 0.826}
    result = hl.study_steps(shared_data / "an4", conditions=["clean", *expected], seed=1)
    clean, band, linear = result.conditions
    assert (result.speakers, result.trials) == (82, 164)
    assert clean.accuracy_pct >= 98
    for condition in (band, linear):
        low, high = binom(164, expected[condition.name]).interval(0.999)
        assert low <= round(1.64 * condition.accuracy_pct) <= high
    assert linear.loss_interval_pts[0] > band.loss_pts


def test_the_command_writes_the_papers_columns_and_every_score(voices, tmp_path):
    printed = invoke("study", "steps", voices, "--components", 4, "--jobs", 1, "--out", tmp_path)
    saved = json.loads((tmp_path / "results.json").read_text())
    names = [
        "clean",
        "band",
        "band+noise",
        "band+line",
        "band+line+noise",
        "band+line+noise+carbon",
    ]
    assert [row["name"] for row in saved["conditions"]] == names
    assert [row["band_hz"] for row in saved["conditions"]] == [None] + [[300, 3400]] * 5
    assert "synthetic" in printed
    arrays = np.load(tmp_path / "scores.npz")
    own = [key.split("/")[2].lower() for key in arrays["utterances"]]
    for row in saved["conditions"]:
        scores = arrays["scores"][arrays["conditions"].tolist().index(row["name"])]
        right = arrays["speakers"][scores.argmax(axis=1)] == own
        assert row["accuracy_pct"] == pytest.approx(100 * right.mean())
    train, test = (
        {row["utterance"] for row in csv.DictReader((tmp_path / name).read_text().splitlines())}
        for name in ("train.csv", "test.csv")
    )
    assert (len(train), {key[-5:] for key in test}) == (32, {"SX105", "SX106"})
    assert not train & test


def test_a_study_hears_what_degrade_writes(voices, tmp_path):
    hl.degrade_corpus(voices, tmp_path, "ntimit", seed=4, format="wav", encoding="float", jobs=1)
    result = hl.study_steps(voices, "ntimit", real=tmp_path, recognizer=SMALL, seed=4, jobs=1)
    names = [row.name for row in result.conditions]
    assert names == ["clean", "band", "band+line", "band+line+noise", "real"]
    simulated, real = (result.run.scores[result.experiments.index(name)] for name in names[-2:])
    np.testing.assert_array_equal(simulated, real)
    assert any("itself a simulation" in caveat for caveat in result.caveats)


def test_rotation_tests_each_sentence_once_and_never_trains_on_it(voices):
    run = hl.study_steps(voices, conditions=["clean"], recognizer=SMALL, rotate=True, jobs=1).run
    assert len({trial.key for trial in run.trials}) == len(run.trials) == 48
    assert all(trial.key not in run.trained_on[trial.speaker][trial.fold] for trial in run.trials)


def test_a_bad_file_is_named_and_the_rest_are_studied(voices, tmp_path, cli):
    corpus = shutil.copytree(voices, tmp_path / "in")
    next(corpus.rglob("SX106.WAV")).write_bytes(b"")
    done = cli(
        "study", "steps", corpus, "--conditions", "clean", "--out", tmp_path / "out", status=1
    )
    assert "SX106.WAV: the file is empty" in done.stderr
    assert json.loads((tmp_path / "out/results.json").read_text())["trials"] == 15


def test_two_talkers_in_one_file_are_never_mixed(voices, tmp_path):
    speakers = list(hl.open_corpus(voices).speakers.values())
    for number in range(3):
        for one, other in zip(speakers[number], speakers[number + 1], strict=True):
            sides = np.stack([side.read().samples[:24000] for side in (one, other)], axis=1)
            put(tmp_path, f"call{number}/{one.sentence}.wav", audio=hl.Audio(sides, 16000))
    with pytest.raises(hl.HandsetlabError, match="--channel"):
        hl.study_steps(tmp_path, conditions=["clean"], jobs=1)
    result = hl.study_steps(
        tmp_path, conditions=["clean"], selection=hl.Selection(channel=2), jobs=1
    )
    assert result.trials == 6


def test_a_mistyped_condition_gets_the_nearest_name(voices, tmp_path, cli):
    done = cli("study", "steps", voices, "--conditions", "band+nosie", "--out", tmp_path, status=2)
    assert "Did you mean 'noise'" in done.stderr


def test_population_accuracy_is_the_chance_of_missing_every_rival():
    # Each speaker loses to the next three, so is right when none of those is in the set.
    total, names = 40, tuple(map(str, range(40)))
    ahead = (np.arange(total) - np.arange(total)[:, None]) % total
    scores = np.select([ahead == 0, ahead <= 3], [1, 2], 0).astype(np.float32)
    run = Run(names, tuple(Trial(name, name, 0) for name in names), scores[None], Remarks(), ("",))
    curve = population_curve("test", run, 0, (10, 20, 40), seed=0)
    expected = [100 * hypergeom(total - 1, 3, size - 1).pmf(0) for size in curve.sizes]
    assert curve.accuracy_pct == pytest.approx(expected, abs=4)


def test_timits_population_sizes_are_the_papers():
    assert default_sizes(630) == [10, 100, 200, 300, 400, 500, 600, 630]


def test_population_command(voices, tmp_path):
    invoke(
        "study",
        "population",
        voices,
        "--components",
        4,
        "--sizes",
        "2,8",
        "--jobs",
        1,
        "--out",
        tmp_path,
    )
    curves = json.loads((tmp_path / "results.json").read_text())["curves"]
    assert [(row["name"], row["sizes"]) for row in curves] == [
        ("clean", [2, 8]),
        ("simulated", [2, 8]),
    ]
    assert all(row["accuracy_pct"][0] >= row["accuracy_pct"][1] - 5 for row in curves)


@pytest.mark.parametrize("study", ["population", "steps"])
def test_an_option_at_its_default_value_changes_nothing(voices, tmp_path, study):
    few = ["--speakers", 3, "--jobs", 1, *(["--conditions", "band"] if study == "steps" else [])]
    invoke("study", study, voices, *few, "--out", tmp_path / "plain")
    invoke("study", study, voices, *few, "--components", 32, "--out", tmp_path / "given")
    plain, given = ((tmp_path / name / "results.json").read_text() for name in ("plain", "given"))
    assert plain == given


def test_a_study_of_clean_speech_alone_speaks_of_no_simulation(voices):
    few = hl.Selection(speakers=3)
    page = page_of(hl.study_steps(voices, conditions=["clean"], selection=few, jobs=1))
    words = " ".join([page.title, page.notice, *(b for b in page.blocks if isinstance(b, str))])
    assert "degraded" not in words and "impairment" not in words


@pytest.mark.parametrize(("rate_hz", "is_narrowed"), [(8000, True), (16000, False)])
def test_the_finding_says_when_the_costliest_step_also_narrows_the_band(
    rate_hz, is_narrowed, voices, tmp_path
):
    chain = tmp_path / "chain.toml"
    chain.write_text(
        '[[step]]\nkind = "level"\n'
        f'[[step]]\nkind = "resample"\nname = "line"\nrate_hz = {rate_hz}\n'
        '[[step]]\nkind = "noise"\nname = "line"\nsnr_db = -20'
    )
    finding = page_of(hl.study_steps(voices, chain=chain)).finding
    assert "comes from adding line to level" in finding
    assert ("narrows the analysed band to 0-" in finding) == is_narrowed
