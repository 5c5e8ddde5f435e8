// Building a job. The service checks it as it is typed, and each error shows at the control that caused it.

import { get, post } from "../api.js";
import { fill, h, heading, link, problem, quiet, tabs } from "../dom.js";
import { blame, field, filled, form } from "../forms.js";
import { count, findings, submit } from "../results.js";
import { KINDS } from "./model-kinds.js";

const PAUSE_MS = 350;

/** The formula with a mark where the message says that the fault is. */
function marked(text, detail) {
  const at = /at position (\d+)/.exec(detail)?.[1] - 1;
  const characters = [...text, " "];
  return (
    at >= 0 &&
    h(
      "pre",
      {},
      characters.slice(0, at).join(""),
      h("mark", {}, characters[at]),
      characters.slice(at + 1).join(""),
    )
  );
}

/** Gives the control that was blamed, if the problem points at one. */
function placeError(error, controls) {
  const [{ pointer = "", detail = error.message } = {}] = error.errors ?? [];
  const [, , name] = pointer.split("/");
  if (!Object.hasOwn(controls, name)) return null;
  blame(controls[name], h("p", {}, detail), name === "formula" && marked(controls.formula.value, detail));
  controls[name].closest("details")?.setAttribute("open", "");
  return controls[name];
}

function builder(dataset, kind, { shown, controls, prepare }) {
  const verdict = h("div", { "aria-live": "polite" });
  const name = h("input", { maxlength: 200 });
  let timer, checking;

  function reset() {
    clearTimeout(timer);
    checking?.abort();
    for (const control of Object.values(controls)) blame(control);
    fill(verdict);
  }

  const validate = (model, signal) => post("/v1/jobs/validate", { dataset, model }, { signal });

  async function spec(signal) {
    await prepare?.((model) => validate(model, signal));
    return { kind, ...filled(controls) };
  }

  async function check() {
    const { signal } = (checking = new AbortController());
    try {
      const found = await validate(await spec(signal), signal);
      const size = found.parameters.length > 1 ? `, with ${count(found.parameters.length)} parameters` : "";
      fill(verdict, quiet(`Ready to fit${size}.`), findings(found.findings));
    } catch (error) {
      if (!signal.aborted && !placeError(error, controls)) fill(verdict, problem(error.message));
    }
  }

  async function fit() {
    reset();
    try {
      await submit(dataset, await spec(), name.value || null);
    } catch (error) {
      const control = placeError(error, controls);
      if (!control) throw error;
      (control.querySelector("input") ?? control).focus();
    }
  }

  const element = form(
    "Fit",
    fit,
    shown,
    verdict,
    h("div", { class: "fields" }, field("Name", name, "Optional.")),
  );
  element.addEventListener("input", () => {
    reset();
    if (element.checkValidity()) timer = setTimeout(check, PAUSE_MS);
  });
  return element;
}

export async function model({ query }, id) {
  const path = `/v1/datasets/${id}`;
  const [dataset, profile, families] = await Promise.all([
    get(path),
    get(`${path}/profile`),
    get("/v1/families"),
  ]);
  const kind = KINDS.has(query.get("kind")) ? query.get("kind") : "study";
  const { about, build } = KINDS.get(kind);
  return [
    heading("Build a model"),
    quiet("Of ", link(`/datasets/${id}`, dataset.name ?? id)),
    tabs(
      "Kind of job",
      [...KINDS].map(([key, { text }]) => [key, text, `/datasets/${id}/model?kind=${key}`]),
      kind,
    ),
    h("p", {}, about),
    builder(
      id,
      kind,
      build(
        profile.columns,
        families.data.map((family) => family.name),
      ),
    ),
  ];
}
