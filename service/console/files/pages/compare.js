import { follow, get } from "../api.js";
import { actions, details, empty, heading, lead, link, quiet, step } from "../dom.js";
import { comparisonTable, findings, plot, titleWithFamily, when } from "../results.js";

/** Jobs whose titles are the same are told apart by when they were started. */
function distinctNames(jobs) {
  const titles = jobs.map(titleWithFamily);
  const isShared = (title) => titles.indexOf(title) !== titles.lastIndexOf(title);
  const name = (title, job) => (isShared(title) ? `${title} (${when(job.created_at)})` : title);
  return new Map(jobs.map((job, at) => [job.id, name(titles[at], job)]));
}

export async function compare({ query, signal }) {
  const jobs = query.getAll("jobs");
  if (!jobs.length)
    return [
      heading("Comparison"),
      empty("Tick two or more models in ", link("/jobs", "the list of jobs"), "."),
    ];
  const ended = async (id) => follow(await get(`/v1/jobs/${id}`), () => {}, signal);
  const records = await Promise.all(jobs.map(ended));
  const comparison = await get("/v1/comparisons", { jobs });
  const names = distinctNames(records);
  const verdict = comparison.verdict
    .replace(/job_[0-9a-f]+/g, (id) => `“${names.get(id)}”`)
    .replace(/Cross-validation of each job with `time`/, "“Cross-validate”, on a later time,")
    .replace(/Cross-validation with `folds.*? of each job/, "“Cross-validate”");
  const { findings: found } = comparison;
  return [
    heading("Comparison"),
    lead(verdict),
    verdict.includes("“Cross-validate”") && actions(step(`/jobs/${jobs[0]}/validate`, "Cross-validate")),
    verdict.includes("log loss") &&
      quiet("Log loss says how far off the probabilities were, so lower is better."),
    found && findings(found, records[0]),
    plot("/v1/comparisons/plot", { jobs }),
    comparisonTable(comparison, names),
    records.every((job) => job.kind === "regression") &&
      details("Coefficients side by side", plot("/v1/comparisons/parameters/plot", { jobs })),
  ];
}
