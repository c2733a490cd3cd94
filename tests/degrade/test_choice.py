import pickle
from collections import Counter

import numpy as np
import pytest

from handsetlab.audio.signal import Audio
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import load_chain, save_chain
from handsetlab.degrade.steps.choice import Choice
from handsetlab.degrade.steps.echo import Echo
from handsetlab.degrade.steps.packet_loss import PacketLoss
from handsetlab.runtime.errors import HandsetlabError

NOISE = Audio(np.random.default_rng(0).normal(0, 0.05, 1601), 16000)
MIXED = """
[[step]]
kind = "choice"

[[step.option]]
chain = "landline"
weight = 3

[[step.option]]
chain = "parts/narrow.toml"

[[step.option]]
name = "untouched"

[[step.option]]
name = "never"
weight = 0

[[step.option.step]]
kind = "echo"
"""


@pytest.fixture
def mixed(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/narrow.toml").write_text('[[step]]\nkind = "resample"\nrate_hz = 8000')
    (tmp_path / "mixed.toml").write_text(MIXED)
    return load_chain(tmp_path / "mixed.toml")


def test_options_are_drawn_by_weight_and_keep_rate_and_length(mixed):
    runs = [mixed.run(NOISE, seed) for seed in range(400)]
    counts = Counter(run.steps[0]["option"] for run in runs)
    assert counts == pytest.approx({"landline": 240, "narrow": 80, "untouched": 80}, abs=33)
    for run in runs:
        entry = run.steps[0]
        assert (run.audio.rate_hz, len(run.audio)) == (16000, 1601)
        assert np.array_equal(run.audio.samples, NOISE.samples) == (entry["option"] == "untouched")
        assert any("snr_db" in step for step in entry["steps"]) == (entry["option"] == "landline")


def test_a_choice_survives_saving_and_pickling(mixed, tmp_path):
    save_chain(mixed, tmp_path / "elsewhere.toml")
    assert load_chain(tmp_path / "elsewhere.toml") == mixed == pickle.loads(pickle.dumps(mixed))


def test_a_step_applies_with_its_probability_and_logs_it():
    runs = [Chain([Echo(probability=0.25)]).run(NOISE, seed) for seed in range(400)]
    applied = [run.steps[0]["applied"] for run in runs]
    assert applied == [not np.array_equal(run.audio.samples, NOISE.samples) for run in runs]
    assert sum(applied) == pytest.approx(100, abs=30)


def test_loss_after_a_choice_of_codecs_reaches_the_chosen_decoder():
    options = [
        {"name": name, "step": [{"kind": "codec", "codec": name}]} for name in ("gsm", "ulaw")
    ]
    chain = Chain([Choice(option=options), PacketLoss(loss_pct=10)])
    logs = [chain.run(NOISE, seed).steps for seed in range(12)]
    seen = {(choice["option"], loss["conceal"]) for choice, loss in logs}
    assert seen == {("gsm", "decoder"), ("ulaw", "pitch")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('[{chain = "self.toml"}]', "Does a file name itself"),
        ('[{chain = "landlin"}]', "Did you mean 'landline'"),
        ('[{chain = "absent.toml"}]', "no such chain file"),
        ('[{chain = "landline", step = []}]', "not both"),
        ("[]", "at least one"),
        ("[" + '{chain = "landline"},' * 41 + "]", "past the limit"),
    ],
)
def test_a_faulty_choice_is_refused_with_its_cause(tmp_path, options, message):
    (tmp_path / "self.toml").write_text(f'[[step]]\nkind = "choice"\noption = {options}')
    with pytest.raises(HandsetlabError, match=message):
        load_chain(tmp_path / "self.toml")
