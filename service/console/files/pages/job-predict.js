// A form made from the job's `inputs`.

import { ask } from "../api.js";
import { fill, h, quiet, table } from "../dom.js";
import { field, form, select } from "../forms.js";
import { estimate, findings, percent, range, supportOf } from "../results.js";

const TYPES = [
  ["mean", "The expected outcome"],
  ["rate", "The rate per trial or unit of exposure"],
  ["outcome", "A new observation, chance included"],
];

/** A level may be typed too, since a group can be new. */
function control({ type, levels, minimum, maximum }, number) {
  if (levels) {
    const list = h(
      "datalist",
      { id: `levels-${number}` },
      levels.slice(0, 2000).map((value) => h("option", { value })),
    );
    const hint = `Such as ${levels
      .slice(0, 3)
      .map((level) => level.slice(0, 30))
      .join(", ")}.`;
    return { input: h("input", { list: list.id, autocomplete: "off" }), hint, list };
  }
  const input = h("input", { type: { date: "date", text: "text" }[type] ?? "number", step: "any" });
  return { input, hint: minimum != null && `${range({ minimum, maximum })} in the data.` };
}

const valueOf = (input) =>
  input.value === "" ? null : input.type === "number" ? input.valueAsNumber : input.value;

/** As the formula has it, since a prediction of log(cost) would pass for one of cost. */
function responseOf({ formula, count }) {
  if (!formula) return count;
  const [left] = /^(?:`(?:\\.|[^`])*`|"[^"]*"|'[^']*'|[^~])*/.exec(formula);
  return left.replace(/\|\s*(trials|weights)\s*\(.*/s, "").trim();
}

const lead = (...children) => h("p", { class: "lead" }, children);

function label({ label, probabilities }) {
  const entries = Object.entries(probabilities);
  return [
    lead("The label is ", h("strong", {}, label), "."),
    entries.some(([, each]) => each > probabilities[label]) &&
      quiet("It is not the most probable class: labels lean to rare classes, so as to miss fewer of them."),
    table(
      "Probabilities",
      ["Class", "Probability"],
      entries.map(([name, each]) => [name, percent(each)]),
    ),
  ];
}

function levelChances({ probabilities }, { levels }) {
  // An object puts keys such as "2" first, whatever their order in the JSON.
  const rank = ([name]) => levels?.map(String).indexOf(name) ?? Number(name);
  const entries = Object.entries(probabilities).sort((a, b) => rank(a) - rank(b));
  return table(
    "Probabilities",
    ["Level", "Probability, with its 95% interval"],
    entries.map(([name, each]) => [name, estimate(each)]),
  );
}

function shown({ type, data: [first] }, model, support) {
  if ("label" in first) return label(first);
  if (first.probabilities) return levelChances(first, model);
  const what =
    support === "binary"
      ? `The probability that ${responseOf(model)} is ${model.event == null ? "1 or true" : `“${model.event}”`}`
      : `${TYPES.find(([key]) => key === type)[1]}, for ${responseOf(model)}`;
  return lead(`${what}: `, h("strong", {}, estimate(first)), ", as a median and 95% interval.");
}

export async function predict(job) {
  const support = await supportOf(job.model);
  const controls = job.inputs.map(control);
  const type = select(TYPES);
  const newGroups = select([
    ["error", "Refuse it"],
    ["sample", "Draw one like those seen"],
    ["typical", "Take it to be typical"],
  ]);
  // Of a class, only the probability tells anything: a new observation is "0 (0 to 1)".
  const isOfClasses = "evaluation" in job.links || ["binary", "ordered"].includes(support);
  const options = {
    ...(!isOfClasses && { type: [type, "What to predict"] }),
    ...("groups" in job.links && { new_groups: [newGroups, "For a new group"] }),
  };
  const answer = h("div", { "aria-live": "polite" });
  let edits = 0;
  async function submit() {
    const editsThen = edits;
    fill(answer);
    const row = Object.fromEntries(job.inputs.map(({ name }, at) => [name, valueOf(controls[at].input)]));
    const chosen = Object.fromEntries(Object.entries(options).map(([name, [each]]) => [name, each.value]));
    const found = await ask(job.links.predictions, {
      rows: [job.inputs.length ? row : { row: 1 }],
      ...chosen,
    });
    if (edits === editsThen)
      fill(answer, shown(found, job.model, support), findings(found.findings, job.dataset));
  }
  const fields = [
    controls.map(({ input, hint, list }, at) => [field(job.inputs[at].name, input, hint), list]),
    Object.values(options).map(([each, label]) => field(label, each)),
  ];
  const element = form("Predict", submit, h("div", { class: "fields" }, fields));
  // An answer left beside changed values would pass for theirs.
  element.addEventListener("input", () => {
    edits++;
    fill(answer);
  });
  return [element, answer];
}
