// A form made from the job's `inputs`.

import { ask } from "../api.js";
import { described } from "../columns.js";
import { h, lead, quiet, table } from "../dom.js";
import { asking, checkboxes, field, row, select } from "../forms.js";
import { inputControl, valuesIn } from "../inputs.js";
import { estimate, findings, labelOf, percent, supportOf } from "../results.js";

const TYPES = [
  ["mean", "The expected outcome"],
  ["rate", "The rate per trial or unit of exposure"],
  ["outcome", "A new observation, chance included"],
];

/** As the formula has it, since a prediction of log(cost) would pass for one of cost. */
function responseOf({ formula, count }) {
  if (!formula) return count;
  const [left] = /^(?:`(?:\\.|[^`])*`|"[^"]*"|'[^']*'|[^~])*/.exec(formula);
  return left.replace(/\|\s*(trials|weights)\s*\(.*/s, "").trim();
}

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

function shown({ type, data: [first] }, job, support) {
  const { model } = job;
  if ("label" in first) return label(first);
  if (first.probabilities) return levelChances(first, model);
  const what =
    support === "binary"
      ? `The probability that ${labelOf(job, responseOf(model))} is ${model.event == null ? "1 or true" : `“${model.event}”`}`
      : `${TYPES.find(([key]) => key === type)[1]}, for ${labelOf(job, responseOf(model))}`;
  return lead(`${what}: `, h("strong", {}, estimate(first)), ", as a median and 95% interval.");
}

export async function predict(job) {
  const [support, { columns }] = await Promise.all([supportOf(job.model), described(job.dataset)]);
  const columnOf = ({ name }) => columns.find((column) => column.name === name);
  const isFlag = (input) => input.type === "integer" && input.minimum === 0 && input.maximum === 1;
  const flags = job.inputs.filter(isFlag);
  const present = checkboxes(
    "Which of these apply?",
    flags.map(({ name }) => [name, labelOf(job, name)]),
  );
  const others = job.inputs.filter((input) => !isFlag(input));
  const controls = others.map((input) =>
    inputControl(input, labelOf(job, input.name), columnOf(input)?.typical),
  );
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
  async function answer() {
    const values = (await valuesIn(controls)).map((value, at) => [others[at].name, value]);
    const ticks = flags.map(({ name }) => [name, Number(present.value.includes(name))]);
    const chosen = Object.fromEntries(Object.entries(options).map(([name, [each]]) => [name, each.value]));
    const rows = [job.inputs.length ? Object.fromEntries([...values, ...ticks]) : { row: 1 }];
    const found = await ask(job.links.predictions, { rows, ...chosen });
    const asRead = values.map(([name, value]) => `${labelOf(job, name)} ${value ?? "unknown"}`);
    return [
      shown(found, job, support),
      asRead.length > 0 && quiet(`For ${asRead.join("; ")}.`),
      findings(found.findings, job.dataset),
    ];
  }
  return asking(
    "Predict",
    answer,
    others.length > 0 && quiet("The boxes start at values that are typical of the data."),
    row(controls.map((each) => each.shown)),
    flags.length > 0 && present,
    row(Object.values(options).map(([each, label]) => field(label, each))),
  );
}
