// Conditions on a table's rows, chosen from lists. They filter a dataset, or make a column of yes and no.

import { choices, everyValue, holdsNumbers, isAmount, isListable, literal, quoted } from "./columns.js";
import { actions, button, fill, h, later } from "./dom.js";
import { checkboxes, field, optional, row, select } from "./forms.js";
import { inputControl, valuesIn } from "./inputs.js";
import { isTime } from "./roles.js";

const EQUALITIES = [
  ["==", "is"],
  ["!=", "is not"],
];
const ORDERS = [
  [">=", "is at least"],
  ["<=", "is at most"],
  [">", "is above"],
  ["<", "is below"],
];
const LISTS = [
  ["in", "is one of"],
  ["not in", "is none of"],
];
const KNOWN = ["known", "is not missing"];

const textOf = (list) => list.selectedOptions[0].text;

/** The controls that follow the choice of a column. `read` takes what the column is called. */
function testOf(data, column) {
  const name = quoted(column.name);
  const isOrdered = holdsNumbers(column) || isTime(column);
  const test = select([
    ...EQUALITIES,
    ...(isListable(column) ? LISTS : []),
    ...(isOrdered ? ORDERS : []),
    KNOWN,
  ]);
  const peers = isAmount(column) ? data.columns.filter((each) => isAmount(each) && each !== column) : [];
  const other = optional(choices(peers), "A value");
  const levels = column.top_levels?.map((each) => String(each.value));
  const value = inputControl({ ...column, levels }, "Value");
  const [otherPlace, valuePlace, listPlace] = [
    field("Compared with", other),
    h("div", {}, value.shown),
    h("div"),
  ];
  const isList = () => LISTS.some(([each]) => each === test.value);
  let ticks;
  async function list() {
    const values = await everyValue(data.id, column);
    ticks = checkboxes(
      "Values",
      values.map((each) => [literal(each.value), String(each.value)]),
    );
    return ticks;
  }
  function refresh() {
    const compares = !isList() && test.value !== "known";
    otherPlace.hidden = !compares || !peers.length;
    valuePlace.hidden = !compares || Boolean(other.value);
    listPlace.hidden = !isList();
    if (!listPlace.hidden && !listPlace.firstChild) fill(listPlace, later(list));
  }
  for (const control of [test, other]) control.addEventListener("input", refresh);
  refresh();

  async function read(called) {
    const words = `${called} ${textOf(test)}`;
    if (test.value === "known") return [`not is_missing(${name})`, words];
    if (isList()) {
      if (!ticks?.value.length) throw new Error(`Tick the values for “${words}”.`);
      return [`${name} ${test.value} [${ticks.value.join(", ")}]`, `${words} ${ticks.value.join(", ")}`];
    }
    if (other.value) return [`${name} ${test.value} ${quoted(other.value)}`, `${words} ${textOf(other)}`];
    const [given] = await valuesIn([value]);
    if (given == null) throw new Error(`Give a value for “${words}”.`);
    return [`${name} ${test.value} ${literal(given)}`, `${words} ${given}`];
  }
  return { fields: [field("Test", test), otherPlace, valuePlace], listPlace, read };
}

function condition(data) {
  const name = optional(choices(data.columns), "Choose…");
  const [fields, below] = [row(field("Column", name)), h("div")];
  let test;
  name.addEventListener("input", () => {
    while (fields.children.length > 1) fields.lastChild.remove();
    const column = data.columns.find((each) => each.name === name.value);
    test = column && testOf(data, column);
    fields.append(...(test?.fields ?? []));
    fill(below, test?.listPlace);
  });
  return { shown: h("div", {}, fields, below), name, read: () => test?.read(textOf(name)) };
}

/** A list that the user can lengthen. `read` gives each condition as an expression and in words. */
export function conditions(data) {
  const all = [condition(data)];
  const list = h("div", {}, all[0].shown);
  function add() {
    all.push(condition(data));
    list.append(all.at(-1).shown);
    list.lastChild.querySelector("select").focus();
  }
  return {
    shown: [list, actions(button("Add a condition", add))],
    lists: () => all.map((each) => each.name),
    read: async () => (await Promise.all(all.map((each) => each.read()))).filter(Boolean),
  };
}
