"""Word errors under many conditions at once: the engine for recognisers of text."""

from collections.abc import Mapping, Sequence
from functools import partial

from handsetlab.corpus.labels import transcripts
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.split import Sentence, SpeakerSplit
from handsetlab.runtime.errors import HandsetlabError, because, concerning, noting
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.study.core.clipping import summed_up
from handsetlab.study.core.scores import Transcribed, Transcription
from handsetlab.study.core.sources import Remarks, Source, hear
from handsetlab.study.plug_ins.adapters import TextPlugIn, safe_jobs
from handsetlab.study.plug_ins.words import counted_words, word_errors


def spoken_texts(corpus: Corpus) -> dict[str, str]:
    if texts := transcripts(corpus):
        return texts
    raise HandsetlabError(
        f"{corpus.root}: the recogniser returns text, and the corpus has no transcripts to score "
        "it against. Put a .txt file of the same name beside each recording, or use a LibriSpeech "
        "or Kaldi layout."
    )


def whole_sentences(corpora: Sequence[Corpus], texts: Mapping[str, str]) -> list[SpeakerSplit]:
    """Every sentence that has a transcript, uncut and as a test, since nothing is trained."""
    splits = []
    for speaker, utterances in corpora[0].speakers.items():
        sentences = tuple(
            Sentence(each.sentence, (each, *(other.counterpart(each.key) for other in corpora[1:])))
            for each in utterances
            if each.key in texts
        )
        splits.append(SpeakerSplit(speaker, sentences, (tuple(range(len(sentences))),)))
    return splits


def transcribe_all(
    splits: Sequence[SpeakerSplit],
    texts: Mapping[str, str],
    sources: Sequence[Source],
    recognizer: TextPlugIn,
    *,
    seed: int,
    jobs: Jobs,
) -> Transcribed:
    """A sentence that is unusable from one source is left out of all, so that they stay paired."""
    items = [
        (split.speaker, sentence, texts[sentence.key])
        for split in splits
        for sentence in split.sentences
        if all(sentence.recordings)
    ]
    task = partial(_transcribe, sources, recognizer, seed)
    trials: list[Transcription] = []
    remarks = Remarks()
    for done, its_remarks in parallel_map(
        task, items, jobs=safe_jobs([recognizer], jobs), label="transcribing"
    ):
        trials += done
        remarks.add(its_remarks)
    if not any(trial.words for trial in trials):
        raise because("no transcribed sentence can be used.", remarks.problems)
    speaking = {trial.speaker for trial in trials if trial.words}
    return Transcribed(
        tuple(trial for trial in trials if trial.speaker in speaking),
        tuple(remarks.problems),
        summed_up(remarks.overloads),
    )


def _transcribe(
    sources: Sequence[Source], recognizer: TextPlugIn, seed: int, item: tuple[str, Sentence, str]
) -> tuple[list[Transcription], Remarks]:
    speaker, sentence, text = item
    distinct, remarks = list(dict.fromkeys(sources)), Remarks()
    with noting(remarks.problems):
        by_source = {}
        for index, audio in hear(sentence, distinct, seed, remarks):
            with concerning(sentence.key):
                by_source[distinct[index]] = recognizer.transcribe(audio).strip()
        said, heard = recognizer.phrases(text), tuple(by_source[source] for source in sources)
        edits = tuple(word_errors(said, recognizer.phrases(answer)) for answer in heard)
        done = Transcription(speaker, sentence.key, text, counted_words(said), heard, edits)
        return [done], remarks
    return [], remarks
