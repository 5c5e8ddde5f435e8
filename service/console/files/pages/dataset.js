// One dataset: what can be asked of it, what each column holds, and the screens that shape it.

import { refusalOf } from "../advice.js";
import { blob, download, remove } from "../api.js";
import { described, holdsNumbers, note } from "../columns.js";
import {
  actions,
  button,
  empty,
  h,
  heading,
  later,
  link,
  navigateAfter,
  quiet,
  remedies,
  table,
  tabs,
} from "../dom.js";
import { QUESTIONS } from "../questions.js";
import { count, digitsFor, figure, fileName, range } from "../results.js";
import { newColumn } from "./dataset-new-column.js";
import { rates } from "./dataset-rates.js";
import { countByPeriod, filter } from "./dataset-shaping.js";

function bars(counts, label) {
  const most = Math.max(...counts);
  function bar(each) {
    const span = h("span");
    span.style.height = `${each && Math.max((100 * each) / most, 4)}%`;
    return span;
  }
  return h("div", { class: "bars", role: "img", "aria-label": label }, counts.map(bar));
}

function values({ top_levels, minimum, maximum, mean }) {
  if (top_levels)
    return top_levels
      .slice(0, 3)
      .map((each) => `${String(each.value).slice(0, 40)} (${count(each.count)})`)
      .join(", ");
  if (minimum == null) return "None";
  const average = mean == null ? "" : `, mean ${figure(mean, digitsFor(mean, maximum - minimum))}`;
  return range({ minimum, maximum }) + average;
}

function profile({ id, columns }) {
  function row(column) {
    const { name, missing, distinct } = column;
    const counts = (column.histogram ?? column.top_levels ?? []).map((each) => each.count);
    const label = h("input", {
      "aria-label": `Label for ${name}`,
      maxlength: 60,
      value: column.label,
      oninput: () => note(id, name, { label: label.value.trim() }),
    });
    const category = h("input", {
      type: "checkbox",
      "aria-label": `${name} is a category`,
      checked: column.isCategory,
      oninput: () => note(id, name, { isCategory: category.checked }),
    });
    return [
      name,
      label,
      holdsNumbers(column) ? category : column.isCategory ? "Yes" : "No",
      count(missing),
      count(distinct),
      values(column),
      counts.length > 0 && bars(counts, `Counts: ${counts.join(", ")}`),
    ];
  }
  const titles = ["Column", "Label", "Category", "Missing", "Distinct", "Values", "Distribution"];
  return table("Columns", titles, columns.map(row));
}

async function firstRows(path, names) {
  // As a number, an ID of over 15 digits would show as another.
  const asWritten = (_, value, context) =>
    Math.abs(value) >= 2 ** 53 && typeof value === "number" ? (context?.source ?? value) : value;
  const { data } = JSON.parse(await (await blob(`${path}/rows`, { limit: 8 })).text(), asWritten);
  return table(
    "First rows",
    names,
    data.map((row) => names.map((name) => String(row[name] ?? ""))),
    { isData: true },
  );
}

function questions(data) {
  const href = (key) => `/datasets/${data.id}/model?question=${key}`;
  const card = ([key, { text, about }]) =>
    h("div", { class: "card question" }, h("h3", {}, link(href(key), text)), quiet(about));
  const names = data.columns.map((column) => column.name);
  return [
    h("div", { class: "cards" }, [...QUESTIONS].map(card)),
    h("h2", {}, "Columns"),
    quiet(
      "A label takes the place of the column's name in answers. ",
      "Tick Category where numbers are codes, such as road class 1, 2 or 3.",
    ),
    profile(data),
    h("h2", {}, "First rows"),
    later(() => firstRows(`/v1/datasets/${data.id}`, names)),
  ];
}

function reading(notes, parent) {
  const texts = notes.map((each) => refusalOf(each));
  const merging =
    notes.some((each) => each.includes("differ only in case")) && "“New column” can merge them.";
  return h(
    "div",
    { class: "finding" },
    texts.map((text) => h("p", {}, text)),
    merging && [quiet(`Such labels count as different things. ${merging}`), remedies(merging)],
    !parent &&
      quiet(
        "To read it in another way, upload it again under ",
        link("/", "Data"),
        " with “Reading options”.",
      ),
  );
}

const SCREENS = new Map([
  ["", ["Questions", questions]],
  ["rates", ["Rates", rates]],
  ["filter", ["Filter", filter]],
  ["column", ["New column", newColumn]],
  ["count", ["Count by period", countByPeriod]],
]);

export async function dataset(_, id, screen = "") {
  const path = `/v1/datasets/${id}`;
  const data = await described(id);
  const { name, rows, columns, notes, parent } = data;
  async function discard() {
    if (!confirm("Delete this dataset, and every job that uses it?")) return;
    await navigateAfter(() => remove(path, { cascade: true }).then(() => "/"));
  }
  const href = (key) => `/datasets/${id}${key && `/${key}`}`;
  return [
    heading(name ?? id),
    quiet(
      `${count(rows)} rows and ${count(columns.length)} columns · `,
      link(`/jobs?dataset=${id}`, "Its jobs"),
      parent && [" · ", link(`/datasets/${parent}`, "The data that it came from")],
    ),
    !screen && notes.length > 0 && reading(notes, parent),
    tabs(
      "This dataset",
      [...SCREENS].map(([key, [text]]) => [key, text, href(key)]),
      screen,
    ),
    SCREENS.get(screen)?.[1](data) ?? empty("A dataset has no such page."),
    !screen &&
      actions(
        button("Download CSV", () => download(`${path}/export`, {}, fileName([name ?? id], "csv"))),
        button("Delete", discard, { class: "writes" }),
      ),
  ];
}
