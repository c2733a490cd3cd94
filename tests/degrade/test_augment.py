import pickle
import subprocess
import sys

import numpy as np
import pytest
from sounds import amplitudes, put, tone

import handsetlab as hl

NOISY = hl.Chain([hl.Bandlimit(), hl.Noise(snr_db=20)])
X = tone(500, seconds=0.25).samples


def library(name):
    return pytest.importorskip(name, reason=f"{name} is not installed; .ci/run installs it")


def distinct(arrays):
    return len({np.asarray(array).tobytes() for array in arrays})


def test_each_call_draws_anew_unless_a_seed_and_a_key_say_otherwise():
    free, seeded = hl.Augment(NOISY), hl.Augment(NOISY, seed=3)
    copy = pickle.loads(pickle.dumps(free))
    assert distinct([free(X, 16000, "a"), free(X, 16000, "a"), copy(X, 16000, "a")]) == 3
    np.testing.assert_array_equal(seeded(X, 16000, "a"), NOISY(hl.Audio(X, 16000), 3, "a").samples)
    np.testing.assert_array_equal(seeded(X, 16000), free(X, 16000, seed=3))
    assert distinct([seeded(X, 16000, key, seed=epoch) for key in "ab" for epoch in (0, 1)]) == 4


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16"])
@pytest.mark.parametrize("channels", [(), (1,), (2,)])
def test_an_array_comes_back_as_its_own_kind_at_its_own_rate(dtype, channels):
    scale = 32768 if dtype == "int16" else 1
    given = np.broadcast_to(tone(500).samples[:-1] * scale, (*channels, 31999)).astype(dtype)
    out = hl.Augment(hl.Chain([hl.Resample(rate_hz=8000)]))(given, 16000)
    assert (out.shape, out.dtype, out.flags.c_contiguous) == (given.shape, given.dtype, True)
    last = hl.Audio(np.atleast_2d(out)[-1] / scale, 16000)
    assert amplitudes(last)[500] == pytest.approx(0.1, rel=1e-3)


def test_channels_that_draw_different_rates_come_back_at_the_given_one():
    chain = hl.Chain([hl.Resample(rate_hz=[8000, 16000])])
    stereo = hl.Audio(np.stack([tone(6000, seconds=0.25).samples] * 2, 1), 16000)
    mixed = 0
    for seed in range(8):
        left, right = hl.Augment(chain, seed)(stereo.samples.T, 16000).std(axis=1) > 0.01
        if left != right:
            mixed += 1
            with pytest.raises(hl.HandsetlabError, match="different rates"):
                chain(stereo, seed)
    assert mixed


def test_a_batch_may_have_a_rate_for_each_item():
    augment = hl.Augment(NOISY, seed=0)
    outs = augment.batch(np.stack([X, X]), np.array([8000, 16000]))
    np.testing.assert_array_equal(outs, [augment(X, 8000), augment(X, 16000)])


def test_whole_numbers_saturate():
    loud = hl.Augment(hl.Chain([hl.Response(gain_db=40)]))
    assert loud(np.array([-9000, 0, 9000], np.int16), 8000).tolist() == [-32768, 0, 32767]


def test_a_share_is_left_alone():
    augment = hl.Augment(NOISY, seed=0, p=0.25)
    changed = [not np.array_equal(augment(X, 16000, key), X) for key in range(400)]
    assert sum(changed) == pytest.approx(100, abs=30)


@pytest.mark.parametrize("padding", [0, 0.75, np.nan])
def test_padding_is_neither_heard_nor_filled(padding):
    augment, lengths = hl.Augment("ntimit-carbon", seed=1), [4000, 1500, 0]
    given = np.where(np.arange(4000) < np.array(lengths)[:, None], X, padding)
    out = augment.batch(given, 16000, lengths=lengths, keys=list("abc"))
    for row, length, key in zip(out, lengths, "abc", strict=True):
        np.testing.assert_array_equal(row[:length], augment(X[:length], 16000, key))
        np.testing.assert_array_equal(row[length:], padding)


