"""The split keeps what was recorded together on one side."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import handsetlab as hl
from handsetlab.corpus.split import split_caveats, split_speakers


def split_of(groups, rotate=False):
    silence = hl.Audio(np.zeros(80), 8000)
    rows = [{"audio": silence, "speaker": "ann", "group": group} for group in groups]
    return split_speakers([hl.open_corpus(rows)], rotate=rotate)[0]


@given(st.lists(st.sampled_from("abcd"), min_size=3, max_size=12), st.booleans())
def test_no_group_is_on_both_sides_unless_it_is_the_only_one(groups, rotate):
    split = split_of(groups, rotate)
    assert bool(split_caveats([split])) == (len(set(groups)) == 1)
    for fold, tests in enumerate(split.folds):
        training = {groups[index] for index in split.training(fold)}
        assert training
        assert training.isdisjoint(groups[index] for index in tests) or len(set(groups)) == 1
    if rotate:
        assert sorted(index for fold in split.folds for index in fold) == list(range(len(groups)))


def test_the_tests_come_from_the_group_that_costs_training_least():
    for groups, tests, training in [
        ("aaabbbb", (1, 2), [3, 4, 5, 6]),
        ("aaabbb", (4, 5), [0, 1, 2]),
        ("abbbbb", (0,), [1, 2, 3, 4, 5]),
        ("abcde", (3, 4), [0, 1, 2]),
    ]:
        split = split_of(groups)
        assert (split.folds, split.training(0)) == ((tests,), training)


def test_the_pieces_of_one_file_are_a_group():
    two, one = split_of([None, None]), split_of([None])
    assert (two.folds, two.training(0), split_caveats([two])) == (((8, 9),), [0, 1, 2, 3, 4], [])
    assert "cannot keep" in split_caveats([one])[0]
