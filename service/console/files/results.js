// What several pages show: figures, findings, plots and comparisons.

import { blob, get, post } from "./api.js";
import { actions, button, h, later, link, navigateAfter, quiet, table } from "./dom.js";

/** Whole numbers, such as years, keep every digit. */
export function figure(value, digits = 3) {
  if (typeof value !== "number") return value == null ? "–" : String(value);
  if (Number.isInteger(value)) return String(value);
  return String(Math.abs(value) >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

export const count = (value) => value.toLocaleString("en");
export const percent = (share) =>
  share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : `${Math.round(100 * share)}%`;
export const when = (time) => new Date(time).toLocaleString();

/** Enough to tell apart values that lie within `width` of this one. */
export function digitsFor(value, width) {
  const needed = Math.ceil(Math.log10(Math.abs(value) / width)) + 2;
  return Number.isFinite(needed) ? Math.min(Math.max(needed, 3), 15) : 3;
}

/** The data's own extremes, so rounded only where they are long. */
export function range({ minimum, maximum }) {
  const digits = Math.max(digitsFor(maximum, maximum - minimum), 6);
  return `${figure(minimum, digits)} to ${figure(maximum, digits)}`;
}

export function estimate({ median, lower, upper }) {
  const digits = digitsFor(median, upper - lower);
  return `${figure(median, digits)} (${figure(lower, digits)} to ${figure(upper, digits)})`;
}

/** Gives what the outcome of a model's family holds, such as "binary", or undefined if it has no family. */
export async function supportOf({ family }) {
  return family && (await get("/v1/families")).data.find(({ name }) => name === family).support;
}

export function titleOf({ name, kind, model }) {
  const subject = model.formula ?? model.outcome ?? model.target ?? model.count ?? model.parent ?? "events";
  return (
    name ??
    (kind === "regression"
      ? subject
      : `${kind[0].toUpperCase()}${kind.slice(1).replaceAll("_", " ")} of ${subject}`)
  );
}

export function submit(dataset, model, name) {
  return navigateAfter(async () => `/jobs/${(await post("/v1/jobs", { dataset, model, name })).id}`);
}

const SEVERITIES = { critical: "Serious", warning: "Warning", info: "Note" };

/** Given the dataset, a finding that suggests a model offers to fit it. */
export function findings(found, dataset) {
  return found.map(({ severity, detail, advice, next_model }) =>
    h(
      "div",
      { class: `finding ${severity}` },
      h("p", {}, h("strong", {}, `${SEVERITIES[severity]}. `), detail),
      quiet(advice),
      next_model && dataset && actions(button("Fit next_model", () => submit(dataset, next_model))),
    ),
  );
}

/** The service draws it. A page that wants tooltips can give the default format to vega-embed instead. */
export function plot(path, query = {}) {
  return later(async () => {
    const svg = await blob(path, { ...query, format: "svg" });
    const { description } = JSON.parse(await (await blob(path, query)).text());
    const src = URL.createObjectURL(svg);
    return h("figure", {}, h("img", { src, alt: description, onload: () => URL.revokeObjectURL(src) }));
  });
}

/** `names` maps each job's ID to what to call it. */
export function comparisonTable(comparison, names) {
  const rows = comparison.data.map((each) => [
    link(`/jobs/${each.job}`, names.get(each.job)),
    each.elpd.toFixed(1),
    each.elpd_diff.toFixed(1),
    each.se_diff?.toFixed(1) ?? "–",
    each.reliable ? "Yes" : "No",
  ]);
  const columns = ["Model", "Score (elpd)", "Minus the highest", "Its standard error", "Reliable"];
  return table("Models compared", columns, rows);
}
