"""`collect playback`: a corpus played through a handset, as for HTIMIT."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from handsetlab.audio.files import wav_bytes
from handsetlab.audio.signal import Channel, require_size
from handsetlab.corpus.kaldi import read_sexes
from handsetlab.corpus.labels import labels_by_key, transcripts
from handsetlab.corpus.layouts import COLLECTION_FILE, CorpusLike
from handsetlab.corpus.model import Corpus, key_of
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.degrade.chain_file import ChainLike
from handsetlab.measure.collect.collection import Collection, load_collection, named_folder
from handsetlab.measure.collect.player import GAP_S, Played, Player
from handsetlab.measure.recorder import (
    MAX_LEVEL_CHANGE_DB,
    Recorded,
    Recorder,
    joined_notes,
    require_same_level,
)
from handsetlab.measure.signals import LEVEL_LIMITS_DB, MARKER, NOISE, SLOW_SWEEP, SPEAKING_DB
from handsetlab.measure.tones import CutShortError, NotFoundError, analyse_tone
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning
from handsetlab.runtime.folders import Folder, Staged, hold, require_apart, stage
from handsetlab.runtime.progress import Say, silently
from handsetlab.runtime.randomness import derive_seed
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.runtime.writing import StrPath


@checked
def collect_playback(
    corpus: CorpusLike,
    out: StrPath,
    channel: Channel | ChainLike,
    *,
    handset: str,
    speech_db: float | None = None,
    rate_hz: int | None = None,
    selection: Selection = EVERYONE,
    notes: str | None = None,
    seed: int = 0,
    jobs: Jobs = 1,
    say: Say = silently,
    overwrite: bool = False,
) -> Collection:
    """Play each speaker's sentences through a channel, into `out/handset/<speaker>/`.

    Each sentence is brought to the active level `speech_db`, or lower if it would clip the card.
    The sentences are joined behind a marker tone, 0.25 s apart, in takes of up to a minute. Each
    take is checked, and its delay and clock drift are undone, but not its polarity. The sentences
    are then cut out and their gain is undone. They keep their lengths and labels, and their rate
    unless `rate_hz` is given. A chain gets each sentence alone, with draws of its own, and only a
    chain can use more than one job.

    The handset's folder also gets `collection.json`, `spk2gender`, and the recorded
    `sweep4s_088db.wav` and `noise_088db.wav`. Sentences are 16-bit WAV, or float where that would
    clip or is very faint. A later call goes on where this one stopped.
    """
    source = selection.open(corpus)
    require_apart(Path(out), [source.root])
    folder = named_folder(Path(out), handset, "--handset")
    # Two handsets never share noise.
    recorder = Recorder(channel, derive_seed(seed, folder.name.lower()) % 2**32, say)
    chain = recorder.chain
    if speech_db is None:
        speech_db = chain.speech_db if chain and chain.speech_db else SPEAKING_DB
    if not LEVEL_LIMITS_DB[0] <= speech_db <= LEVEL_LIMITS_DB[1]:
        raise UsageError(f"--speech-db {speech_db:g}: give a sound pressure level, such as 88.")
    if rate_hz is not None:
        require_size(0, 1, rate_hz)
    record = Collection(
        command="collect playback",
        seed=seed,
        chain=chain.to_table() if chain else None,
        settings={"corpus": str(source.root.resolve()), "rate_hz": rate_hz},
        folder=str(folder),
        speech_db=speech_db,
        simulated=chain is not None,
    )
    with hold(folder, record.command, overwrite=overwrite) as held:
        _require_same_corpus(source, folder)
        log = _Log(held, record, recorder, notes, say)
        if not chain:
            say(
                f"Playing speech at {speech_db:g} dB SPL, with peaks some 20 dB above that. "
                "Ctrl-C stops, and loses no finished sentence."
            )
        _record_test_signals(recorder, held)
        _write_sexes(source, held)
        labels, words = _label_paths(source), transcripts(source)
        origins = {entry.name: entry.note for entry in held.record.entries() if entry.note}
        player = Player(folder, recorder, speech_db, rate_hz, labels, words, origins)
        if not chain:
            player = replace(player, inspect=log.check_marker, save=log.save)
        speakers = list(source.speakers.values())
        for played in parallel_map(player, speakers, jobs=jobs if chain else 1, label="Speakers"):
            log.add(played)
    return log.record


def _require_same_corpus(source: Corpus, folder: Path) -> None:
    """Takes of another corpus's speakers of the same names would pass for finished ones."""
    earlier = load_collection(folder)
    if earlier is None or "corpus" not in earlier.settings:
        return
    before, now = Path(earlier.settings["corpus"]), source.root.resolve()
    # A corpus that has been moved, or a part of the same tree, may go on.
    related = not before.exists() or before.is_relative_to(now) or now.is_relative_to(before)
    if not related and any(path.name.lower() in source.speakers for path in folder.iterdir()):
        raise UsageError(f"{folder}: its speakers came from {before}. Choose another --handset.")


