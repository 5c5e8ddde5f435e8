// Filtering and counting by period. Each makes a new dataset and leaves this one as it is.

import { post, withQuery } from "../api.js";
import { choices, inherit, isAmount, note, quoted } from "../columns.js";
import { conditions } from "../conditions.js";
import { details, h, navigateAfter, quiet } from "../dom.js";
import { checkboxes, field, form, needed, optional, preset, row, select } from "../forms.js";
import { isTime, suggestedRoles } from "../roles.js";
import { FIELDS, MISSING } from "../words.js";

/** The question that the user left so as to shape the data, and to which they go back. */
const asked = (part = "question") => new URLSearchParams(location.search).get(part);

/** `notes` say what the steps have shown about some columns, by their names. */
export function derive({ id, name }, words, steps, notes = []) {
  const [question, kind] = [asked(), asked("kind")];
  return navigateAfter(async () => {
    const made = await post(`/v1/datasets/${id}/derive`, {
      name: `${name ?? id}, ${words}`.slice(0, 200),
      steps,
    });
    inherit(id, made.id);
    for (const [column, change] of notes) note(made.id, column, change);
    return withQuery(`/datasets/${made.id}${question ? "/model" : ""}`, { question, kind });
  });
}

export function filter(data) {
  const list = conditions(data);
  const typed = h("input", { spellcheck: "false", autocapitalize: "off" });
  async function keep() {
    const given = await list.read();
    if (typed.value.trim()) given.push([typed.value, typed.value]);
    if (!given.length) throw new Error("Choose a column to filter by.");
    const steps = given.map(([where]) => ({ op: "filter", where }));
    await derive(data, `where ${given.map(([, words]) => words).join(" and ")}`, steps);
  }
  return form(
    "Keep these rows",
    keep,
    quiet("This makes a new dataset of the rows that meet every condition."),
    list.shown,
    details(
      "Type a condition",
      field("Condition", typed, 'Such as region in ("North", "East") or speed > 80'),
    ),
  );
}

export function countByPeriod(data) {
  const { columns } = data;
  const time = needed(choices(columns.filter(isTime)));
  const every = select(["day", "week", "month", "quarter", "year"], "month");
  const by = optional(choices(columns));
  const missing = optional([["drop", MISSING.drop]], "Refuse them");
  const sums = checkboxes("Also add up", choices(columns.filter((each) => isAmount(each) && !isTime(each))));
  const roles = suggestedRoles(data);
  preset({ time, sums }, { time: roles.time, sums: [roles.count, roles.trials, roles.exposure] });
  if (asked() === "who") preset({ by }, { by: roles.site });
  const period = field(FIELDS.every, every);
  const refresh = () => (period.hidden = columns.find((each) => each.name === time.value)?.type !== "date");
  time.addEventListener("input", refresh);
  refresh();
  function count() {
    const keys = by.value ? [by.value] : [];
    let tally = sums.value.length ? "count" : "events";
    while ([time.value, ...keys, ...sums.value].includes(tally)) tally += "_of_rows";
    const totals = Object.fromEntries([
      ...sums.value.map((name) => [name, `sum(${quoted(name)})`]),
      [tally, "count()"],
    ]);
    // A row whose figure is missing goes whole, so that events and exposure are of the same rows.
    const known = sums.value.map((name) => ({ op: "filter", where: `not is_missing(${quoted(name)})` }));
    return derive(data, `by ${[period.hidden ? time.value : every.value, ...keys].join(" and ")}`, [
      ...(missing.value ? known : []),
      ...(period.hidden ? [] : [{ op: "period", column: time.value, every: every.value }]),
      { op: "aggregate", by: [...keys, time.value], columns: totals, missing: missing.value || "error" },
      { op: "complete", by: keys, time: time.value, zero: Object.keys(totals) },
    ]);
  }
  return form(
    "Count",
    count,
    quiet("This makes a new dataset with a row for each period. A period with no rows counts as zero."),
    row(field(FIELDS.time, time), period, field(FIELDS.by, by), field(FIELDS.missing, missing)),
    sums,
  );
}
