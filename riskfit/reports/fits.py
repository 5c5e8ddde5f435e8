"""What every job with draws can show: its parameters, and how well they were sampled."""

from riskfit.charts.figures import fixed, spread
from riskfit.charts.report import Section, table
from riskfit.jobs import Parent
from riskfit.model.layout import POOLED_CLASSES
from riskfit.plots.catalogue import plots_of
from riskfit.posterior.diagnostics import Diagnostics
from riskfit.posterior.summary import ParameterSummary

INTERVALS = (
    "Figures are medians. Each range in brackets is a 95% interval, and holds only as far as the model does."
)


def parameters_section(job: Parent) -> Section:
    listed = job.results.document("summary")["parameters"]
    shown = [ParameterSummary.model_validate(each) for each in listed if each["class"] not in POOLED_CLASSES]
    rows = ([each.name, spread(each), fixed(each.rhat, 3), fixed(each.ess_bulk, 0)] for each in shown)
    columns = ["Parameter", "Estimate", "R-hat", "Effective draws"]
    return Section("Parameters", [table(columns, rows, len(shown)), plots_of(job)["density"].chart(job)])


def sampling_section(job: Parent) -> Section:
    found = Diagnostics.model_validate(job.results.document("diagnostics"))
    text = (
        f"The sampler {'met' if found.targets_met else 'fell short of'} its targets. Of {found.draws:,} "
        f"draws, {found.divergences:,} diverged. The highest R-hat is {fixed(found.max_rhat, 3)}, and the "
        f"lowest effective sample sizes are {fixed(found.min_ess_bulk, 0)} in the bulk and "
        f"{fixed(found.min_ess_tail, 0)} in the tails."
    )
    return Section("Can the sampling be trusted?", [text, plots_of(job)["trace"].chart(job)])
