// Raw rates, which need no model.

import { usable } from "../advice.js";
import { post } from "../api.js";
import { called, choices, isAmount, labelsOf, quoted } from "../columns.js";
import { h, link, quiet, table } from "../dom.js";
import { asking, field, filled, optional, preset, remember, row, select } from "../forms.js";
import { count, estimate, figure, PERCENT, periodNames, plot } from "../results.js";
import { isTime, suggestedRoles } from "../roles.js";
import { FIELDS, MISSING } from "../words.js";

const MOST_ROWS = 500;
const scaleName = (scale) =>
  scale < 1e6 ? count(scale) : scale.toLocaleString("en", { notation: "compact", compactDisplay: "long" });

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
  const show = select([
    ["rates", "The rates"],
    ["changes", "The change from period to period"],
    ["rows", "Each row"],
  ]);
  const roles = suggestedRoles(data);
  preset(controls, { ...roles, events: roles.outcome, by: roles.time ? null : roles.group });

  async function answer() {
    const path = `/v1/datasets/${data.id}/rates`;
    const question = filled(controls);
    const found = await post(path, question, { query: { limit: MOST_ROWS } });
    const [events, size] = [controls.events.value, controls.trials.value || controls.exposure.value];
    const scale = found.readable_scale;
    const is_percent = Boolean(question.trials) && scale === 1;
    const what = events ? called(columns, events) : "Rows";
    const per = size ? called(columns, size) : scale > 1 ? "rows" : "row";
    const between = is_percent
      ? "as a share of "
      : `per ${scale > 1 ? `${scaleName(scale)} ` : size && "unit of "}`;
    const unit = events || size ? `${what} ${between}${per}` : what;
    const keys = Object.keys(found.data[0].group);
    const names = keys.map((key) => periodNames(found.data.map((each) => each.group[key])));
    const line = ({ events, rate, lower, upper }, at) => [
      ...names.map((each) => each[at]),
      figure(events, 6),
      estimate({ median: rate, lower, upper }, is_percent ? PERCENT : { scale }),
    ];
    return [
      h("h2", {}, unit, question.average && ", as the mean of the rows"),
      keys.length > 0 &&
        plot(`${path}/plot`, { show: show.value }, { ...question, scale, labels: labelsOf(columns) }),
      found.notes.map((note) => quiet(usable(note))),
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
    quiet(
      "These are raw rates. To rank fairly, ask ",
      link(`/datasets/${data.id}/model?question=who`, "Who or where stands out?"),
    ),
    row(
      Object.entries(controls).map(([name, control]) => field(titles[name], control)),
      field("Plot", show),
    ),
  );
  remember(element, { ...controls, show });
  return element;
}
