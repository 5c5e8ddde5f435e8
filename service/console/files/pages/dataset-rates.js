// Raw rates, which need no model.

import { post } from "../api.js";
import { called, choices, isAmount, quoted } from "../columns.js";
import { h, quiet, table } from "../dom.js";
import { asking, field, filled, optional, preset, remember, row } from "../forms.js";
import { count, estimate, figure, plot, scaleFor } from "../results.js";
import { isTime, suggestedRoles } from "../roles.js";
import { FIELDS, MISSING, plain } from "../words.js";

const MOST_ROWS = 500;

export function rates(data) {
  const { columns } = data;
  const numbers = choices(columns.filter((each) => isAmount(each) || each.type === "boolean"));
  const amount = (text) => Object.assign(optional(numbers, text), { read: quoted });
  const controls = {
    events: amount("Count the rows"),
    exposure: amount(),
    trials: amount(),
    by: optional(choices(columns)),
    time: optional(choices(columns.filter(isTime))),
    every: optional(["week", "month", "quarter", "year"], "As the rows are"),
    average: optional([["rows", "The mean of the rows' own rates"]], "Total over total"),
    missing: optional([["drop", MISSING.drop]], "Refuse them"),
  };
  const roles = suggestedRoles(data);
  preset(controls, { ...roles, events: roles.outcome, by: roles.time ? null : roles.group });

  async function answer() {
    const path = `/v1/datasets/${data.id}/rates`;
    const question = filled(controls);
    const found = await post(path, question, { query: { limit: MOST_ROWS } });
    const [events, size] = [controls.events.value, controls.trials.value || controls.exposure.value];
    const mean = found.data.reduce((sum, each) => sum + each.rate, 0) / found.data.length;
    const scale = scaleFor(mean, Boolean(question.trials));
    const what = events ? called(columns, events) : "Rows";
    const per = size ? called(columns, size) : scale > 1 ? "rows" : "row";
    const unit =
      events || size ? `${what} per ${scale > 1 ? `${count(scale)} ` : size && "unit of "}${per}` : what;
    const keys = Object.keys(found.data[0].group);
    const line = ({ group, events, rate, lower, upper }) => [
      ...keys.map((key) => String(group[key])),
      figure(events, 6),
      estimate({ median: rate, lower, upper }, scale),
    ];
    return [
      h("h2", {}, unit),
      keys.length > 0 && plot(`${path}/plot`, {}, { ...question, scale }),
      found.notes.map((note) => quiet(plain(note))),
      table(
        "Rates",
        [...keys.map((key) => called(columns, key)), "Total", "Rate, with its 95% interval"],
        found.data.map(line),
      ),
      found.next &&
        quiet(`These are the first ${MOST_ROWS} rates. Choose a longer period, or filter the data.`),
    ];
  }
  const titles = { ...FIELDS, events: "Events", average: "Average" };
  const element = asking(
    "Show the rates",
    answer,
    quiet("These are raw rates. To rank fairly, ask “Who or where stands out?”."),
    row(Object.entries(controls).map(([name, control]) => field(titles[name], control))),
  );
  remember(element, controls);
  return element;
}
