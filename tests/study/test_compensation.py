import json
from dataclasses import dataclass

import numpy as np
import pytest
from handset_trees import write_tree
from sklearn.metrics import roc_curve

from handsetlab import write_report
from handsetlab.audio.files import read, write
from handsetlab.recognize.front_end import parse_front_end
from handsetlab.recognize.interface import SpeakerRecognizer
from handsetlab.recognize.mixtures import GmmRecognizer
from handsetlab.recognize.speech import leading_speech
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.results import load_result
from handsetlab.study.compensation.role_table import read_roles
from handsetlab.study.compensation.study import CompensationResult, study_compensation
from handsetlab.study.core.sources import Remarks
from handsetlab.study.detector.training import train_detector

NORMALISED = [
    "robust",
    "1996",
    "1996-bkg",
    "1996-ubm",
    "1996-znorm",
    "1996-ubm-tnorm",
    "1996-hnorm",
]


@pytest.fixture(scope="module")
def tree(voices, tmp_path_factory):
    root = tmp_path_factory.mktemp("htimit")
    return root, write_tree(root, voices, {"cb3": "cb3", "el1": "el1", "el2": "el2"}, speakers=8)


def study(corpus, **options):
    return study_compensation(
        corpus, **{"systems": ["cep-cms"], "components": 8, "jobs": 1, **options}
    )


def roles_table(path, paths, impostors=2):
    """Each claimant trains on a telephone number of their own, as in Switchboard."""
    speakers = sorted({speaker for _, speaker, _ in paths})
    lines = ["Calls", "", "Speaker;File;Phone number;Role"]
    for (handset, speaker, sentence), file in paths.items():
        tested = sentence in sorted({each for _, who, each in paths if who == speaker})[-2:]
        role = "Impostor" if speaker in speakers[:impostors] else "test" if tested else "TRAIN"
        if tested or (handset == "el1" and role == "TRAIN"):
            lines.append(f"{speaker};{file};{handset}-{speaker};{role}")
    path.write_text("\n".join(lines), encoding="utf-8-sig")
    return path


def test_the_command_gives_every_row_and_scores_that_reproduce_its_figures(cli, tree, tmp_path):
    cli("study", "compensation", tree[0], "--enrol-on", "el1", "--out", tmp_path, "--jobs", 2)
    systems = json.loads((tmp_path / "results.json").read_text())["systems"]
    base = "cep+dcep-bl-cms"
    assert {each["name"] for each in systems} >= {
        *("cep-rasta", "cep-cms", "cep-bl-cms", "cep+dcep+pit-bl-cms", "robust"),
        *(base + end for end in ("", "10", "5dB", "+rasta", "+rasta-bkg", "+rasta-hnorm")),
    }
    with np.load(tmp_path / "scores.npz") as saved:
        target, impostor, matched = saved["is_target"], saved["is_impostor"], saved["matched"][0]
        for system, scores in zip(systems, saved["scores"][:, 0], strict=True):
            true, false = scores[target & ~matched[:, None]], scores[impostor]
            truth = np.arange(len(true) + len(false)) < len(true)
            accepted, hit, _ = roc_curve(truth, [*true, *false], drop_intermediate=False)
            eer = np.interp(0, accepted - (1 - hit), accepted)
            assert system["eer_pct"]["mismatched"] == pytest.approx(100 * eer)
            # Each claimant meets 24 impostor trials, so 3% lets none of them in.
            bars = np.where(impostor, scores, -np.inf).max(axis=0)
            rejected = ((scores <= bars) & target).sum(axis=0) / target.sum(axis=0)
            assert system["fr_at_fa3_pct"]["combined"] == pytest.approx(100 * rejected.mean())
            errors = system["id_error_pct"]
            assert errors["combined"] == pytest.approx(
                (errors["matched"] + 2 * errors["mismatched"]) / 3
            )
    assert systems[0]["id_error_pct"]["mismatched"] > systems[0]["id_error_pct"]["matched"] + 20
    assert load_result(tmp_path, CompensationResult).matched_trials == 16


def test_impostors_training_speech_has_no_say_in_any_claim_against_them(voices, tmp_path):
    paths = write_tree(tmp_path, voices, {"cb3": "cb3", "el1": "el1"}, speakers=8)
    detector = train_detector(tmp_path, jobs=1)
    options = {"systems": NORMALISED, "enrol_on": ["el1"], "detector": detector.detector}
    before = study(tmp_path, **options)
    tested = {take.utterance.path for take in before.design.tests}
    for (_, speaker, _), path in paths.items():
        if speaker in before.settings["groups"][1] and path not in tested:
            audio = read(path)
            write(path, audio.with_samples(np.tanh(20 * audio.samples[::-1])))
    after = study(tmp_path, **options)
    first_half = before.design.group_of == 0
    assert before.design.is_impostor[:, first_half].any()
    for name in NORMALISED:
        old, new = before.outcomes[name].claims, after.outcomes[name].claims
        assert new[..., first_half] == pytest.approx(old[..., first_half], abs=1e-3, nan_ok=True)
        assert np.nanmax(np.abs(new - old)[..., ~first_half]) > 0.1


