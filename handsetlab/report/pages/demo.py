"""The page of `demo`: the loss study, and then the loop from handset to twin."""

from dataclasses import replace

from handsetlab.report.likeness import distance_table
from handsetlab.report.measurement_figures import tones_figure
from handsetlab.report.page import Block, Chart, Page, Section, Table
from handsetlab.report.pages import steps
from handsetlab.report.pages.measure import verdict
from handsetlab.report.study import span
from handsetlab.study.demo import HANDSET, DemoResult


def page(result: DemoResult) -> Page:
    study = steps.page(result)
    handset, linear, twin, *blind = result.models
    finding = (
        f"Models enrolled through a simulated carbon handset recognise {handset.accuracy_pct:.1f}% "
        f"of its speech, {linear.real_trained_pct:.1f}% of the speech of a linear model of it, and "
        f"{twin.real_trained_pct:.1f}% of that of its twin."
    )
    for model in blind:
        finding += f" A chain fitted to its calls alone gives {model.real_trained_pct:.1f}%."
    measuring: list[Block] = [
        f"The preset {HANDSET} stands in for a handset on a bench. {verdict(result.measurement)}",
        Chart("tones", tones_figure([result.measurement]), "Output level against input level."),
    ]
    comparing: list[Block] = [
        "The linear model and the twin were fitted to the recorded calibration signals alone, and "
        "never heard a voice. The chain named calls was fitted to half of these voices through the "
        "handset and the other half clean. A faithful model gives the handset's figures in both "
        "columns. Each chain is in the folder of its name, beside this page.",
        _table(result),
    ]
    if result.likeness:
        labels = ["clean", f"preset {result.likeness.matches[1].summary.name}", "calls"]
        comparing += [
            "This is how near `fit calls` came to callers that it had not heard. The calls here "
            "were made by a preset, so the nearest preset may be the handset itself.",
            distance_table(result.likeness, labels, "other callers"),
        ]
    return replace(
        study,
        title="handsetlab on synthetic voices and a simulated handset",
        finding=f"{study.finding} {finding}",
        sections=[
            *study.sections,
            Section("Measuring a handset", measuring),
            Section("The handset beside its fitted models", comparing),
        ],
    )


def _table(result: DemoResult) -> Table:
    return Table(
        "models",
        ["Simulated speech", "Matched %", "Handset-enrolled %", "95% interval"],
        [
            [
                model.name,
                model.accuracy_pct,
                model.real_trained_pct,
                span(model.real_trained_interval_pct),
            ]
            for model in result.models
        ],
        "Matched is with speakers enrolled on the same kind of speech; handset-enrolled is "
        "with speakers enrolled through the handset. Every sentence is tested in turn.",
    )
