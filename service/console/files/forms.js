// Labelled controls, each with a place for its own error.

import { actions, busy, fill, h, quiet } from "./dom.js";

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
  const place = control.closest(".field, fieldset").querySelector(".error");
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

/** Its `value` is the list of those that are ticked. */
export function checkboxes(legend, values) {
  const boxes = values.map((value) => h("input", { type: "checkbox", value }));
  const choices = h(
    "div",
    { class: "choices" },
    boxes.map((box) => h("label", {}, box, " ", box.value)),
  );
  const group = h(
    "fieldset",
    {},
    h("legend", {}, legend),
    choices,
    h("div", { class: "error", "aria-live": "polite" }),
  );
  const ticked = () => boxes.filter((box) => box.checked).map((box) => box.value);
  return Object.defineProperty(group, "value", { get: ticked });
}

/** The values of the controls that have one, by name. A control's `read` converts its value. */
export function filled(controls) {
  const entries = Object.entries(controls).filter(([, control]) => control.value.length);
  return Object.fromEntries(entries.map(([name, { value, read }]) => [name, read ? read(value) : value]));
}

export function form(submitText, submit, ...children) {
  const control = h("button", { class: "primary" }, submitText);
  function onsubmit(event) {
    event.preventDefault();
    busy(control, submit);
  }
  return h("form", { onsubmit }, children, actions(control));
}
