"""Plots of a classifier's scores on held-out rows, and of an active-learning replay."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from riskfit.analyses.classifiers.classifier import has_classifier
from riskfit.analyses.classifiers.evaluation import Evaluation
from riskfit.analyses.classifiers.learning_curve import LearningCurve
from riskfit.charts import chart as c
from riskfit.charts.intervals import MOST_NAMED, Span, highest_first, interval_chart
from riskfit.charts.labels import called
from riskfit.charts.plot import Plot, PlotOptions
from riskfit.jobs import Parent

_SQUARE = {"width": 340, "height": 320}


def confusion(found: Evaluation, target: str) -> c.Chart:
    names = c.distinct_names(found.confusion.labels, 24)
    data = [
        {"actual": actual, "predicted": predicted, "rows": count, "share": count / max(sum(counts), 1)}
        for actual, counts in zip(names, found.confusion.matrix, strict=True)
        for predicted, count in zip(names, counts, strict=True)
    ]
    cell = max(min(360 // len(names), 80), 26)
    x = c.named("predicted", f"Predicted {target}", labelAngle=0 if len(names) <= 4 else -45, labelLimit=120)
    y = c.named("actual", f"Actual {target}")
    shade = {"field": "share", "type": "quantitative", "scale": {"scheme": "blues", "domain": [0, 1]}}
    shade |= {"title": "Share of its actual class", "legend": {"format": ".0%"}}
    ink = {"condition": {"test": "datum.share > 0.55", "value": "white"}, "value": "black"}
    body = c.view(
        c.layer("rect", {"stroke": "white"}, x=x, y=y, fill=shade),
        c.layer("text", {"fontSize": 13 if cell > 40 else 10}, x=x, y=y, text=c.same("rows"), color=ink),
        width=cell * len(names),
        height=cell * len(names),
    )
    return c.chart(
        "Actual and predicted classes",
        ["Rows that it never saw. Those on the diagonal were labelled rightly."],
        c.rows(data) | body,
    )


def _by_class(
    found: Evaluation, curves: Mapping[str, Sequence[Any]], figure: str | None
) -> tuple[c.Part, c.Part, list[str]]:
    """The data and the colour of a line for each of the commonest classes. `curves` hold x and y."""
    shown = sorted(found.classes, key=lambda each: -each.support)[: len(c.PALETTE) - 1]
    shown = [each for each in shown if each.label in curves]
    names = c.distinct_names(
        [c.short(each.label, 24) + (f" ({getattr(each, figure):.2f})" if figure else "") for each in shown]
    )
    data = [
        {"class": name, "step": step, "x": x, "y": y}
        for each, name in zip(shown, names, strict=True)
        for step, (x, y) in enumerate(zip(*curves[each.label], strict=True))
    ]
    notes = [f"These are the {len(shown)} commonest classes."] if len(shown) < len(found.classes) else []
    return c.rows(data), c.colour_by("class", c.cycled(names)), notes


def _square(data: c.Part, colour: c.Part, titles: tuple[str, str], style: Mapping[str, Any]) -> c.Part:
    x, y = (c.number(field, title, True, 5, domain=[0, 1]) for field, title in zip("xy", titles, strict=True))
    return data | c.layer("line", style, x=x, y=y, color=colour, order=c.same("step"))


def roc(found: Evaluation, target: str) -> c.Chart:
    curves = {each.label: (each.false_positive_rate, each.true_positive_rate) for each in found.curves.roc}
    data, colour, notes = _by_class(found, curves, "roc_auc")
    lines = _square(data, colour, ("Other rows wrongly flagged", "Rows of the class found"), {})
    reading = "Each class against the rest, with the area under its curve. Guessing follows the dashed line."
    return c.chart(f"ROC curves for {target}", [reading, *notes], c.view(lines, c.diagonal(), **_SQUARE))


def precision_recall(found: Evaluation, target: str) -> c.Chart:
    curves = {each.label: (each.recall, each.precision) for each in found.curves.precision_recall}
    data, colour, notes = _by_class(found, curves, "average_precision")
    lines = _square(
        data, colour, ("Recall: rows of the class found", "Precision: flagged rows that are right"), {}
    )
    reading = (
        "Each class against the rest, with its average precision. Guessing gives the class's share of rows."
    )
    return c.chart(f"Precision and recall for {target}", [reading, *notes], c.view(lines, **_SQUARE))


def calibration(found: Evaluation, target: str) -> c.Chart:
    curves = {
        curve.label: ([each.predicted for each in curve.bins], [each.observed for each in curve.bins])
        for curve in found.curves.calibration
    }
    data, colour, notes = _by_class(found, curves, None)
    lines = _square(data, colour, ("Predicted probability", "Share that were of the class"), {"point": True})
    reading = "Held-out rows, pooled by their predicted probability. Sound ones follow the dashed line."
    return c.chart(f"Calibration for {target}", [reading, *notes], c.view(lines, c.diagonal(), **_SQUARE))


def importance(found: Evaluation, target: str) -> c.Chart:
    spans = highest_first(
        [
            Span(called(each.feature, 56), each.importance, each.lower, each.upper)
            for each in found.importances
        ]
    )
    notes = [
        "How much worse unseen rows are predicted when a feature is shuffled. It is no measure of cause."
    ]
    if len(spans) > MOST_NAMED:
        notes.append(f"These are the highest {MOST_NAMED} of {len(spans):,}.")
    axis = c.number("centre", "Rise in error, with 95% interval")
    return interval_chart(f"What predicts {target}", notes, spans[:MOST_NAMED], axis, 0)


def _by_epoch(title: str, notes: list[str], y: c.Part, best: int, *curves: list[float]) -> c.Chart:
    colours, x = {"Training": c.BLUE, "Validation": c.ORANGE}, c.number("x", "Epoch", nice=False)
    lines = [
        c.columns(x=list(range(1, len(values) + 1)), y=values)
        | c.layer("line", x=x, y=y, color=c.colour_of(name))
        for name, values in zip(colours, curves, strict=True)
    ]
    reading = "Averaged over the folds of the training rows. The dashed line is the epoch that was kept."
    return c.chart(title, [reading, *notes], c.view(c.legend(colours), *lines, c.guide("x", best)))


def loss(found: Evaluation, target: str) -> c.Chart:
    epochs = found.curves.loss
    assert epochs is not None
    title, y = f"The network's loss for {target}", c.number("y", "Log loss")
    return _by_epoch(title, [], y, epochs.best_epoch, epochs.training, epochs.validation)


def accuracy(found: Evaluation, target: str) -> c.Chart:
    epochs = found.curves.loss
    assert epochs is not None
    title, y = f"The network's accuracy for {target}", c.number("y", "Most probable class is right", True)
    notes = [
        f"Always saying '{c.short(found.baseline.label)}' gets {found.baseline.accuracy:.0%} of the "
        "held-out rows right."
    ]
    return _by_epoch(title, notes, y, epochs.best_epoch, epochs.training_accuracy, epochs.validation_accuracy)


def _learning_curve(job: Parent, options: PlotOptions) -> c.Chart:
    found = LearningCurve.model_validate(job.results.document("learning_curve"))
    colours = {f"Chosen by {found.strategy.replace('_', ' ')}": c.BLUE, "Chosen at random": c.ORANGE}
    data = [
        {"x": point.labels, "way": way, **scores.macro_f1.model_dump()}
        for point in found.data
        for way, scores in zip(colours, (point.active, point.random), strict=True)
    ]
    shared = {
        "x": c.number("x", "Rows labelled", nice=False, padding=6),
        "color": c.colour_by("way", colours),
    }
    y = c.number("mean", "Score on unseen rows (1 is perfect)")
    body = c.view(
        c.layer("area", {"opacity": 0.2}, y=y | {"field": "lower"}, y2={"field": "upper"}, **shared),
        c.layer("line", {"point": True}, y=y, **shared),
        c.guide("y", found.all_labels.macro_f1.mean),
    )
    notes = [
        f"Means of {found.repeats} repeats, with 95% intervals. The dashed line is with every row labelled."
    ]
    return c.chart("Learning curves", notes, c.rows(data) | body)


def _plot(
    name: str, about: str, draw: Callable[[Evaluation, str], c.Chart], epochs: str | None = None
) -> Plot:
    """Declares a plot of the evaluation. `epochs` names the network's curve that it needs, if any."""

    def drawn(job: Parent, options: PlotOptions) -> c.Chart:
        return draw(
            Evaluation.model_validate(job.results.document("evaluation")), called(job.model["target"])
        )

    def applies(job: Parent) -> object:
        if not has_classifier(job.results):
            return False
        return epochs is None or (job.results.document("evaluation")["curves"]["loss"] or {}).get(epochs)

    return Plot(name, about, drawn, applies=applies)


PLOTS = (
    _plot("confusion", "Actual against predicted classes", confusion),
    _plot("roc", "Rows found against false alarms", roc),
    _plot("precision_recall", "Precision against recall", precision_recall),
    _plot("calibration", "Predicted probabilities against what happened", calibration),
    _plot("importance", "The features that predictions rest on", importance),
    _plot("loss", "The network's loss by epoch", loss, "training"),
    _plot("accuracy", "The network's accuracy by epoch", accuracy, "training_accuracy"),
)
LEARNING_CURVE = Plot("learning_curve", "Scores by the number of labels", _learning_curve)
