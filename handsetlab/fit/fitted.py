"""What every fit of a channel gives: a chain that can be saved."""

from dataclasses import dataclass
from pathlib import Path

from handsetlab.degrade.chain_file import CHAIN_FILE
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.folders import hold
from handsetlab.runtime.results import Result
from handsetlab.runtime.writing import StrPath

NOT_IN_RESULTS = "results.json does not hold the model. Open its folder with load_chain()."


@dataclass(frozen=True, kw_only=True)
class Fit(Result):
    """A result that holds a fitted chain."""

    def save(self, folder: StrPath, *, overwrite: bool = False) -> Path:
        """Write `chain.toml` and the files that it names into a folder, and return the former."""
        if not self.is_whole:
            raise UsageError(NOT_IN_RESULTS)
        with hold(folder, self.command, overwrite=overwrite) as held:
            held.write_together(self.files(folder))
        return Path(folder) / CHAIN_FILE
