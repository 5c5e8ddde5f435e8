// Uploading. Each file has its own options and its own outcome, so neither reaches another file.

import { refusalOf } from "../advice.js";
import { patch, post } from "../api.js";
import { actions, button, details, fill, h, link, navigate, problem, quiet } from "../dom.js";
import { field, filled, optional, preset, row } from "../forms.js";
import { count } from "../results.js";
import { READING_OPTIONS } from "../words.js";

function readingOptions(values = {}) {
  const controls = {
    member: h("input"),
    sheet: h("input"),
    range: h("input", { placeholder: "A3:G40" }),
    header_row: h("input", { inputmode: "numeric" }),
    header_rows: h("input", { inputmode: "numeric" }),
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
    types: h("input", { placeholder: "code:text" }),
  };
  preset(controls, values);
  const fields = Object.entries(controls).map(([name, control]) => field(READING_OPTIONS[name], control));
  return { controls, shown: details("Reading options", row(fields)) };
}

/** The dataset is named for its sheet too, or two sheets of one workbook would look alike. */
async function store(file, options) {
  // A browser will not read a file that changed after it was chosen, which fetch reports as a network fault.
  await file
    .slice(0, 1)
    .arrayBuffer()
    .catch(() => {
      throw new Error("The file has changed since it was chosen. Choose it again.");
    });
  const body = new FormData();
  body.append("file", file);
  const dataset = await post("/v1/datasets", body, { query: options });
  const sheet = options.sheet ?? /^Read the sheet '(.*?)' and skipped/m.exec(dataset.notes.join("\n"))?.[1];
  const name = [dataset.name, options.member, sheet].filter(Boolean).join(", ").slice(0, 200);
  if (name !== dataset.name) await patch(`/v1/datasets/${dataset.id}`, { name });
  return { ...dataset, name };
}

/** Asks the service's one question if it has one, and otherwise says what is wrong. */
function refusal(error, options, retry, choose) {
  const { controls, shown } = readingOptions(options);
  const answer = (each) => button(each.text, () => retry({ ...filled(controls), ...each.options }));
  if (error.question) {
    const { text, answers } = error.question;
    return h(
      "div",
      { class: "finding warning", role: "alert" },
      h("p", {}, text),
      actions(answers.map(answer)),
    );
  }
  const text = refusalOf(error.message, error.code);
  shown.open = Object.values(READING_OPTIONS).some((words) => text.includes(`“${words}`));
  const again = button("Try again", () => retry(filled(controls)));
  return problem(error, shown, actions(button("Choose the file again", choose), again));
}

export function uploader(signal) {
  const first = readingOptions();
  const outcomes = h("div", { "aria-live": "polite" });

  async function upload(file, options, place, isAlone) {
    fill(place, h("p", { class: "loading" }, `Reading ${file.name}…`));
    try {
      const { id, name, rows } = await store(file, options);
      fill(place, h("p", {}, link(`/datasets/${id}`, name), ` is ready, with ${count(rows)} rows.`));
      if (isAlone && place.isConnected && !signal.aborted) navigate(`/datasets/${id}`);
    } catch (error) {
      const retry = (others) => upload(file, others, place, isAlone);
      fill(
        place,
        h("h3", {}, file.name),
        refusal(error, options, retry, () => picker.click()),
      );
    }
  }

  async function uploadAll([...files]) {
    if (!files.length) return;
    const options = filled(first.controls);
    // The picker is emptied too, or choosing the mended file would change nothing.
    for (const control of [picker, ...Object.values(first.controls)]) control.value = "";
    const places = files.map((file) => h("div", {}, quiet(`${file.name} is waiting.`)));
    fill(outcomes, places);
    for (const [at, file] of files.entries()) await upload(file, options, places[at], files.length === 1);
  }

  const picker = h("input", { type: "file", multiple: true, onchange: () => uploadAll(picker.files) });
  const hover = (isOver) => zone.classList.toggle("over", isOver);
  function ondrop(event) {
    hover(false);
    uploadAll(event.dataTransfer.files);
  }
  const zone = h(
    "div",
    { class: "drop", ondragover: () => hover(true), ondragleave: () => hover(false), ondrop },
    field(
      "Drop files here, or choose them",
      picker,
      "CSV, Excel, Parquet, JSON, Stata or SPSS, zipped or not, with a row for each observation.",
    ),
    first.shown,
  );
  return [zone, outcomes];
}
