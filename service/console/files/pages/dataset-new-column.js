// Works out a column from the others, in a new dataset. Only the last way needs anything typed as a formula.

import { choices, everyValue, isAmount, isListable, quoted } from "../columns.js";
import { conditions } from "../conditions.js";
import { fill, h, later, quiet } from "../dom.js";
import { field, form, needed, row, select } from "../forms.js";
import { count } from "../results.js";
import { derive } from "./dataset-shaping.js";

// Each way gives what to show; `step`, which gives the step of `derive` without its new name; and `sources`,
// which gives the lists in which the columns that it reads were chosen.
const computed = (expression) => ({ op: "compute", expression });

function yesOrNo(data) {
  const list = conditions(data);
  const joint = select([
    [" and ", "Every condition holds"],
    [" or ", "Any condition holds"],
  ]);
  async function step() {
    const given = await list.read();
    if (!given.length) throw new Error("Choose a column for the condition.");
    return computed(given.map(([where]) => where).join(joint.value));
  }
  return { shown: [list.shown, row(field("It is yes where", joint))], step, sources: list.lists };
}

function arithmetic({ columns }) {
  const [first, second] = [1, 2].map(() => needed(choices(columns.filter(isAmount))));
  const sign = select([
    ["+", "plus"],
    ["-", "minus"],
    ["*", "times"],
    ["/", "divided by"],
  ]);
  return {
    shown: row(field("First column", first), field("Operation", sign), field("Second column", second)),
    step: () => computed(`${quoted(first.value)} ${sign.value} ${quoted(second.value)}`),
    sources: () => [first, second],
  };
}

function renamed({ id, columns }) {
  const name = needed(choices(columns.filter(isListable)));
  const place = h("div");
  let boxes = new Map();
  async function list(column, own) {
    const values = await everyValue(id, column);
    // Spellings that differ only in case or spacing start as the commonest of them.
    const bare = ({ value }) => String(value).toLowerCase().replace(/\s/g, "");
    const commonest = new Map(
      values.toSorted((a, b) => a.rows - b.rows).map((each) => [bare(each), each.value]),
    );
    function box(each) {
      const control = h("input", { value: String(commonest.get(bare(each))) });
      own.set(String(each.value), control);
      return field(`${each.value} (${count(each.rows)})`, control);
    }
    return [
      quiet("Give values the same name to merge them. Empty a box to make that value missing."),
      row(values.toSorted((a, b) => bare(a).localeCompare(bare(b), "en", { numeric: true })).map(box)),
    ];
  }
  name.addEventListener("input", () => {
    const column = columns.find((each) => each.name === name.value);
    boxes = new Map();
    fill(place, column && later(() => list(column, boxes)));
  });
  function step() {
    const changed = [...boxes]
      .map(([old, box]) => [old, box.value.trim() || null])
      .filter(([a, b]) => a !== b);
    if (!changed.length) throw new Error("Give at least one value a new name.");
    return { op: "recode", column: name.value, values: Object.fromEntries(changed) };
  }
  return { shown: [row(field("Column", name)), place], step, sources: () => [name] };
}

function datePart({ columns }) {
  const name = needed(choices(columns.filter(({ type }) => type === "date")));
  const part = select(["year", "quarter", "month", ["weekday", "weekday, with Monday as 1"]]);
  return {
    shown: row(field("Column", name), field("Part", part)),
    step: () => ({ op: "date_part", column: name.value, part: part.value }),
  };
}

function typed() {
  const text = h("input", { required: true, spellcheck: "false", autocapitalize: "off" });
  return {
    shown: field("Expression", text, "Such as traffic * length * 365"),
    step: () => computed(text.value),
  };
}

const WAYS = new Map([
  ["Yes or no, by a condition", yesOrNo],
  ["Values renamed or merged", renamed],
  ["Two columns combined", arithmetic],
  ["Part of a date", datePart],
  ["A typed expression", typed],
]);

export function newColumn(data) {
  const name = h("input", { required: true, maxlength: 60 });
  const holds = select([...WAYS.keys()]);
  const place = h("div");
  let way;
  function choose() {
    way = WAYS.get(holds.value)(data);
    fill(place, way.shown);
  }
  holds.addEventListener("input", choose);
  choose();
  async function add() {
    const [into, step] = [name.value.trim(), await way.step()];
    const isTaken = data.columns.some((each) => each.name === into);
    if (isTaken && !(step.op === "recode" && step.column === into))
      throw new Error(`There is already a column called ${into}. Choose another “Name”.`);
    // A month or a weekday is a code: December is not twelve times January.
    const isCode = step.op === "date_part" && step.part !== "year";
    const sources = (way.sources?.() ?? []).filter(({ value }) => value && value !== into);
    const notes = sources.map(({ value }) => [value, { isSource: true }]);
    if (isCode) notes.push([into, { isCategory: true }]);
    await derive(data, `with ${into}${isTaken ? " renamed" : ""}`, [{ ...step, into }], notes);
  }
  return form(
    "Add the column",
    add,
    quiet("This makes a new dataset with one more column. Renamed values may keep their column's name."),
    row(field("Name", name), field("It holds", holds)),
    place,
  );
}
