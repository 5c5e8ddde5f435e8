import { follow, get } from "../api.js";
import { details, empty, heading, lead, link } from "../dom.js";
import { comparisonTable, plot, titleWithFamily } from "../results.js";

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
  const names = new Map(records.map((job) => [job.id, titleWithFamily(job)]));
  return [
    heading("Comparison"),
    lead(comparison.verdict.replace(/job_[0-9a-f]+/g, (id) => `“${names.get(id)}”`)),
    plot("/v1/comparisons/plot", { jobs }),
    comparisonTable(comparison, names),
    records.every((job) => job.kind === "regression") &&
      details("Coefficients side by side", plot("/v1/comparisons/parameters/plot", { jobs })),
  ];
}