def test_items_of_a_batch_draw_their_own():
    assert distinct(hl.Augment(NOISY).batch(np.tile(X, (70, 2, 1)), 16000).reshape(140, -1)) == 140
    assert [len(out) for out in hl.Augment(NOISY).batch([X, X[:9]], 16000)] == [4000, 9]


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda augment: augment(X), "sample rate"),
        (lambda augment: augment(X[:, None], 16000), "Transpose"),
        (lambda augment: augment("a.wav", 16000), "not .frames"),
        (lambda augment: augment({"text": "a"}), "no column 'audio'"),
        (lambda augment: augment.batch(X, 16000), "a batch is shaped"),
        (lambda augment: augment.batch([X], [8000, 16000]), "one sample rate"),
        (lambda augment: augment.batch([X], 16000, [1.0]), "shares"),
        (lambda augment: augment.batch([X], 16000, [4001]), "outside its item"),
        (lambda augment: augment.batch([X], 16000, [1, 2]), "one number for each"),
        (lambda augment: augment.batch([X, X * np.nan], 16000), "item 1: .*NaN"),
        (lambda augment: hl.Augment("ntimit", np.random.default_rng()), "whole number or None"),
    ],
)
def test_a_mistake_gets_advice(call, advice):
    with pytest.raises(hl.HandsetlabError, match=advice):
        call(hl.Augment(NOISY))


