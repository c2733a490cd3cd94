"""Trial lists of speaker verification, as VoxCeleb and Kaldi write them.

A row has the speech that enrols, the test, and whether both are one speaker's:

    1 id10270/x6uYqmx31kE/00001.wav id10270/8jEAjG6SegY/00008.wav
    ann ann-003 target
"""

import csv
import os
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from handsetlab.corpus.list_files import heading, plain_path, read_lines
from handsetlab.corpus.model import Corpus, Utterance, key_of, speaker_named
from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError, because, concerning
from handsetlab.runtime.sequences import distinct
from handsetlab.runtime.writing import StrPath

TrialsLike = StrPath | Sequence[Sequence[StrPath | int | bool | float]]
"""A trial list's file, or its rows."""

Indices = NDArray[np.intp]
Row = tuple[int, Sequence[str]]
"""A line's number and its cells."""

# NIST's largest evaluations have a few million.
MAX_TRIALS = 20_000_000
# Enough rows to tell the columns apart, even where a list starts with its true claims.
_SAMPLED_ROWS = 2000
_TARGETS = ("target", "tgt", "tar", "targ", "match", "mated", "same", "genuine", "client")
_NON_TARGETS = (
    *(no + gap + word for no in ("non", "not") for gap in ("", "-", "_", " ") for word in _TARGETS),
    *("non", "mismatch", "imp", "impostor", "imposter", "different", "diff"),
)
_TRUE = (*_TARGETS, "true", "t", "yes", "y", "positive", "pos", "1", "1.0", "+1")
_FALSE = (*_NON_TARGETS, "false", "f", "no", "n", "negative", "neg", "0", "0.0", "-1", "-1.0")
_LABELS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_LABEL_HEADING = re.compile(
    r"(is_?)?(same|target)_?(speaker|spk|person|type)?|(trial|true|target)?_?labels?"
    r"|(ground_?)?truth|key|y(_true)?"
)
_OPPOSITE_HEADING = re.compile(r"(is_?)?(impost[eo]r|no[nt]_?target|diff(erent)?)_?(speaker|spk)?")
_ENROLMENT_HEADINGS = ("enrol", "model", "ref")
_TEST_HEADINGS = ("test", "segment", "probe", "eval")
_SIDE_HEADING = re.compile(
    r"(enroll?(ment)?|model|ref(erence)?|test|segment|probe)_?(id|file|path|utt(erance)?|wav|audio)?"
    r"|(file|path|utt(erance)?|wav|audio)_?[12ab]"
)
# A list names a file by a subset, a speaker and a session at most, unless it gives the whole path.
_DEPTH = 5
_FORMS = (
    "A row is `1 enrolment.wav test.wav` with 1 or 0, as in VoxCeleb, or `enrolment test target` "
    "with target or nontarget, as in Kaldi. T or F, and yes or no, serve too."
)
_MISSING, _AMBIGUOUS = -1, -2


