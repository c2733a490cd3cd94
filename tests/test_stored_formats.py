"""What one release stored opens, whole, in every later one. Never remake these."""

import json
import os
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import welch
from sounds import tone

import handsetlab as hl
from handsetlab.degrade.files import journal
from handsetlab.runtime.folders import hold

SAMPLES = Path(__file__).parent / "samples"
# A synthetic voice, the same through `cb3`, and what 0.1.0 made of them with the stored models.
CLEAN, CALL = SAMPLES / "heard/clean.flac", SAMPLES / "heard/call.flac"
SCORES = json.loads((SAMPLES / "heard/scores.json").read_text())


def holds(new, old):
    """Whether `new` has all that `old` had; later releases may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("steps", "StepsResult"),
        ("population", "PopulationResult"),
        ("blame", "BlameResult"),
        ("sweep", "SweepResult"),
        ("gap", "GapResult"),
        ("handsets", "HandsetsResult"),
        ("compensation", "CompensationResult"),
        ("measurement", "Measurement"),
        ("fit-filter", "FilterFit"),
        ("fit-twin", "TwinFit"),
        ("demo", "DemoResult"),
    ],
)
def test_results_open_whole(name, kind, tmp_path):
    stored = json.loads((SAMPLES / name / "results.json").read_text())
    opened = hl.load_result(SAMPLES / name, getattr(hl, kind))
    redrawn = hl.write_report(opened, tmp_path).with_name("results.json")
    assert holds(json.loads(redrawn.read_text()), stored)


def test_results_of_another_kind_or_a_later_release_are_refused(tmp_path):
    with pytest.raises(hl.HandsetlabError, match="study steps"):
        hl.load_result(SAMPLES / "steps", hl.PopulationResult)
    (tmp_path / "results.json").write_text('{"format_version": 2}')
    with pytest.raises(hl.HandsetlabError, match="Upgrade"):
        hl.load_result(tmp_path, hl.StepsResult)


def test_a_chain_with_each_kind_of_step_opens_whole():
    chain = hl.load_chain(SAMPLES / "chain-1")
    stored = tomllib.loads((SAMPLES / "chain-1/chain.toml").read_text())
    assert holds(chain.to_table(SAMPLES / "chain-1"), stored)
    assert np.isfinite(chain(tone(500)).samples).all()


def test_a_log_of_degrade_opens(tmp_path):
    shutil.copy(SAMPLES / "degrade.jsonl", tmp_path)
    with hold(tmp_path, "degrade") as folder:
        made = [entry for entry in folder.record.entries() if entry.note]
    assert [(entry.name, journal.provenance_of(entry.note).key) for entry in made] == [
        ("a.wav", "a")
    ]


def test_a_loaded_fit_does_not_pass_for_its_model():
    with pytest.raises(hl.HandsetlabError, match="load_chain"):
        hl.load_result(SAMPLES / "fit-twin", hl.TwinFit).fitted(tone(500))


def test_a_comparison_opens_whole(tmp_path):
    stored = json.loads((SAMPLES / "compare/results.json").read_text())
    kind = type(hl.compare(SAMPLES / "measurement", SAMPLES / "measurement"))
    redrawn = hl.write_report(hl.load_result(SAMPLES / "compare", kind), tmp_path)
    assert holds(json.loads(redrawn.with_name("results.json").read_text()), stored)


@pytest.mark.parametrize("name", SCORES["identify"])
def test_speaker_models_give_the_scores_that_they_gave(name):
    [match] = hl.identify(SAMPLES / name, [CALL], top=2, jobs=1).matches
    scores = dict(zip(match.speakers, match.scores, strict=True))
    assert scores == pytest.approx(SCORES["identify"][name], abs=0.01)


@pytest.mark.parametrize("old", SCORES["verify"], ids="{0[against]}-{0[norm]}".format)
def test_a_background_and_its_handset_labels_give_the_scores_that_they_gave(old):
    found = hl.verify(
        SAMPLES / "hnorm-models.msgpack",
        old["speaker"],
        [CALL],
        against=old["against"],
        norm=old["norm"],
        jobs=1,
    )
    assert found.decisions[0].score == pytest.approx(old["score"], abs=0.01)
    if old["against"] == "ubm":
        # The threshold of 0.1.0 was placed by speech that had trained the model, and was too low.
        assert found.threshold > old["threshold"]
    else:
        assert found.threshold == pytest.approx(old["threshold"], abs=0.01)


def test_robust_models_give_the_scores_that_they_gave():
    models = hl.RobustModels.load(SAMPLES / "robust-models.msgpack")
    assert dict(models.score(hl.read(CALL))) == pytest.approx(SCORES["robust"], abs=0.01)


def test_a_detector_gives_the_label_that_it_gave():
    detector = hl.Detector.load(SAMPLES / "detector.msgpack")
    [label] = hl.label_handsets(detector, [CALL], jobs=1).labels
    assert label.handset == SCORES["detector"]["handset"]
    assert label.posterior == pytest.approx(SCORES["detector"]["posterior"], abs=0.005)


def test_a_twin_from_the_bench_keeps_its_speaking_level_and_its_sound():
    chain = hl.load_chain(SAMPLES / "bench-twin")
    calls = [chain(hl.read(CLEAN), seed) for seed in range(8)]
    powers = [welch(call.samples, call.rate_hz, nperseg=call.rate_hz // 250)[1] for call in calls]
    assert chain.speech_db == 88
    from_500_to_3250_hz = 10 * np.log10(np.mean(powers, axis=0)[2:14])
    np.testing.assert_allclose(from_500_to_3250_hz, SCORES["bench_twin_db"], atol=0.3)


def test_a_fitted_filter_runs_from_its_folder():
    # The sample was fitted to `nohs`, which passes the telephone band with no gain at 1 kHz.
    sent = tone(1000)
    heard = hl.load_chain(SAMPLES / "folders/filter")(sent)
    assert heard.samples.std() == pytest.approx(sent.samples.std(), rel=0.1)


@pytest.fixture
def folders(tmp_path):
    """Output folders as 0.1.0 left them. Git keeps no times, so all get the same one."""
    copy = shutil.copytree(SAMPLES / "folders", tmp_path / "folders")
    for path in copy.rglob("*"):
        os.utime(path, (1e9, 1e9))
    return copy


def test_degrade_goes_on_in_its_old_folder_and_keeps_an_edit(folders):
    (folders / "degraded/a.wav").unlink()
    (folders / "degraded/notes.txt").write_text("mine")
    hl.degrade_corpus(folders / "clips", folders / "degraded", "landline", jobs=1)
    assert [len(hl.read(folders / f"degraded/{name}.wav")) for name in "ab"] == [2000, 2000]
    assert (folders / "degraded/notes.txt").read_text() == "mine"


def test_a_study_runs_again_in_its_old_folder_and_loses_nothing(folders, voices):
    old = (folders / "steps/scores.npz").read_bytes()
    hl.write_report(hl.study_steps(voices, conditions=["clean"], jobs=1), folders / "steps")
    assert hl.load_result(folders / "steps", hl.StepsResult).speakers == 8
    assert (folders / "steps/from-0.1.0/scores.npz").read_bytes() == old
