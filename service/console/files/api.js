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
export class Problem extends Error {
  constructor({ detail, code, errors = [] }) {
    super(detail);
    Object.assign(this, { code, errors });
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
export const blob = async (path, query) => (await send("GET", path, { query })).blob();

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

/** A large question comes back as a job, whose result is the answer. */
export async function ask(path, body) {
  const response = await send("POST", path, { body });
  if (response.status !== 202) return response.json();
  const job = await follow(await response.json(), () => {});
  if (job.status !== "succeeded") throw new Problem(job.error ?? { detail: "The question was cancelled." });
  return get(job.links.result);
}

/** A link sends no header, so it carries a token that reads this job alone. */
export async function linkTo(job, path, query) {
  const { token } = await post("/v1/tokens", { job: job.id });
  return withQuery(path, { ...query, token });
}

export async function download(path, query, fileName) {
  const href = URL.createObjectURL(await blob(path, query));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
