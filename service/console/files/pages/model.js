// Building a job. The service checks it as it is typed, and each error shows at the control that caused it.

import { get, post } from "../api.js";
import { adopt, called, described, labelsOf } from "../columns.js";
import { details, fill, h, heading, link, problem, quiet, refusal, tabs } from "../dom.js";
import { blame, field, filled, form, optional, preset, remember, row } from "../forms.js";
import { chosenWay, QUESTIONS } from "../questions.js";
import { findings, submit } from "../results.js";
import { suggestedRoles } from "../roles.js";
import { FIELDS } from "../words.js";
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
  if (!Object.hasOwn(controls, name) || controls[name].hidden) return null;
  blame(
    controls[name],
    refusal({ detail, code: error.code }),
    name === "formula" && marked(controls.formula.value, detail),
  );
  controls[name].closest("details")?.setAttribute("open", "");
  return controls[name];
}

function otherSettings(text) {
  try {
    return JSON.parse(text || "{}");
  } catch {
    throw new Error('“Other settings” must be JSON, such as {"priors": {"b": "normal(0, 1)"}}.');
  }
}

/** Puts `start` in the controls, and gives the fields that none of them can hold. */
function started(controls, start, refresh) {
  preset(controls, start);
  refresh?.();
  const isHeld = ([name]) => Object.hasOwn(controls, name) && controls[name].value.length > 0;
  const isDefault = ([name, value]) =>
    value == null || value.length === 0 || (name === "missing" && value === "error");
  return Object.fromEntries(Object.entries(start).filter((each) => !isHeld(each) && !isDefault(each)));
}

function builder(data, { key, kind, job, start }, { shown, controls, helpers, refresh, more }) {
  const { title, ways } = QUESTIONS.get(key);
  const verdict = h("div", { "aria-live": "polite" });
  const name = h("input", { maxlength: 200 });
  const draws = optional(
    [
      ["4000", "Long: 4,000 draws"],
      ["16000", "Very long: 16,000 draws"],
    ],
    "As usual",
  );
  const others = h("textarea", { rows: 3, spellcheck: "false" });
  let timer, checking;

  function reset() {
    clearTimeout(timer);
    checking?.abort();
    for (const control of Object.values(controls)) blame(control);
    fill(verdict);
  }

  const validate = (model, signal) => post("/v1/jobs/validate", { dataset: data.id, model }, { signal });

  async function spec(signal) {
    // A job that was sent through the API need not answer any of the questions.
    const { needs } = !job || job.metadata.question ? ways[kind] : {};
    if (needs && !controls[needs].value.length) {
      const errors = [{ pointer: `/model/${needs}` }];
      throw Object.assign(new Error(`This question needs “${FIELDS[needs]}”.`), { errors });
    }
    return {
      labels: labelsOf(data.columns),
      ...otherSettings(others.value),
      kind,
      ...(kind === "study" && { answer_first: needs ?? job.model.answer_first }),
      ...filled(controls),
      ...(await more?.((model) => validate(model, signal))),
    };
  }

  async function check() {
    const { signal } = (checking = new AbortController());
    try {
      const found = await validate(await spec(signal), signal);
      fill(verdict, quiet("Ready."), findings(found.findings, { dataset: data.id, model: found.model }));
    } catch (error) {
      if (!signal.aborted && !placeError(error, controls)) fill(verdict, problem(error));
    }
  }

  async function fit() {
    reset();
    try {
      const model = await spec();
      const subject = model.outcome ?? model.count ?? model.target ?? helpers?.outcome.value;
      await submit({
        dataset: data.id,
        model,
        name: name.value || title?.(subject ? called(data.columns, subject) : "events"),
        // With the columns that wrote its formula, “Change this model” needs no typing either.
        metadata: {
          question: key,
          ...(helpers && model.formula.length < 4000 && { columns: filled(helpers) }),
        },
        sampler: {
          ...(draws.value && { draws: Number(draws.value) }),
          // The seed picks the held-out rows, which classifiers must share to be compared.
          ...(kind === "classifier" && { seed: job?.sampler.seed ?? 1 }),
        },
      });
    } catch (error) {
      const control = placeError(error, controls);
      if (!control) throw error;
      (control.querySelector("input, select") ?? control).focus();
    }
  }

  const settings = details(
    "More settings",
    row(field("Name", name, "By default the question."), field(FIELDS.draws, draws)),
    field(FIELDS.others, others, "Any other field of the API, such as priors, as a JSON object."),
  );
  const element = form("Get the answer", fit, shown, settings, verdict);
  function changed(control) {
    refresh?.(control);
    reset();
    if (element.checkValidity()) timer = setTimeout(check, PAUSE_MS);
  }
  element.addEventListener("input", ({ target }) => changed(target));

  if (helpers) preset(helpers, job?.metadata.columns ?? {});
  const unheld = started({ ...helpers, ...controls }, start, refresh);
  if (job && Object.keys(unheld).length) [others.value, settings.open] = [JSON.stringify(unheld), true];
  remember(element, { ...helpers, ...controls, name, draws, others });
  changed();
  // A choice that was made for the user must be seen.
  for (const control of Object.values(controls)) {
    if (control.value.length) control.closest("details")?.setAttribute("open", "");
  }
  return element;
}

export async function model({ query }, id) {
  const job = query.has("job") ? await get(`/v1/jobs/${encodeURIComponent(query.get("job"))}`) : null;
  const { kind: _, labels, categorical, answer_first, ...asSubmitted } = job?.model_as_submitted ?? {};
  if (job) adopt(id, { labels, categorical });
  const [data, sample, families, datasets] = await Promise.all([
    described(id),
    get(`/v1/datasets/${id}/rows`, { limit: 1000 }),
    get("/v1/families"),
    get("/v1/datasets"),
  ]);
  const roles = suggestedRoles(data, sample.data);
  const [key, kind] = chosenWay(
    job?.metadata.question ?? query.get("question"),
    job?.kind ?? query.get("kind"),
    roles,
  );
  const { text, about, ways } = QUESTIONS.get(key);
  const start = job ? asSubmitted : ways[kind].start(roles);
  const offered = {
    families: families.data.map((family) => family.name),
    boundaries: datasets.data
      .filter((each) => each.columns.some((column) => column.name === "geometry"))
      .map((each) => [each.id, each.name ?? each.id]),
  };
  const tab = ([each, way]) => [each, way.text, `/datasets/${id}/model?question=${key}&kind=${each}`];
  return [
    heading(text),
    quiet(link(`/datasets/${id}`, data.name ?? id), ` · ${about}`),
    h(
      "div",
      { class: "if-read-only finding" },
      h("p", {}, "This key is read-only, so it cannot start a job."),
    ),
    Object.keys(ways).length > 1 && tabs("Ways to answer", Object.entries(ways).map(tab), kind),
    !job &&
      Object.values(start).some((value) => value?.length) &&
      h(
        "p",
        {},
        "These choices are guessed from the columns' names and values. Check them before you go on.",
      ),
    builder(data, { key, kind, job, start }, KINDS.get(kind)(data, offered)),
  ];
}
