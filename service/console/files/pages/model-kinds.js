// The controls of each kind of job. `build` gives what to show, and the controls by the field that each fills.
// It may also give `prepare`, which fills in controls from the service's answers before the spec is sent.

import { h } from "../dom.js";
import { checkboxes, field, filled, optional, select } from "../forms.js";

const RESERVED = /^(and|or|not|in|true|false)$/i;
const quoted = (name) =>
  /^[a-z]\w*$/i.test(name) && !RESERVED.test(name) ? name : `\`${name.replace(/[`\\]/g, "\\$&")}\``;
const isNumber = (column) => ["integer", "number"].includes(column.type);
const names = (columns) => columns.map((column) => column.name);
const row = (...fields) => h("div", { class: "fields" }, fields);
const needed = (options) => Object.assign(optional(options, "Choose…"), { required: true });

function missing(choices = ["drop", "level"]) {
  const texts = {
    impute: "Estimate them, and carry that doubt",
    drop: "Leave those rows out",
    level: "Make a missing category a level",
  };
  const control = optional(
    choices.map((each) => [each, texts[each]]),
    "Refuse them",
  );
  return [control, field("Missing values", control)];
}

/** What a text outcome needs: which label is the event, or the order of its levels. */
function labels() {
  const event = h("input");
  const levels = Object.assign(h("textarea", { rows: 3 }), {
    read: (text) =>
      text
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean),
  });
  const fields = row(
    field("Event", event, "Of two labels, the one that counts."),
    field("Levels", levels, "Of an ordered outcome: one on each line, lowest first."),
  );
  return [{ event, levels }, h("details", {}, h("summary", {}, "If the outcome holds labels"), fields)];
}

function roles(columns, outcome) {
  const numbers = names(columns.filter(isNumber));
  const controls = {
    outcome,
    trials: optional(numbers),
    exposure: optional(numbers),
    group: optional(names(columns)),
  };
  const fields = [
    field("Outcome", outcome, "What to explain."),
    field("Trials", controls.trials, "What the events are out of."),
    field("Exposure", controls.exposure, "Such as traffic, for a rate."),
    field("Group", controls.group, "Such as site or hospital."),
  ];
  return [{ ...controls, predictors: checkboxes("Predictors", names(columns)) }, fields];
}

function study(columns) {
  const [parts, fields] = roles(columns, needed(names(columns)));
  const [[ofLabels, details], [gaps, gapsField]] = [labels(), missing(["impute", "drop", "level"])];
  const time = optional(names(columns));
  return {
    shown: [
      row(fields, field("Time", time, "Years, dates or months."), gapsField),
      parts.predictors,
      details,
    ],
    controls: { ...parts, time, ...ofLabels, missing: gaps },
  };
}

function formulaFrom({ outcome, trials, exposure, group, predictors }) {
  const terms = predictors.value.map(quoted);
  if (exposure.value) terms.push(`offset(log(${quoted(exposure.value)}))`);
  if (group.value) terms.push(`(1 | ${quoted(group.value)})`);
  return `${quoted(outcome.value)}${trials.value && ` | trials(${quoted(trials.value)})`} ~ ${terms.join(" + ") || 1}`;
}

const formulaBox = () =>
  h("textarea", { rows: 2, required: true, spellcheck: "false", autocapitalize: "off" });

function regression(columns, families) {
  const [parts, fields] = roles(columns, optional(names(columns), "Choose…"));
  const [[ofLabels, details], [gaps, gapsField]] = [labels(), missing(["impute", "drop", "level"])];
  const [formula, family] = [formulaBox(), optional(families, "Suggest one")];
  const { outcome, trials, exposure } = parts;
  let isFamilyChosen = false;
  family.addEventListener("input", () => (isFamilyChosen = family.value !== ""));
  function oninput(event) {
    if (!outcome.value) return;
    formula.value = formulaFrom(parts);
    if ([outcome, trials, exposure].includes(event.target)) [family.value, isFamilyChosen] = ["", false];
  }
  /** Asks the service which family a study of this outcome would start from. */
  async function prepare(validate) {
    if (isFamilyChosen || !outcome.value) return;
    const study = { kind: "study", ...filled({ outcome, trials, exposure, ...ofLabels, missing: gaps }) };
    const { model } = await validate(study);
    if (!isFamilyChosen) family.value = model.family;
  }
  return {
    shown: [
      h("div", { oninput }, row(fields), parts.predictors),
      field(
        "Formula",
        formula,
        "Choose columns above, or type one as for brms: crashes ~ speed + (1 | site)",
      ),
      row(field("Family", family, "Choose one, or choose an outcome to have one suggested."), gapsField),
      details,
    ],
    controls: { formula, family, ...ofLabels, missing: gaps },
    prepare,
  };
}