def test_no_training_library_is_imported():
    code = (
        "import sys, handsetlab as hl; hl.Augment('ntimit')([0.1] * 99, 8000); "
        "assert not {'torch', 'lhotse', 'datasets', 'audiomentations'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_a_tensor_comes_back_as_a_tensor(dtype):
    torch, augment = library("torch"), hl.Augment(NOISY, seed=0)
    given = torch.tensor(np.stack([X, -X]), dtype=getattr(torch, dtype), requires_grad=True)
    out = augment(given, torch.tensor(16000), torch.tensor(7))
    assert (type(out), out.dtype, out.shape) == (torch.Tensor, given.dtype, given.shape)
    np.testing.assert_allclose(out.float(), augment(np.stack([X, -X]), 16000, 7), atol=2e-3)
    before = given.detach().clone()
    batch = augment.batch(given, 16000, lengths=torch.tensor([4000, 100]))
    assert torch.equal(given, before) and torch.equal(batch[1, 100:], before[1, 100:])
    assert not torch.equal(batch[1, :100], before[1, :100])


LOADER = """
import sys, numpy as np, torch, handsetlab as hl

class Same:
    def __init__(self, seed):
        self.augment = hl.Augment("ntimit", seed)
        self[0]
    def __len__(self):
        return 6
    def __getitem__(self, index):
        return self.augment(torch.sin(torch.arange(800.0)), 8000, index)

class Both(torch.utils.data.StackDataset):
    def __init__(self):
        super().__init__(Same(None), Same(1))

if __name__ == "__main__":
    method, persistent = sys.argv[1], sys.argv[2] == "True"
    loader = torch.utils.data.DataLoader(
        Both(), None, num_workers=2, multiprocessing_context=method, persistent_workers=persistent
    )
    items = [[side.numpy().tobytes() for side in item] for epoch in range(2) for item in loader]
    print(*(len(set(side)) for side in zip(*items)))
"""


@pytest.mark.parametrize(
    ("method", "persistent"), [("fork", False), ("fork", True), ("spawn", True)]
)
def test_every_worker_and_epoch_draws_anew_and_a_seed_repeats(tmp_path, method, persistent):
    library("torch")
    (tmp_path / "loader.py").write_text(LOADER)
    command = [sys.executable, tmp_path / "loader.py", method, str(persistent)]
    assert subprocess.check_output(command, text=True).split() == ["12", "6"]


def test_it_drops_into_audiomentations():
    peer = library("audiomentations")
    compose = peer.Compose([peer.SomeOf(1, [peer.OneOf([hl.Augment(NOISY)])])])
    assert distinct([compose(samples=X, sample_rate=16000) for _ in range(3)]) == 3
    latest = compose(X, 16000)
    compose.freeze_parameters()
    np.testing.assert_array_equal(compose(X, 16000), latest)
    compose.unfreeze_parameters()
    assert distinct([compose(X, 16000), latest]) == 2
    assert "Augment(" in repr(compose)


def test_datasets_maps_it_and_keeps_no_stale_result(tmp_path):
    datasets = library("datasets")
    rows = [{"id": name, "audio": {"array": X, "sampling_rate": 16000}} for name in "ab"]
    datasets.Dataset.from_list(rows).save_to_disk(tmp_path / "stored")
    stored = datasets.load_from_disk(tmp_path / "stored")

    def heard(function, **options):
        return [row["audio"]["array"] for row in stored.map(function, **options)]

    free = hl.Augment(NOISY)
    assert distinct(heard(free) + heard(free, num_proc=2)) == 4
    put(tmp_path, "noise/a.wav", audio=tone(900))
    seeded = hl.Augment(hl.Chain([hl.Noise(file=tmp_path / "noise", snr_db=0)]), seed=0)

    def keyed(row):
        return seeded.row(row, row["id"])

    first = heard(keyed)
    np.testing.assert_array_equal(first, [seeded(X, 16000, name) for name in "ab"])
    put(tmp_path, "noise/a.wav", audio=tone(1300))
    assert distinct(first + heard(keyed)) == 4


@pytest.fixture
def cut(tmp_path):
    lhotse = library("lhotse")
    put(tmp_path, "a.wav", audio=tone(500))
    return lhotse.Recording.from_file(tmp_path / "a.wav").to_cut()


@pytest.mark.parametrize("chain", ["cb1", NOISY])
def test_a_lhotse_manifest_keeps_the_transform(cut, tmp_path, chain):
    lhotse, augment = library("lhotse"), hl.Augment(chain)
    mixed, padded = cut.mix(cut.with_id("b"), snr=10), cut.pad(duration=3)
    cuts = augment.lhotse(lhotse.CutSet([cut, mixed, padded]))
    lhotse.validate(cuts, read_data=True)
    cuts.to_file(tmp_path / "cuts.jsonl.gz")
    again = lhotse.CutSet.from_file(tmp_path / "cuts.jsonl.gz")
    for clean, degraded, loaded in zip([cut, mixed, padded], cuts, again, strict=True):
        np.testing.assert_array_equal(loaded.load_audio(), degraded.load_audio())
        assert np.std(loaded.load_audio() - clean.load_audio()) > 1e-3
    assert not loaded.load_audio()[0, 32000:].any()
    assert distinct(augment.lhotse(cut).load_audio() for _ in range(2)) == 2


def test_another_program_reads_such_a_manifest(cut, tmp_path):
    recordings = hl.Augment(NOISY).lhotse(library("lhotse").RecordingSet([cut.recording]))
    recordings.to_file(tmp_path / "recordings.jsonl")
    code = (
        "import handsetlab.lhotse, lhotse, numpy; "
        "numpy.save('out', lhotse.load_manifest('recordings.jsonl')[0].load_audio())"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), recordings[0].load_audio())


def test_segments_of_one_recording_share_no_draws(voices):
    lhotse = library("lhotse")
    whole = lhotse.Recording.from_file(next(voices.rglob("*.WAV"))).to_cut()
    degraded = hl.Augment(hl.Chain([hl.Response(gain_db=hl.Uniform(-20, 0))]), 0).lhotse(whole)
    windows = zip(degraded.cut_into_windows(0.5), whole.cut_into_windows(0.5), strict=True)
    gains = [
        round(np.std(out.load_audio()) / np.std(clean.load_audio()), 4) for out, clean in windows
    ]
    assert len(set(gains)) == len(gains) > 2
