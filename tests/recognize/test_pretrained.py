import json
import pickle
import shutil

import numpy as np
import pytest
from hub_models import NO_TRANSFORMERS, write_xvector

import handsetlab as hl
from handsetlab.recognize.pretrained import cut_at_pauses, load_model
from handsetlab.runtime.errors import HandsetlabError, UsageError


@pytest.fixture(scope="module")
def xvector(tmp_path_factory):
    return write_xvector(tmp_path_factory.mktemp("xvector"))


@pytest.fixture
def own_copy(xvector, tmp_path):
    return shutil.copytree(xvector, tmp_path / "model")


def hiss(length_s, rate_hz=16000):
    return hl.Audio(np.random.default_rng(0).normal(0, 0.1, round(length_s * rate_hz)), rate_hz)


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def test_long_audio_is_cut_in_its_pauses_and_none_is_lost():
    audio = hiss(70, 1000)
    for start in (3_000, 24_000, 47_000):
        audio.samples[start : start + 200] = 0
    pieces = cut_at_pauses(audio)
    assert np.cumsum([len(piece) for piece in pieces]) == pytest.approx(
        [24100, 47100, 70000], abs=1
    )
    assert np.array_equal(np.concatenate(pieces), audio.samples)


@pytest.mark.parametrize("name", ["openai/whisper-tiny,language=en", "facebook/wav2vec2-base-960h"])
def test_a_transcriber_hears_the_words_whatever_else_is_in_the_batch(name, shared_data):
    pytest.importorskip("transformers", reason=NO_TRANSFORMERS)
    utterance = hl.open_corpus(shared_data / "librispeech-text").utterances[0]
    samples = utterance.read().samples
    opening, shorter = hl.Audio(samples[:48000], 16000), hl.Audio(samples[:24000], 16000)
    model = load_model(name)
    _, wide, narrow = together = model.features([shorter, opening, hl.resample(opening, 8000)])
    assert model.features([shorter]) == together[:1]
    said = next(utterance.path.parent.glob("*.trans.txt")).read_text().split()[1:5]
    for heard in (wide, narrow):
        *_, substitutions, deletions, _ = model.mark(heard, None, " ".join(said))
        assert substitutions == deletions == 0, heard
    assert len(pickle.dumps(model)) < 1000


def test_an_embedding_is_the_librarys_own_whatever_else_is_in_the_batch(xvector):
    import torch
    from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

    audio = hiss(1)
    inputs = AutoFeatureExtractor.from_pretrained(xvector)(audio.samples, sampling_rate=16000)
    network = AutoModelForAudioXVector.from_pretrained(xvector)
    expected = network(torch.tensor(np.array(inputs["input_values"]))).embeddings[0].tolist()
    _, found, long = load_model(str(xvector)).features([hiss(2, 8000), audio, hiss(31)])
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-4)
    assert long.shape == found.shape


@pytest.mark.parametrize("length_s", [0.05, 0.31])
def test_audio_too_short_for_the_model_is_one_files_problem(xvector, length_s):
    with pytest.raises(HandsetlabError, match="hf:") as caught:
        load_model(str(xvector)).features([hiss(length_s)])
    assert not isinstance(caught.value, UsageError)


def test_loading_and_running_a_model_leave_torchs_generator_alone(own_copy):
    import torch

    before = torch.get_rng_state()
    load_model(str(own_copy)).features([hiss(1)])
    assert torch.equal(torch.get_rng_state(), before)


def test_new_weights_in_the_same_folder_are_another_model(own_copy, xvector):
    before = load_model(str(own_copy))
    assert before.fingerprint() == load_model(str(xvector)).fingerprint()
    write_xvector(own_copy, seed=1)
    assert load_model(str(own_copy)).fingerprint() != before.fingerprint()
    with pytest.raises(UsageError, match="has changed"):
        before.features([hiss(1)])


def test_a_models_own_code_is_never_run(own_copy, tmp_path):
    (own_copy / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_config(own_copy, model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(UsageError, match="needs code of its own"):
        load_model(str(own_copy))
    assert not (tmp_path / "ran").exists()


def test_pickled_weights_give_their_tensors_and_run_nothing(own_copy, xvector, tmp_path):
    import torch
    from safetensors.torch import load_file

    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    weights = load_file(xvector / "model.safetensors")
    (own_copy / "model.safetensors").unlink()
    torch.save(weights, own_copy / "pytorch_model.bin")
    found, expected = (load_model(str(place)).features([hiss(1)]) for place in (own_copy, xvector))
    assert np.allclose(found, expected, atol=1e-5)
    torch.save(weights | {"more": Touch()}, own_copy / "pytorch_model.bin")
    with pytest.raises(UsageError, match="more than tensors"):
        load_model(str(own_copy)).features([hiss(1)])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["Wav2Vec2Model"]}, "neither transcribes speech nor embeds"),
        ({"num_hidden_layers": 2}, "lack 16 weights"),
        ({"model_type": "unheard-of"}, "cannot be loaded"),
    ],
)
def test_a_model_that_cannot_do_the_job_is_refused(own_copy, changes, message):
    edit_config(own_copy, **changes)
    with pytest.raises(UsageError, match=message):
        load_model(str(own_copy)).features([hiss(1)])


def test_a_kernel_that_the_config_names_is_never_fetched(own_copy):
    edit_config(own_copy, attn_implementation="not-a-kernel")
    assert np.isfinite(load_model(str(own_copy)).features([hiss(1)])).all()


def test_models_follow_a_moved_folder_but_not_other_weights(voices, own_copy, tmp_path):
    few = hl.Selection(speakers=2)
    path = hl.enrol(voices, recognizer=f"hf:{own_copy}", selection=few, jobs=2).save(tmp_path / "m")
    files = [own[0].path for own in few.open(voices).speakers.values()]
    before = hl.identify(path, files, jobs=2)
    moved = shutil.move(own_copy, tmp_path / "elsewhere" / "model")
    assert hl.identify(path, files, recognizer=f"hf:{moved}") == before
    write_xvector(moved, seed=1)
    with pytest.raises(UsageError, match="has changed since"):
        hl.identify(path, files, recognizer=f"hf:{moved}")
