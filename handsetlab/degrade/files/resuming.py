"""Going on in a folder that an earlier run wrote."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, groupby
from pathlib import Path

from handsetlab.degrade.files import journal
from handsetlab.degrade.files.planning import Job, Plan
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.folders import require_apart
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.spool import Spool


def resumed(root: Path, out: Path, plan: Plan, fingerprint: str) -> tuple[Spool[Job], Spool[bytes]]:
    """The jobs with their earlier lines, and the lines of outputs whose inputs are gone.

    A rerun that could lose or mix anything is refused.
    """
    _require_no_links_between(root, out, plan)
    with _earlier_runs(out) as earlier:
        # Some inputs may have changed, but if all of several have, this is another corpus.
        sources = (file_hash(root / job.source) for job in plan.jobs)
        if earlier.source_count() > 1 and not any(map(earlier.had_source, sources)):
            raise UsageError(
                f"{out}: it holds the output of another corpus. Choose another folder."
            )
        jobs = Spool(job._replace(earlier_line=earlier.pop(job.output)) for job in plan.jobs)
        return jobs, Spool(_leftovers(earlier.lines(), out, fingerprint))


@contextmanager
def _earlier_runs(out: Path) -> Iterator["_EarlierRuns"]:
    try:
        with closing(sqlite3.connect("")) as database:
            yield _EarlierRuns(database, out)
    except sqlite3.OperationalError as error:
        raise HandsetlabError(f"the temporary folder cannot be used: {error}.") from None


class _EarlierRuns:
    """The latest line for each output, in a temporary database that need not fit in memory."""

    def __init__(self, database: sqlite3.Connection, out: Path) -> None:
        self._run = database.execute
        self._run("CREATE TABLE log (output BLOB UNIQUE, source_hash TEXT, line BLOB)")
        rows = (
            (entry.output.encode(), None if entry.error else entry.source_hash, line)
            for entry, line in journal.earlier_lines(out)
        )
        database.executemany("REPLACE INTO log VALUES (?, ?, ?)", rows)
        self._run("CREATE INDEX by_source ON log (source_hash)")

    def source_count(self) -> int:
        return self._run("SELECT COUNT(DISTINCT source_hash) FROM log").fetchone()[0]

    def had_source(self, digest: str) -> bool:
        return bool(self._run("SELECT 1 FROM log WHERE source_hash = ?", [digest]).fetchone())

    def pop(self, output: str) -> bytes:
        name = [output.encode(errors="surrogateescape")]
        found = self._run("SELECT line FROM log WHERE output = ?", name).fetchone()
        self._run("DELETE FROM log WHERE output = ?", name)
        return found[0] if found else b""

    def lines(self) -> Iterator[bytes]:
        return (line for (line,) in self._run("SELECT line FROM log ORDER BY rowid"))


def _leftovers(lines: Iterator[bytes], out: Path, fingerprint: str) -> Iterator[bytes]:
    for line in lines:
        entry = journal.parse_entry(line)
        if (out / entry.output).is_file():
            if entry.recipe != fingerprint:
                raise UsageError(
                    f"{out}: it holds files such as {entry.output}, made with other settings, that "
                    "this run would not replace. Choose another folder, so that the two do not mix."
                )
            yield line


def _require_no_links_between(root: Path, out: Path, plan: Plan) -> None:
    names = chain((job.output for job in plan.jobs), plan.copies)
    for folder, _ in groupby(name.rpartition("/")[0] for name in names):
        if (out / folder).resolve() != out.resolve() / folder:
            raise UsageError(f"{out / folder}: a link leads elsewhere. Remove it, and run again.")
    sources = chain((name for job in plan.jobs for name in (job.source, *job.labels)), plan.copies)
    require_apart(out, (root / name for name in sources if (root / name).is_symlink()))
