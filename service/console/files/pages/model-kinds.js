// The form of each kind of job. Each gives what to show, and its `controls` by the field that each fills.
// It may also give `helpers`, controls that fill no field; `refresh`, to follow a change; and `more`, which
// works out further fields.

import { choices, fewValues, isAmount, isCode, isFlag, literal, quoted } from "../columns.js";
import { actions, button, details, h, quiet, remedies } from "../dom.js";
import { checkboxes, field, filled, lists, needed, optional, row, select } from "../forms.js";
import { ALGORITHMS, FIELDS, MISSING } from "../words.js";

const HINTS = {
  outcome: "What to explain, such as crashes or deaths.",
  count: "The events in each period.",
  trials: "If the events are a share, such as deaths out of those aboard.",
  exposure: "If they grow with use, such as traffic or hours worked.",
  group: "Such as site or hospital.",
  time: "Years, dates or months.",
  neighbours: "For a map of the group's areas: a GeoJSON file of them, uploaded under Data.",
  censored: "If the outcome is a time to an event, which some rows had not yet had.",
  family: "The kind of distribution that the outcome has.",
  formula: "Written from the columns above. You may also type one, as for brms.",
  every: "For which to count a list of events.",
  until: "If the list ends in periods with no event.",
  by: "Such as site, if there are several series.",
  intervention: "Such as 2024-03.",
  treated: "Yes or 1 where and when it was.",
  clusters: "Such as the people in one accident, who are kept together when it is tested.",
  latitude: "With one row for each event.",
};
const fields = (controls) =>
  row(Object.entries(controls).map(([name, control]) => field(FIELDS[name], control, HINTS[name])));
const amounts = (columns) => choices(columns.filter(isAmount));
const sizes = (columns) => ({ exposure: optional(amounts(columns)), trials: optional(amounts(columns)) });
const factors = (columns) => checkboxes(FIELDS.predictors, choices(columns), "What may bear on the outcome.");
const missing = (...ways) =>
  optional(
    ways.map((each) => [each, MISSING[each]]),
    "Refuse them",
  );
function categorical(columns, names) {
  const codes = columns.filter((each) => isCode(each) && names.includes(each.name));
  return codes.length ? { categorical: codes.map((each) => each.name) } : {};
}
const pointer = (advice) => h("div", { class: "finding" }, h("p", {}, advice), remedies(advice));
const countFirst = (when) => pointer(`${when}, use “Count by period” first.`);

/** What an outcome of labels needs: which is the event, or their order. `follow` takes the outcome's column. */
function outcomeLabels() {
  const event = Object.assign(lists(FIELDS.event), { read: ([one]) => one, write: (one) => [one] });
  const levels = Object.assign(lists(FIELDS.levels, "Put the outcome's values in order."), {
    read: (chosen) => chosen.filter(Boolean),
  });
  let last = null;
  function follow(column) {
    if (column === last) return;
    last = column;
    const values = column && !isFlag(column) ? fewValues(column).map(String) : [];
    // Codes that were given no order would be taken for counts.
    const list = () => (isCode(column) ? needed(values) : optional(values, "Choose…"));
    const place = (at) => (at === 0 ? "Lowest" : at === values.length - 1 ? "Highest" : `Level ${at + 1}`);
    event.offer(values.length === 2 ? [["The value that counts", list()]] : []);
    levels.offer(values.length > 2 && column.isCategory ? values.map((_, at) => [place(at), list()]) : []);
  }
  return { controls: { event, levels }, shown: [event, levels], follow };
}

/** What few tables need, out of the way. `plain` holds any further lists. */
function lessUsual(columns, plain = {}) {
  const parts = ["weights", "strata", "clusters"];
  const survey = Object.assign(
    lists(FIELDS.survey, "If the rows are a sample, and some stand for more than others."),
    {
      read: (chosen) => Object.fromEntries(parts.map((part, at) => [part, chosen[at] || undefined])),
      write: (given) => parts.map((part) => given[part]),
    },
  );
  survey.offer([
    ["How many each row stands for", optional(amounts(columns))],
    ["Strata", optional(choices(columns))],
    ["Sampled clusters", optional(choices(columns))],
  ]);
  const real_values = checkboxes(
    FIELDS.real_values,
    amounts(columns.filter((column) => !isFlag(column))),
    "Tick a column in which a value such as 999 is no code for missing.",
  );
  // Only the user can tell it from a body's or a vehicle's weight.
  const weight = columns.find((column) => isAmount(column) && /weight|wgt/i.test(column.name));
  return {
    controls: { ...plain, survey, real_values },
    shown: [
      weight &&
        h(
          "div",
          { class: "finding" },
          h(
            "p",
            {},
            `If ${weight.name} holds a survey's weights, choose it under “${FIELDS.survey}”, in “More about the data”.`,
          ),
        ),
      details("More about the data", fields(plain), survey, real_values),
    ],
  };
}

