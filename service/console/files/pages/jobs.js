import { get, withQuery } from "../api.js";
import { actions, button, empty, fill, h, heading, link, navigate, older, quiet, table } from "../dom.js";
import { titleOf, when } from "../results.js";

// The ticks last for as long as the tab, so that jobs on different pages can be compared.
const TICKED = "riskfit jobs to compare";

/** A study's own models would bury the questions that were asked, so they are listed only under it. */
async function pageOf({ dataset, study, after }) {
  const page = { data: [], next: after };
  do {
    const { data, next } = await get("/v1/jobs", { dataset, study, after: page.next });
    page.data.push(...data.filter((job) => study || !job.study));
    page.next = next;
  } while (page.next && page.data.length < 20);
  return page;
}

export async function jobs({ query }) {
  const page = await pageOf(Object.fromEntries(query));
  if (!page.data.length)
    return [heading("Jobs"), empty("No jobs yet. ", link("/", "Choose some data"), " and ask a question.")];
  const ids = [...new Set(page.data.map((job) => job.dataset).filter(Boolean))];
  const datasets = await Promise.all(ids.map((id) => get(`/v1/datasets/${id}`)));
  const names = new Map(datasets.map(({ id, name }) => [id, name ?? id]));

  const ticked = new Set(JSON.parse(sessionStorage.getItem(TICKED)));
  const tally = quiet();
  function keep() {
    sessionStorage.setItem(TICKED, JSON.stringify([...ticked]));
    fill(tally, `${ticked.size} ticked, on all pages.`);
  }
  function oninput({ target }) {
    ticked[target.checked ? "add" : "delete"](target.value);
    keep();
  }
  const box = (job) =>
    h("input", {
      type: "checkbox",
      value: job.id,
      checked: ticked.has(job.id),
      "aria-label": `Compare ${titleOf(job)}`,
      oninput,
    });
  const row = (job) => [
    link(`/jobs/${job.id}`, titleOf(job)),
    job.dataset && link(`/datasets/${job.dataset}`, names.get(job.dataset)),
    job.kind === "regression" && job.model.family.replaceAll("_", " "),
    job.status,
    when(job.created_at),
    ("loo" in job.links || "evaluation" in job.links) && box(job),
  ];
  const list = table("Jobs", ["Job", "Data", "Family", "Status", "Started", "Compare"], page.data.map(row));
  function untick() {
    ticked.clear();
    for (const each of list.querySelectorAll("input")) each.checked = false;
    keep();
  }
  function compare() {
    if (ticked.size < 2) throw new Error("Tick at least two models of the same data.");
    navigate(withQuery("/compare", { jobs: [...ticked] }));
  }
  keep();
  return [
    heading("Jobs"),
    list,
    actions(button("Compare", compare, { class: "primary" }), button("Tick none", untick), tally),
    older(page),
  ];
}
