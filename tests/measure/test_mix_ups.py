"""Inputs that are valid each by itself, and wrong together."""

import shutil

import pytest

import handsetlab as hl


@pytest.mark.parametrize("name", ["expsweep_088db.wav", "recorded.wav"])
def test_a_recording_of_another_sweep_is_not_fitted(tmp_path, name):
    hl.write(tmp_path / "sweep_088db.wav", hl.Signal("sweep", 88).audio())
    hl.write(tmp_path / name, hl.load_chain("ntimit")(hl.Signal("expsweep", 88).audio()))
    with pytest.raises(hl.HandsetlabError, match="not a recording of --stimulus"):
        hl.fit_filter(tmp_path / name, stimulus=tmp_path / "sweep_088db.wav")


def test_collected_handsets_are_neither_speakers_nor_open_to_another_corpus(voices, tmp_path):
    for each in hl.Selection(speakers=2).open(voices).utterances[::3]:
        hl.write(tmp_path / "one" / each.speaker / f"u{each.sentence}.wav", each.read())
    for handset in ("a", "b"):
        hl.collect_playback(tmp_path / "one", tmp_path / "tree", "nohs", handset=handset, jobs=1)
    with pytest.raises(hl.HandsetlabError, match="handsets, not speakers"):
        hl.open_corpus(tmp_path / "tree")
    other = shutil.copytree(tmp_path / "one", tmp_path / "two")
    with pytest.raises(hl.HandsetlabError, match="speakers came from"):
        hl.collect_playback(other, tmp_path / "tree", "nohs", handset="a", jobs=1)


def test_study_gap_does_not_write_over_a_chain_that_it_is_given(voices, tmp_path, cli):
    hl.save_chain(hl.load_chain("ntimit"), chain := tmp_path / "linear/chain.toml")
    done = cli("study", "gap", voices, voices, "--chain", chain, "--out", tmp_path, status=2)
    assert "contains the input" in done.stderr
