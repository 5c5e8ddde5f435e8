"""The plots and report of a program's job. They show its variables, whose meaning only its author knows."""

from collections import Counter
from dataclasses import replace
from typing import Any

from riskfit.analyses.stan_programs.declarations import stored_program
from riskfit.analyses.stan_programs.output import Messages
from riskfit.charts import chart as c
from riskfit.charts.figures import spread
from riskfit.charts.intervals import MOST_NAMED, Span, interval_chart
from riskfit.charts.labels import called
from riskfit.charts.loo import loo_sentence, pareto_k_chart
from riskfit.charts.parameters import RANK, TRACE, density_plot, sampling_section
from riskfit.charts.plot import Plot, PlotOptions, attempted
from riskfit.charts.report import INTERVALS, Code, Method, Report, Section, table
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.posterior.export import chosen_parameters
from riskfit.posterior.loo import Loo
from riskfit.posterior.stored import fit_findings
from riskfit.posterior.summary import ParameterSummary
from riskfit.wording import counted, listed

_FEW = 4
_LIMIT = (
    "riskfit checks that the sampling can be trusted. It does not check that this program suits the data, "
    "as it does for its own models, so compare the program's predictions with what was observed."
)


def _main_first(job: Parent) -> list[dict[str, Any]]:
    """The summaries of all that varies, with short variables first."""
    every = job.results.document("summary")["parameters"]
    lengths = Counter(each["class"] for each in every)
    # A sort keeps the program's order among equals.
    ordered = sorted(every, key=lambda each: lengths[each["class"]] > _FEW)
    return [each for each in ordered if each["rhat"] is not None] or ordered


def _of_main_variables(plot: Plot) -> Plot:
    """Left to itself, a plot would leave out a formula's pooled effects, by names such as `u` and `r`."""

    def draw(job: Parent, options: PlotOptions) -> c.Chart:
        every = {each["name"]: each for each in job.results.document("summary")["parameters"]}
        for name in chosen_parameters(options.parameters, list(every)):
            if every[name]["mean"] is None:
                raise InputError("not_finite", f"{name} is not finite in every draw.", "/parameters")
        if options.parameters:
            return plot.draw(job, options)
        chosen = [each for each in _main_first(job) if each["mean"] is not None]
        if not chosen:
            raise InputError("not_finite", "No variable is finite in every draw.")
        if not job.results.document("diagnostics")["converged"]:
            chosen.sort(key=lambda each: -(each["rhat"] or 0))
        drawn = plot.draw(job, PlotOptions(parameters=[each["name"] for each in chosen[: c.USUAL_PANELS]]))
        note = f"These are {c.USUAL_PANELS} of {len(every):,} values; name others in `parameters`."
        return c.prefaced(drawn, note) if len(chosen) > c.USUAL_PANELS else drawn

    return replace(plot, draw=draw)


def _forest(job: Parent, options: PlotOptions) -> c.Chart:
    by_name = {each["name"]: each for each in job.results.document("summary")["parameters"]}
    names = chosen_parameters(options.parameters, list(by_name))
    chosen = [by_name[name] for name in names] or _main_first(job)[: MOST_NAMED // 2]
    spans = [
        Span(called(each.get("label", each["name"]), 200), each["median"], each["lower"], each["upper"])
        for each in chosen
    ]
    notes = ["Medians and 95% intervals."]
    if not names and len(chosen) < len(by_name):
        notes.append(f"These are {len(chosen)} of {len(by_name):,} values; name others in `parameters`.")
    return interval_chart("Parameters", notes, spans, c.number("centre", "Value"))


def _loo(job: Parent) -> Loo | None:
    try:
        return Loo.model_validate(job.results.document("loo"))
    except KeyError:
        return None


_TRACE = _of_main_variables(TRACE)
_DENSITY = _of_main_variables(replace(density_plot(lambda job: {}), about="Each posterior"))
_PARETO_K = Plot(
    "pareto_k", "The rows that sway the fit most", lambda job, _: pareto_k_chart(job.results), applies=_loo
)
PLOTS = (
    _DENSITY,
    Plot("forest", "Parameters with their intervals", _forest, ("parameters",)),
    _TRACE,
    _of_main_variables(RANK),
    _PARETO_K,
)


def spoken(name: str) -> str:
    """Gives a variable's label, or else its name as words, as in "maker slope for Boeing"."""
    variable, _, indices = name.partition("[")
    words = called(variable, 80)
    words = " ".join(words.replace("_", " ").split()) if words == variable else words
    if not (indices := indices.removesuffix("]")):
        return words
    return f"{words} {indices}" if indices.replace(",", "").isdigit() else f"{words} for {indices}"


def program_report(job: Parent) -> Report:
    program, ordered = stored_program(job.results), _main_first(job)
    shown = [ParameterSummary.model_validate(each) for each in ordered[:MOST_NAMED]]
    leading = listed(
        (f"{spoken(each.label or each.name)} is {spread(each)}" for each in shown[:_FEW]), quote=False
    )
    answer = [f"Under this Stan program, {leading}."]
    rows = ([spoken(each.label or each.name), spread(each)] for each in shown)
    evidence = [
        Section("The estimates", [table(["Quantity", "Estimate"], rows, len(ordered))]),
        Method("Parameters", attempted(_DENSITY, job)),
    ]
    if program.parameters:
        evidence.append(sampling_section(job))
    if loo := _loo(job):
        evidence.append(Method("How well does it predict?", [loo_sentence(loo), *attempted(_PARETO_K, job)]))
    messages = Messages.model_validate(job.results.document("messages"))
    if late := [each for each in messages.data if each.in_sampling]:
        lines = table(["Message", "Times"], ([each.text, f"{each.count:,}"] for each in late), len(late))
        evidence.append(Method("What it printed after warm-up", [lines]))
    sizes = f"It takes {counted(len(program.data), 'variable')} as data, and stores {len(program.outputs):,}."
    evidence.append(Method("The program", [sizes, Code(program.code)]))
    return Report("A Stan program", answer, evidence, fit_findings(job.results), [INTERVALS, _LIMIT])
