// Who or where stands out: a league table, the sites with most events to spare, and a map.

import { ask, download, get, withQuery } from "../api.js";
import { actions, button, empty, h, lead, quiet, table, tabs } from "../dom.js";
import { asking, field, numberBox, numbersIn, optional, row } from "../forms.js";
import { count, estimate, fileName, labelOf, newFindings, percent, plot, unitOf } from "../results.js";

const MOST_ROWS = 60;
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

/** Shows the group that the address names, under tabs if the model has several. */
const ofGroup =
  (show) =>
  async (job, { query, datasetName }) => {
    const groups = (await get(job.links.groups)).data.map((each) => each.group);
    if (!groups.length) return empty("This model has no group. Choose one under “Change this model”.");
    const group = groups.find((each) => each === query.get("group")) ?? groups[0];
    const tab = (each) => [each, labelOf(job, each), withQuery(location.pathname, { group: each })];
    function save(path, options, name) {
      const file = fileName([datasetName, group, name], "csv");
      return actions(button("Download CSV", () => download(path, { ...options, format: "csv" }, file)));
    }
    return [groups.length > 1 && tabs("Groups", groups.map(tab), group), await show(job, group, save)];
  };

export const league = ofGroup(async (job, group, save) => {
  const [path, order] = [`${job.links.groups}/${encodeURIComponent(group)}`, { sort: "-estimate" }];
  const [found, unit] = await Promise.all([ask(path, undefined, order), unitOf(job)]);
  const listed = found.data.filter((each, at) => at < MOST_ROWS || each.outlier);
  const line = (each) => [
    each.level,
    VERDICTS[each.outlier] ?? "No",
    estimate(each.estimate, unit),
    estimate({ median: each.raw }, unit),
    each.rank ? `${Math.round(each.rank.lower)} to ${Math.round(each.rank.upper)}` : "–",
  ];
  return [
    outliers(found.data),
    h(
      "p",
      {},
      `Each figure is the ${unit.name}. `,
      "The adjusted figure allows for luck and for the model's other columns, so it is the one to compare.",
    ),
    await newFindings(found.findings, job),
    plot(`${job.links.plots}/league`, { group }),
    table(
      "League table",
      [labelOf(job, group), "Stands out", "Adjusted, with its 95% interval", "Raw", "Likely rank"],
      listed.map(line),
    ),
    listed.length < found.data.length && quiet(`The file holds all ${count(found.data.length)}.`),
    save(path, order, "league"),
  ];
});

export const screening = ofGroup(async (job, site, save) => {
  const found = await ask(job.links.screening, undefined, { site, limit: MOST_ROWS });
  const [name, events] = [site, found.response].map((each) => labelOf(job, each));
  // The sites are ranked by their means, which add up and are the figures of the report.
  const total = (each) => estimate(each && { ...each, median: each.mean });
  const line = (each) => [
    each.site,
    total(each.excess),
    count(each.observed),
    total(each.adjusted),
    total(each.modelled),
    each.p_excess == null ? "–" : percent(each.p_excess),
  ];
  return [
    lead(
      `Each ${name} is ranked by its excess of ${events}: how many more it has in the long run than an average `,
      "one like it, over the time that the data cover. That is where a measure has most to gain.",
      found.sites > 2 * found.worst &&
        ` Of the first ${found.worst}, about ${Math.round(found.truly_worst)} are truly among the worst ${found.worst}.`,
    ),
    await newFindings(found.findings, job),
    table(
      "Worst first",
      [
        name,
        "Excess, with its 95% interval",
        "Observed",
        "In the long run",
        "An average one like it",
        "Chance of any excess",
      ],
      found.data.map(line),
    ),
    found.next && quiet(`The file holds all ${count(found.sites)}.`),
    save(job.links.screening, { site }, "worst first"),
  ];
});

export async function map(job) {
  const unit = await unitOf(job);
  const threshold = numberBox();
  const adjusted = optional([["true", "Take out what the factors explain"]], "As they are");
  async function draw() {
    const [typed] = await numbersIn([threshold]);
    // The service's reader has already made a fraction of 5%.
    const above = typed && (threshold.value.includes("%") ? typed : typed / unit.scale);
    return plot(`${job.links.plots}/map`, { threshold: above, adjusted: adjusted.value });
  }
  const hint = `The ${unit.name}${unit.is_percent ? " in percent" : ""}, as in the legend. By default the overall one.`;
  const fields = row(field("Threshold", threshold, hint), job.kind !== "map" && field("Rates", adjusted));
  const element = asking("Draw", draw, fields);
  element.querySelector("form").dispatchEvent(new Event("submit"));
  return element;
}
