// A form made from the job's `inputs`.

import { ask } from "../api.js";
import { described, isFlag } from "../columns.js";
import { h, lead, quiet, table } from "../dom.js";
import { asking, checkboxes, field, numberBox, numbersIn, row, select } from "../forms.js";
import { inputControl, valuesIn } from "../inputs.js";
import {
  estimate,
  hasDenominator,
  hasGroups,
  labelOf,
  newFindings,
  PERCENT,
  percent,
  supportOf,
  unitOf,
} from "../results.js";

const TYPES = [
  ["mean", "The expected outcome"],
  ["rate", "The rate"],
  ["outcome", "A new observation, chance included"],
];

/** As the formula has it, since a prediction of log(cost) would pass for one of cost. */
function responseOf({ formula, count }) {
  if (!formula) return count;
  const [left] = /^(?:`(?:\\.|[^`])*`|"[^"]*"|'[^']*'|[^~])*/.exec(formula);
  return left.replace(/\|\s*(trials|weights|cens)\s*\(.*/s, "").trim();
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
    entries.map(([name, each]) => [name, estimate(each, PERCENT)]),
  );
}

function shown({ type, data: [first] }, job, { support, unit, time }) {
  if ("label" in first) return label(first);
  if (first.probabilities) return levelChances(first, job.model);
  const response = labelOf(job, responseOf(job.model));
  const [what, scale] =
    type === "risk"
      ? [`The risk of the event before ${response} passes ${time}`, PERCENT]
      : type === "rate" || support === "binary"
        ? [`The ${unit.name}`, unit]
        : [`${TYPES.find(([key]) => key === type)[1]}, for ${response}`];
  return lead(`${what}: `, h("strong", {}, estimate(first, scale)), ". Brackets hold a 95% interval.");
}

export async function predict(job) {
  const [support, { columns }, unit] = await Promise.all([
    supportOf(job.model),
    described(job.dataset),
    job.kind === "regression" && unitOf(job),
  ]);
  const columnOf = ({ name }) => columns.find((column) => column.name === name);
  const isTicked = (input) => input.type === "integer" && isFlag(input);
  const flags = job.inputs.filter(isTicked);
  const present = checkboxes(
    "Which of these apply?",
    flags.map(({ name }) => [name, labelOf(job, name)]),
  );
  const others = job.inputs.filter((input) => !isTicked(input));
  const controls = others.map((input) =>
    inputControl(input, labelOf(job, input.name), columnOf(input)?.typical),
  );
  const type = select(TYPES.filter(([key]) => key !== "rate" || (unit && hasDenominator(job))));
  const byTime = unit.risk_by != null && numberBox(unit.risk_by);
  const newGroups = select([
    ["error", "Refuse it"],
    ["sample", "Draw one like those seen"],
    ["typical", "Take it to be typical"],
  ]);
  // Of a class, only the probability tells anything: a new observation is "0 (0 to 1)".
  const isOfClasses = "evaluation" in job.links || ["binary", "ordered"].includes(support);
  const options = {
    ...(!isOfClasses && !byTime && { type: [type, "What to predict"] }),
    ...(hasGroups(job) && { new_groups: [newGroups, "For a new group"] }),
  };
  async function answer() {
    const values = (await valuesIn(controls)).map((value, at) => [others[at].name, value]);
    const ticks = flags.map(({ name }) => [name, Number(present.value.includes(name))]);
    const chosen = Object.fromEntries(Object.entries(options).map(([name, [each]]) => [name, each.value]));
    const rows = [job.inputs.length ? Object.fromEntries([...values, ...ticks]) : { row: 1 }];
    const [time] = byTime ? await numbersIn([byTime]) : [];
    const risk = byTime && { type: "risk", risk_by: time ?? unit.risk_by };
    const found = await ask(job.links.predictions, { rows, ...chosen, ...risk });
    const asRead = values.map(([name, value]) => `${labelOf(job, name)} ${value ?? "unknown"}`);
    return [
      shown(found, job, { support, unit, time: risk.risk_by }),
      asRead.length > 0 && quiet(`For ${asRead.join("; ")}.`),
      await newFindings(found.findings, job),
    ];
  }
  return asking(
    "Predict",
    answer,
    others.length > 0 && quiet("The boxes start at values that are typical of the data."),
    row(controls.map((each) => each.shown)),
    flags.length > 0 && present,
    row(
      byTime && field("Risk by what time", byTime),
      Object.values(options).map(([each, label]) => field(label, each)),
    ),
  );
}
