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
  navigateAfter,
  problem,
  quiet,
  tabs,
} from "../dom.js";
import { titleOf } from "../results.js";
import { downloads } from "./job-downloads.js";
import { overview } from "./job-overview.js";
import { plots } from "./job-plots.js";
import { predict } from "./job-predict.js";

// Each tab's text, the link that a job needs to have it, and its content.
const TABS = new Map([
  ["overview", ["Overview", "self", overview]],
  ["plots", ["Plots", "plots", plots]],
  ["predict", ["Predict", "predictions", predict]],
  ["download", ["Download", "self", downloads]],
]);

function progress(job, { signal, show }) {
  const bar = h("progress", { max: 1, "aria-label": "Progress" });
  const stage = h("p", { role: "status" });
  const place = h("div", {}, bar, stage, actions(button("Cancel", () => post(`${job.links.self}/cancel`))));
  function update({ progress }) {
    bar.value = progress.fraction;
    if (stage.textContent !== `Now: ${progress.stage}`) fill(stage, `Now: ${progress.stage}`);
  }
  const failed = (error) => fill(place, problem(error.message, actions(button("Try again", show))));
  follow(job, update, signal).then(
    () => show(),
    (error) => signal.aborted || failed(error),
  );
  return place;
}

function results(job, context, tab) {
  // The form asks for a type of prediction, which a Stan program does not take.
  const suits = (key) => key !== "predict" || job.kind !== "stan";
  const offered = [...TABS].filter(([key, [, needs]]) => needs in job.links && suits(key));
  const href = (key) => `/jobs/${job.id}${key === "overview" ? "" : `/${key}`}`;
  const content = offered.find(([key]) => key === tab)?.[1][2] ?? (() => empty("This job has no such page."));
  return [
    job.error && problem(`It failed. ${job.error.detail}`),
    job.status === "cancelled" && empty("It was cancelled."),
    tabs(
      "Results",
      offered.map(([key, [text]]) => [key, text, href(key)]),
      tab,
    ),
    later(() => content(job, context)),
  ];
}

export async function job(context, id, tab = "overview") {
  const record = await get(`/v1/jobs/${id}`, {}, context.signal);
  async function discard() {
    if (!confirm(record.kind === "study" ? "Delete this study? Its models stay." : "Delete this job?"))
      return;
    await navigateAfter(() => remove(record.links.self).then(() => "/jobs"));
  }
  return [
    heading(titleOf(record)),
    quiet(
      [record.kind !== "study" && record.model.family, record.status, record.id].filter(Boolean).join(" · "),
      record.dataset && [" · ", link(`/datasets/${record.dataset}`, "Its data")],
      record.study && [" · ", link(`/jobs/${record.study}`, "Its study")],
    ),
    hasEnded(record)
      ? [results(record, context, tab), tab === "download" && actions(button("Delete the job", discard))]
      : progress(record, context),
  ];
}
