// Labelled controls, each with a place for its own error.

import { post } from "./api.js";
import { actions, busy, button, fill, h, quiet } from "./dom.js";

let count = 0;

export function field(label, control, hint) {
  const id = `field-${++count}`;
  const error = h("div", { id: `${id}-error`, class: "error", "aria-live": "polite" });
  control.id = id;
  control.setAttribute("aria-describedby", `${id}-hint ${error.id}`);
  const help = hint && Object.assign(quiet(hint), { id: `${id}-hint` });
  return h("div", { class: "field" }, h("label", { for: id }, label), control, help, error);
}

/** Shows an error under a control or, given nothing, clears it. */
export function blame(control, ...message) {
  control.ariaInvalid = message.length ? "true" : null;
  const place = control.closest(".field, fieldset").querySelector(":scope > .error");
  fill(place, message.length > 0 && h("div", { class: "problem" }, message));
}

/** Each option is a value, or a value and its text. */
export function select(options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    {},
    pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

export const optional = (options, text = "None") => select([["", text], ...options]);

export const needed = (options) => Object.assign(optional(options, "Choose…"), { required: true });
export const row = (...fields) => h("div", { class: "fields" }, fields);

/** Each option is a value and its text. The group's `value` is the list of those that are ticked. */
export function checkboxes(legend, options, hint) {
  const boxes = options.map(([value]) => h("input", { type: "checkbox", value }));
  const labels = boxes.map((box, at) => h("label", {}, box, " ", options[at][1]));
  function tick(isOn) {
    for (const box of boxes) box.checked = isOn;
    group.dispatchEvent(new Event("input", { bubbles: true }));
  }
  const tools = actions(
    button("Tick all", () => tick(true)),
    button("Tick none", () => tick(false)),
  );
  const group = h(
    "fieldset",
    {},
    h("legend", {}, legend),
    hint && quiet(hint),
    boxes.length > 5 && tools,
    h("div", { class: "choices" }, labels),
    h("div", { class: "error", "aria-live": "polite" }),
  );
  /** Hides those that have another role, which then do not count as ticked. */
  group.omit = (values) => labels.forEach((label, at) => (label.hidden = values.includes(boxes[at].value)));
  return Object.defineProperty(group, "value", {
    get: () => boxes.filter((box, at) => box.checked && !labels[at].hidden).map((box) => box.value),
    set: (values) => boxes.forEach((box) => (box.checked = values.includes(box.value))),
  });
}

/**
 * Lists that fill one field between them. The group's `value` has one for each, or is empty if all are.
 * `offer` takes each one's label and list. A value that was set earlier waits for them.
 */
export function lists(legend, hint) {
  let [controls, wanted] = [[], []];
  const place = row();
  const error = h("div", { class: "error", "aria-live": "polite" });
  const group = h("fieldset", {}, h("legend", {}, legend), hint && quiet(hint), place, error);
  function apply() {
    controls.forEach((control, at) => {
      control.value = wanted[at] ?? "";
      if (control.selectedIndex < 0) control.value = "";
    });
  }
  group.offer = (entries) => {
    controls = entries.map(([, control]) => control);
    fill(
      place,
      entries.map((entry) => field(...entry)),
    );
    group.hidden = !entries.length;
    apply();
  };
  return Object.defineProperty(group, "value", {
    get: () => (controls.some((each) => each.value) ? controls.map((each) => each.value) : []),
    set(values) {
      wanted = values;
      apply();
    },
  });
}

/** A box of text, since a browser's own number box drops the comma of 0,43. Read it with `numbersIn`. */
export function numberBox(start) {
  return Object.assign(h("input", { autocomplete: "off", value: start }), { start });
}

/** The service reads what was typed, as it reads a file. An empty box gives null. */
export async function numbersIn(boxes) {
  const usesPoint = (0.5).toLocaleString().includes(".");
  const textOf = ({ value }) => value.trim();
  const typed = boxes.filter((box) => textOf(box) && box.value !== String(box.start));
  const { numbers } = typed.length ? await post("/v1/numbers", { texts: typed.map(textOf) }) : {};
  const read = new Map(typed.map((box, at) => [box, numbers[at]]));
  return boxes.map((box) => {
    const text = textOf(box);
    if (!read.has(box)) return text ? box.start : null;
    if (read.get(box) != null) return read.get(box);
    const [, whole, mark, rest] = /^(-?\d{1,3})([.,])(\d{3})$/.exec(text) ?? [];
    if (mark === "." && usesPoint) return Number(text);
    box.closest("details")?.setAttribute("open", "");
    box.focus();
    const fault = mark
      ? `can be read in two ways. Write ${whole}${rest}, or ${text}0 for the fraction`
      : "is not a number. Write it with no unit";
    throw new Error(`${box.labels[0].textContent}: “${text}” ${fault}.`);
  });
}

/** The values of the controls that have one, by name. A control's `read` converts its value. */
export function filled(controls) {
  const entries = Object.entries(controls).filter(([, control]) => control.value.length);
  return Object.fromEntries(entries.map(([name, { value, read }]) => [name, read ? read(value) : value]));
}

/** The opposite of `filled`. A control's `write` converts the value. */
export function preset(controls, values) {
  for (const [name, control] of Object.entries(controls)) {
    if (values[name] != null) control.value = control.write?.(values[name]) ?? values[name];
  }
}

/** Keeps the controls' values with this page's place in the history, so that Back and reloading find them. */
export function remember(element, controls) {
  for (const [name, value] of Object.entries(history.state ?? {})) {
    if (Object.hasOwn(controls, name)) controls[name].value = value;
  }
  const values = () => Object.fromEntries(Object.entries(controls).map(([name, { value }]) => [name, value]));
  element.addEventListener("input", () => history.replaceState(values(), ""));
}

export function form(submitText, submit, ...children) {
  const control = h("button", { class: "primary" }, submitText);
  function onsubmit(event) {
    event.preventDefault();
    busy(control, submit);
  }
  return h("form", { onsubmit }, children, actions(control));
}

/** A form, and under it what `answer` gives. An answer left beside changed values would pass for theirs. */
export function asking(submitText, answer, ...children) {
  const place = h("div", { class: "answer", "aria-live": "polite" });
  let edits = 0;
  async function submit() {
    const editsThen = edits;
    fill(place);
    const content = await answer();
    if (edits === editsThen) fill(place, content);
  }
  const element = form(submitText, submit, children);
  element.addEventListener("input", () => {
    edits++;
    fill(place);
  });
  return h("div", {}, element, place);
}