class _Log:
    """The folder's record, carried on from earlier runs and saved at every change."""

    def __init__(
        self, held: Folder, record: Collection, recorder: Recorder, notes: str | None, say: Say
    ) -> None:
        self._held, self._say, self._first_take = held, say, True
        folder = held.path
        earlier = load_collection(folder) if any(folder.glob("*.wav")) else None
        if earlier:
            with concerning(folder):
                recorder.go_on_from(earlier.source)
                if len({(r.speech_db, r.settings["rate_hz"]) for r in (earlier, record)}) > 1:
                    raise UsageError(
                        "the takes here have another --speech-db or --rate-hz. Repeat the earlier "
                        "options to go on, or choose another --handset."
                    )
            record = replace(record, marker_db=earlier.marker_db, warnings=earlier.warnings)
        self.record = record
        notes = joined_notes(earlier.notes if earlier else "", notes)
        self._update(source=recorder.source(), notes=notes)

    def save(self, files: list[Staged]) -> None:
        for name in self._held.place(files):
            self._say(f"{self._held.path / name} is your own file, and is kept as it is.")

    def add(self, played: Played) -> None:
        self.save(played.files)
        self._warn(played.warnings)
        self._update(
            made=self.record.made + played.made,
            already_done=self.record.already_done + played.already_done,
            problems=[*self.record.problems, *played.problems],
        )

    def check_marker(self, made: Recorded, speaker: str) -> None:
        """A carbon button's gain wanders over the hours, and a knob may be turned in a break."""
        doubts = [made.warning] if made.warning else []
        marker = made.alignment.undo(made.audio, MARKER.duration_s + GAP_S, -GAP_S / 2)
        with suppress(NotFoundError, CutShortError):
            level_db = analyse_tone(marker, MARKER).fundamental_db
            if self.record.marker_db is None:
                self._update(marker_db=level_db)
            change_db = level_db - (self.record.marker_db or level_db)
            if self._first_take:
                require_same_level(change_db)
            elif abs(change_db) > MAX_LEVEL_CHANGE_DB:
                doubts.append(f"the marker came back {change_db:+.1f} dB from the first take's.")
        self._first_take = False
        self._warn([f"{speaker}: {doubt}" for doubt in doubts])

    def _warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            self._say(warning)
            self._update(warnings=[*self.record.warnings, warning])

    def _update(self, **changes: Any) -> None:
        self.record = replace(self.record, **changes)
        self._held.write(COLLECTION_FILE, self.record.to_json())


def _record_test_signals(recorder: Recorder, held: Folder) -> None:
    # A chain that looks each sentence up has no line for these.
    if recorder.chain and recorder.chain.needs_key():
        return
    for signal in (SLOW_SWEEP, NOISE):
        if not (held.path / f"{signal.name}.wav").exists():
            with concerning(signal.name):
                made = recorder.take(signal.audio(), signal.name, signal)
            held.write(f"{signal.name}.wav", wav_bytes(made.audio, "float"))


def _write_sexes(corpus: Corpus, held: Folder) -> None:
    """A list that the user has mended is left as it is."""
    known = {spoken.speaker: spoken.sex for spoken in corpus.utterances if spoken.sex}
    if sexes := read_sexes(held.path) | known:
        lines = "".join(f"{speaker} {sex}\n" for speaker, sex in sorted(sexes.items()))
        held.place([stage(held.path, "spk2gender", lines.encode())])


def _label_paths(corpus: Corpus) -> dict[str, list[Path]]:
    """The label files beside each utterance that is a whole file."""
    listed = cache(lambda home: labels_by_key(path.name for path in home.glob("*")))
    return {
        spoken.key: [
            spoken.path.with_name(name)
            for name in listed(spoken.path.parent).get(key_of(spoken.path.name).lower(), [])
        ]
        for spoken in corpus.utterances
        if not (spoken.is_segment or spoken.load)
    }
