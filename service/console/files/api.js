// Every call to the service. To use the API from another page, start here.

// A pass from a sign-in link expires, so all tabs may share it. A key does not, so it ends with its tab.
const NAME = "riskfit credential";
export const credential = () => sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME);

export function signIn(secret, { expires }) {
  signOut();
  (expires ? localStorage : sessionStorage).setItem(NAME, secret);
}

export function signOut() {
  sessionStorage.removeItem(NAME);
  localStorage.removeItem(NAME);
}

/** An RFC 9457 problem. `errors` point into the request, such as "/model/formula". */
class Problem extends Error {
  constructor({ detail, code, errors = [], question }) {
    super(detail);
    Object.assign(this, { code, errors, question });
  }
}

/** A list repeats its parameter, and what is empty is left out. */
export function withQuery(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
  return text ? `${path}?${text}` : path;
}

async function send(method, path, { query, body, signal, isSigningIn } = {}) {
  const headers = { Authorization: `Bearer ${credential()}` };
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(withQuery(path, query), { method, headers, body, signal }).catch((error) => {
    if (signal?.aborted) throw error;
    throw new Problem({ code: "unreachable", detail: "The service did not answer. Is it still running?" });
  });
  if (response.ok) return response;
  if (response.status === 401 && !isSigningIn) dispatchEvent(new Event("unauthorized"));
  throw new Problem(
    await response.json().catch(() => ({ detail: `The answer was HTTP ${response.status}.` })),
  );
}

export const get = async (path, query, signal) => (await send("GET", path, { query, signal })).json();
export const post = async (path, body, options) => (await send("POST", path, { body, ...options })).json();
export const remove = (path, query) => send("DELETE", path, { query });
export const blob = async (path, query, body) =>
  (await send(body ? "POST" : "GET", path, { query, body })).blob();
export const patch = (path, body) => send("PATCH", path, { body });

/** A sign-in link's ticket works once. If it is refused, whoever is signed in stays so. */
export async function redeem(ticket) {
  const answer = await post("/sign-in", { ticket }, { isSigningIn: true });
  signIn(answer.pass, { expires: true });
}

export const hasEnded = (job) => !["queued", "running"].includes(job.status);

/** Calls `show` with the job twice a second, and gives it once it has ended. */
export async function follow(job, show, signal) {
  while (!hasEnded(job)) {
    show(job);
    job = await get(job.links.self, { wait: 0.5 }, signal);
  }
  return job;
}

/** A large question comes back as a job, whose result is the answer. Without a body it is a GET. */
export async function ask(path, body, query) {
  const response = await send(body ? "POST" : "GET", path, { body, query });
  if (response.status !== 202) return response.json();
  const job = await follow(await response.json(), () => {});
  if (job.status !== "succeeded") throw new Problem(job.error ?? { detail: "The question was cancelled." });
  // Once worked out, a GET is answered at once, and in the order that was asked for.
  return body ? get(job.links.result) : get(path, query);
}

/** The items of every page of a list. */
export async function everyPage(path, query, list = "data") {
  let [items, after] = [[], null];
  do {
    const page = await get(path, { ...query, after });
    [items, after] = [items.concat(page[list]), page.next];
  } while (after);
  return items;
}

export async function download(path, query, fileName) {
  const href = URL.createObjectURL(await blob(path, query));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
