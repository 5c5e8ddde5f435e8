// What several pages show: figures, findings, plots and comparisons.

import { blob, get, post } from "./api.js";
import { actions, button, h, later, link, navigateAfter, quiet, table } from "./dom.js";
import { plain } from "./words.js";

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

export function estimate(found, scale = 1) {
  if (found?.median == null) return "–";
  if (found.lower == null) return figure(scale * found.median);
  const [median, lower, upper] = [found.median, found.lower, found.upper].map((each) => scale * each);
  const digits = digitsFor(median, upper - lower);
  return `${figure(median, digits)} (${figure(lower, digits)} to ${figure(upper, digits)})`;
}

const SCALES = [100, 1e3, 1e5, 1e6, 1e8, 1e9, 1e12];
/** What to multiply a rate by so that it can be read, by the rule of the service's sentences and plots. */
export function scaleFor(typical, isRisk) {
  if (!(typical > 0 && typical < (isRisk ? 0.001 : 0.1))) return isRisk ? 100 : 1;
  return SCALES.find((each) => typical * each >= 1) ?? SCALES.at(-1);
}

export const labelOf = (job, name) =>
  Object.hasOwn(job.model.labels ?? {}, name) ? job.model.labels[name] : name;

/** The scale and the words for figures of an answer's `outcome` that are about as large as `typical`. */
export function unitOf(job, { response, per, is_risk, event, risk_by, statistic }, typical) {
  const scale = is_risk || per === "exposure" ? scaleFor(typical, is_risk) : 1;
  const what = [
    statistic === "median" && "median",
    labelOf(job, response),
    event?.length && `(${event.join(", ")})`,
    risk_by != null && `by ${figure(risk_by)}`,
  ];
  const size = /(?:trials\(|offset\(log\()(\w+)\)/.exec(job.model.formula)?.[1];
  const [one, many] = {
    row: ["on average", "rows"],
    trial: ["per trial", size ? labelOf(job, size) : "trials"],
    exposure: ["per unit", "units"].map((each) => `${each} of ${size ? labelOf(job, size) : "exposure"}`),
  }[per];
  return {
    scale,
    unit: `${what.filter(Boolean).join(" ")} ${scale > 1 ? `per ${count(scale)} ${many}` : one}`,
  };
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

/** Tells apart models of one formula. */
export const titleWithFamily = (job) =>
  job.kind === "regression" ? `${job.model.family}: ${job.model.formula}` : titleOf(job);

export function submit(request) {
  return navigateAfter(async () => `/jobs/${(await post("/v1/jobs", request)).id}`);
}

/** Names a file for its dataset and job, in characters that every system allows. */
export const fileName = (parts, ending) =>
  `${parts
    .filter(Boolean)
    .map((part) =>
      part
        .replace(/[^\p{L}\p{N}]+/gu, " ")
        .trim()
        .slice(0, 50),
    )
    .join(" - ")}.${ending}`;

const SEVERITIES = { critical: "Serious", warning: "Warning", info: "Note" };

/** Given the dataset, a finding that suggests a model offers to fit it. */
export function findings(found, dataset) {
  const fit = (model) =>
    button("Fit the suggested model", () => submit({ dataset, model }), { class: "writes" });
  return found.map(({ severity, detail, advice, next_model }) =>
    h(
      "div",
      { class: `finding ${severity}` },
      h("p", {}, h("strong", {}, `${SEVERITIES[severity]}. `), plain(detail)),
      quiet(plain(advice)),
      next_model && dataset && actions(fit(next_model)),
    ),
  );
}

/** The service draws it. A page that wants tooltips can give the default format to vega-embed instead. */
export function plot(path, query = {}, body = undefined) {
  return later(async () => {
    const svg = await blob(path, { ...query, format: "svg" }, body);
    const { description } = JSON.parse(await (await blob(path, query, body)).text());
    const src = URL.createObjectURL(svg);
    function onload({ target }) {
      URL.revokeObjectURL(src);
      // Any smaller and its labels could not be read, so a narrow screen scrolls it instead.
      target.style.minWidth = `${0.8 * target.naturalWidth}px`;
    }
    return h("figure", { tabindex: 0 }, h("img", { src, alt: description, onload }));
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
