import numpy as np
import pytest
import soundfile

import handsetlab as hl
from handsetlab.corpus.voices import is_synthetic


def test_the_command_writes_plain_wav_of_the_same_voices_as_the_timit_tree(cli, tmp_path):
    cli("voices", tmp_path / "speech", "--speakers", 3, "--sentences", 2, "--jobs", 1)
    tree = hl.write_voices(tmp_path / "TIMIT", speakers=3, sentences=2, jobs=1)
    assert soundfile.info(tmp_path / "speech/voice02/01.wav").format == "WAV"
    np.testing.assert_array_equal(
        hl.read(tmp_path / "speech/voice02/01.wav").samples,
        hl.read(tree / "TEST/DR1/FAAB0/SX101.WAV").samples,
    )
    assert len(hl.open_corpus(tmp_path / "speech").utterances) == 6
    assert list(hl.Selection(sex="f").open(tmp_path / "speech").speakers) == ["voice02"]
    assert is_synthetic(tmp_path / "speech")


@pytest.mark.parametrize("wrong", [{"speakers": 0}, {"sentence_s": -1}, {"sentence_s": 1e9}])
def test_an_impossible_size_is_refused(wrong, tmp_path):
    with pytest.raises(hl.HandsetlabError, match="synthetic voices need"):
        hl.write_voices(tmp_path / "speech", **wrong)
    assert not (tmp_path / "speech").exists()
