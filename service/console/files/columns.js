// A dataset's columns, with the labels and categories that the user gave them.
// A dataset never changes, so the browser keeps those, and each job's spec holds its own.

import { everyPage, get, post } from "./api.js";

const keyOf = (dataset) => `riskfit columns ${dataset}`;
const notesOn = (dataset) => new Map(JSON.parse(localStorage.getItem(keyOf(dataset))));
const keep = (dataset, notes) => localStorage.setItem(keyOf(dataset), JSON.stringify([...notes]));

/** Changes a column's `label` or `isCategory`, or `isSource` if another was worked out from it. */
export function note(dataset, name, change) {
  const notes = notesOn(dataset);
  keep(dataset, notes.set(name, { ...notes.get(name), ...change }));
}

export const inherit = (parent, child) => keep(child, notesOn(parent));

/** Takes a job's labels and categories for the columns about which this browser has not been told. */
export function adopt(dataset, { labels, categorical }) {
  const notes = notesOn(dataset);
  for (const [name, label] of Object.entries(labels ?? {})) notes.set(name, { label, ...notes.get(name) });
  for (const name of categorical ?? []) notes.set(name, { isCategory: true, ...notes.get(name) });
  keep(dataset, notes);
}

/** The dataset, with each column's profile, `label`, `isCategory` and `typical` value. */
export async function described(id) {
  const path = `/v1/datasets/${id}`;
  const [dataset, profiles] = await Promise.all([get(path), everyPage(`${path}/profile`, {}, "columns")]);
  const notes = notesOn(id);
  function describe(column) {
    const median = column.quantiles?.["0.5"];
    return {
      ...column,
      isCategory: ["text", "boolean"].includes(column.type),
      typical: column.top_levels?.[0]?.value ?? (column.type === "integer" ? Math.round(median) : median),
      ...notes.get(column.name),
    };
  }
  return { ...dataset, columns: profiles.map(describe) };
}

export const holdsNumbers = ({ type }) => ["integer", "number"].includes(type);
export const isAmount = (column) => holdsNumbers(column) && !column.isCategory;
export const isCode = (column) => holdsNumbers(column) && column.isCategory;
export const isFlag = ({ type, minimum, maximum }) =>
  type === "boolean" || (type === "integer" && minimum === 0 && maximum === 1);

/** All of a column's values in order, if it has few. A profile gives each of a few whole numbers a bin. */
export function fewValues({ top_levels, histogram, type, distinct, minimum, maximum }) {
  if (top_levels) return top_levels.length === distinct ? top_levels.map((each) => each.value).sort() : [];
  if (type === "date") return [];
  if (distinct === 2) return [minimum, maximum];
  if (type !== "integer" || histogram?.length !== maximum - minimum + 1) return [];
  return histogram.flatMap(({ count }, at) => (count ? [minimum + at] : []));
}

const MOST_LISTED = 300;
export const isListable = ({ type, distinct }) =>
  ["text", "integer"].includes(type) && distinct <= MOST_LISTED;

/** Each value of a column that `isListable`, with how many rows hold it. A profile has only the commonest. */
export async function everyValue(dataset, { name }) {
  const counting = { by: name, missing: "drop" };
  const { data } = await post(`/v1/datasets/${dataset}/rates`, counting, { query: { limit: MOST_LISTED } });
  return data.map(({ group, rows }) => ({ value: group[name], rows }));
}

/** As the options of a list. */
export const choices = (columns) => columns.map(({ name, label }) => [name, label || name]);
export const labelsOf = (columns) =>
  Object.fromEntries(columns.filter((each) => each.label).map((each) => [each.name, each.label]));
export const called = (columns, name) => columns.find((column) => column.name === name)?.label || name;

const RESERVED = /^(and|or|not|in|true|false)$/i;
/** As a formula or an expression must write it. */
export const quoted = (name) =>
  /^[a-z]\w*$/i.test(name) && !RESERVED.test(name) ? name : `\`${name.replace(/[`\\]/g, "\\$&")}\``;
export const literal = (value) =>
  typeof value === "string" ? `"${value.replace(/["\\]/g, "\\$&")}"` : String(value);