@dataclass(frozen=True, eq=False, repr=False)
class TrialList:
    """Trial `i` sets `tests[test[i]]` against a model enrolled on `models[model[i]]`.

    `model_names` are utterances' keys or speakers. `left_out` names what the list asks for and the
    corpus cannot give, and `notes` count the trials that were dropped.
    """

    name: str
    model_names: Sequence[str]
    models: Sequence[tuple[Utterance, ...]]
    tests: Sequence[Utterance]
    model: Indices
    test: Indices
    is_target: NDArray[np.bool_]
    left_out: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.is_target)

    def keeping(self, kept: NDArray[np.bool_], reason: str) -> "TrialList":
        """Only the `kept` trials and the speech that they need, with a note on the others."""
        true = int(self.is_target[kept].sum())
        if not 0 < true < kept.sum():
            cause = "" if kept.all() else f" once those are left out that {reason}"
            raise because(
                f"{self.name}: an error rate needs both target and non-target trials, and there "
                f"are {true:,} and {kept.sum() - true:,}{cause}.",
                self.left_out,
            )
        if kept.all():
            return self
        models, model = np.unique(self.model[kept], return_inverse=True)
        tests, test = np.unique(self.test[kept], return_inverse=True)
        note = f"Left out of every condition: the trials that {reason}, {np.sum(~kept):,} in all."
        return replace(
            self,
            model_names=[self.model_names[at] for at in models],
            models=[self.models[at] for at in models],
            tests=[self.tests[at] for at in tests],
            model=model,
            test=test,
            is_target=self.is_target[kept],
            notes=(*self.notes, note),
        )

    def within(self, keys: Container[str], reason: str) -> "TrialList":
        """Only the trials whose speech all has one of these keys."""
        models = np.array([all(spoken.key in keys for spoken in model) for model in self.models])
        tests = np.array([spoken.key in keys for spoken in self.tests])
        return self.keeping(models[self.model] & tests[self.test], reason)

    @property
    def pairs(self) -> NDArray[np.int64]:
        """A number for each trial, which only a repeat of that trial shares."""
        return self.model.astype(np.int64) * len(self.tests) + self.test

    @cached_property
    def keys(self) -> set[str]:
        """Those of all the speech that it needs."""
        return {spoken.key for spoken in chain(self.tests, *self.models)}

    def speakers(self) -> tuple[Indices, Indices]:
        """The claimed and the true speaker of each trial, numbered from 0.

        Speech is one speaker's if target trials join it, or if the corpus says so. The corpus is
        not believed where that would make over 1% of the non-target trials one speaker's.
        """
        claimed, speaking = self._joined("speaker")
        if np.mean((claimed == speaking)[~self.is_target]) > 0.01:
            claimed, speaking = self._joined("key")
        return claimed, speaking

    def numbered(self, field: str) -> tuple[Indices, Indices]:
        """For the two sides of each trial, a number that stands for this field of the utterance."""
        speech = chain((model[0] for model in self.models), self.tests)
        _, numbers = distinct(getattr(spoken, field) for spoken in speech)
        of_models, of_tests = np.split(np.array(numbers), [len(self.models)])
        return of_models[self.model], of_tests[self.test]

    def _joined(self, field: str) -> tuple[Indices, Indices]:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        first, second = self.numbered(field)
        links = first[self.is_target], second[self.is_target]
        count = max(first.max(), second.max()) + 1
        graph = coo_array((np.ones(len(links[0])), links), shape=(count, count))
        group = connected_components(graph, directed=False)[1].astype(np.intp)
        return group[first], group[second]


def read_trials(source: TrialsLike, corpus: Corpus) -> TrialList:
    """The trials of a list, with its names found in `corpus`.

    A name is an utterance's id or its path, with any suffix and from any folder above it. What
    enrols may also be a speaker, who then enrols on all their speech that the list never tests.
    """
    finder = _Finder(corpus)
    if isinstance(source, str | os.PathLike):
        name, rows = str(source), _file_rows(Path(source))
    else:
        name, rows = "trials", _given_rows(source)
    model_names, test_names, model, spelt_test, is_target = _parse(name, rows, finder)

    found = np.array([finder.utterance(spelt) for spelt in test_names])
    tested = {corpus.utterances[at].key for at in found if at >= 0}
    models = [finder.enrolment(spelt, tested) for spelt in model_names]
    lacking = [spelt for spelt, speech in zip(model_names, models, strict=True) if not speech]
    lacking += [spelt for spelt, at in zip(test_names, found, strict=True) if at < 0]
    # However the list spells and orders its names, the same speech gets the same name and place.
    by_name = {_name_of(speech): speech for speech in sorted(models, key=_name_of)}
    place = {known: at for at, known in enumerate(by_name)}
    places, test_of_spelling = np.unique(np.maximum(found, 0), return_inverse=True)
    trials = TrialList(
        name,
        list(by_name),
        list(by_name.values()),
        [corpus.utterances[at] for at in places],
        np.array([place[_name_of(speech)] for speech in models])[model],
        test_of_spelling[spelt_test],
        is_target,
        tuple(f"{name}: {finder.fault(spelt)}" for spelt in dict.fromkeys(lacking)),
    )
    usable = np.array([bool(speech) for speech in models])[model] & (found >= 0)[spelt_test]
    if not usable.any():
        raise because(
            f"{name}: none of its trials can be run on {corpus.root}, whose utterances have names "
            f"such as '{corpus.utterances[0].key}'.",
            trials.left_out,
        )
    trials = trials.keeping(usable, "name speech which the corpus cannot give")
    _refuse_contradictions(trials)
    own = {spoken.key: at for at, spoken in enumerate(trials.tests)}
    itself = np.array([own.get(speech[0].key, _MISSING) for speech in trials.models])
    trials = trials.keeping(itself[trials.model] != trials.test, "test the very speech that enrols")
    return _checked_against_speakers(trials)