/** The API asks which rows lack the event, which is easily got backwards. */
function endings(columns) {
  const ending = ({ name, label }, value) => [
    `${quoted(name)} != ${literal(value)}`,
    `${label || name} is ${value}`,
  ];
  const statuses = columns.filter((column) => column.distinct > 1 && column.distinct <= 5);
  return optional(
    statuses.flatMap((column) => fewValues(column).map((value) => ending(column, value))),
    "Every row",
  );
}

function study({ columns }, { boundaries, families }) {
  const areas = { neighbours: optional(boundaries) };
  const roles = {
    outcome: needed(choices(columns)),
    ...sizes(columns),
    group: optional(choices(columns)),
    time: optional(choices(columns)),
    missing: missing("impute", "drop", "level"),
    ...(boundaries.length > 0 && areas),
  };
  const more = lessUsual(columns, {
    censored: endings(columns),
    family: optional(families, "The study chooses"),
    ...(!boundaries.length && areas),
  });
  const [predictors, labels] = [factors(columns), outcomeLabels()];
  const uncounted = countFirst("If each row is one event and no column counts them");
  function refresh(changed) {
    // It was probably ticked only because its role had not been guessed.
    if ([roles.exposure, roles.trials].includes(changed))
      predictors.value = predictors.value.filter((name) => name !== changed.value);
    predictors.omit(
      [roles.outcome, roles.group, roles.time, more.controls.survey].flatMap((each) => each.value),
    );
    labels.follow(columns.find(({ name }) => name === roles.outcome.value));
    uncounted.hidden = Boolean(roles.outcome.value);
  }
  return {
    shown: [fields(roles), uncounted, labels.shown, predictors, more.shown],
    controls: { ...roles, predictors, ...labels.controls, ...more.controls },
    refresh,
    more: () => categorical(columns, predictors.value),
  };
}

/** Writes a formula from columns, but never over one that was typed. `others` choose columns that it must leave out. */
function formulaWriter(columns, roles, others = []) {
  const parts = { ...roles, predictors: factors(columns) };
  const formula = h("textarea", { rows: 2, required: true, spellcheck: "false", autocapitalize: "off" });
  const codes = new Set(columns.filter(isCode).map((column) => column.name));
  function fromColumns() {
    const { outcome, trials, exposure, group, predictors = [] } = filled(parts);
    if (!outcome) return "";
    const terms = predictors.map((name) => (codes.has(name) ? `factor(${quoted(name)})` : quoted(name)));
    if (exposure) terms.push(`offset(log(${quoted(exposure)}))`);
    if (group) terms.push(`(1 | ${quoted(group)})`);
    return `${quoted(outcome)}${trials ? ` | trials(${quoted(trials)})` : ""} ~ ${terms.join(" + ") || 1}`;
  }
  let written = "";
  function refresh(changed) {
    parts.predictors.omit([roles.outcome, roles.group, ...others].map((each) => each?.value));
    if (changed !== formula && [written, ""].includes(formula.value)) formula.value = fromColumns();
    written = fromColumns();
    offer.hidden = !written || formula.value === written;
  }
  function rewrite() {
    formula.value = written;
    formula.dispatchEvent(new Event("input", { bubbles: true }));
    formula.focus();
  }
  const offer = actions(
    quiet("The typed formula is used, and not the columns."),
    button("Use the columns", rewrite),
  );
  const shown = [fields(roles), parts.predictors, field(FIELDS.formula, formula, HINTS.formula), offer];
  const responseOf = (text) => text.split("~")[0].trim();
  const hasOutcome = () => written !== "" && responseOf(formula.value) === responseOf(written);
  return { parts, formula, shown, hasOutcome, refresh };
}

