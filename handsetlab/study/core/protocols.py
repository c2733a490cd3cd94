"""The ways in which a corpus tests a recogniser: identification, a trial list, or marking."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from handsetlab.corpus.labels import transcripts
from handsetlab.corpus.model import Corpus, Utterance
from handsetlab.corpus.split import TESTS_PER_FOLD, Sentence, SpeakerSplit
from handsetlab.corpus.trials import TrialList
from handsetlab.runtime.errors import HandsetlabError, because
from handsetlab.runtime.sequences import distinct
from handsetlab.study.core.detection import Design
from handsetlab.study.core.engine import Engine, Experiment
from handsetlab.study.core.features import View
from handsetlab.study.core.scores import Claims, Marks, Run, Trial

Plan = Mapping[str, Experiment]
"""One recogniser's experiments, by name. The protocols run several plans on the same audio."""


def _merged(plans: Sequence[Plan]) -> tuple[list[Experiment], list[dict[str, int]]]:
    """The distinct experiments, and for each plan, the place of each of its own among them."""
    experiments, place_of = distinct(one for plan in plans for one in plan.values())
    places = iter(place_of)
    return experiments, [{name: next(places) for name in plan} for plan in plans]


def identification(
    engine: Engine, splits: Sequence[SpeakerSplit], plans: Sequence[Plan]
) -> list[Run]:
    """For each plan, every test sentence's score against every speaker."""
    experiments, places = _merged(plans)
    views = [View(experiment.train, experiment.recognizer) for experiment in experiments]
    splits = [split for split in splits if _can_train(split, engine.remarks.problems)]
    # A speaker with fewer folds than the others still competes, with one of their own.
    sets = [
        {split.speaker: _paired(split, split.training(fold % len(split.folds))) for split in splits}
        for fold in range(max((len(split.folds) for split in splits), default=1))
    ]
    # Told of the work to come, a recogniser can get ready for it while the speakers enrol.
    for view in views:
        view.recognizer.for_workload(len(views) * len(splits) ** 2 * TESTS_PER_FOLD)
    galleries = engine.enrol(views, sets)
    folds = galleries[views[0]]
    splits = [split for split in splits if split.speaker in folds[0].models]
    if len(splits) < 2:
        raise because(
            "a study needs at least two speakers who can be enrolled.", engine.remarks.problems
        )
    trials: list[Trial] = []
    blocks = []
    for fold in range(len(folds)):
        tests = [
            (Trial(split.speaker, sentence.key, fold), sentence)
            for split in splits
            if fold < len(split.folds)
            for sentence in _paired(split, split.folds[fold])
        ]
        pairs = [
            (galleries[view][fold], experiment.test)
            for view, experiment in zip(views, experiments, strict=True)
        ]
        trials += [trial for trial, _ in tests]
        blocks.append(np.stack(engine.score(pairs, [sentence for _, sentence in tests])))
    scores = np.concatenate(blocks, axis=1)
    if not len(usable := np.flatnonzero(~np.isnan(scores[0, :, 0]))):
        raise because("no test sentence can be used.", engine.remarks.problems)
    trained_on = {
        split.speaker: [
            [sentence.key for sentence in gallery.trained_on[split.speaker]]
            for gallery in folds[: len(split.folds)]
        ]
        for split in splits
    }
    speakers, tested, scores = (
        tuple(trained_on),
        tuple(trials[at] for at in usable),
        scores[:, usable],
    )
    return [
        Run(speakers, tested, scores[list(own.values())], engine.remarks, tuple(own), trained_on)
        for own in places
    ]


def _paired(split: SpeakerSplit, indices: Sequence[int]) -> list[Sentence]:
    return [split.sentences[at] for at in indices if all(split.sentences[at].recordings)]


def _can_train(split: SpeakerSplit, problems: list[str]) -> bool:
    if split.copies and not all(map(split.training, range(len(split.folds)))):
        problems.append(
            f"speaker {split.speaker}: no training sentence can be used, since copies of a test do "
            "not train."
        )
        return False
    return True


