// The coming periods of a time series.

import { ask, everyPage } from "../api.js";
import { described } from "../columns.js";
import { details, lead, quiet, table } from "../dom.js";
import { asking, field, numberBox, numbersIn, row } from "../forms.js";
import { inputControl, valuesIn } from "../inputs.js";
import { estimate, labelOf, newFindings, periodNames } from "../results.js";

/** A control for each series' exposure and factors, which starts at the last value that it had. */
async function plans(job) {
  const { time, by, exposure, trials, predictors } = job.model;
  const names = [exposure, trials, ...predictors].filter(Boolean);
  if (!names.length) return [];
  const [{ columns }, rows] = await Promise.all([
    described(job.dataset),
    everyPage(`/v1/datasets/${job.dataset}/rows`, { limit: 10_000 }),
  ]);
  const latest = new Map();
  for (const each of rows.filter((each) => names.every((name) => each[name] != null))) {
    const series = by ? each[by] : null;
    if (!(latest.get(series)?.[time] > each[time])) latest.set(series, each);
  }
  return [...latest].flatMap(([series, last]) =>
    names.map((name) => {
      const column = columns.find((each) => each.name === name);
      const label = by ? `${labelOf(job, name)}, ${series}` : labelOf(job, name);
      return { series, name, ...inputControl(column, label, last[name]) };
    }),
  );
}

async function comingRows(controls, by, horizon) {
  const values = await valuesIn(controls);
  const rows = new Map(controls.map(({ series }) => [series, by ? { [by]: series } : {}]));
  controls.forEach(({ series, name }, at) => (rows.get(series)[name] = values[at]));
  return [...rows.values()].flatMap((each) => Array(horizon).fill(each));
}

async function shown(job, found) {
  const { by } = job.model;
  const periods = periodNames(found.data.map((each) => each.time));
  const [title, lines] = by
    ? [labelOf(job, by), found.totals.map((each) => [String(each.by), estimate(each)])]
    : ["Period", found.data.map((each, at) => [periods[at], estimate(each)])];
  return [
    lead(found.verdict),
    table(
      "Forecast",
      [title, "Expected, with its 95% interval"],
      [...lines, ["In all", estimate(found.total)]],
    ),
    await newFindings(found.findings, job),
  ];
}

export async function forecast(job) {
  const controls = await plans(job);
  const [ahead, most] = [numberBox(6), numberBox()];
  async function answer() {
    const [horizon, target] = await numbersIn([ahead, most]);
    if (!Number.isInteger(horizon) || horizon < 1 || horizon > 12_000)
      throw new Error("“Periods ahead” must be a whole number from 1 to three times the series' length.");
    const rows = controls.length ? await comingRows(controls, job.model.by, horizon) : null;
    return shown(job, await ask(job.links.forecasts, { horizon, target, rows }));
  }
  const planned = row(controls.map((each) => each.shown));
  return asking(
    "Forecast",
    answer,
    row(field("Periods ahead", ahead), field("Target", most, "The most events that there should be in all.")),
    controls.length > 0 && [
      quiet("Every coming period is taken to have these values. They start as they last were."),
      controls.length > 8 ? details("Values in the coming periods", planned) : planned,
    ],
  );
}
