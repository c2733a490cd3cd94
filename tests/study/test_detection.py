from dataclasses import replace

import numpy as np
import pytest
from handset_trees import write_tree

from handsetlab.audio.signal import Audio
from handsetlab.corpus.layouts import open_corpus
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.steps.carbon import Carbon
from handsetlab.degrade.steps.noise import Noise
from handsetlab.degrade.steps.resample import Resample
from handsetlab.degrade.steps.response import Response
from handsetlab.recognize.detector.fit import Example, fit_detector
from handsetlab.recognize.detector.labelling import label_handsets
from handsetlab.recognize.detector.model import FRONT_END, Detector
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.study.core.takes import Take
from handsetlab.study.detector import training as detection
from handsetlab.study.detector.training import train_detector, types_by_name


@pytest.fixture(scope="module")
def tree(voices, tmp_path_factory):
    root = tmp_path_factory.mktemp("htimit")
    return root, write_tree(root, voices, {"cb3": "cb3", "el1": "el1", "senh": "senh"}, speakers=4)


def test_train_and_label_on_new_speakers_and_handsets(cli, tree, voices, tmp_path):
    done = cli("detector", "train", tree[0], "--out", tmp_path / "detector", "--jobs", 1)
    assert "carbon (cb3) and electret (el1)" in done.stdout
    assert "fewer than 256 Gaussians, because each needs a second of speech" in done.stdout
    paths = write_tree(tmp_path, voices, {"carbon": "cb4", "electret": "el3"}, speakers=8)
    known = {speaker for _, speaker, _ in tree[1]}
    new = {path: kind for (kind, speaker, _), path in paths.items() if speaker not in known}
    lines = cli("detector", "label", tmp_path / "detector", *new, "--jobs", 1).stdout.splitlines()
    labels = [line.split("\t") for line in lines]
    assert (
        np.mean([label[1] == kind for label, kind in zip(labels, new.values(), strict=True)]) >= 0.9
    )
    assert all(0.5 <= float(label[2]) <= 1 for label in labels)


def test_two_folders_train_the_same_detector_as_a_tree(tree):
    root, paths = tree
    whole = train_detector(root, components=8, jobs=1)
    apart = train_detector(carbon=[root / "cb3"], electret=[root / "el1"], components=8, jobs=2)
    files = list(paths.values())[::9]
    assert label_handsets(whole.detector, files) == label_handsets(apart.detector, files)


def test_the_detector_follows_the_transducer_when_the_responses_are_swapped(voices):
    def handset(name, carbon, sign):
        hz = np.geomspace(300, 3300, 12).tolist()
        response = Response(
            points=tuple((each, sign * 7 * (-1) ** at) for at, each in enumerate(hz))
        )
        steps = [Resample(rate_hz=8000), *[Carbon(grain_db=-24)] * carbon, response]
        return Chain([*steps, Noise(level_dbov=-65)], 88, name)

    corpus = open_corpus(voices)
    trained, new = list(corpus.speakers)[::2], list(corpus.speakers)[1::2]
    chains = handset("carbon", True, 1), handset("electret", False, -1)
    takes = [
        Take(each, chain.name, chain)
        for chain in chains
        for name in trained
        for each in corpus.speakers[name]
    ]
    tests = [
        (carbon, handset("", carbon, -1 if carbon else 1)(each.read()))
        for carbon in (True, False)
        for name in new
        for each in corpus.speakers[name]
    ]

    def right(features):
        detector, _ = detection.detector_from(
            takes, types_by_name(["carbon", "electret"]), features, 64, 0, 1
        )
        return np.mean([detector.is_carbon(audio) == carbon for carbon, audio in tests])

    assert right(FRONT_END) >= 0.9
    assert right(replace(FRONT_END, equalise=False)) < 0.7


@pytest.mark.parametrize("samples", [np.zeros(0), np.zeros(9000), np.ones(200), np.ones(9000)])
def test_odd_audio_gives_finite_features(samples):
    features = FRONT_END.features(Audio(samples, 8000))
    assert features.shape[1] == FRONT_END.width
    assert np.isfinite(features).all()


@pytest.mark.parametrize("separate", [False, True])
def test_the_posterior_is_calibrated(separate):
    rng = np.random.default_rng(0)

    def example(number):
        features = rng.normal(size=(25, FRONT_END.width)).astype("f4")
        features[:, 0] += 0.4 * (number % 2)
        return Example(f"s{number // 100}", bool(number % 2), features)

    detector = fit_detector([example(number) for number in range(4000)], FRONT_END, 1, 0, separate)
    tests = [example(number).features for number in range(200)]
    # Two unit Gaussians 0.4 apart: the true log odds are 0.4 times the sum of x - 0.2.
    true = [1 / (1 + np.exp(-0.4 * np.sum(each[:, 0] - 0.2))) for each in tests]
    assert np.abs(detector.carbon_posteriors(tests) - true).mean() < 0.05
    assert detector.held_out_pct == pytest.approx(84.1, abs=2.5)  # The normal CDF at 1.


def test_a_separate_mixture_owes_nothing_to_the_other_types_speech():
    frames = np.random.default_rng(0).normal(size=(4, 2, 200, FRONT_END.width)).astype("f4")

    def carbon_means(electret_shift, separate):
        examples = [
            Example(str(speaker), is_carbon, own + (0 if is_carbon else electret_shift))
            for speaker, both in enumerate(frames)
            for is_carbon, own in zip((True, False), both, strict=True)
        ]
        return fit_detector(examples, FRONT_END, 4, 0, separate).carbon.means

    assert np.array_equal(carbon_means(0, True), carbon_means(1, True))
    assert not np.allclose(carbon_means(0, False), carbon_means(1, False), atol=0.1)


def test_the_command_trains_the_papers_detector(cli, tree, tmp_path):
    options = "--front-end", "1997", "--components", 1024, "--separate", "--jobs", 1
    cli("detector", "train", tree[0], "--out", tmp_path / "detector", *options)
    expected = train_detector(tree[0], front_end="1997", components=1024, separate=True, jobs=1)
    stored = Detector.load(tmp_path / "detector")
    assert np.allclose(stored.carbon.means, expected.detector.carbon.means, atol=1e-3)
    assert not stored.front_end.equalise


def test_a_large_corpus_is_thinned_to_a_fixed_number_of_frames(tree, monkeypatch):
    given = []

    def noting(examples, *rest):
        given.append(sum(len(each.features) for each in examples))
        return fit_detector(examples, *rest)

    monkeypatch.setattr(detection, "MAX_FRAMES", 2000)
    monkeypatch.setattr(detection, "fit_detector", noting)
    train_detector(tree[0], jobs=1)
    assert 1800 < given[0] <= 2000


def test_both_types_need_the_same_speakers():
    frames = np.zeros((50, FRONT_END.width), "f4")
    examples = [Example(name, name < "c", frames) for name in "abcd"]
    with pytest.raises(HandsetlabError, match="0 speakers are heard through both"):
        fit_detector(examples, FRONT_END, 4, 0)


def test_types_come_from_names_or_must_be_given(tree):
    names = ["CB1", "carbon-old", "el_2", "electret", "elephant", "cardioid", "senh"]
    assert types_by_name(names) == {
        "CB1": True,
        "carbon-old": True,
        "el_2": False,
        "electret": False,
    }
    with pytest.raises(UsageError, match="as both"):
        train_detector(tree[0], carbon=["cb3"], electret=["CB3"])
    with pytest.raises(UsageError, match="say which"):
        train_detector(tree[0], electret=["cb3"])