def verification(
    engine: Engine,
    splits: Sequence[SpeakerSplit],
    trials: TrialList,
    target_prior: float,
    plans: Sequence[Plan],
) -> list[Run]:
    """For each plan, the score of every trial of the list. `splits` hold the list's speech."""
    experiments, places = _merged(plans)
    sentences = {one.key: one for split in splits for one in _paired(split, split.folds[0])}
    trials = trials.within(sentences, "need speech which only one of the corpora has")
    models = {
        name: [sentences[spoken.key] for spoken in speech]
        for name, speech in zip(trials.model_names, trials.models, strict=True)
    }
    tests = [sentences[spoken.key] for spoken in trials.tests]
    scores = engine.score_trials(experiments, models, tests, trials.model, trials.test)
    usable = ~np.isnan(scores[0])
    engine.remarks.problems[:0] = trials.left_out
    trials = replace(trials, left_out=tuple(dict.fromkeys(engine.remarks.problems)))
    trials = trials.keeping(usable, "need speech which cannot be used")
    design = Design(trials.is_target, *trials.speakers())
    tested = tuple(Trial(spoken.speaker, spoken.key, 0) for spoken in trials.tests)
    return [
        Claims(
            tuple(map(str, range(design.speakers))),
            tested,
            scores[np.ix_(list(own.values()), usable)],
            engine.remarks,
            tuple(own),
            listed=trials,
            design=design,
            target_prior=target_prior,
        )
        for own in places
    ]


def spoken_texts(corpus: Corpus) -> dict[str, str]:
    if texts := transcripts(corpus):
        return texts
    raise HandsetlabError(
        f"{corpus.root}: the recogniser returns text, and the corpus has no transcripts to score "
        "it against. Put a .txt file of the same name beside each recording, or use a LibriSpeech "
        "or Kaldi layout."
    )


def whole_sentences(
    corpora: Sequence[Corpus], texts: Mapping[str, str] | None
) -> list[SpeakerSplit]:
    """Every sentence, or every one in `texts`, uncut and as a test, for judges and lists."""
    # A search for a counterpart is slow where thousands of files share a name, as in VoxCeleb.
    others = [({one.key: one for one in other.utterances}, other) for other in corpora[1:]]

    def recordings(own: Utterance) -> tuple[Utterance | None, ...]:
        return own, *(same.get(own.key) or other.counterpart(own.key) for same, other in others)

    splits = []
    for speaker, utterances in corpora[0].speakers.items():
        sentences = tuple(
            Sentence(own.sentence, recordings(own))
            for own in utterances
            if texts is None or own.key in texts
        )
        splits.append(SpeakerSplit(speaker, sentences, (tuple(range(len(sentences))),)))
    return splits


def marking(
    engine: Engine, splits: Sequence[SpeakerSplit], texts: Mapping[str, str], plans: Sequence[Plan]
) -> list[Run]:
    """For each judge's plan, its mark of every sentence."""
    experiments, places = _merged(plans)
    tests = [
        (Trial(split.speaker, sentence.key, 0), sentence)
        for split in splits
        for sentence in _paired(split, split.folds[0])
    ]
    said = [texts.get(trial.key) for trial, _ in tests]
    marks, heard = engine.mark(experiments, [sentence for _, sentence in tests], said)
    # A speaker whose transcripts have no words would have no rate of errors.
    weighty = np.all([block[:, 1] > 0 for block in marks], axis=0)
    speaking = {tests[at][0].speaker for at in np.flatnonzero(weighty)}
    usable = [
        at
        for at, (trial, _) in enumerate(tests)
        if trial.speaker in speaking and not np.isnan(marks[0][at, 0])
    ]
    if not usable:
        kind = "transcribed sentence" if texts else "sentence"
        raise because(f"no {kind} can be used.", engine.remarks.problems)
    trials = tuple(tests[at][0] for at in usable)
    return [
        Marks(
            tuple(dict.fromkeys(trial.speaker for trial in trials)),
            trials,
            np.stack([marks[place][usable] for place in own.values()]),
            engine.remarks,
            tuple(own),
            judge=type(experiments[min(own.values())].recognizer),
            said=tuple(said[at] or "" for at in usable),
            heard=tuple(tuple(heard[place][at] for at in usable) for place in own.values()),
        )
        for own in places
    ]
