"""`--trials`, and the quality scores, through the three studies that take them."""

import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from hub_models import write_xvector
from scipy.optimize import brentq
from sklearn.metrics import roc_curve

import handsetlab as hl
from handsetlab.degrade.steps.carrier import FrequencyShift
from handsetlab.degrade.steps.noise import Noise
from handsetlab.recognize.mixtures import GmmRecognizer
from handsetlab.report.pages import page_of
from handsetlab.runtime.errors import UsageError
from handsetlab.study.blame import BlameResult

NOTES_HZ = {"a": 500, "b": 700, "c": 900, "d": 1100}
KEYS = [f"{speaker}/{number}" for speaker in NOTES_HZ for number in range(3)]
PAIRS = [(one[0] == other[0], one, other) for one in KEYS for other in KEYS if one != other]


@pytest.fixture(scope="module")
def whistles(tmp_path_factory):
    root = tmp_path_factory.mktemp("whistles")
    for at, key in enumerate(KEYS):
        time_s = np.arange(2000) / 8000
        whistle = (0.1 + at / 100) * np.sin(2 * np.pi * NOTES_HZ[key[0]] * time_s)
        (root / key).parent.mkdir(exist_ok=True)
        hl.write(root / f"{key}.wav", hl.Audio(whistle, 8000))
    return root


@pytest.fixture(scope="module")
def listed(voices, tmp_path_factory):
    """Each speaker enrolled on four sentences, against everybody's other two."""
    speakers = hl.open_corpus(voices).speakers
    path = tmp_path_factory.mktemp("list") / "trials"
    rows = (
        f"{claimed} {test.key} {'target' if claimed == speaker else 'nontarget'}\n"
        for claimed in speakers
        for speaker, utterances in speakers.items()
        for test in utterances[-2:]
    )
    path.write_text("".join(rows))
    return path


def note(audio):
    """Which 100 Hz holds the whistle."""
    hz = np.argmax(np.abs(np.fft.rfft(audio.samples))) / audio.duration_s
    return np.eye(40)[round(hz / 100)]


def shifts(**hz):
    return hl.Chain([FrequencyShift(name=name, shift_hz=shift) for name, shift in hz.items()])


def test_only_clean_enrolment_is_hurt_by_a_shift_that_moves_everybody_alike(whistles):
    # Every true claim then scores 0, and the next speaker's claims, a quarter of the false, 1.
    # The two rates cross between (25, 100) and (100, 0).
    options = {"recognizer": note, "trials": PAIRS}
    matched = hl.study_steps(whistles, shifts(up=200), **options)
    assert [(row.eer_pct, row.min_dcf) for row in matched.conditions] == [(0, 0), (0, 0)]
    assert (matched.speakers, matched.trials, matched.target_trials) == (4, 132, 24)
    sweep = hl.study_sweep(whistles, shifts(up=0), vary="up.shift_hz=200", enrol="clean", **options)
    assert (sweep.points[0].eer_pct, sweep.points[0].min_dcf) == pytest.approx((400 / 7, 1))
    assert "Fewer than 10 speakers" in " ".join(sweep.caveats)


def test_blame_shares_both_figures_and_gives_each_cost_alone(whistles, tmp_path):
    # Either shift alone leaves every score at 0, which is 50%; together they cancel.
    chain = shifts(up=100, down=-100)
    result = hl.study_blame(whistles, chain, recognizer=note, trials=PAIRS, enrol="clean")
    assert [(share.loss_pts, share.alone_pts) for share in result.shares] == [(0, 50)] * 2
    assert [(share.loss_pts, share.alone_pts) for share in result.min_dcf_shares] == [(0, 1)] * 2
    assert result.interactions[0].loss_pts == -100
    page = page_of(result)
    assert page.finding.startswith("Equal error rate goes from 0.00% on clean speech to 0.00%")
    assert {"shares", "min-dcf-shares", "det"} <= {getattr(b, "name", "") for b in page.blocks}
    (tmp_path / "results.json").write_bytes(result.to_json())
    assert hl.load_result(tmp_path, BlameResult).min_dcf_shares == result.min_dcf_shares


