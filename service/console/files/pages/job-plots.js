import { download, get, withQuery } from "../api.js";
import { actions, button, h, navigate, tabs } from "../dom.js";
import { field, form } from "../forms.js";
import { fileName, plot, titleOf } from "../results.js";

const OPTIONS = new Map([
  ["parameters", ["Parameters", "Names or stems, such as b_Intercept, r_site."]],
  ["variable", ["Variable", "A predictor of numbers or dates."]],
  ["group", ["Group", "By default the model's first."]],
  ["levels", ["Levels", "One on each line."]],
]);
// A plot that is not listed goes by its own name.
const TITLES = new Map(
  Object.entries({
    ribbons: "Fitted curves",
    forest: "Coefficients",
    league: "Ranking",
    shrinkage: "Raw and adjusted",
    funnel: "Limits of chance",
    checks: "Real and simulated",
    statistics: "Averages and extremes",
    calibration: "Predicted and seen",
    loo_pit: "Width of the ranges",
    cure: "Drift of the errors",
    pareto_k: "Rows that sway it",
    sensitivity: "Weight of the assumptions",
    density: "Before and after the data",
    trace: "Course of the run",
    rank: "Agreement of the runs",
    comparison: "Models compared",
    confusion: "Right and wrong labels",
    roc: "Hits and false alarms",
    precision_recall: "Cases found and labels right",
    importance: "What it relies on",
    loss: "Error in training",
    accuracy: "Accuracy in training",
  }),
);
const plotTitle = (name) => TITLES.get(name) ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
const FILES = [
  ["SVG", "svg", "svg"],
  ["PNG", "png", "png"],
  ["Vega-Lite", "vega-lite", "json"],
];

function chooser(names, query, show) {
  const controls = names.map((name) => {
    const control = name === "levels" ? h("textarea", { rows: 2 }) : h("input");
    return [name, Object.assign(control, { value: query[name].join("\n") })];
  });
  const fields = controls.map(([name, control]) =>
    field(OPTIONS.get(name)[0], control, OPTIONS.get(name)[1]),
  );
  const draw = () =>
    show(Object.fromEntries(controls.map(([name, control]) => [name, control.value.split("\n")])));
  return form("Draw", draw, h("div", { class: "fields" }, fields));
}

export async function plots(job, context) {
  // A study's own plots are of its choice, and those of its answer are the recommended model's.
  const lists = await Promise.all([context.recommended, job].map((each) => each && get(each.links.plots)));
  const data = [
    ...new Map(lists.flatMap((each) => each?.data ?? []).map((each) => [each.name, each])).values(),
  ];
  const chosen = data.find((each) => each.name === context.query.get("plot")) ?? data[0];
  // A map's own options are on the screen “Map”.
  const options = chosen.options.filter((name) => OPTIONS.has(name));
  const query = Object.fromEntries(options.map((name) => [name, context.query.getAll(name)]));
  const href = (name, values) => withQuery(`/jobs/${job.id}/plots`, { plot: name, ...values });
  const save = ([text, format, ending]) =>
    button(`Save ${text}`, () =>
      download(
        chosen.path,
        { ...query, format },
        fileName([context.datasetName, titleOf(job), chosen.name], ending),
      ),
    );
  return [
    tabs(
      "Plots",
      data.map(({ name }) => [name, plotTitle(name), href(name)]),
      chosen.name,
    ),
    h("h2", {}, chosen.about),
    plot(chosen.path, query),
    actions(FILES.map(save)),
    options.length > 0 && chooser(options, query, (values) => navigate(href(chosen.name, values))),
  ];
}
