"""Counting a transcription's word errors, whatever the form in which either text is written."""

import html
import re
import unicodedata
from collections.abc import Sequence
from itertools import product, starmap
from typing import NamedTuple

from handsetlab.recognize.interface import Judge
from handsetlab.recognize.spoken_forms import chinese_forms, spoken_forms, with_currency_last


class WordErrors(NamedTuple):
    """The fewest edits that turn what was said into what was heard."""

    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0

    @property
    def total(self) -> int:
        return sum(self)


class Word(NamedTuple):
    """An `optional` word is not counted, and is no error whether it is there, changed or not."""

    text: str
    optional: bool = False


class Phrase(NamedTuple):
    """What was written as one piece, and the `forms` in which others might write it."""

    words: tuple[Word, ...]
    forms: Sequence[tuple[str, ...]] = ()


class Transcriber(Judge[str]):
    """Its `features` are the text that it hears. A test's merit is its words less its errors."""

    measure = "words"
    details = WordErrors._fields
    needs_text = True

    def phrases(self, text: str) -> list[Phrase]:
        """A transcript or an answer, in the form in which the two are compared."""
        return phrases_of(text)

    def mark(self, heard: str, clean: str | None, text: str | None) -> Sequence[float]:
        said = self.phrases(text or "")
        words, errors = counted_words(said), word_errors(said, self.phrases(heard))
        return words - errors.total, words, *errors


# Thai and Lao, Tibetan, Burmese, Khmer, kana and Han are written without spaces between words.
# Korean has spaces, but writers disagree on where, so it too is scored by the character.
_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uac00-\ud7a3\U00020000-\U000323af"
)
# Marks that writers may leave out: the dot of a folded Turkish I, Hebrew and Arabic vowel points.
_POINTS = re.compile("[\u0307\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u0652\u0670]")
_SAME_SIGNS = str.maketrans("\u2018\u2019\u02bc`\u2010\u0451\u3010\u3011", "''''-\u0435[]")
_UNKNOWN = re.compile(r"[<\[](?:unk|unknown|unintelligible|inaudible|oov)[>\]]|\(\(\s*\)\)")
# Switchboard's word said while laughing, and its mispronounced word: [laughter-yes], [bof/both].
_TAGGED_WORD = re.compile(r"\[(?:laughter-|[^\s\]]+/)([^\s\]]+)\]")
# Tags of noises and of speakers, and the numbers of pronunciations: the(2), them_1.
_NOT_SPOKEN = re.compile(
    r"\[[^\]]*\]|<[^<>]*>|\{[^}]*\}|\+\+\w+\+\+|\*[^\s*][^*]*\*|!sil\b|(?<=\w)\(\d\)|(?<=\w)_\d\b"
)
_TURN = re.compile(r"(?m)^\s*([ab]|(speaker|spk)[ _]?\w{1,3}|agent|caller|customer):(?=\s)")
# Treebanks write the ends of contractions apart: do n't, it 's.
_CLITIC_GAP = re.compile(r"(?<=\w) (?=(n't|'(s|m|d|re|ve|ll))(?![\w']))")
_FRAGMENT_OR_HESITATION = re.compile(r"\w+-|%[^\W\d]+")
_FILLED_PAUSE = re.compile(r"uh+|uhm+|um+|erm|hm+|mmm+")
_HAN = re.compile("[\u4e00-\u9fff]")
# Chinese writes its commas and stops with no space after them, even between two numbers.
_HAN_PAUSE = re.compile("[\uff0c\u3001\u3002\uff1b]")


def phrases_of(text: str) -> list[Phrase]:
    """A text's words, without letter case, punctuation or tags such as [noise].

    Unknown words, broken-off words, filled pauses such as "uh" and words in round brackets are
    optional, as in NIST's scoring. In Korean, and in a script without spaces, each character counts
    as a word.
    """
    text = _HAN_PAUSE.sub(" ", text)
    text = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)
    text = _POINTS.sub("", unicodedata.normalize("NFKC", text).casefold()).translate(_SAME_SIGNS)
    text = with_currency_last(_CLITIC_GAP.sub("", _TURN.sub("", text)))
    text = "".join(sign for sign in text if unicodedata.category(sign) != "Cf")
    text = _TAGGED_WORD.sub(r"\1", _UNKNOWN.sub(" (unk) ", text))
    # The unsaid end of a broken-off word is tagged in its middle: th[e]-.
    text = _NOT_SPOKEN.sub(" ", re.sub(r"(?<=\w)\[[\w']+\]-", "-", text))
    text = re.sub(f"([{_UNSPACED}])", r" \1 ", text)
    # "Um" is a common word of German and Portuguese, whose accented letters usually give them away.
    may_be_english = all(sign.isascii() for sign in text if sign.isalpha())
    is_chinese = bool(_HAN.search(text))
    phrases = []
    for number, stretch in enumerate(re.split(r"\(+([^()]*)\)+", text)):
        for piece in re.split(r"\s+|--+|[\u2013\u2014]", stretch):
            plain = _plain_words(piece)
            is_pause = may_be_english and _FILLED_PAUSE.fullmatch(" ".join(plain))
            optional = bool(number % 2 or is_pause or _FRAGMENT_OR_HESITATION.fullmatch(piece))
            if words := tuple(Word(word, optional) for word in plain):
                numerals = map(tuple, chinese_forms(piece)) if is_chinese else ()
                phrases.append(Phrase(words, [*_forms(piece, words), *numerals]))
    return phrases


