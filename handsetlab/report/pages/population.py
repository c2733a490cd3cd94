"""The page of `study population`."""

from handsetlab.report.figures import drawing
from handsetlab.report.page import Chart, Page, Section, Table
from handsetlab.report.study import chain_name, corpus_name, study_page
from handsetlab.study.population import SETS_PER_SIZE, PopulationResult


def page(result: PopulationResult) -> Page:
    sizes = result.curves[0].sizes
    ends = "; ".join(
        f"on {curve.name} speech, from {curve.accuracy_pct[0]:.1f}% "
        f"to {curve.accuracy_pct[-1]:.1f}%"
        for curve in result.curves
    )
    table = Table(
        "population",
        ["Speakers", *(f"{curve.name} %" for curve in result.curves)],
        list(zip(sizes, *(curve.accuracy_pct for curve in result.curves), strict=True)),
        "The 1995 paper found 99.5% on TIMIT and 60.7% on NTIMIT, among 630 speakers.",
    )
    chain = chain_name(result)
    return study_page(
        result,
        f"Accuracy against the number of speakers on {corpus_name(result)}",
        f"As the population grows from {sizes[0]} speakers to {sizes[-1]}, accuracy goes: {ends}.",
        [Section("Accuracy", [_chart(result), table])],
        f"The simulated speech was made by {chain}.",
    )


def _chart(result: PopulationResult) -> Chart:
    with drawing() as figure:
        axes = figure.subplots()
        for curve in result.curves:
            spread = list(zip(curve.accuracy_pct, curve.sd_pct, strict=True))
            axes.plot(curve.sizes, curve.accuracy_pct, "o-", label=curve.name, clip_on=False)
            lows, highs = (
                [mean - sd for mean, sd in spread],
                [min(100, mean + sd) for mean, sd in spread],
            )
            axes.fill_between(curve.sizes, lows, highs, alpha=0.15, linewidth=0)
        axes.set(xlabel="Speakers", ylabel="Identification accuracy, %", xlim=0, ylim=(None, 100.5))
        axes.legend(loc="lower left")
    caption = (
        f"Each point is the mean over {SETS_PER_SIZE} random sets of speakers, and the band is one "
        "standard deviation among those sets."
    )
    return Chart("population", figure, caption)