function regression({ columns }, { families }) {
  const roles = { outcome: optional(choices(columns), "Choose…"), ...sizes(columns) };
  const writer = formulaWriter(columns, { ...roles, group: optional(choices(columns)) });
  const [labels, unusual] = [outcomeLabels(), lessUsual(columns)];
  function refresh(changed) {
    writer.refresh(changed);
    const response = writer.formula.value.split(/[|~]/)[0].trim();
    labels.follow(columns.find(({ name }) => [name, quoted(name)].includes(response)));
  }
  const settings = { family: optional(families, "Suggest one"), missing: missing("impute", "drop", "level") };
  /** Asks the service which family a study of this outcome would start from. */
  async function more(validate) {
    const [suggestion] = settings.family.options;
    suggestion.text = "Suggest one";
    if (settings.family.value || !writer.hasOutcome()) return {};
    const { model } = await validate({
      kind: "study",
      ...filled({ ...roles, ...labels.controls, missing: settings.missing }),
    });
    suggestion.text = `Suggested: ${model.family}`;
    return { family: model.family };
  }
  return {
    shown: [writer.shown, labels.shown, fields(settings), unusual.shown],
    controls: { formula: writer.formula, ...settings, ...labels.controls, ...unusual.controls },
    helpers: writer.parts,
    refresh,
    more,
  };
}

function beforeAfter({ columns }) {
  const [site, time, treated] = [1, 2, 3].map(() => needed(choices(columns)));
  const design = { site, time, treated, missing: missing("drop", "level") };
  const writer = formulaWriter(
    columns,
    { outcome: optional(amounts(columns), "Choose…"), ...sizes(columns) },
    [site, treated],
  );
  const unmarked = pointer(
    "If no column says yes where and when it was in place, make one with “New column”.",
  );
  return {
    shown: [
      quiet("It takes a row for each site and period, with some sites that never had the measure."),
      fields(design),
      unmarked,
      writer.shown,
    ],
    controls: { formula: writer.formula, ...design },
    helpers: writer.parts,
    refresh(changed) {
      writer.refresh(changed);
      unmarked.hidden = columns.some((each) => each.name === treated.value && each.distinct === 2);
    },
  };
}

function changePoint({ columns, rows }) {
  const controls = {
    time: needed(choices(columns)),
    count: needed(amounts(columns)),
    ...sizes(columns),
    missing: missing("drop"),
  };
  const uncounted = countFirst("If a period has more than one row");
  const refresh = () =>
    (uncounted.hidden = columns.some((each) => each.name === controls.time.value && each.distinct === rows));
  return { shown: [fields(controls), uncounted], controls, refresh };
}

function eventMap({ columns }) {
  const controls = { latitude: needed(amounts(columns)), longitude: needed(amounts(columns)) };
  return { shown: fields(controls), controls };
}

function timeSeries({ columns }) {
  const roles = {
    time: needed(choices(columns)),
    count: optional(amounts(columns), "Each row is one event"),
    every: optional(["day", "week", "month", "quarter", "year"], "As the rows are"),
    ...sizes(columns),
    by: optional(choices(columns)),
    intervention: h("input"),
    until: h("input", { type: "date" }),
  };
  // A time series would take a category's codes for amounts.
  const predictors = factors(columns.filter((column) => !isCode(column)));
  const refresh = () => predictors.omit(Object.values(filled(roles)));
  const codes = choices(columns.filter(isCode)).map(([, text]) => text);
  const unnamed =
    codes.length > 0 &&
    pointer(`To use the codes of ${codes.join(" or ")} as a factor here, give them names with “New column”.`);
  return { shown: [fields(roles), predictors, unnamed], controls: { ...roles, predictors }, refresh };
}

function classifier({ columns }) {
  // The values are JSON, so that a column may be called "none".
  const cases = [
    ['"auto"', "Work it out"],
    ['"none"', "Each row"],
    ...choices(columns).map(([name, text]) => [JSON.stringify([name]), text]),
  ];
  const roles = {
    target: needed(choices(columns)),
    clusters: Object.assign(select(cases), { read: JSON.parse, write: JSON.stringify }),
    algorithm: select(Object.entries(ALGORITHMS)),
    decision: optional([["most_probable", "The likeliest class"]], "Rare classes"),
    missing: missing("drop"),
  };
  const features = checkboxes(
    FIELDS.features,
    choices(columns),
    "Leave out whatever is known only afterwards.",
  );
  const classless = pointer(
    "If no column holds the class, such as fatal or not, make one with “New column”.",
  );
  return {
    shown: [fields(roles), classless, features],
    controls: { ...roles, features },
    refresh() {
      features.omit([roles.target.value]);
      classless.hidden = Boolean(roles.target.value);
    },
    more: () => categorical(columns, features.value),
  };
}

export const KINDS = new Map([
  ["study", study],
  ["regression", regression],
  ["change_point", changePoint],
  ["time_series", timeSeries],
  ["map", eventMap],
  ["before_after", beforeAfter],
  ["classifier", classifier],
]);