def _plain_words(piece: str) -> list[str]:
    if piece in ("&", "%"):
        return [piece]
    spaced = "".join(
        sign if sign == "'" or unicodedata.category(sign)[0] in "LMN" else " " for sign in piece
    )
    return re.sub(r"(?<!\w)'|'(?!\w)", " ", spaced).split()


def _forms(piece: str, words: Sequence[Word]) -> list[tuple[str, ...]]:
    joined = [("".join(word.text for word in words),)] if len(words) > 1 else []
    text = words[0].text
    spelt = [tuple(text)] if len(words) == 1 and len(text) > 1 and text.isalpha() else []
    return [*(tuple(form.split()) for form in spoken_forms(piece)), *joined, *spelt]


def counted_words(phrases: Sequence[Phrase]) -> int:
    return sum(not word.optional for phrase in phrases for word in phrase.words)


def word_errors(said: Sequence[Phrase], heard: Sequence[Phrase]) -> WordErrors:
    """The errors in `heard`, with each phrase of either text in the form that suits the other."""
    reference = _words(said)
    hypothesis = _words(heard)
    in_said, in_heard = set(_texts(reference)), set(_texts(hypothesis))
    said_forms = [
        (form, phrase.words)
        for phrase in said
        for form in phrase.forms
        if in_heard.issuperset(form)
    ]
    heard_forms = [
        (_texts(phrase.words), tuple(map(Word, form)))
        for phrase in heard
        for form in phrase.forms
        if in_said.issuperset(form) and _places(form, _texts(reference))
    ]
    errors = _least_edits(reference, hypothesis)
    for old, new in sorted([*heard_forms, *said_forms], key=lambda pair: -len(pair[0] + pair[1])):
        for at in _places(old, _texts(hypothesis)):
            respelt = [*hypothesis[:at], *new, *hypothesis[at + len(old) :]]
            if (fewer := _least_edits(reference, respelt)).total < errors.total:
                hypothesis, errors = respelt, fewer
                break
    return errors


def _words(phrases: Sequence[Phrase]) -> list[Word]:
    return [word for phrase in phrases for word in phrase.words]


def _texts(words: Sequence[Word]) -> tuple[str, ...]:
    return tuple(word.text for word in words)


def _required(words: Sequence[Word]) -> list[Word]:
    return [word for word in words if not word.optional]


def _places(part: tuple[str, ...], whole: tuple[str, ...]) -> list[int]:
    starts = (at for at, text in enumerate(whole) if text == part[0])
    return [at for at in starts if whole[at : at + len(part)] == part]


def _least_edits(said: Sequence[Word], heard: Sequence[Word]) -> WordErrors:
    """The alignment does not know which words are free, so it is also tried without them."""
    saids, heards = (
        dict.fromkeys([tuple(words), tuple(_required(words))]) for words in (said, heard)
    )
    return min(starmap(_edits, product(saids, heards)), key=lambda errors: errors.total)


def _edits(said: Sequence[Word], heard: Sequence[Word]) -> WordErrors:
    import jiwer

    counts = dict.fromkeys(("substitute", "delete", "insert"), 0)
    aligned = jiwer.process_words(" ".join(_texts(said)), " ".join(_texts(heard)))
    for chunk in aligned.alignments[0]:
        if chunk.type == "insert":
            counts["insert"] += len(_required(heard[chunk.hyp_start_idx : chunk.hyp_end_idx]))
        elif chunk.type != "equal":
            counts[chunk.type] += len(_required(said[chunk.ref_start_idx : chunk.ref_end_idx]))
    return WordErrors(*counts.values())
