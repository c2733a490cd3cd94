"""The page of `demo`: the loss study, and then the loop from handset to twin."""

from dataclasses import replace

from handsetlab.report.measurement_figures import tones_figure
from handsetlab.report.page import Block, Chart, Page, Section, Table
from handsetlab.report.pages import steps
from handsetlab.report.pages.measure import verdict
from handsetlab.report.study import span
from handsetlab.study.demo import HANDSET, DemoResult


def page(result: DemoResult) -> Page:
    study = steps.page(result)
    handset, linear, twin = result.models
    finding = (
        f"Models trained through a simulated carbon handset recognise {handset.accuracy_pct:.1f}% "
        f"of its speech, {linear.real_trained_pct:.1f}% of the speech of a linear model of it, and "
        f"{twin.real_trained_pct:.1f}% of that of its twin."
    )
    measuring: list[Block] = [
        f"The preset {HANDSET} stands in for a handset on a bench. {verdict(result.measurement)}",
        Chart("tones", tones_figure([result.measurement]), "Output level against input level."),
    ]
    comparing: list[Block] = [
        "Both models were fitted to the recorded calibration signals alone, and never heard a "
        "voice. A faithful one gives the handset's figures in both columns. Their chains are "
        "linear/chain.toml and twin/chain.toml, beside this page.",
        _table(result),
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
        ["Simulated speech", "Matched %", "Handset-trained %", "95% interval"],
        [
            [
                each.name,
                each.accuracy_pct,
                each.real_trained_pct,
                span(each.real_trained_interval_pct),
            ]
            for each in result.models
        ],
        "Matched is with speaker models trained on the same kind of speech; handset-trained is "
        "with those trained through the handset. Every sentence is tested in turn.",
    )