@pytest.mark.parametrize("enrol", ["matched", "clean"])
def test_each_utterance_is_embedded_once_in_each_condition(whistles, enrol):
    heard = Counter()

    def counting(audio):
        heard[audio.samples.tobytes()] += 1
        return note(audio)

    hl.study_steps(whistles, shifts(up=200), recognizer=counting, trials=PAIRS, enrol=enrol)
    # A plug-in is also tried on two sentences before any work.
    assert len(heard) == 2 * len(KEYS) and heard.total() <= len(heard) + 3


def test_trials_of_bad_unselected_or_unpaired_speech_are_left_out_of_every_condition(
    whistles, tmp_path
):
    clean, real = (shutil.copytree(whistles, tmp_path / name) for name in ("clean", "real"))
    (clean / "a/0.wav").write_bytes(b"")
    (real / "b/0.wav").unlink()
    chosen = hl.Selection(speakers=("a", "b", "c"))
    result = hl.study_steps(
        clean, shifts(up=200), real=real, selection=chosen, recognizer=note, trials=PAIRS
    )
    assert (result.speakers, result.trials) == (3, 7 * 6)
    assert "0.wav" in result.left_out[0]
    assert sum("Left out of every condition" in caveat for caveat in result.caveats) == 3
    assert [row.eer_pct for row in result.conditions] == [0, 0, 0]


def test_a_folder_that_names_no_speakers_takes_them_from_the_list(whistles, tmp_path):
    for at, key in enumerate(KEYS):
        shutil.copy(whistles / f"{key}.wav", tmp_path / f"rec{at}.wav")
    rows = [(same, f"rec{KEYS.index(a)}.wav", f"rec{KEYS.index(b)}.wav") for same, a, b in PAIRS]
    assert hl.study_steps(tmp_path, shifts(up=200), recognizer=note, trials=rows).speakers == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": PAIRS, "rotate": True}, "--rotate would do nothing"),
        ({"trials": PAIRS, "recognizer": "si-sdr"}, "--trials would do nothing"),
        ({"trials": PAIRS, "target_prior": 5}, "such as 0.05"),
        ({"target_prior": 0.05}, "--target-prior would do nothing"),
    ],
)
def test_options_that_make_no_sense_together_are_refused(whistles, options, message):
    with pytest.raises(UsageError, match=message):
        hl.study_steps(whistles, shifts(up=200), **options)