def _checked_against_speakers(trials: TrialList) -> TrialList:
    """The list outranks the corpus, whose folders may be sessions, but a difference is noted."""
    claimed, speaking = trials.numbered("speaker")
    is_same = claimed == speaking
    if not (is_same.any() and (apart := np.sum(trials.is_target & ~is_same))):
        return trials
    note = (
        f"The corpus gives different speakers to the two sides of {apart:,} of the list's "
        f"{trials.is_target.sum():,} target trials. The list is believed."
    )
    return replace(trials, notes=(*trials.notes, note))


def _name_of(speech: Sequence[Utterance]) -> str:
    """The one utterance's key, or else the speaker of them all."""
    if len(speech) == 1:
        return speech[0].key
    return speech[0].speaker if speech else ""


def _refuse_contradictions(trials: TrialList) -> None:
    pairs = trials.pairs
    if len(both := np.intersect1d(pairs[trials.is_target], pairs[~trials.is_target])):
        model, test = divmod(int(both[0]), len(trials.tests))
        raise HandsetlabError(
            f"{trials.name}: '{trials.model_names[model]}' with '{trials.tests[test].key}' is "
            "listed both as a target and as a non-target trial. Mend the list."
        )


def _given_rows(rows: Sequence[Sequence[object]]) -> Iterator[Row]:
    for number, row in enumerate(rows, start=1):
        yield number, str(row[0]).split() if len(row) == 1 else [str(cell) for cell in row]


def _file_rows(path: Path) -> Iterator[Row]:
    """The rows, split by whichever separator sets a label apart in most of the first ones."""
    lines = (
        (number, line.rstrip("\n"))
        for number, line in enumerate(_uncommented_header(read_lines(path)), start=1)
        if line.strip(' \t\n,;|"') and not line.lstrip().startswith("#")
    )
    opening = list(islice(lines, _SAMPLED_ROWS))

    def labelled(separator: str | None) -> int:
        rows = (_cells(line, separator) for _, line in opening)
        return sum(len(row) > 2 and any(cell.lower() in _LABELS for cell in row) for row in rows)

    separator = max(("\t", ",", ";", "|", None), key=labelled)
    return ((number, _cells(line, separator)) for number, line in chain(opening, lines))


def _uncommented_header(lines: Iterator[str]) -> Iterator[str]:
    """numpy's `savetxt` writes the header as a comment."""
    first = next(lines, "")
    words = [heading(word) for word in re.findall(r"\w+", first)]
    is_header = all(_SIDE_HEADING.fullmatch(one) or _LABEL_HEADING.fullmatch(one) for one in words)
    return chain([first.lstrip("# ") if is_header and len(words) > 2 else first], lines)


def _cells(line: str, separator: str | None) -> Sequence[str]:
    if '"' in line and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells] if separator else cells


