"""Chains as TOML files, and the presets that ship as such files."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from handsetlab.degrade.chain import FORMAT_VERSION, Chain
from handsetlab.degrade.fields import found_in, tidy_keys
from handsetlab.degrade.step import PRESET_FOLDER, Step, step_class
from handsetlab.runtime import limits
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning, unknown
from handsetlab.runtime.folders import write_sealed
from handsetlab.runtime.results import require_known_format
from handsetlab.runtime.tables import read_text
from handsetlab.runtime.writing import StrPath

CHAIN_FILE = "chain.toml"
_TOP_KEYS = ("step", "speech_db", "name", "description", "format_version")
# The writer gives each number of an array a line, which makes a curve too long to read.
_NUMBERS = re.compile(r"\[\n((?: *[-+.\de]+,\n)+) *\]")

ChainLike = Chain | StrPath


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESET_FOLDER.glob("*.toml"))


def preset_descriptions() -> dict[str, str]:
    return {name: _parse(read_text(chain_path(name)))["description"] for name in preset_names()}


def chain_path(source: StrPath) -> Path:
    """The file behind a preset's name, a path, or a folder that a fit wrote."""
    path = Path(source)
    if isinstance(source, str) and source.lower() in preset_names():
        return PRESET_FOLDER / f"{source.lower()}.toml"
    if (path / CHAIN_FILE).is_file():
        return path / CHAIN_FILE
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise UsageError(f"{source}: no such chain file. `handsetlab chains` lists the presets.")
    raise unknown("chain", source, preset_names())


@checked
def load_chain(source: ChainLike, *, speech_db: float | None = None) -> Chain:
    """A preset by name, or a TOML file, checked and ready. `speech_db` overrides its own."""
    if isinstance(source, Chain):
        chain = source
    else:
        path = chain_path(source)
        with concerning(path):
            limits.require_at_most(path.stat().st_size, limits.MAX_CHAIN_BYTES, "bytes")
        text = read_text(path)
        with concerning(source):
            name = path.resolve().parent.name if path.name == CHAIN_FILE else path.stem
            chain = chain_from_table(_parse(text), path.absolute().parent, name)
    with concerning(chain.name if isinstance(source, Chain) else source):
        chain.check()
    return chain if speech_db is None else replace(chain, speech_db=speech_db)


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"not valid TOML: {error}. Each step starts with [[step]], text goes in straight "
            "quotes (single ones around a Windows path), and decimals take a point."
        ) from None


def chain_from_table(table: Mapping[str, Any], folder: Path, name: str = "chain") -> Chain:
    """The chain that `Chain.to_table` or a chain file describes; its paths start at `folder`."""
    top = tidy_keys(table)
    require_known_format("the chain", top.get("format_version", 1), FORMAT_VERSION)
    if "steps" in top and "step" not in top:
        top["step"] = top.pop("steps")
    for key in top:
        if key not in _TOP_KEYS:
            raise unknown("top-level key", key, _TOP_KEYS)
    tables = top.get("step")
    tables = [tables] if isinstance(tables, dict) else tables
    if not isinstance(tables, list) or not all(isinstance(fields, dict) for fields in tables):
        raise UsageError("no steps. Start each with a line [[step]], or write step = [] for none.")
    limits.require_at_most(len(tables), limits.MAX_STEPS, "steps")
    steps = []
    for number, fields in enumerate(tables, start=1):
        with concerning(f"step {number}"):
            if "speech_db" in fields:
                raise UsageError("speech_db belongs at the top of the file, above every [[step]].")
            steps.append(Step.from_table(fields, folder))
    return Chain(
        steps, top.get("speech_db"), str(top.get("name", name)), str(top.get("description", ""))
    )


def chain_text(chain: Chain, folder: Path | None) -> str:
    """The chain as TOML for a file in `folder`, or with whole paths for any place."""
    for step in found_in(tuple(chain.steps), Step):
        own, loaded = type(step), step_class(step.kind)
        if (own.__module__, own.__qualname__) != (loaded.__module__, loaded.__qualname__):
            raise UsageError(
                f"{own.__module__}.{own.__qualname__} cannot be saved, since its kind "
                f"'{step.kind}' would load as {loaded.__module__}.{loaded.__qualname__}. Give each "
                "its own kind."
            )
    try:
        return table_text(chain.to_table(folder and folder.absolute()))
    except TypeError as error:
        raise UsageError(
            f"the chain cannot be saved: {error}. A field must hold numbers, text, paths or lists."
        ) from None


def table_text(table: Mapping[str, Any]) -> str:
    import tomli_w

    steps = table.get("step", [])
    top = {key: value for key, value in table.items() if key != "step" or not steps}
    # Left to itself, the writer would put short steps inline, where they are hard to edit.
    blocks = ["[[step]]\n" + tomli_w.dumps({"step": step}).partition("\n")[2] for step in steps]
    return "\n".join([tomli_w.dumps(top), *(_NUMBERS.sub(_on_one_line, text) for text in blocks)])


def _on_one_line(numbers: re.Match[str]) -> str:
    return "[" + " ".join(numbers[1].split()).removesuffix(",") + "]"


@checked
def save_chain(chain: Chain, path: StrPath, *, overwrite: bool = False) -> None:
    """Write a chain file. One that has been edited is replaced only with `overwrite`."""
    write_sealed(path, chain_text(chain, Path(path).parent), overwrite=overwrite)
