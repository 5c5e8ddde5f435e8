// The answer of each kind of job, with its findings.

import { download, get, linkTo } from "../api.js";
import { actions, button, empty, h, later, link, quiet, table } from "../dom.js";
import { comparisonTable, count, estimate, figure, findings, plot, supportOf } from "../results.js";

const lead = (...children) => h("p", { class: "lead" }, children);

function caveats(job, found) {
  return [
    h("h2", {}, "Findings"),
    found.length ? findings(found, job.dataset) : empty("The automatic checks found nothing amiss."),
  ];
}

const firstPlot = (job) => later(async () => plot((await get(job.links.plots)).data[0].path));

async function regression(job) {
  const [summary, support] = await Promise.all([get(job.links.summary), supportOf(job.model)]);
  const shown = summary.parameters.filter((each) => !["r", "s", "u"].includes(each.class));
  const rows = shown.map((each) => [
    each.name,
    estimate(each),
    each.rhat?.toFixed(3),
    figure(Math.round(each.ess_bulk)),
  ]);
  const { formula, prior_only } = job.model;
  const scale = support === "positive" ? "log" : job.model.link;
  return [
    h(
      "p",
      {},
      h("code", {}, formula),
      prior_only ? ", from its priors alone." : `, fitted to ${count(summary.rows_used)} rows.`,
    ),
    caveats(job, summary.findings),
    firstPlot(job),
    h("h2", {}, "Parameters"),
    scale !== "identity" &&
      quiet(`Coefficients are on the ${scale} scale. The report gives effects in the outcome's units.`),
    table("Parameters", ["Parameter", "Median and 95% interval", "R-hat", "Effective draws"], rows),
  ];
}

async function study(job) {
  const found = await get(job.links.study);
  const names = new Map(found.models.map((each) => [each.job, each.label]));
  const effects = (found.effects ?? []).map((each) => [
    `${each.variable}, from ${figure(each.from)} to ${figure(each.to)}`,
    estimate(each.difference),
    each.ratio ? estimate(each.ratio) : "–",
  ]);
  return [
    lead(found.verdict),
    effects.length > 0 && table("Effects", ["Change", "Difference in the outcome", "Ratio"], effects),
    h(
      "p",
      {},
      link(`/jobs/${found.recommended}`, "Open the recommended model"),
      " to see its effects and to predict.",
    ),
    firstPlot(job),
    comparisonTable(found.comparison, names),
    quiet(link(`/jobs?study=${job.id}`, "All the study's jobs")),
    caveats(job, found.findings),
  ];
}

/** The estimates of whichever explanation the verdict names. */
function changes({ data, trend, rate, explanation }) {
  const name = explanation === "wandering" ? "average rate" : "rate";
  if (rate) return h("p", {}, `The ${name} is ${estimate(rate)}, as a median and 95% interval.`);
  const row = (time, { before, after, ratio }) => [time, ...[before, after, ratio].map(estimate)];
  const rows = trend
    ? [row("From the first period to the last", trend)]
    : data.map((each) => row(`After ${each.mode} (${each.lower} to ${each.upper})`, each));
  return [
    table("Changes", ["When", "Rate before", "Rate after", "After over before"], rows),
    quiet("Brackets hold 95% intervals."),
  ];
}

const withVerdict = (result, estimates) => async (job) => {
  const found = await get(job.links[result]);
  return [
    found.verdict && lead(found.verdict),
    estimates?.(found),
    firstPlot(job),
    caveats(job, found.findings),
  ];
};

async function timeSeries(job) {
  const [alarms, impact] = await Promise.all([
    get(job.links.alarms),
    job.model.intervention != null && get(job.links.impact),
  ]);
  const plots = (await get(job.links.plots)).data.filter(({ name }) =>
    ["impact", "forecast", "alarms"].includes(name),
  );
  return [
    impact && lead(impact.verdict),
    lead(alarms.verdict),
    plots.map(({ path }) => plot(path)),
    caveats(job, (impact || alarms).findings),
  ];
}

async function classifier(job) {
  const found = await get(job.links.evaluation);
  const scores = [
    ["Accuracy", "accuracy"],
    ["Macro F1", "macro_f1"],
    ["ROC AUC", "roc_auc"],
  ];
  const fixed = (value) => value?.toFixed(2) ?? "–";
  const rows = scores.map(([text, key]) => {
    const { lower, upper } = found.intervals[key] ?? {};
    return [text, `${fixed(found[key])} (${fixed(lower)} to ${fixed(upper)})`, fixed(found.baseline[key])];
  });
  return [
    lead(`Scored on ${count(found.split.test_rows)} rows that played no part in training.`),
    table("Scores", ["Score", "Classifier, with its 95% interval", "Always the commonest class"], rows),
    firstPlot(job),
    caveats(job, found.findings),
  ];
}

// A job is shown by the first of these results that it has.
const VIEWS = [
  ["checks", regression],
  ["study", study],
  ["changes", withVerdict("changes", changes)],
  ["alarms", timeSeries],
  ["impact", withVerdict("impact")],
  ["learning-curve", withVerdict("learning-curve")],
  ["evaluation", classifier],
];

export async function overview(job) {
  if (job.status !== "succeeded") {
    return job.links.diagnostics
      ? caveats(job, (await get(job.links.diagnostics)).findings)
      : empty("There are no results.");
  }
  async function open() {
    try {
      location.assign(await linkTo(job, job.links.report));
    } catch (error) {
      // A read-only key can read the report, but cannot make a token.
      if (error.code !== "read_only") throw error;
      await download(job.links.report, {}, `${job.id}-report.html`);
    }
  }
  const view = VIEWS.find(([result]) => result in job.links)?.[1];
  const content = view ?? (() => empty("This job's results are in its report."));
  return [actions(button("Open the report", open, { class: "primary" })), await content(job)];
}
