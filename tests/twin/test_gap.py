import json
import shutil

import numpy as np
import pytest

from handsetlab.corpus.division import divide_speakers
from handsetlab.corpus.layouts import open_corpus
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.degrade.chain_file import load_chain
from handsetlab.degrade.files.whole_corpus import degrade_corpus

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


def test_rows_and_their_sum(gap):
    results = gap[1]
    rows = {each["name"]: each for each in results["models"]}
    assert list(rows) == ["real", "linear", "twin", "recipe"]
    assert rows["real"]["real_trained_pct"] == rows["real"]["accuracy_pct"]
    lost_pts = rows["real"]["accuracy_pct"] - rows["twin"]["real_trained_pct"]
    assert results["unexplained_pts"] == pytest.approx(lost_pts)
    assert [part["found"] for part in results["parts"]] == [False] * 3
    assert load_chain(gap[0]).name == "twin"
    assert load_chain(gap[0] / "linear").name == "linear"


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
