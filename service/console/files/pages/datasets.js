// The first page: upload a file, load an example, or pick a dataset.

import { get, post } from "../api.js";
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
  older,
  problem,
  table,
} from "../dom.js";
import { field, optional } from "../forms.js";
import { count, when } from "../results.js";

/** Named as the API's messages name them. */
function readingOptions() {
  return {
    member: h("input"),
    sheet: h("input"),
    range: h("input", { placeholder: "A3:G40" }),
    header_row: h("input", { type: "number", min: 0 }),
    header_rows: h("input", { type: "number", min: 1 }),
    encoding: h("input", { placeholder: "windows-1252" }),
    separator: optional(["comma", "semicolon", "tab", "pipe", "none"], ""),
    decimal: optional(["point", "comma"], ""),
    date_order: optional(["dmy", "mdy", "ymd"], ""),
    swapped_dates: optional(["restore", "keep"], ""),
    dash: optional(["zero", "missing"], ""),
    totals: optional(["drop", "keep"], ""),
    ragged: optional(["pad"], ""),
    duplicates: optional(["number"], ""),
    missing: h("input", { placeholder: "-999" }),
    types: h("input", { placeholder: '{"code": "text"}' }),
  };
}

function uploader(signal) {
  const options = Object.entries(readingOptions());
  const fields = h(
    "div",
    { class: "fields" },
    options.map(([name, control]) => field(name, control)),
  );
  const details = h("details", {}, h("summary", {}, "Reading options"), fields);
  const state = h("div", { "aria-live": "polite" });

  async function upload(file) {
    if (!file) return;
    const body = new FormData();
    body.append("file", file);
    const query = Object.fromEntries(options.map(([name, control]) => [name, control.value]));
    fill(state, h("p", { class: "loading" }, `Reading ${file.name}…`));
    try {
      const { id } = await post("/v1/datasets", body, { query });
      if (!signal.aborted) navigate(`/datasets/${id}`);
    } catch (error) {
      details.open ||= options.some(([name]) =>
        [`${name}=`, `\`${name}\``, `option ${name}`].some((text) => error.message.includes(text)),
      );
      fill(state, problem(error.message, actions(button("Try again", () => upload(file)))));
      picker.value = ""; // or choosing the corrected file would change nothing
    }
  }

  const picker = h("input", { type: "file", onchange: () => upload(picker.files[0]) });
  const hover = (isOver) => zone.classList.toggle("over", isOver);
  function ondrop(event) {
    hover(false);
    upload(event.dataTransfer.files[0]);
  }
  const zone = h(
    "div",
    { class: "drop", ondragover: () => hover(true), ondragleave: () => hover(false), ondrop },
    field(
      "Drop a file here, or choose one",
      picker,
      "CSV, Excel, Parquet, JSON, Stata or SPSS, zipped or not, with a row for each observation.",
    ),
    state,
    details,
  );
  return zone;
}

async function examples() {
  const load = (name) => navigateAfter(async () => `/datasets/${(await post(`/v1/examples/${name}`)).id}`);
  const card = ({ name, about }) =>
    h(
      "div",
      { class: "card" },
      h("p", {}, about),
      button(`Load ${name}`, () => load(name)),
    );
  return h("div", { class: "cards" }, (await get("/v1/examples")).data.map(card));
}

async function stored(after) {
  const page = await get("/v1/datasets", { after });
  if (!page.data.length) return empty("No datasets yet. Upload a file, or load an example.");
  const row = (each) => [
    link(`/datasets/${each.id}`, each.name ?? each.id),
    count(each.rows),
    count(each.columns.length),
    when(each.created_at),
  ];
  return [table("Datasets", ["Name", "Rows", "Columns", "Uploaded"], page.data.map(row)), older(page)];
}

export function datasets({ query, signal }) {
  return [
    heading("Data"),
    uploader(signal),
    h("h2", {}, "Examples"),
    later(examples),
    h("h2", {}, "Your datasets"),
    later(() => stored(query.get("after"))),
  ];
}
