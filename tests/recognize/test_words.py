from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handsetlab.recognize.words import WordErrors, counted_words, phrases_of, word_errors


def errors(said, heard):
    return word_errors(phrases_of(said), phrases_of(heard))


@given(*[st.lists(st.sampled_from("abc"), max_size=7).map(tuple)] * 2)
def test_word_errors_are_the_edit_distance(said, heard):
    @cache
    def distance(a, b):
        if not a or not b:
            return len(a) + len(b)
        swapped = distance(a[1:], b[1:]) + (a[0] != b[0])
        return min(swapped, distance(a[1:], b) + 1, distance(a, b[1:]) + 1)

    found = errors(" ".join(said), " ".join(heard))
    assert found.total == distance(said, heard)
    assert found.deletions - found.insertions == len(said) - len(heard)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("[noise] yes i know [laughter] <unk> that", "Yes, I know that."),
        ("<s> {NOISE} the(2) ++breath++ them_1 <sil> </s> (an406-fash-b)", "the them"),
        ("[laughter-yes] th[e]- the [bof/both] [vocalized noise]", "yes the both"),
        ("i (( )) w- went %hesitation ((home))", "I went home"),
        ("(laughs) *music* \u266a fine", "fine"),
        ("the book (a novel) sold", "the book a novel sold"),
        (" \u201cDon\u2019t,\u201d she said\u2014'well-known'.", "DON'T SHE SAID WELL KNOWN"),
        ("\u6211\u559c\u6b22\u732b\u3002", "\u6211 \u559c\u6b22 \u732b"),
        ("\u732b\u304c\u597d\u304d\u3067\u3059", "\u732b \u304c \u597d\u304d \u3067\u3059"),
        ("\u0e09\u0e31\u0e19\u0e23\u0e31\u0e01", "\u0e09\u0e31\u0e19 \u0e23\u0e31\u0e01"),
        ("\u0643\u064e\u062a\u064e\u0628\u064e", "\u0643\u062a\u0628"),
        ("cafe\u0301 soft\u00adware \u0130zmir", "CAF\u00c9 software izmir"),
        ("In 1995, Mr. Li paid $5.", "in nineteen ninety five mister li paid five dollars"),
        ("$1.50, $2.01, $5.00", "a dollar and fifty cents two dollars and one cent five dollars"),
        ("£2.50 or $0.50", "two pounds and fifty pence or fifty cents"),
        ("$5 million", "five million dollars"),
        ("the 21st of 1,200", "the twenty-first of one thousand two hundred"),
        ("3.05% at 9:05", "three point oh five percent at nine oh five"),
        ("call 555-0123 or 2 or 2", "call five five five oh one two three or two or two"),
        ("the u. s. a. and i b m at five p m", "The USA and IBM at 5 PM"),
        ("A: it 's here\nSpeaker 2: do n't &amp; go", "it's here don't and go"),
        ("it is so and we will not and they have", "it's so and we won't and they've"),
        ("the 1990s and 80's", "the nineteen nineties and eighties"),
        ("uh i um think so hmm", "Um, I think so."),
        ("\ud560 \uc218 \uc788\ub2e4", "\ud560\uc218\uc788\ub2e4"),
        ("1995\u5e7425\u4e2a", "\u4e00\u4e5d\u4e5d\u4e94\u5e74\u4e8c\u5341\u4e94\u4e2a"),
        ("\u670950%\uff0c2\u4e2a", "\u6709\u767e\u5206\u4e4b\u4e94\u5341\u4e24\u4e2a"),
        ("2 and two", "two and two"),
        ("e-mail the U.S.A., OK?", "email the usa okay"),
    ],
)
def test_the_form_of_a_text_is_never_an_error(one, other):
    assert errors(one, other) == errors(other, one) == WordErrors()


@pytest.mark.parametrize(
    ("said", "heard", "words", "expected"),
    [
        ("[noise] yes i know <unk> that", "yes i know well that", 4, (0, 0, 0)),
        ("[noise] yes i know", "oh yes i know", 3, (0, 0, 1)),
        ("yes i know", "yes <unk> know", 3, (1, 0, 0)),
        ("we'll go", "well go", 2, (1, 0, 0)),
        ("twenty one days", "22 days", 3, (1, 1, 0)),
        ("\u6211\u559c\u6b22\u732b", "\u6211\u559c\u6b22\u72d7", 4, (1, 0, 0)),
        ("[noise]", "thank you", 0, (0, 0, 2)),
        ("uh yes uh-huh", "yes", 3, (0, 2, 0)),
        ("um caf\u00e9", "caf\u00e9", 2, (0, 1, 0)),
        ("\ud560 \uc218 \uc788\ub2e4", "\ud560\uc218\uc5c6\ub2e4", 4, (1, 0, 0)),
        ("\u4e09\u4e2a", "4\u4e2a", 2, (1, 0, 0)),
        ("a b", "", 2, (0, 2, 0)),
    ],
)
def test_true_errors_are_counted_by_kind(said, heard, words, expected):
    assert counted_words(phrases_of(said)) == words
    assert errors(said, heard) == WordErrors(*expected)
