"""Every command takes its output through the one record and the one lock."""

import pytest
from sounds import put, tone, tree

import handsetlab as hl
from handsetlab.measure.signals import calibration_signals
from handsetlab.runtime.folders import hold

TONES = calibration_signals([1000], [78, 88], ["tone"])


def measure(out, chain="carb", **options):
    return hl.measure_channel(chain, out, signals=TONES, **options)


def test_a_recording_among_simulated_takes_is_kept_and_never_analysed_as_one(tmp_path):
    measure(tmp_path)
    put(tmp_path, "recordings/notes.wav")
    measure(tmp_path, "nohs")
    put(tmp_path, "recordings/tone_0500hz_088db.wav")
    before = tree(tmp_path)
    assert "recordings/notes.wav" in before
    for overwrite in (False, True):
        with pytest.raises(hl.HandsetlabError, match="no take of the simulation"):
            measure(tmp_path, overwrite=overwrite)
    assert tree(tmp_path) == before


def test_a_simulated_take_that_the_user_replaced_goes_only_when_asked(tmp_path):
    measure(tmp_path)
    first = tree(tmp_path)
    put(tmp_path, "recordings/tone_1000hz_088db.wav")
    edited = tree(tmp_path)
    with pytest.raises(hl.HandsetlabError, match=r"088db\.wav.*--overwrite"):
        measure(tmp_path, "nohs")
    assert tree(tmp_path) == edited
    measure(tmp_path, overwrite=True)
    assert tree(tmp_path) == first


def test_a_collection_keeps_mended_lists_and_notices_a_changed_sentence(tmp_path):
    put(tmp_path, "in/ann/1.wav", "in/bob/1.wav")
    (tmp_path / "in/spk2gender").write_text("ann f\nbob f\n")

    def collect():
        return hl.collect_playback(tmp_path / "in", tmp_path / "out", hl.Chain([]), handset="h")

    assert collect().made == 2
    (tmp_path / "out/h/spk2gender").write_text("ann f\nbob m\n")
    put(tmp_path, "in/bob/1.wav", audio=tone(900, seconds=0.25))
    [problem] = collect().problems
    assert "bob/1.wav: holds another sentence" in problem
    assert (tmp_path / "out/h/spk2gender").read_text() == "ann f\nbob m\n"


def test_an_edited_chain_file_is_not_saved_over(tmp_path):
    path = tmp_path / "my.toml"
    for preset in ("ntimit", "landline"):
        hl.save_chain(hl.load_chain(preset), path)
    path.write_text("# Mine.\n" + path.read_text())
    with pytest.raises(hl.HandsetlabError, match="overwrite"):
        hl.save_chain(hl.load_chain("ntimit"), path)
    assert hl.load_chain(path) == hl.load_chain("landline")


@pytest.mark.parametrize(
    "command",
    [
        "signals out/h",
        "measure --through carb --out out/h",
        "study steps in --out out/h",
        "collect playback in out --through carb --handset h",
    ],
)
def test_a_second_run_into_a_folder_is_refused(tmp_path, cli, command):
    put(tmp_path, "in/ann/1.wav")
    with hold(tmp_path / "out/h", "first"):
        assert "another run" in cli(*command.split(), status=2, cwd=tmp_path).stderr
