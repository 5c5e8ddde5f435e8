// Builds elements. Text only ever becomes a text node or an attribute, so users' names stay text.

import { refusalOf, screensIn } from "./advice.js";

const nodes = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** h("a", {href, onclick}, "text"). Attributes that are null or false are left out. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...nodes(children));
export const link = (href, ...children) => h("a", { href }, children);
export const quiet = (...children) => h("p", { class: "quiet" }, children);
export const empty = (...children) => h("p", { class: "empty" }, children);
export const actions = (...children) => h("div", { class: "actions" }, children);
export const lead = (...children) => h("p", { class: "lead" }, children);
export const details = (summary, ...children) => h("details", {}, h("summary", {}, summary), children);
/** A link that looks like a button. The class `writes` hides a control from a read-only key. */
export const step = (href, text, classes = "") => h("a", { href, class: `button ${classes}` }, text);
export const heading = (text) => h("h1", {}, text);

/** Buttons that lead to the screens that some advice names, and any `others`. */
export function remedies(advice, ...others) {
  const all = nodes([others, screensIn(advice).map(([href, text]) => step(href, text))]);
  return all.length > 0 && actions(all);
}

/** Takes an error or a job's failure. */
export function refusal({ message, detail = message, code }) {
  const text = refusalOf(detail, code);
  return [h("p", {}, text), remedies(text)];
}

export const problem = (error, ...more) =>
  h("div", { class: "problem", role: "alert" }, refusal(error), more);

export function navigate(href, { replaces } = {}) {
  history[replaces ? "replaceState" : "pushState"](null, "", href);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Goes to the address that `act` gives, unless the user has moved on meanwhile. */
export async function navigateAfter(act) {
  const from = location.href;
  const href = await act();
  if (location.href === from) navigate(href);
}

/** Says that it is loading, and then shows what `load` gives, or why it failed. */
export function later(load) {
  const place = h("div");
  async function attempt() {
    fill(place, h("p", { class: "loading", role: "status" }, "Loading…"));
    try {
      fill(place, await load());
    } catch (error) {
      fill(place, problem(error, actions(h("button", { type: "button", onclick: attempt }, "Try again"))));
    }
  }
  attempt();
  return place;
}

/** Runs `act` unless `control` is busy already, and shows beside it any failure. */
export async function busy(control, act) {
  if (control.ariaDisabled === "true") return;
  // Not `disabled`, which would lose the keyboard's place.
  control.ariaDisabled = "true";
  control.parentNode.querySelector(":scope > .problem")?.remove();
  try {
    await act();
  } catch (error) {
    control.parentNode?.append(problem(error));
  }
  control.ariaDisabled = null;
}

export function button(text, act, attributes = {}) {
  const control = h("button", { type: "button", onclick: () => busy(control, act), ...attributes }, text);
  return control;
}

/** On a narrow screen each row becomes a block of labelled lines, unless the table `isData`. */
export function table(caption, columns, rows, { isData } = {}) {
  const head = h(
    "tr",
    {},
    columns.map((name) => h("th", { scope: "col" }, name)),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell, at) => h("td", { "data-column": columns[at] }, h("div", {}, cell))),
    ),
  );
  const region = {
    class: isData ? "scrolls" : "scrolls stacks",
    role: "region",
    "aria-label": caption,
    tabindex: 0,
  };
  return h("div", region, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

export function tabs(label, links, current) {
  const each = ([key, text, href]) => h("a", { href, "aria-current": key === current && "page" }, text);
  return h("nav", { class: "tabs", "aria-label": label }, links.map(each));
}

/** A link to the next page of a list, where there is one. */
export function older(page, text = "Older") {
  const query = new URLSearchParams(location.search);
  query.set("after", page.next);
  return page.next && h("p", {}, link(`${location.pathname}?${query}`, text));
}
