import { download } from "../api.js";
import { actions, button, h } from "../dom.js";
import { fileName, titleOf } from "../results.js";

// Each file's text, the job's link that gives it, its ending and its format.
const FILES = [
  ["Report (HTML)", "report", "html"],
  ["Summary (JSON)", "summary", "json"],
  ["Study (JSON)", "study", "json"],
  ["Changes (JSON)", "changes", "json"],
  ["Impact (JSON)", "impact", "json"],
  ["Evaluation (JSON)", "evaluation", "json"],
  ["Result (JSON)", "result", "json"],
  ["Draws (CSV)", "draws", "csv", "csv"],
  ["Draws (Parquet)", "draws", "parquet", "parquet"],
  ["Draws (NetCDF, for ArviZ)", "draws", "nc", "netcdf"],
];

export function downloads(job, { datasetName }) {
  const { links, dataset, model, sampler } = job;
  const save = ([text, name, ending, format]) =>
    button(text, () =>
      download(links[name], { format }, fileName([datasetName, titleOf(job), name], ending)),
    );
  return [
    actions(FILES.filter(([, name]) => name in links).map(save)),
    h("h2", {}, "To repeat it"),
    h("p", {}, "Post this to ", h("code", {}, "/v1/jobs"), "."),
    h("pre", {}, JSON.stringify({ dataset, model, sampler }, null, 2)),
  ];
}
