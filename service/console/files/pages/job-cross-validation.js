// Scores a model, and any others, on data that it has not seen.

import { get, post, withQuery } from "../api.js";
import { choices, described } from "../columns.js";
import { navigateAfter, quiet } from "../dom.js";
import { checkboxes, field, form, row, select } from "../forms.js";
import { titleWithFamily } from "../results.js";
import { isTime } from "../roles.js";

export async function crossValidation(job) {
  const [{ columns, rows }, fits] = await Promise.all([
    described(job.dataset),
    get("/v1/jobs", { dataset: job.dataset, kind: "regression", status: "succeeded" }),
  ]);
  const isGroup = (column) => column.isCategory && column.distinct > 2 && column.distinct < rows;
  const tests = [
    [{ folds: 10 }, "Another row like these"],
    ...choices(columns.filter(isGroup)).map(([by, text]) => [{ folds: 10, by }, `A new ${text}`]),
    ...choices(columns.filter(isTime)).map(([time, text]) => [{ folds: 3, time }, `A later ${text}`]),
    ...(job.model.neighbours || job.model.grid
      ? [[{ folds: 5, blocks: true }, "A place with no data near it"]]
      : []),
  ];
  const test = select(tests.map(([body, text]) => [JSON.stringify(body), text]));
  const others = fits.data.filter((each) => each.id !== job.id && "cross-validations" in each.links);
  const rivals = checkboxes(
    "Compare with",
    others.map((each) => [each.id, titleWithFamily(each)]),
  );
  async function start() {
    const started = [];
    for (const each of [job, ...others.filter(({ id }) => rivals.value.includes(id))]) {
      const name = `${test.selectedOptions[0].text}, by ${titleWithFamily(each)}`.slice(0, 200);
      started.push((await post(each.links["cross-validations"], { ...JSON.parse(test.value), name })).id);
    }
    return started.length > 1 ? withQuery("/compare", { jobs: started }) : `/jobs/${started[0]}`;
  }
  return form(
    "Cross-validate",
    () => navigateAfter(start),
    quiet("The model is fitted again several times, each time without the rows that it must then predict."),
    row(field("What should it predict?", test)),
    others.length > 0 && rivals,
  );
}
