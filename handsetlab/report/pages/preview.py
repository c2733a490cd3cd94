"""The page of `preview`."""

from pathlib import PurePath
from typing import Any

from handsetlab.degrade.preview import Preview, Stage
from handsetlab.report.page import Clips, Page, Section, Table

_UNSHOWN = {"name", "kind", "channel", "probability", "applied", "phases_rad", "steps"}
_LISTED = 8


def page(preview: Preview) -> Page:
    stages, settings = preview.stages, preview.settings
    chain = (preview.chain or {}).get("name", "the chain")
    names = [stages[0].name, *(f"after {stage.name}" for stage in stages[1:])]
    values = [_values(stage) for stage in stages]
    table = Table(
        "stages",
        ("Stage", "Level (dBov)", "Values"),
        list(zip(names, (stage.active_dbov for stage in stages), values, strict=True)),
        "The active speech level (ITU-T P.56) after each impairment, and the fields of its steps "
        "with the values drawn and achieved. results.json has the longer lists.",
    )
    sections = [Section("What was drawn", [table])]
    if preview.audio:
        clips = Clips(
            "audio",
            list(zip(names, preview.audio, strict=True)),
            "Each adds one impairment to those before it, and the last is the chain's output. All "
            "share one colour scale and one playback gain, and play at 16 kHz or less.",
            values,
            preview.duration_s,
        )
        sections.insert(0, Section("To see and hear", [clips]))
    side = f" of channel {settings['channel']}" if preview.channels > 1 else ""
    start = f" from {settings['start_s']:g} s" if preview.is_excerpt else ""
    finding = f"{preview.duration_s:.1f} s{side}{start} through {chain}, with seed {preview.seed}."
    return Page(
        title=f"{PurePath(settings['file']).name} through {chain}",
        finding=" ".join([finding, "Another seed gives other draws.", *_overloads(stages)]),
        notice=_notice(preview),
        sections=sections,
    )


def _notice(preview: Preview) -> str:
    if not preview.is_excerpt:
        return "This is a simulation."
    return (
        "This is a simulation. The file is longer, and levels are set from this stretch alone. "
        "Choose another with --start and --seconds."
    )


def _overloads(stages: tuple[Stage, ...]) -> list[str]:
    return [
        f"{count:,} samples saturated on their way into {stage.name}."
        for stage in stages
        if (count := sum(step.get("clipped_samples", 0) for step in stage.steps))
    ]


def _values(stage: Stage) -> str:
    return "; ".join(map(_described, stage.steps))


def _described(step: dict[str, Any]) -> str:
    if step.get("applied") is False:
        return f"{step['kind']}: not applied in this draw"
    shown = [
        f"{name}={_text(value)}"
        for name, value in step.items()
        if name not in _UNSHOWN
        and (name != "reference" or "snr_db" in step)
        and (name != "clipped_samples" or value)
    ]
    kind = "" if step["kind"] == step["name"] else f"{step['kind']}: "
    return kind + ", ".join(shown)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value + 0:.4g}"
    if not isinstance(value, list):
        return str(value)
    if len(value) > _LISTED or any(isinstance(item, list | dict) for item in value):
        return f"[{len(value):,} in all]"
    return f"[{', '.join(map(_text, value))}]"
