// What several pages show: figures, findings, plots and comparisons.

import { adviceOf } from "./advice.js";
import { blob, get, post } from "./api.js";
import { button, h, later, link, navigateAfter, quiet, remedies, table } from "./dom.js";
import { ALGORITHMS } from "./words.js";

/** Whole numbers, such as years, keep every digit. */
export function figure(value, digits = 3) {
  if (typeof value !== "number") return value == null ? "–" : String(value);
  if (Number.isInteger(value)) return String(value);
  return String(Math.abs(value) >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

/** Dates that all open a month stand for their months. */
export function periodNames(times) {
  const names = times.map(String);
  return names.every((each) => /^\d{4}-\d\d-01$/.test(each)) ? names.map((each) => each.slice(0, 7)) : names;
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

const decimalsFor = (size, digits) => (size ? digits - 1 - Math.floor(Math.log10(Math.abs(size))) : 0);

/** To two digits of the interval's width, so that a table's figure is the one in the service's sentence. */
export function estimate(found, { scale = 1, is_percent } = {}) {
  if (found?.median == null) return "–";
  const [median, lower, upper] = [found.median, found.lower, found.upper].map((each) => each && scale * each);
  const width = lower == null || upper == null ? 0 : upper - lower;
  function text(value) {
    const needed = width ? decimalsFor(width, 2) : decimalsFor(value, 3);
    const digits = Math.min(Math.max(needed, lower * upper > 0 ? decimalsFor(value, 1) : 0, 0), 20);
    const format = { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "negative" };
    return value.toLocaleString("en", format).replace("-", "−") + (is_percent ? "%" : "");
  }
  return width ? `${text(median)} (${text(lower)} to ${text(upper)})` : text(median);
}

export const PERCENT = { scale: 100, is_percent: true };
/** The `name` and `scale` in which a fit's report and plots give its figures. */
export const unitOf = (job) => get(`${job.links.self}/unit`);

export const hasGroups = ({ model, links }) => "groups" in links && /~.*(\||bym2\()/s.test(model.formula);
export const hasDenominator = ({ model }) => /\b(trials|offset)\(/.test(model.formula);

export const labelOf = (job, name) =>
  Object.hasOwn(job.model.labels ?? {}, name) ? job.model.labels[name] : name;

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

/** Tells apart models of one formula, or classifiers of one target. */
export function titleWithFamily(job) {
  const { family, formula, algorithm, features } = job.model;
  if (job.kind === "classifier") return `${ALGORITHMS[algorithm]}, from ${features.length} columns`;
  return job.kind === "regression" ? `${family}: ${formula}` : titleOf(job);
}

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

// That a study spared itself some models asks nothing of its reader.
const isAside = ({ code, severity }) => code === "models_left_out" && severity === "info";

/** Takes the job that they are about, or else a request for one. */
export function findings(found, { dataset, model: { labels } }) {
  const fit = (model) =>
    button("Fit the suggested model", () => submit({ dataset, model: { labels, ...model } }), {
      class: "writes",
    });
  return found
    .filter((each) => !isAside(each))
    .map((finding) => {
      const { severity, detail, next_model } = finding;
      const advice = adviceOf(finding);
      return h(
        "div",
        { class: `finding ${severity}` },
        h("p", {}, h("strong", {}, `${SEVERITIES[severity]}. `), detail),
        advice && quiet(advice),
        remedies(advice, next_model && fit(next_model)),
      );
    });
}

/** A fit's own findings come with each of its answers, but are told in full on its first tab alone. */
export async function newFindings(found, job) {
  const told = found.length ? (await get(`${job.links.self}/answer`)).findings : [];
  const isTold = ({ code }) => code !== "extrapolation" && told.some((each) => each.code === code);
  const doubts = told.filter((each) => each.severity !== "info").length;
  return [
    findings(
      found.filter((each) => !isTold(each)),
      job,
    ),
    doubts > 0 &&
      h(
        "div",
        { class: "finding warning" },
        h("p", {}, "These figures rest on a model that has ", link(`/jobs/${job.id}`, "warnings"), "."),
      ),
  ];
}

/** The service draws it. A page that wants tooltips can give the default format to vega-embed instead. */
export function plot(path, query = {}, body = undefined) {
  return later(async () => {
    const svg = await blob(path, { ...query, format: innerWidth < 760 ? "narrow-svg" : "svg" }, body);
    const { description } = JSON.parse(await (await blob(path, query, body)).text());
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
  const columns = ["Model", "Score on unseen rows", "Minus the highest", "Its standard error", "Reliable"];
  return table("Models compared", columns, rows);
}