def test_z_norm_cannot_change_a_rate_whose_thresholds_are_already_per_claimant(tree):
    plain, normalised = study(tree[0], systems=["1996", "1996-znorm"], enrol_on=["cb3"]).systems
    assert normalised.fr_at_fa3_pct == plain.fr_at_fa3_pct
    assert normalised.eer_pct != plain.eer_pct


def test_every_frame_gives_the_papers_score(tree, tmp_path):
    options = {"systems": ["cep"], "handsets": ["el1"], "cache": tmp_path}
    exact, quick = study(tree[0], every_frame=True, **options), study(tree[0], **options)
    trials, gmm = exact.design, GmmRecognizer(parse_front_end("cep"), 8)

    def features(takes):
        return gmm.features([take.utterance.read() for take in takes])

    models = [gmm.enrol(name, features(own), 0) for name, own in trials.trained_on[0].items()]
    peers = np.flatnonzero(trials.group_of == trials.group_of[0])[1:]
    for result, step in (exact, 1), (quick, 2):
        logs = gmm.score(models, [frames[::step] for frames in features(trials.tests)])
        expected = logs[:, 0] - np.log(np.exp(logs[:, peers]).mean(axis=1))
        claims = result.outcomes["cep"].claims[0, :, 0]
        assert claims[np.isfinite(claims)] == pytest.approx(expected[np.isfinite(claims)], abs=1e-3)


def test_two_handsets_share_the_training_sentences_and_both_are_matched(tree):
    result = study(tree[0], split=2)
    assert result.enrolments == ("cb3+el1", "el1+el2", "el2+cb3")
    assert result.matched_trials == result.trials * 2 / 3
    takes = next(iter(result.design.trained_on[0].values()))
    assert sorted(take.handset for take in takes) == ["cb3", "cb3", "el1", "el1"]
    assert len({take.utterance.sentence for take in takes}) == 4


@dataclass(frozen=True)
class Stopwatch(SpeakerRecognizer):
    """A recogniser that notes how much audio it is given."""

    enrolled_s = []  # noqa: RUF012
    tested_s = []  # noqa: RUF012

    def features(self, audios):
        return [audio.duration_s for audio in audios]

    def enrol(self, speaker, features, seed):
        self.enrolled_s.append(sum(features))

    def score(self, models, tests):
        self.tested_s.extend(tests)
        return np.zeros((len(tests), len(models)))


def test_limits_in_seconds_reach_a_users_recogniser_and_ties_are_errors(tree):
    result = study(tree[0], enrol_on=["el1"], recognizer=Stopwatch(), train_s=2.5, test_s=0.5)
    assert 2.5 <= min(Stopwatch.enrolled_s) <= max(Stopwatch.enrolled_s) < 3.5
    assert 0.5 <= min(Stopwatch.tested_s) <= max(Stopwatch.tested_s) < 0.9
    assert result.systems[-1].id_error_pct.combined == 100
    assert result.systems[-1].eer_pct.combined == pytest.approx(50)


def test_a_speakers_conversations_share_the_training_seconds(tree, tmp_path):
    table = roles_table(tmp_path / "calls.csv", tree[1])
    # One speaker's first conversation is cut to less than its share.
    rows = table.read_text().splitlines()
    short = next(row for row in rows if row.endswith("TRAIN"))
    speaker, file, *_ = short.split(";")
    start, brief_s = leading_speech(read(file), 0.2)
    write(tmp_path / "brief.wav", start)
    table.write_text("\n".join(rows).replace(file, "brief.wav"))
    for name, takes in study(table, train_s=2).design.trained_on[0].items():
        spoken_s = [leading_speech(take.heard(0, Remarks()), 99)[1] for take in takes]
        expected_s = [brief_s, *[(2 - brief_s) / 3] * 3] if name == speaker.lower() else [0.5] * 4
        assert sorted(spoken_s) == pytest.approx(expected_s, abs=0.06)


def test_a_users_embedding_gets_a_row_through_workers(cli, tree, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from handsetlab import FrontEnd\n"
        "def embed(audio):\n"
        "    return FrontEnd().features(audio).mean(axis=0)\n"
    )
    options = "--handsets el1 --systems cep --recognizer mine:embed --jobs 2 --out out"
    cli("study", "compensation", tree[0], *options.split(), cwd=tmp_path)
    row = load_result(tmp_path / "out", CompensationResult).systems[-1]
    assert row.name == "mine:embed"
    assert row.eer_pct.matched < 50
    assert row.eer_pct.mismatched is None