def _parse(
    name: str, rows: Iterator[Row], finder: "_Finder"
) -> tuple[list[str], list[str], Indices, Indices, NDArray[np.bool_]]:
    """The distinct names on each side, each trial's place among those, and its label."""
    opening = list(islice(rows, _SAMPLED_ROWS))
    with concerning(name):
        label_at, model_at, test_at = _columns([cells for _, cells in opening], finder)
    width = max(label_at, model_at, test_at) + 1
    spellings = Counter(cells[label_at] for _, cells in opening if len(cells) >= width)

    def is_header(cells: Sequence[str]) -> bool:
        is_only_one = spellings[cells[label_at]] == 1 and len(spellings) > 2
        return _is_header(cells) or (is_only_one and not finder.count(cells))

    models: dict[str, int] = {}
    tests: dict[str, int] = {}
    model, test, labels = array("i"), array("i"), array("b")
    above: set[tuple[str, ...]] = set()
    for number, cells in chain(opening, rows):
        is_whole = len(cells) >= width and cells[model_at] and cells[test_at]
        label = _LABELS.get(cells[label_at].lower()) if is_whole else None
        # A first row with a slip in it must not pass for a title.
        if not labels and (label is None or is_header(cells)) and finder.count(cells) <= 1:
            above.add(tuple(cells))
        elif tuple(cells) in above:
            # Lists that were joined end to end repeat their header.
            continue
        elif label is not None:
            model.append(models.setdefault(cells[model_at], len(models)))
            test.append(tests.setdefault(cells[test_at], len(tests)))
            labels.append(label)
            if len(labels) > MAX_TRIALS:
                with concerning(name):
                    limits.require_at_most(len(labels), MAX_TRIALS, "trials")
        else:
            raise HandsetlabError(
                f"{name}, line {number}: '{' '.join(cells)[:200]}' is not a trial like the "
                f"others. {_FORMS}"
            )
    if not labels:
        raise HandsetlabError(f"{name}: it has no trials. {_FORMS}")
    return (
        list(models),
        list(tests),
        np.array(model, np.intp),
        np.array(test, np.intp),
        np.array(labels, bool),
    )


def _columns(rows: Sequence[Sequence[str]], finder: "_Finder") -> tuple[int, int, int]:
    """Which columns hold the label, the enrolment and the test: by heading, or else by content."""
    labelled = [row for row in rows if len(row) > 2 and _share_of_labels(row)]
    width = int(np.median([len(row) for row in labelled])) if labelled else 0
    columns = list(zip(*(row for row in labelled if len(row) >= width), strict=False))
    labels = [at for at, cells in enumerate(columns) if _share_of_labels(cells) > 1 / 2]
    if not labels:
        raise HandsetlabError(f"it has no rows with two names and a label. {_FORMS}")
    header = [""] * len(columns)
    for row in rows:
        if len(row) >= len(columns):
            if _share_of_labels([row[at] for at in labels]) == 1 and not _is_header(row):
                break
            header = [heading(cell) for cell in row]

    def says_target(at: int) -> bool:
        return columns[at][-1].lower() in _TARGETS + _NON_TARGETS

    def likelihood(at: int) -> tuple[bool, ...]:
        """Numbered speakers or sides, `f` for the sex, and other flags can look like labels."""
        last = columns[at][-1]
        varies = {_LABELS.get(cell.lower()) for cell in columns[at][1:]} >= {True, False}
        is_word, is_letter = len(last) > 1 and last[0].isalpha(), last.isalpha() and len(last) == 1
        # A sorted list may come to its other kind of trial only after the sample.
        may_vary = varies or (len(rows) == _SAMPLED_ROWS and not is_letter)
        # With three columns there is no other flag, so a word is surer than a number.
        is_sure = says_target(at) or (is_word and len(columns) == 3)
        return (
            bool(_LABEL_HEADING.fullmatch(header[at])),
            is_sure,
            may_vary,
            not is_letter or varies,
        )

    best = max(map(likelihood, labels))
    label, *others = (at for at in labels if likelihood(at) == best)
    if others:
        raise HandsetlabError(
            f"columns {label + 1} and {others[0] + 1} could both be the labels. Head one `label`."
        )
    if _OPPOSITE_HEADING.fullmatch(header[label]) and not says_target(label):
        raise HandsetlabError(f"its column `{header[label]}` marks the non-targets. {_FORMS}")
    places = [at for at in range(len(columns)) if at != label]
    if len(places) > 2:
        places = sorted(sorted(places, key=lambda at: -finder.count(columns[at][:100]))[:2])
    first, second = places
    if header[first].startswith(_TEST_HEADINGS) or header[second].startswith(_ENROLMENT_HEADINGS):
        return label, second, first
    return label, first, second


