// What difference one column makes, in the outcome's own units.

import { ask } from "../api.js";
import { described } from "../columns.js";
import { fill, h, lead, quiet, table } from "../dom.js";
import { asking, field, needed, optional, row } from "../forms.js";
import { inputControl, valuesIn } from "../inputs.js";
import { estimate, figure, hasDenominator, labelOf, newFindings, percent, unitOf } from "../results.js";
import { FIELDS } from "../words.js";

function shown(job, found, by, usual) {
  // The effect of a column that is only the rate's denominator is on the count.
  const isCount = found.outcome.per === "row" && !found.outcome.is_risk && hasDenominator(job);
  const unit = isCount ? { name: `mean ${labelOf(job, found.outcome.response)}` } : usual;
  const points = { scale: unit.scale };
  const [from, to] = [found.from, found.to].map((value) => figure(value, 6));
  const line = (name, each) => [
    name,
    estimate(each.at_from, unit),
    estimate(each.at_to, unit),
    estimate(each.difference, points),
    estimate(each.ratio),
  ];
  const parts = (found.data ?? []).map((each) =>
    line(`${labelOf(job, by)} ${each.by[by] ?? "missing"}`, each),
  );
  return [
    lead(
      `With ${labelOf(job, found.variable)} at ${to} and not ${from}, the ${unit.name} changes by `,
      h("strong", {}, estimate(found.difference, points)),
      unit.is_percent && " percentage points",
      `. The chance that it is a rise is ${percent(found.p_increase)}.`,
    ),
    table(
      "Effects",
      ["Rows", `At ${from}`, `At ${to}`, "Difference", "Ratio"],
      [line("All", found), ...parts],
    ),
    quiet("Brackets hold 95% intervals. ", found.caution),
  ];
}

/** Two values to compare at first: the quartiles of a number, or the first and last levels. */
function typicalEnds({ levels, minimum, maximum, type }, { quantiles }) {
  if (type === "boolean") return [false, true];
  if (levels) return [levels[0], levels.at(-1)];
  const quartiles = [quantiles?.["0.25"], quantiles?.["0.75"]];
  const [low, high] = type === "integer" ? quartiles.map(Math.round) : quartiles;
  return low < high ? [low, high] : [minimum, maximum];
}

export async function effects(job) {
  const [{ columns }, unit] = await Promise.all([described(job.dataset), unitOf(job)]);
  const names = job.inputs.map(({ name }) => [name, labelOf(job, name)]);
  const [variable, by] = [needed(names), optional(names)];
  const values = row();
  let ends = [];
  variable.addEventListener("input", () => {
    const input = job.inputs.find(({ name }) => name === variable.value);
    const starts = input
      ? typicalEnds(
          input,
          columns.find(({ name }) => name === input.name),
        )
      : [];
    ends = starts.map((start, at) => inputControl(input, ["From", "To"][at], start));
    fill(
      values,
      ends.map((each) => each.shown),
    );
  });
  async function answer() {
    const [from, to] = await valuesIn(ends);
    if (from == null || to == null) throw new Error("Give both “From” and “To”.");
    const split = by.value;
    const question = { variable: variable.value, from, to, by: split ? [split] : [], risk_by: unit.risk_by };
    const found = await ask(job.links.effects, question);
    return [shown(job, found, split, unit), await newFindings(found.findings, job)];
  }
  return asking(
    "Show the effect",
    answer,
    quiet("Every row is given one value and then the other, and keeps the rest of its own."),
    row(field("Factor", variable), field(FIELDS.by, by)),
    values,
  );
}
