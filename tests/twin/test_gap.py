import json
import shutil

import numpy as np
import pytest

from handsetlab.corpus.layouts import open_corpus
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.split import divide_speakers
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import load_chain
from handsetlab.degrade.files.whole_corpus import degrade_corpus
from handsetlab.degrade.steps.clip import Clip
from handsetlab.degrade.steps.noise import Noise
from handsetlab.study.gap import study_gap

LINE = """
[[step]]
kind = "bandlimit"
low_hz = 300
high_hz = 3400

[[step]]
kind = "noise"
level_dbov = -55
"""


@pytest.fixture(scope="module")
def gap(voices, cli, tmp_path_factory):
    """The real corpus is made by `degrade`, and its own chain is scored beside it."""
    folder = tmp_path_factory.mktemp("gap")
    (folder / "recipe.toml").write_text(LINE)
    degrade_corpus(voices, folder / "real", folder / "recipe.toml", jobs=1)
    wrong, other, *_ = (
        u.path for u in open_corpus(folder / "real").utterances if u.subset == "test"
    )
    shutil.copy(other, wrong)
    options = ["--chain", folder / "recipe.toml", "--minutes", 0.4, "--components", 8, "--jobs", 1]
    cli("study", "gap", voices, folder / "real", *options, "--out", folder / "out")
    return folder / "out", json.loads((folder / "out" / "results.json").read_text()), wrong


def accuracy_pct(folder, condition):
    """Counted again from the saved scores."""
    saved = np.load(folder / "scores.npz")
    scores = dict(zip(saved["conditions"], saved["scores"], strict=True))[condition]
    chosen = saved["speakers"][scores.argmax(axis=1)]
    return 100 * np.mean(
        [who in key for who, key in zip(chosen, np.char.lower(saved["utterances"]), strict=True)]
    )


def test_rows_and_their_sum(gap):
    results = gap[1]
    rows = {each["name"]: each for each in results["models"]}
    assert list(rows) == ["real", "linear", "twin", "recipe"]
    real_pct, twin_pct = (accuracy_pct(gap[0], name) for name in ("real", "twin, trained on real"))
    assert rows["real"]["accuracy_pct"] == pytest.approx(real_pct)
    assert results["unexplained_pts"] == pytest.approx(real_pct - twin_pct)
    assert [part["found"] for part in results["parts"]] == [False] * 3
    assert load_chain(gap[0]).name == "twin"
    assert load_chain(gap[0] / "linear").name == "linear"


def test_a_twin_with_a_part_is_split_into_it(voices, tmp_path):
    clipper = Chain([Clip(limit_dbov=-30), Noise(level_dbov=-70)])
    degrade_corpus(voices, tmp_path / "real", clipper, jobs=1)
    result = study_gap(voices, tmp_path / "real", minutes=0.3, jobs=1)
    parts = {part.name: part for part in result.parts if part.found}
    assert max(parts, key=lambda name: parts[name].error_db) == "distortion"
    # Shapley shares add up to the whole that they divide.
    linear, twin = (next(row for row in result.models if row.name == n) for n in ("linear", "twin"))
    gained_pts = twin.real_trained_pct - linear.real_trained_pct
    assert sum(part.gain_pts for part in parts.values()) == pytest.approx(gained_pts)
    errors_db = {row.name: row.own_line_error_db for row in result.held_out}
    fall_db = errors_db["linear"] - errors_db["twin"]
    assert fall_db > 2
    assert sum(part.error_db for part in parts.values()) == pytest.approx(fall_db, abs=0.01)


def test_fits_on_train_and_scores_test(gap, voices):
    subsets = {each.speaker: each.subset for each in open_corpus(voices).utterances}
    assert {subsets[name] for name in gap[1]["fitted_speakers"]} == {"train"}
    assert {subsets[name] for name in np.load(gap[0] / "scores.npz")["speakers"]} == {"test"}


def test_wrong_sentence_is_listed_and_never_used(gap):
    [cause] = gap[1]["mismatched"]
    assert str(gap[2]) in cause
    used = (gap[0] / "train.csv").read_text() + (gap[0] / "test.csv").read_text()
    assert f"{gap[2].parent.name}/{gap[2].stem}" not in used


def test_recipe_does_not_share_the_real_corpus_noise(gap):
    saved = np.load(gap[0] / "scores.npz")
    scores = dict(zip(saved["conditions"], saved["scores"], strict=True))
    assert np.abs(scores["real"] - scores["recipe, trained on real"]).max() > 0.03


@pytest.mark.parametrize(("selection", "scored"), [(EVERYONE, 6), (Selection(speakers=3), 3)])
def test_speakers_are_never_on_both_sides(make_pairs, telephone, selection, scored):
    clean, real = map(open_corpus, make_pairs(lambda x, index, rng: telephone(x, rng), 8))
    fitted, tested = divide_speakers(clean, real, selection)
    assert (len(fitted.speakers), len(tested.speakers)) == (8 - scored, scored)
    assert not set(fitted.speakers) & set(tested.speakers)