def test_a_table_stands_in_for_the_folders(tree, tmp_path):
    result = study(roles_table(tmp_path / "calls.csv", tree[1]), systems=["cep-cms", "1996-ubm"])
    assert (result.speakers, result.trials, result.matched_trials) == (6, 36, 12)
    assert result.impostor_trials == 2 * 6 * 6
    everyone = study(roles_table(tmp_path / "all.csv", tree[1], impostors=0))
    folders = study(tree[0], enrol_on=["el1"])
    assert everyone.systems[0].id_error_pct == folders.systems[0].id_error_pct


def test_h_norm_has_a_detector_even_if_no_name_gives_a_type(tree, tmp_path):
    result = study(roles_table(tmp_path / "calls.csv", tree[1]), systems=["1996-hnorm"])
    assert "trained on simulated ones" in result.caveats[-1]
    assert result.systems[0].eer_pct.combined < 50


def test_bad_files_and_speakers_are_named_and_the_rest_is_done(tree, tmp_path):
    table = roles_table(tmp_path / "calls.csv", tree[1])
    (tmp_path / "empty.wav").touch()
    extra = "\nghost;empty.wav;1;train\nghost;absent.wav;1;test"
    table.write_text(table.read_text() + extra)
    result = study(table, systems=["1996-bkg-znorm", "1996-ubm"])
    assert (result.speakers, result.trials) == (6, 36)
    for part in ("empty.wav", "speaker ghost", "absent.wav"):
        assert any(part in problem for problem in result.left_out)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.wav,x,1,train\n./a.wav,x,1,test", "line 3: this speech is also listed at .*line 2"),
        ("a.wav,x,1,train,A,0,9\na.wav,x,1,test,1,8,", "also listed"),
        ("a.wav,x,1,train\nb.wav,x,1,impostor", "line 3: x is an impostor here"),
        ("a.wav,x,1,tset", "line 2: unknown role 'tset'. Did you mean 'test'"),
        ("a.wav,x,1,test,,5,2", "the end comes later"),
    ],
)
def test_a_table_that_would_leak_or_is_unclear_is_refused(rows, message, tmp_path):
    (tmp_path / "t.csv").write_text(f"file,speaker,handset,role,channel,start,end\n{rows}")
    with pytest.raises(HandsetlabError, match=message):
        read_roles(tmp_path / "t.csv")


def test_the_sides_and_stretches_of_one_call_are_different_speech(tmp_path):
    rows = ["a.sph x 1 train A 0 60", "a.sph x 1 test A 60 75", "a.sph y 2 test B 0 15"]
    (tmp_path / "t.txt").write_text(
        "\n".join(["file speaker handset role side start end", *rows, rows[0]])
    )
    corpus, roles = read_roles(tmp_path / "t.txt")
    assert [(each.channel, each.start_s) for each in corpus.utterances] == [(1, 0), (1, 60), (2, 0)]
    assert list(roles.values()) == [("1", "train"), ("1", "test"), ("2", "test")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"systems": ["cep-cmss"]}, "system cep-cmss: .*Did you mean 'cms'"),
        ({"split": 3}, "1 handset or on 2"),
        ({"split": 2, "enrol_on": ["el1"]}, "there is only one"),
        ({"train_s": 0.01}, "these models need"),
        ({"test_s": 0.01}, "0.1 seconds or more"),
    ],
)
def test_wrong_options_are_refused_before_the_work(tree, options, message):
    with pytest.raises(UsageError, match=message):
        study(tree[0], **options)


def test_an_added_gmm_has_the_same_size_as_the_other_rows(tree):
    options = {"handsets": ["el1"], "front_end": "cep-cms", "recognizer": "gmm", "components": 2}
    own, added = study(tree[0], **options).systems
    assert added.eer_pct == own.eer_pct


def test_systems_are_compared_on_the_same_tests(tree, tmp_path):
    result = study(tree[0], systems=["cep-cms", "cep", "cep-cms-tnorm"])
    errors = {system.name: system.id_error_pct.mismatched for system in result.systems}
    gaps = {
        (gap.recognizer, gap.than): gap for gap in result.differences if gap.name == "mismatched"
    }
    plain = gaps["cep", "cep-cms"]
    assert plain.difference_pts == pytest.approx(errors["cep"] - errors["cep-cms"])
    assert 0 < plain.interval_pts[0] < plain.difference_pts < plain.interval_pts[1]
    # T-norm keeps the order of a test's scores.
    assert gaps["cep-cms-tnorm", "cep-cms"].difference_pts == 0
    page = write_report(result, tmp_path).read_text()
    assert "not certain that cep-cms beats cep-cms-tnorm." in page
