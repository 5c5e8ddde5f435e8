// One job: its progress while it runs, and then its results under tabs.

import { follow, get, hasEnded, post, remove } from "../api.js";
import {
  actions,
  button,
  empty,
  fill,
  h,
  heading,
  later,
  link,
  navigate,
  navigateAfter,
  problem,
  quiet,
  step,
  tabs,
} from "../dom.js";
import { hasGroups, titleOf } from "../results.js";
import { crossValidation } from "./job-cross-validation.js";
import { downloads } from "./job-downloads.js";
import { effects } from "./job-effects.js";
import { forecast } from "./job-forecast.js";
import { league, map, screening } from "./job-league.js";
import { overview } from "./job-overview.js";
import { plots } from "./job-plots.js";
import { predict } from "./job-predict.js";
import { KINDS } from "./model-kinds.js";

const has = (name) => (job) => name in job.links;
const isOverSpace = ({ kind, model, links }) =>
  "plots" in links && kind !== "study" && (kind === "map" || model.neighbours || model.grid);
const countsEvents = ({ model }) =>
  /poisson|binomial|bernoulli/.test(model.family) && !model.survey && !model.formula.includes("cens(");

// Each tab's text, whether a job has it, and its content. A study borrows those of its recommended model.
const TABS = new Map([
  ["overview", ["Answer", has("self"), overview]],
  ["effects", ["Effects", (job) => has("effects")(job) && job.inputs.length > 0, effects]],
  ["league", ["League table", hasGroups, league]],
  ["worst", ["Worst first", (job) => hasGroups(job) && countsEvents(job), screening]],
  ["map", ["Map", isOverSpace, map]],
  ["forecast", ["Forecast", has("forecasts"), forecast]],
  // The form asks for a type of prediction, which a Stan program does not take.
  ["predict", ["Predict", (job) => has("predictions")(job) && job.kind !== "stan", predict]],
  ["validate", ["Cross-validate", has("cross-validations"), crossValidation]],
  ["plots", ["Plots", has("plots"), plots]],
  ["download", ["Download", has("self"), downloads]],
]);

/** Gives null for what has been deleted, as a finished study's models may be. */
const unlessGone = (path) =>
  get(path).catch((error) => (error.code === "not_found" ? null : Promise.reject(error)));

function progress(job, { signal, show }) {
  const bar = h("progress", { max: 1, "aria-label": "Progress" });
  const stage = h("p", { role: "status" });
  const place = h(
    "div",
    {},
    bar,
    stage,
    actions(button("Cancel", () => post(`${job.links.self}/cancel`), { class: "writes" })),
  );
  function update({ progress }) {
    bar.value = progress.fraction;
    if (stage.textContent !== `Now: ${progress.stage}`) fill(stage, `Now: ${progress.stage}`);
  }
  const failed = (error) => fill(place, problem(error, actions(button("Try again", show))));
  follow(job, update, signal).then(
    () => show(),
    (error) => signal.aborted || failed(error),
  );
  return place;
}

async function results(job, context, tab) {
  const study = job.links.study && (await get(job.links.study));
  const recommended = study && (await unlessGone(`/v1/jobs/${study.recommended}`));
  const sourceOf = (key) => [job, recommended].find((each) => each && TABS.get(key)?.[1](each));
  const href = (key) => `/jobs/${job.id}${key === "overview" ? "" : `/${key}`}`;
  return [
    job.error && [h("h2", {}, "It failed"), problem(job.error)],
    job.status === "cancelled" && empty("It was cancelled."),
    tabs(
      "Results",
      [...TABS].filter(([key]) => sourceOf(key)).map(([key, [text]]) => [key, text, href(key)]),
      tab,
    ),
    sourceOf(tab)
      ? later(() => TABS.get(tab)[2](sourceOf(tab), { ...context, recommended }))
      : empty("This job has no such page."),
  ];
}

export async function job(context, id, tab = "overview") {
  const record = await get(`/v1/jobs/${id}`, {}, context.signal);
  // Advice knows only the job's address, and so leads to its dataset's screens by way of that.
  if (["filter", "column", "count", "rates", "model"].includes(tab)) {
    const query = tab === "model" ? location.search || `?job=${record.id}` : "";
    if (!context.signal.aborted) navigate(`/datasets/${record.dataset}/${tab}${query}`, { replaces: true });
    return [heading(titleOf(record))];
  }
  async function discard() {
    if (!confirm(record.kind === "study" ? "Delete this study? Its models stay." : "Delete this job?"))
      return;
    await navigateAfter(() => remove(record.links.self).then(() => "/jobs"));
  }
  const data = record.dataset && (await unlessGone(`/v1/datasets/${record.dataset}`));
  const datasetName = data?.name ?? record.dataset;
  const facts = [
    data && link(`/datasets/${record.dataset}`, datasetName),
    record.status !== "succeeded" && record.status,
    record.study && link(`/jobs/${record.study}`, "Its study"),
  ].filter(Boolean);
  return [
    heading(titleOf(record)),
    quiet(facts.map((fact, at) => [at > 0 && " · ", fact])),
    actions(
      record.links.report &&
        h(
          "a",
          { class: "button primary", href: `/jobs/${record.id}/report`, "data-leaves": true },
          "Open the report",
        ),
      KINDS.has(record.kind) &&
        step(`/datasets/${record.dataset}/model?job=${record.id}`, "Change this model", "writes"),
    ),
    hasEnded(record) ? await results(record, { ...context, datasetName }, tab) : progress(record, context),
    tab === "download" && actions(button("Delete the job", discard, { class: "writes" })),
  ];
}