function changePoint(columns) {
  const numbers = names(columns.filter(isNumber));
  const [time, count, exposure, trials] = [
    needed(names(columns)),
    needed(numbers),
    optional(numbers),
    optional(numbers),
  ];
  const [gaps, gapsField] = missing(["drop"]);
  const fields = [
    field("Time", time, "One row for each period."),
    field("Count", count),
    field("Exposure", exposure),
  ];
  return {
    shown: row(fields, field("Trials", trials), gapsField),
    controls: { time, count, exposure, trials, missing: gaps },
  };
}

function eventMap(columns) {
  const numbers = names(columns.filter(isNumber));
  const [latitude, longitude] = [0, 1].map(() => optional(numbers, "The column of that name"));
  return {
    shown: row(field("Latitude", latitude, "One row for each event."), field("Longitude", longitude)),
    controls: { latitude, longitude },
  };
}

function timeSeries(columns) {
  const numbers = names(columns.filter(isNumber));
  const controls = {
    time: needed(names(columns)),
    count: optional(numbers, "Each row is one event"),
    every: optional(["day", "week", "month", "quarter", "year"], "As the rows are"),
    exposure: optional(numbers),
    trials: optional(numbers),
    by: optional(names(columns)),
    intervention: h("input"),
    predictors: checkboxes("Predictors", names(columns)),
  };
  const fields = [
    field("Time", controls.time, "Dates, months or years."),
    field("Count", controls.count),
    field("Period", controls.every, "For which to count a list of events."),
    field("Exposure", controls.exposure, "Such as hours worked."),
    field("Trials", controls.trials, "What the events are out of."),
    field("Series", controls.by, "Such as site. They borrow strength from each other."),
    field("Intervention", controls.intervention, "The first time of a new rule, such as 2024-03."),
  ];
  return { shown: [row(fields), controls.predictors], controls };
}

function beforeAfter(columns) {
  const [site, time, treated] = [1, 2, 3].map(() => needed(names(columns)));
  const [formula, [gaps, gapsField]] = [formulaBox(), missing()];
  return {
    shown: [
      field(
        "Formula",
        formula,
        "The count and its predictors, without the measure: crashes ~ offset(log(traffic))",
      ),
      row(
        field("Site", site),
        field("Time", time),
        field("Treated", treated, "1 where the measure was in place."),
        gapsField,
      ),
    ],
    controls: { formula, site, time, treated, missing: gaps },
  };
}

function classifier(columns) {
  const [target, features, [gaps, gapsField]] = [
    needed(names(columns)),
    checkboxes("Features", names(columns)),
    missing(["drop"]),
  ];
  // The values are JSON, so that a column may be called "none".
  const choices = [
    ['"auto"', "Look for them"],
    ['"none"', "None: each row is a case of its own"],
    ...names(columns).map((name) => [JSON.stringify([name]), name]),
  ];
  const clusters = Object.assign(select(choices), { read: JSON.parse });
  const fields = [
    field("Target", target, "The class to predict."),
    field("Clusters", clusters, "Such as the people in one accident. No split divides a cluster."),
  ];
  return {
    shown: [row(fields, gapsField), features],
    controls: { target, features, clusters, missing: gaps },
  };
}

export const KINDS = new Map([
  [
    "study",
    {
      text: "Study",
      about: "Name the columns. riskfit fits several models, checks them and recommends one.",
      build: study,
    },
  ],
  ["regression", { text: "One model", about: "Fit one regression of your own.", build: regression }],
  [
    "change_point",
    { text: "Change points", about: "Find whether and when a rate changed.", build: changePoint },
  ],
  [
    "time_series",
    { text: "Time series", about: "Forecast, raise alarms, or judge a new rule.", build: timeSeries },
  ],
  ["map", { text: "Map", about: "Show where events are dense.", build: eventMap }],
  [
    "before_after",
    {
      text: "Before and after",
      about: "Judge a safety measure against untreated sites.",
      build: beforeAfter,
    },
  ],
  ["classifier", { text: "Classifier", about: "Predict a class, such as severity.", build: classifier }],
]);
