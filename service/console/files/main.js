// From the address to a page.

import { credential, get, redeem, signOut } from "./api.js";
import { empty, fill, heading, later, link, navigate } from "./dom.js";
import { compare } from "./pages/compare.js";
import { dataset } from "./pages/dataset.js";
import { datasets } from "./pages/datasets.js";
import { job } from "./pages/job.js";
import { jobs } from "./pages/jobs.js";
import { model } from "./pages/model.js";
import { signInPage } from "./pages/sign-in.js";

// A page takes {query, signal, show}, then the parts of its path. `signal` fires when the user moves on.
// It gives a list that starts with its heading.
const ROUTES = [
  [/^\/$/, datasets],
  [/^\/datasets\/([\w-]+)\/model$/, model],
  [/^\/datasets\/([\w-]+)(?:\/(\w+))?$/, dataset],
  [/^\/jobs$/, jobs],
  [/^\/jobs\/(\w[\w.-]*)(?:\/(\w+))?$/, job],
  [/^\/compare$/, compare],
];
const missing = () => [heading("No such page"), empty(link("/", "Start from your data."))];

const main = document.querySelector("main");
const signOutButton = document.querySelector("#sign-out");
const project = document.querySelector("#project");
let visit = null;
let shownKey = null;

/** Says whose key this is, and hides what it may not do. */
async function showRights() {
  const key = credential();
  if (key === shownKey) return;
  const rights = key ? await get("/v1/key") : null;
  shownKey = key;
  fill(project, rights && `Project ${rights.project}${rights.read_only ? ", read-only" : ""}`);
  document.body.classList.toggle("read-only", Boolean(rights?.read_only));
}

async function show({ refusal } = {}) {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket) {
    history.replaceState(null, "", location.pathname + location.search);
    await redeem(ticket).catch((error) => (refusal = error.message));
  }
  const isFirst = visit === null;
  visit?.abort();
  visit = new AbortController();
  let [pattern, page] = ROUTES.find(([each]) => each.test(location.pathname)) ?? [/^/, missing];
  if (!credential()) page = signInPage;
  const context = { query: new URLSearchParams(location.search), signal: visit.signal, show, refusal };
  signOutButton.hidden = !credential();
  document.title = "riskfit";
  async function load() {
    await showRights();
    const content = await page(context, ...pattern.exec(location.pathname).slice(1));
    if (!context.signal.aborted) document.title = `${content[0].textContent} · riskfit`;
    return content;
  }
  fill(main, later(load));
  if (!isFirst) main.focus();
}

document.addEventListener("click", (event) => {
  const anchor = event.target.closest("a[href^='/']:not([data-leaves])");
  if (!anchor || event.button || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigate(anchor.href);
  scrollTo(0, 0);
});
document.querySelector(".skip").addEventListener("click", (event) => {
  event.preventDefault();
  main.focus();
});
// A file that misses the drop zone would otherwise replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
}
signOutButton.addEventListener("click", () => {
  signOut();
  show();
});
addEventListener("unauthorized", () => {
  signOut();
  show({ refusal: "That key or link is unknown, revoked or expired." });
});
addEventListener("popstate", () => show());
show();
