"""The data's own figures beside the model's, for a model that does not reproduce them."""

from collections.abc import Iterator, Sequence

from riskfit.analyses.regression.effects.averages import Average
from riskfit.charts.chart import short
from riskfit.charts.figures import beside, spread
from riskfit.charts.report import Section, table
from riskfit.model.design import Design
from riskfit.plots.wording import band_name, outcome_name, subgroup_name
from riskfit.posterior.estimates import Estimate
from riskfit.wording import listed

_MOST_COLUMNS = 3
_MOST_BANDS = 6


def _observed(average: Average) -> str:
    own = average.observed
    figures = Estimate(mean=own.value, sd=None, median=own.value, lower=own.lower, upper=own.upper)
    return spread(figures, average.outcome.is_risk)


def _misfit(average: Average) -> float:
    """Returns how far the model is from the data's own figure, in widths of that figure's interval."""
    own = average.observed
    width = (own.upper or 0) - (own.lower or 0)
    return abs((average.modelled.median or 0) - own.value) / width if width else 0


def _columns_by_misfit(found: Sequence[Average]) -> list[list[Average]]:
    """Groups the averages by column, starting with the column where the model is furthest off."""
    columns: dict[str, list[Average]] = {}
    for each in found:
        if each.column is not None:
            columns.setdefault(each.column, []).append(each)
    return sorted(columns.values(), key=lambda bands: -max(map(_misfit, bands)))


def own_figures(found: Sequence[Average], design: Design) -> Iterator[str]:
    """Warns against the model, and gives the data's own figures for the columns where it is furthest off."""
    yield (
        "This model does not reproduce the data's own figures. Rely on those, which are not adjusted for "
        "anything, and treat what the model says with doubt."
    )
    for bands in _columns_by_misfit(found)[:_MOST_COLUMNS]:
        is_risk = bands[0].outcome.is_risk
        if len(bands) > _MOST_BANDS:
            bands = sorted(bands, key=_misfit, reverse=True)
        own = (f"{_observed(each)} for {band_name(each.band)}" for each in bands)
        modelled = (beside(each.modelled.median, each.modelled, is_risk) for each in bands)
        yield (
            f"By {short(bands[0].column or '')}, the data's own {outcome_name(bands[0].outcome, design)} is "
            f"{listed(own, _MOST_BANDS, quote=False)}. "
            f"The model gives {listed(modelled, _MOST_BANDS, quote=False)}."
        )


def averages_section(found: Sequence[Average], design: Design) -> Section:
    rows = (
        [
            "All rows" if each.column is None else subgroup_name({each.column: each.band}),
            f"{each.observations:,}",
            _observed(each),
            spread(each.modelled, each.outcome.is_risk),
            "Yes" if each.is_reproduced else "No",
        ]
        for bands in [found[:1], *_columns_by_misfit(found)]
        for each in bands
    )
    text = (
        f"The table gives the {outcome_name(found[0].outcome, design)}. The data's intervals allow for how "
        "much the rows scatter, and take the rows to be independent."
    )
    columns = ["Rows", "Observations", "The data", "The model", "Reproduced"]
    return Section("The data's own figures", [text, table(columns, rows, len(found))])
