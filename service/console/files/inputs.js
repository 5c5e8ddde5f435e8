// Controls for the values of a job's `inputs`.

import { h } from "./dom.js";
import { field, numberBox, numbersIn, select } from "./forms.js";
import { figure, range } from "./results.js";

let lists = 0;

/** A level may be typed too, since a group can be new. */
function levelBox(levels, start) {
  const options = levels.slice(0, 2000).map((value) => h("option", { value }));
  const list = h("datalist", { id: `levels-${++lists}` }, options);
  const examples = levels.slice(0, 3).map((level) => level.slice(0, 30));
  const box = h("input", { list: list.id, autocomplete: "off", value: String(start ?? "") });
  return { box, list, hint: `Such as ${examples.join(", ")}.` };
}

function boxFor({ type, levels, minimum, maximum }, start) {
  if (type === "boolean") {
    const box = select(
      [
        ["", ""],
        ["true", "Yes"],
        ["false", "No"],
      ],
      String(start),
    );
    return { box, read: JSON.parse };
  }
  const hint = minimum != null && `${range({ minimum, maximum })} in the data.`;
  if (["integer", "number"].includes(type)) {
    const box = numberBox(start == null ? null : Number(figure(Number(start), 6)));
    return { box, isNumber: true, hint: levels ? `One of ${levels.slice(0, 12).join(", ")}.` : hint };
  }
  if (levels) return levelBox(levels, start);
  return { box: h("input", { type: type === "date" ? "date" : "text", value: start }), hint };
}

/** Gives the control as `shown`. Read it with `valuesIn`. */
export function inputControl(input, label, start) {
  const control = boxFor(input, start);
  return { ...control, shown: [field(label, control.box, control.hint), control.list] };
}

/** In the controls' order, with null for an empty one. */
export async function valuesIn(controls) {
  const numbers = await numbersIn(controls.filter((each) => each.isNumber).map((each) => each.box));
  return controls.map(({ box, isNumber, read = String }) =>
    isNumber ? numbers.shift() : box.value === "" ? null : read(box.value),
  );
}