def _share_of_labels(cells: Sequence[str]) -> float:
    return sum(cell.lower() in _LABELS for cell in cells) / len(cells)


def _is_header(row: Sequence[str]) -> bool:
    """Whether a row is the header, though its heading `target` or `same` is also a label."""
    # pandas heads unnamed columns with their numbers.
    named = list(filter(None, row))
    if named == list(map(str, range(len(named)))):
        return True
    return any(_SIDE_HEADING.fullmatch(heading(cell)) for cell in row)


@dataclass(frozen=True, eq=False)
class _Finder:
    """From a name as a list spells it to the corpus's speech."""

    corpus: Corpus

    @cached_property
    def _keys(self) -> dict[str, int]:
        return {spoken.key: at for at, spoken in enumerate(self.corpus.utterances)}

    @cached_property
    def _spellings(self) -> tuple[dict[str, int], dict[str, int]]:
        """Each utterance under the ends of its id and path, and under those that say whose it is.

        A listed name may be any of the former, or end in any of the latter. So a missing file is
        never taken for another speaker's file of the same name.
        """
        ends: dict[str, int] = {}
        wholes: dict[str, int] = {}
        for at, spoken in enumerate(self.corpus.utterances):
            names = [spoken.key] if spoken.is_segment else [spoken.key, spoken.path.as_posix()]
            for parts in map(_parts, names):
                folders = enumerate(parts[:-1])
                starts = {0, *(place for place, part in folders if part == spoken.speaker)}
                for start in {*starts, *range(max(0, len(parts) - _DEPTH), len(parts))}:
                    spelt = _flat(parts[start:])
                    for index in (ends, wholes) if start in starts else (ends,):
                        index[spelt] = at if index.get(spelt, at) == at else _AMBIGUOUS
        return ends, wholes

    def utterance(self, name: str) -> int:
        """Its place in the corpus, or a number below zero."""
        if (at := self._keys.get(name, self._keys.get(key_of(name)))) is not None:
            return at
        parts, (ends, wholes) = _parts(name), self._spellings
        if (at := ends.get(_flat(parts))) is not None:
            return at
        tails = (_flat(parts[start:]) for start in range(1, len(parts)))
        return next((wholes[tail] for tail in tails if tail in wholes), _MISSING)

    def enrolment(self, name: str, tested: set[str]) -> tuple[Utterance, ...]:
        """The speech that a name enrols: an utterance, or a speaker's that is not `tested`."""
        own = [] if name in self._keys else self.corpus.speakers.get(speaker_named(name), [])
        # Where each recording stands for a speaker, the name is that recording's.
        if len(own) > 1 or (own and self.utterance(name) < 0):
            return tuple(spoken for spoken in own if spoken.key not in tested)
        at = self.utterance(name)
        return (self.corpus.utterances[at],) if at >= 0 else ()

    def count(self, names: Iterable[str]) -> float:
        """How many of the names are the corpus's. An utterance is a surer sign than a speaker."""
        speakers = self.corpus.speakers
        return sum(
            1 if self.utterance(name) >= 0 else 0.9 if speaker_named(name) in speakers else 0
            for name in names
        )

    def fault(self, name: str) -> str:
        if self.utterance(name) == _AMBIGUOUS:
            return f"'{name}' could be any of several utterances. Give more of its path."
        if speaker_named(name) in self.corpus.speakers:
            return f"'{name}' is a speaker, who can only enrol, and only on speech that is no test."
        return f"'{name}' is not in the corpus."


def _parts(name: str) -> list[str]:
    path = unicodedata.normalize("NFC", plain_path(name)).lower().replace("\\", "/")
    return [part for part in key_of(path).split("/") if part not in ("", ".", "..")]


def _flat(parts: Sequence[str]) -> str:
    """Kaldi's recipes make an id of a path by joining its parts with either sign."""
    return "-".join(parts).replace("_", "-")
