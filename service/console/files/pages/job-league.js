// Who or where stands out: a league table, and a map.

import { ask, download, get, withQuery } from "../api.js";
import { actions, button, empty, h, lead, quiet, table, tabs } from "../dom.js";
import { asking, field, numberBox, numbersIn, optional, row } from "../forms.js";
import { count, estimate, figure, fileName, findings, labelOf, plot, unitOf } from "../results.js";

const MOST_ROWS = 200;
const VERDICTS = { high: "High", low: "Low" };

function outliers(levels) {
  const sentence = (side) => {
    const names = levels.filter((each) => each.outlier === side).map((each) => each.level);
    return names.length > 0 && `Standing out as ${side}: ${names.join(", ")}. `;
  };
  const sentences = Object.keys(VERDICTS).map(sentence).filter(Boolean);
  return lead(
    sentences.length ? sentences : "None stands out by more than chance and the usual differences explain.",
  );
}

export async function league(job, { query, datasetName }) {
  const groups = (await get(job.links.groups)).data.map((each) => each.group);
  if (!groups.length) return empty("This model has no group. Choose one under “Change this model”.");
  const group = groups.find((each) => each === query.get("group")) ?? groups[0];
  const path = `${job.links.groups}/${encodeURIComponent(group)}`;
  const found = await ask(path, undefined, { sort: "-estimate" });
  const { scale, unit } = unitOf(job, found.outcome, found.overall);
  const listed = found.data.filter((each, at) => at < MOST_ROWS || each.outlier);
  const line = (each) => [
    each.level,
    VERDICTS[each.outlier] ?? "No",
    estimate(each.estimate, scale),
    figure(each.raw == null ? null : scale * each.raw),
    each.rank ? `${Math.round(each.rank.lower)} to ${Math.round(each.rank.upper)}` : "–",
  ];
  const save = () =>
    download(path, { sort: "-estimate", format: "csv" }, fileName([datasetName, group, "league"], "csv"));
  const tab = (each) => [each, labelOf(job, each), withQuery(location.pathname, { group: each })];
  return [
    groups.length > 1 && tabs("Groups", groups.map(tab), group),
    outliers(found.data),
    h(
      "p",
      {},
      `Figures are ${unit}, and ${figure(scale * found.overall)} overall. `,
      "The adjusted figure allows for luck and for the model's other columns, so it is the one to compare.",
    ),
    plot(`${job.links.plots}/league`, { group }),
    table(
      "League table",
      [labelOf(job, group), "Stands out", "Adjusted, with its 95% interval", "Raw", "Likely rank"],
      listed.map(line),
    ),
    listed.length < found.data.length && quiet(`The file holds all ${count(found.data.length)}.`),
    actions(button("Download CSV", save)),
    findings(found.findings, job.dataset),
  ];
}

export function map(job) {
  const path = `${job.links.plots}/map`;
  const threshold = numberBox();
  const adjusted = optional([["true", "Take out what the factors explain"]], "As they are");
  async function draw() {
    const [above] = await numbersIn([threshold]);
    return plot(path, { threshold: above, adjusted: adjusted.value });
  }
  const fields = row(
    field(
      "Threshold",
      threshold,
      "A risk such as 5%, or a rate for a single unit: 0.002 for 2 per 1,000. By default the overall one.",
    ),
    job.kind !== "map" && field("Rates", adjusted),
  );
  const element = asking("Draw", draw, fields);
  element.querySelector("form").dispatchEvent(new Event("submit"));
  return element;
}
