// A job's answer: the sentences that open its report, a plot, its findings, and last the working.

import { get } from "../api.js";
import { details, empty, h, later, lead, link, quiet, table } from "../dom.js";
import { comparisonTable, count, estimate, figure, findings, plot, supportOf } from "../results.js";

function caveats(job, found) {
  const shown = findings(found, job);
  return [
    h("h2", {}, "Before you rely on it"),
    shown.length ? shown : quiet("The automatic checks found nothing amiss."),
  ];
}

// The plots that best show each question's answer. Otherwise a job's first is shown.
const PLOTS = new Map([
  ["matters", ["effects"]],
  ["who", ["map", "league"]],
  ["better", ["ribbons"]],
  ["next", ["forecast", "alarms"]],
  ["measure", ["impact"]],
]);

async function mainPlots(job, question) {
  const { data } = await get(job.links.plots);
  const wanted = data.filter(({ name }) => PLOTS.get(question)?.includes(name));
  return (wanted.length ? wanted : data.slice(0, 1)).map(({ path }) => plot(path));
}

async function parameters(summary, { model }) {
  const shown = summary.parameters.filter((each) => !["r", "s", "u"].includes(each.class));
  const row = (each) => [each.name, estimate(each), each.rhat?.toFixed(3), figure(Math.round(each.ess_bulk))];
  const scale = (await supportOf(model)) === "positive" ? "log" : model.link;
  return [
    h(
      "p",
      {},
      h("code", {}, model.formula),
      `, with the family ${model.family}`,
      model.prior_only ? ", from its priors alone." : `, fitted to ${count(summary.rows_used)} rows.`,
    ),
    scale !== "identity" &&
      quiet(`Coefficients are on the ${scale} scale. “Effects” gives the outcome's units.`),
    table("Parameters", ["Parameter", "Median and 95% interval", "R-hat", "Effective draws"], shown.map(row)),
  ];
}

function choice({ verdict, models, comparison, recommended }, job) {
  return [
    h("p", {}, verdict),
    comparisonTable(comparison, new Map(models.map((each) => [each.job, each.label]))),
    h(
      "p",
      {},
      link(`/jobs/${recommended}`, "The recommended model"),
      " · ",
      link(`/jobs?study=${job.id}`, "All the study's jobs"),
    ),
  ];
}

function scores(found) {
  const fixed = (value) => value?.toFixed(2) ?? "–";
  function row([key, text]) {
    const { lower, upper } = found.intervals[key] ?? {};
    return [text, `${fixed(found[key])} (${fixed(lower)} to ${fixed(upper)})`, fixed(found.baseline[key])];
  }
  const rows = Object.entries({ accuracy: "Accuracy", macro_f1: "Macro F1", roc_auc: "ROC AUC" }).map(row);
  return [
    h("p", {}, `Scored on ${count(found.split.test_rows)} rows that played no part in training.`),
    table("Scores", ["Score", "Classifier, with its 95% interval", "Always the commonest class"], rows),
  ];
}

const rivals = (job) =>
  quiet(
    "To score another model in the same way, open ",
    link(`/jobs/${job.parent}/validate`, "Cross-validate"),
    " and tick it.",
  );

// The kinds that show their working, with the link to it. The report has every kind's.
const WORKINGS = {
  study: ["study", choice],
  classifier: ["evaluation", scores],
  regression: ["summary", parameters],
};

export async function overview(job, { recommended }) {
  const { links } = job;
  if (job.status !== "succeeded")
    return links.diagnostics
      ? caveats(job, (await get(links.diagnostics)).findings)
      : empty("There are no results.");
  if (!links.report) return empty("This job's result is under “Download”.");
  const { sentences, findings } = await get(`${links.self}/answer`);
  const [result, working] = WORKINGS[job.kind] ?? [];
  const pictures = links.plots && later(() => mainPlots(recommended ?? job, job.metadata.question));
  // A long list of places would bury the map and the warnings.
  const isRoll = (sentence) =>
    sentence.length > 1500 && sentence !== sentences[0] && sentence === sentences.at(-1);
  const doubts = caveats(job, findings);
  return [
    sentences.filter((each) => !isRoll(each)).map((each) => lead(each)),
    sentences.filter(isRoll).map((each) => details("The full list", h("p", {}, each))),
    sentences.some((each) => /\(\S+ to \S+\)/.test(each)) &&
      quiet(
        `A range is a ${figure(100 * (job.model.level ?? 0.95))}% interval: the true figure very probably lies within it.`,
      ),
    links.folds && rivals(job),
    // A tall plot would push a warning out of sight.
    findings.some((each) => each.severity !== "info") ? [doubts, pictures] : [pictures, doubts],
    working &&
      details(
        "How it was worked out",
        later(async () => working(await get(links[result]), job)),
      ),
  ];
}
