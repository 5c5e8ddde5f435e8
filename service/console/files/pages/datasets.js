// The first page: upload a file, load an example, or pick a dataset.

import { get, post } from "../api.js";
import { button, empty, h, heading, later, link, navigateAfter, older, table } from "../dom.js";
import { count, when } from "../results.js";
import { uploader } from "./upload.js";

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
    h("div", { class: "writes" }, uploader(signal), h("h2", {}, "Examples"), later(examples)),
    h("h2", {}, "Your datasets"),
    later(() => stored(query.get("after"))),
  ];
}