def test_the_commands_figures_are_scikit_learns_on_the_scores_that_it_saves(
    voices, listed, tmp_path, cli
):
    options = ["--trials", listed, "--enrol", "clean", "--components", 4, "--target-prior", 0.1]
    rivals = ["--recognizer", "gmm", "--recognizer", "ubm", "--jobs", 1]
    conditions = ["--conditions", "clean,band+line+noise"]
    done = cli("study", "steps", voices, *conditions, *options, *rivals, "--out", tmp_path)
    saved, arrays = (
        json.loads((tmp_path / "results.json").read_text()),
        np.load(tmp_path / "scores.npz"),
    )
    with (tmp_path / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    for condition, stored in zip(saved["conditions"], arrays["scores"], strict=True):
        scores = [float(row["score"]) for row in rows if row["condition"] == condition["name"]]
        assert scores == pytest.approx(stored, abs=1e-11)
        accepts, hits, _ = roc_curve(arrays["is_target"], scores)
        eer = brentq(lambda x, *roc: 1 - x - np.interp(x, *roc), -1e-9, 1, (accepts, hits))
        assert condition["eer_pct"] == pytest.approx(100 * eer, abs=1e-6)
        assert condition["min_dcf"] == pytest.approx(np.min(1 - hits + 9 * accepts))
        assert (
            condition["eer_interval_pct"][0]
            <= condition["eer_pct"]
            < condition["eer_interval_pct"][1]
        )
    assert saved["conditions"][1]["eer_pct"] > saved["conditions"][0]["eer_pct"]
    (loss,) = (gap for gap in saved["differences"] if gap["figure"] == "loss")
    own, other = (one["conditions"][1]["loss_pts"] for one in (saved["others"][0], saved))
    assert loss["difference_pts"] == pytest.approx(own - other)
    assert "EER %" in done.stdout and "ccuracy" not in done.stdout
    assert (tmp_path / "det-side-by-side.png").exists()


def test_a_score_depends_on_neither_the_lists_order_nor_its_spelling_nor_its_labels(voices, listed):
    rows = [line.split() for line in listed.read_text().splitlines()]
    other = [(label != "target", who.upper(), f"{test}.flac") for who, test, label in rows[::-1]]
    options = {"conditions": ["clean"], "recognizer": GmmRecognizer(components=2), "jobs": 1}
    first, second = (hl.study_steps(voices, trials=one, **options) for one in (listed, other))
    assert first.run.scores[0] == pytest.approx(second.run.scores[0, ::-1], abs=1e-4)


def test_an_x_vector_model_runs_a_list_and_enrols(voices, listed, tmp_path):
    model = f"hf:{write_xvector(tmp_path / 'model')}"
    selection = hl.Selection(speakers=3)
    options = {"recognizer": model, "selection": selection, "jobs": 1}
    result = hl.study_steps(voices, conditions=["clean"], trials=listed, **options)
    enrolled = hl.enrol(voices, **options)
    enrolled.save(tmp_path / "models")
    assert result.trials == 18 and result.conditions[0].eer_pct is not None
    audio = hl.open_corpus(voices).utterances[0].read()
    assert hl.SpeakerModels.load(tmp_path / "models").score(audio) == enrolled.score(audio)


def test_a_quality_score_is_swept_and_blamed_in_its_own_unit(whistles):
    # The noise is white and the whistles are steady, so SI-SDR is the SNR.
    chain = hl.Chain([Noise(snr_db=20)])
    sweep = hl.study_sweep(whistles, chain, vary="noise.snr_db=30,10", recognizer="si-sdr", jobs=1)
    assert [point.score for point in sweep.points] == pytest.approx([30, 10], abs=0.5)
    assert sweep.points[0].accuracy_pct is None
    assert page_of(sweep).finding.endswith("On clean speech it is 60.0 dB.")
    blame = hl.study_blame(whistles, chain, recognizer="si-sdr", jobs=1)
    assert blame.shares[0].loss_pts == pytest.approx(40, abs=0.5)
    assert "points" not in page_of(blame).finding


def test_both_panels_of_the_loss_chart_have_one_scale_and_intervals(voices):
    result = hl.study_steps(voices, shifts(up=200), recognizer=GmmRecognizer(components=2), jobs=1)
    (chart,) = (block for block in page_of(result).blocks if getattr(block, "name", "") == "loss")
    matched, clean = chart.figure.axes
    assert matched.get_xlim() == clean.get_xlim()
    assert len(matched.collections) == len(clean.collections) == 1
    assert (matched.get_title(), clean.get_title()) == (
        "Enrolled in the condition",
        "Enrolled clean",
    )


@pytest.mark.parametrize("header", ["first,second,same", "0,1,2"])
def test_a_header_that_holds_a_label_is_no_trial(whistles, tmp_path, header):
    rows = [f"{one},{other},{int(same)}" for same, one, other in PAIRS]
    if header == "0,1,2":
        rows = [f"{int(same)},{one},{other}" for same, one, other in PAIRS]
    (path := tmp_path / "list.csv").write_text("\n".join([header, *rows]))
    result = hl.study_steps(whistles, shifts(), recognizer=note, trials=path)
    assert (result.trials, result.left_out) == (len(PAIRS), ())


def test_ubm_tells_speakers_apart_on_a_list_of_single_sentences(shared_data):
    corpus = hl.Selection(speakers=8).open(shared_data / "an4")
    speech = [spoken for own in corpus.speakers.values() for spoken in own[:6]]
    rows = [(a.speaker == b.speaker, a.key, b.key) for a in speech for b in speech if a.key < b.key]
    result = hl.study_steps(corpus, shifts(), recognizer="ubm", trials=rows, jobs=1)
    # A background with a Gaussian for every second of this speech is near chance, which is 50.
    assert result.conditions[0].eer_pct < 25


def test_labels_the_wrong_way_round_and_repeated_trials_are_pointed_out(whistles):
    def caveats(trials):
        result = hl.study_steps(whistles, hl.Chain([]), recognizer=note, trials=trials)
        return " ".join(result.caveats)

    assert "wrong way round" in caveats([(not target, *pair) for target, *pair in PAIRS])
    assert "repeats 3 trials" in caveats(PAIRS + PAIRS[:3])
    assert "wrong way round" not in (plain := caveats(PAIRS)) and "repeats" not in plain
