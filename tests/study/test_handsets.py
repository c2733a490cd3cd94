import json
import shutil

import numpy as np
import pytest
from handset_trees import write_tree
from in_process import invoke
from sounds import put

from handsetlab.corpus.handset_trees import PAPER_HANDSETS
from handsetlab.corpus.selection import Selection
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import load_chain
from handsetlab.degrade.steps.response import Response
from handsetlab.recognize.mixtures import GmmRecognizer
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.results import load_result
from handsetlab.study.core.handset_corpus import open_handsets
from handsetlab.study.handsets import HandsetsResult, study_handsets

FLAT = Chain([Response(tilt_db=0)], name="flat")
BRIGHT = Chain([Response(tilt_db=12)], name="bright")


@pytest.fixture(scope="module")
def recorded(voices, tmp_path_factory):
    root = tmp_path_factory.mktemp("htimit")
    return root, write_tree(root, voices, {"el1": "el1", "cb3": "cb3"})


def test_a_linear_handset_fools_plain_cepstra_and_not_the_papers_front_end(voices):
    plain, paper = (
        study_handsets(voices, simulate=[FLAT, BRIGHT], recognizer=each, jobs=1)
        for each in (GmmRecognizer(), None)
    )
    assert plain.cross_error_pct > plain.same_error_pct + 30
    assert abs(paper.cross_error_pct - paper.same_error_pct) <= 10
    assert paper.settings["recognizer"]["front_end"] == "cep+dcep-bl300:3200-cms+rasta"
    spectra = paper.spectra
    tilt_db = np.subtract(*spectra.level_db[::-1])
    slope = np.polyfit(np.log2(spectra.frequency_hz)[3:], tilt_db[3:], 1)[0]
    assert slope == pytest.approx(12, abs=0.5)


def test_rows_train_and_columns_test_and_each_sex_is_a_closed_set(voices):
    result = study_handsets(voices, simulate=True, handsets=["SENH", "cb3"], jobs=1)
    run = result.run
    assert result.handsets == ("senh", "cb3")
    assert "simulated" in result.caveats[0]

    def error_pct(experiment, sexes):
        rivals = [at for at, name in enumerate(run.speakers) if name[0] in sexes]
        scores = run.scores[result.experiments.index(experiment)][:, rivals]
        named = [run.speakers[rivals[best]] for best in scores.argmax(axis=1)]
        pairs = zip(named, run.trials, strict=True)
        return 100 * np.mean(
            [name != each.speaker for name, each in pairs if each.speaker[0] in sexes]
        )

    for sexes, errors in [("mf", result), *((each.sex, each) for each in result.by_sex)]:
        assert errors.error_pct[0][1] == pytest.approx(error_pct("train senh, test cb3", sexes))
        assert errors.control_error_pct == pytest.approx(error_pct("control", sexes))
        assert errors.same_error_pct == pytest.approx(np.diag(errors.error_pct).mean())
        assert errors.cross_error_pct == pytest.approx(np.diag(np.fliplr(errors.error_pct)).mean())
    assert [each.sex for each in result.by_sex] == ["m", "f"]


def test_the_command_reads_a_tree_and_a_missing_test_never_trains(recorded, voices, tmp_path):
    root, paths = recorded
    shutil.copytree(root, tmp_path / "tree")
    speaker = next(iter(paths))[1]
    sentences = sorted({sentence for _, who, sentence in paths if who == speaker})
    (tmp_path / "tree" / paths["cb3", speaker, sentences[-1]].relative_to(root)).unlink()
    put(tmp_path / "tree", "cb3/sweep.wav", f"el1/{speaker}/noise.wav", "doc/tone.wav")
    out = tmp_path / "out"
    invoke("study", "handsets", tmp_path / "tree", "--clean", voices, "--out", out, "--jobs", 1)
    saved = json.loads((out / "results.json").read_text())
    assert saved["handsets"] == ["cb3", "el1"]
    assert np.shape(saved["error_pct"]) == (2, 2)
    assert (saved["speakers"], saved["trials"]) == (6, 11)
    assert saved["control_error_pct"] is not None
    trained = [line for line in (out / "train.csv").read_text().splitlines() if speaker in line]
    assert [line.rpartition("/")[2] for line in trained] == sentences[:-2]
    assert load_result(out, HandsetsResult).cross_error_pct == saved["cross_error_pct"]
    assert {"heat-map.png", "spectra.svg", "errors.csv"} <= {each.name for each in out.iterdir()}


@pytest.mark.parametrize(
    "pattern",
    [
        "{handset}/{speaker}/{sentence}.wav",
        "LLHDB/data/{handset}/{speaker}/{sentence}_{handset}.sph",
        "{speaker}/{handset}/{sentence}.wav",
        "{handset}/train/dr1/{speaker}/{sentence}.wav",
        "{handset}/{speaker}/take{handset}{sentence}.wav",
    ],
)
def test_trees_of_other_shapes_hold_the_same_speech(pattern, tmp_path):
    parts = [
        (h, s, t) for h in ("EL1", "cb1") for s in ("faaa0", "mbbb0") for t in ("sa1", "si2", "sx3")
    ]
    put(tmp_path, *(pattern.format(handset=h, speaker=s, sentence=t) for h, s, t in parts))
    speech = open_handsets(tmp_path)
    assert list(speech.handsets) == ["cb1", "el1"]
    cb1, el1 = (
        {speaker: [each.sentence for each in own] for speaker, own in corpus.speakers.items()}
        for corpus in speech.corpora
    )
    assert cb1 == el1
    assert {speaker: len(own) for speaker, own in cb1.items()} == {"faaa0": 3, "mbbb0": 3}


def test_live_collections_leave_out_the_passage_and_count_absent_speakers(tmp_path):
    files = ("passage.wav", "picture.wav", "sentence01.wav")
    people = {"desk": ("ann", "bob", "cy"), "wall": ("ann", "bob")}
    put(tmp_path, *(f"{h}/{s}/{name}" for h in people for s in people[h] for name in files))
    speech = open_handsets(tmp_path)
    assert {each.sentence for each in speech.corpora[0].utterances} == {"sentence01"}
    assert speech.caveats() == ["Left out everywhere because some handset lacks them: 1 speaker."]
    assert len(open_handsets(tmp_path, selection=Selection(speakers=1)).corpora[1].speakers) == 1


def test_one_handset_has_no_cross_error(recorded):
    result = study_handsets(recorded[0], handsets=["el1"], jobs=1)
    assert result.cross_error_pct is result.control_error_pct is None


def test_clean_speech_without_simulate_says_so(voices, tmp_path):
    put(tmp_path, "ann/1.wav", "bob/1.wav")
    for corpus in (voices, tmp_path):
        with pytest.raises(UsageError, match="add --simulate"):
            study_handsets(corpus)
    with pytest.raises(UsageError, match="Did you mean 'cb1'"):
        study_handsets(voices, simulate=True, handsets=["cb11"])


@pytest.mark.parametrize("name", PAPER_HANDSETS)
def test_stand_ins_say_what_they_are_and_only_the_cb_ones_are_carbon(name):
    chain = load_chain(name)
    assert chain.description.startswith("Stand-in")
    assert chain.speech_db == 88
    assert any(step.kind == "carbon" for step in chain.steps) == name.startswith("cb")
